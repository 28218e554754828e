//! A newcomer's first minutes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use setpoint_api::core::v1::Namespace;
use setpoint_reconcile::{Caches, CancellationToken, Method};

use crate::api::{Api, DEPLOYMENTS, PODS, REPLICA_SETS, deployment, new_image};
use crate::process::{Home, eventually};

#[tokio::test]
async fn up_needs_no_setting_and_says_what_it_runs() {
    let home = Home::new();
    // The usual port may be taken on the machine that runs the tests.
    let mut cluster = home.spawn("up --runtime=simulated --secure-port=0");
    let (kubeconfig, folder) = (cluster.kubeconfig().await, home.path(".local/share/setpoint"));
    assert_eq!(kubeconfig, folder.join("kubeconfig"));
    assert!(cluster.stdout().contains("1 simulated") && cluster.stdout().contains("for this machine only"));

    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(folder.clone()), 0o700);
    for file in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        assert_eq!(mode(file.clone()), 0o600, "{file:?}");
    }

    let api = Api::connect(&kubeconfig).await;
    assert_eq!(api.status("/readyz").await, Some(200));
    api.wait_for_items("/api/v1/nodes", 1).await;
    api.wait_for_items("/api/v1/namespaces/default/serviceaccounts", 1).await;
    assert_eq!(cluster.stderr(), "");
}

#[tokio::test]
async fn a_deployment_rolls_out_and_is_collected_with_no_role_complaining() {
    let home = Home::new();
    let (cluster, api) = home.up("--runtime=simulated --nodes=3").await;
    let web = format!("{DEPLOYMENTS}/web");
    api.wait_for_items("/api/v1/nodes", 3).await;
    api.create(DEPLOYMENTS, deployment("web", 6)).await;
    api.wait_for_rollout("web").await;
    assert_eq!(api.column(PODS, "/status/phase").await, ["Running"; 6]);

    api.patch(&web, new_image("shop/web:2")).await;
    api.wait_for_rollout("web").await;
    api.wait_for_items(PODS, 6).await;
    assert_eq!(api.column(PODS, "/spec/containers/0/image").await, ["shop/web:2"; 6]);
    assert_eq!(api.column(REPLICA_SETS, "/metadata/ownerReferences/0/name").await, ["web"; 2]);

    api.send(Method::DELETE, &web, None).await.unwrap();
    api.wait_for_items(REPLICA_SETS, 0).await;
    api.wait_for_items(PODS, 0).await;
    assert_eq!(cluster.stderr(), "");
}

#[tokio::test]
async fn without_a_runtime_there_is_no_node_and_pods_say_so() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    let is_refused =
        async || (api.column(PODS, "/status/conditions/0/reason").await == ["Unschedulable"]).then_some(());
    eventually("the scheduler's verdict", is_refused).await;
    assert_eq!(api.column("/api/v1/nodes", "/metadata/name").await, [""; 0]);
}

#[tokio::test]
async fn a_signal_stops_it_cleanly_with_a_watch_open() {
    for signal in [Signal::TERM, Signal::INT] {
        let home = Home::new();
        let (mut cluster, api) = home.up("--nodes=3").await;
        let namespaces = Caches::new(api.0.clone(), CancellationToken::new()).of::<Namespace>();
        namespaces.synced().await;
        api.create("/api/v1/namespaces", serde_json::json!({"metadata": {"name": "shop"}})).await;
        eventually("the watch", async || (namespaces.all().len() == 5).then_some(())).await;

        assert!(cluster.stop(signal).await.success());
        assert_eq!(cluster.stderr(), "");
        assert!(!home.path("data/store.db-wal").exists(), "the store was closed");
    }
}

#[tokio::test]
async fn a_stop_in_the_middle_of_work_is_quiet() {
    let home = Home::new();
    let (mut cluster, api) = home.up("--nodes=3").await;
    api.create(DEPLOYMENTS, deployment("web", 300)).await;
    assert!(cluster.stop(Signal::TERM).await.success());
    assert_eq!(cluster.stderr(), "");
}
