//! kill -9, at any moment.

use std::cell::RefCell;
use std::fs;

use rustix::process::Signal;
use serde_json::json;
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, PODS, deployment, new_image};
use crate::process::{Home, eventually};

#[tokio::test]
async fn nothing_that_was_acknowledged_is_lost() {
    let home = Home::new();
    let acknowledged = RefCell::new(Vec::new());
    for round in 1..=3 {
        let (mut cluster, api) = home.up("--runtime=none").await;
        let writer = async || {
            let map = json!({"metadata": {"generateName": "map-"}, "data": {"round": round.to_string()}});
            while let Ok(created) = api.send(Method::POST, CONFIG_MAPS, Some(&map)).await {
                acknowledged.borrow_mut().push(created);
            }
        };
        let killer = async {
            eventually("some writes", async || (acknowledged.borrow().len() >= round * 100).then_some(())).await;
            cluster.stop(Signal::KILL).await
        };
        tokio::join!(writer(), writer(), writer(), writer(), killer);
    }

    let (_cluster, api) = home.up("--runtime=none").await;
    let mut versions = Vec::new();
    for created in acknowledged.take() {
        assert_eq!(api.get(&format!("{CONFIG_MAPS}/{}", created["metadata"]["name"].as_str().unwrap())).await, created);
        versions.push(created["metadata"]["resourceVersion"].to_string());
    }
    versions.sort();
    assert!(versions.windows(2).all(|pair| pair[0] != pair[1]), "a revision was used twice");
}

#[tokio::test]
async fn pods_outlive_a_crash_and_a_rollout_that_it_cuts_short_finishes() {
    let home = Home::new();
    let (mut cluster, api) = home.up("--nodes=3").await;
    for name in ["steady", "rolling"] {
        api.create(DEPLOYMENTS, deployment(name, 4)).await;
        api.wait_for_rollout(name).await;
    }
    let [steady, rolling] = ["steady", "rolling"].map(|name| format!("{PODS}?labelSelector=app%3D{name}"));
    let pods = api.column(&steady, "/metadata/uid").await;
    api.patch(&format!("{DEPLOYMENTS}/rolling"), new_image("shop/web:2")).await;
    cluster.stop(Signal::KILL).await;

    let (_cluster, api) = home.up("--nodes=3").await;
    api.wait_for_rollout("rolling").await;
    api.wait_for_items(&rolling, 4).await;
    assert_eq!(api.column(&rolling, "/spec/containers/0/image").await, ["shop/web:2"; 4]);
    assert_eq!(api.column(&steady, "/metadata/uid").await, pods);
}

#[tokio::test]
async fn an_old_copy_of_the_kubeconfig_works_after_a_restart() {
    let home = Home::new();
    let (mut first, _) = home.up("--runtime=none").await;
    let (copy, port) = (fs::read_to_string(home.path("data/kubeconfig")).unwrap(), first.port().await);
    first.stop(Signal::KILL).await;

    let (mut second, _) = home.up("--runtime=none").await;
    // The port is the same again, unless another program has taken it meanwhile.
    home.write("copy", copy.replace(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", second.port().await)));
    assert_eq!(Api::connect(&home.path("copy")).await.status("/api/v1/secrets").await, Some(200));
}

#[tokio::test]
async fn a_first_start_that_is_killed_at_any_stage_leaves_a_folder_that_starts() {
    for stage in ["lock", "store.db", "store.db-wal", "ca.key", "ca.crt", "kubeconfig"] {
        let home = Home::new();
        let mut first = home.spawn_up("");
        // A stage lasts a millisecond or so, too short to sleep.
        while !home.path("data").join(stage).exists() && first.stderr().is_empty() && first.stdout().is_empty() {
            std::thread::yield_now();
        }
        first.stop(Signal::KILL).await;

        let (_second, api) = home.up("").await;
        api.wait_for_items("/api/v1/serviceaccounts?fieldSelector=metadata.name%3Ddefault", 4).await;
    }
}
