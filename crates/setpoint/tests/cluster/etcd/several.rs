//! Three whole servers.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use setpoint_reconcile::Method;
use testbed::Etcd;

use super::servers;
use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, WIDGETS, deployment, new_image, widget, widget_definition};
use crate::backup::DEFINITIONS;
use crate::process::{Home, eventually};

const QUICK: &str = "--leader-elect-lease-duration=6s --leader-elect-renew-deadline=4s --leader-elect-retry-period=1s";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces";

async fn field_changes(api: &Api, lease: &str, field: &str) {
    let read = async || api.get(&format!("{LEASES}/{lease}")).await["spec"][field].take();
    let first = read().await;
    eventually(lease, async || (read().await != first).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_rollout_outlives_the_leader_and_one_that_was_frozen_stands_by() {
    let (home, etcd) = (Home::new(), Etcd::start(3, &[]).unwrap());
    let [(mut first, _), (mut second, api), (mut third, other)] = servers(&home, &etcd, QUICK).await;
    api.create(DEPLOYMENTS, deployment("web", 6)).await;
    other.wait_for_rollout("web").await;

    first.signal(Signal::STOP);
    api.patch(&format!("{DEPLOYMENTS}/web"), new_image("shop/web:2")).await;
    other.wait_for_rollout("web").await;
    first.signal(Signal::CONT);
    eventually("it to stand by", async || (first.stderr().matches("standing by").count() == 2).then_some(())).await;

    second.stop(Signal::KILL).await;
    other.patch(&format!("{DEPLOYMENTS}/web"), new_image("shop/web:3")).await;
    other.wait_for_rollout("web").await;
    assert!(third.stop(Signal::TERM).await.success());
    let api = Api::connect(&first.kubeconfig().await).await;
    api.patch(&format!("{DEPLOYMENTS}/web"), new_image("shop/web:4")).await;
    api.wait_for_rollout("web").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn addresses_ports_and_quota_stay_exact_and_what_one_server_defines_another_serves_at_once() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let flags = "--runtime=none --service-cluster-ip-range=10.7.0.0/27 --service-node-port-range=30000-30019";
    let all: [_; 3] = servers(&home, &etcd, flags).await;
    let race = async |path: &str, spec: serde_json::Value| {
        let creates = all.iter().cycle().take(45).map(async |(_, api)| {
            api.send(Method::POST, path, Some(&json!({"metadata": {"generateName": "a-"}, "spec": spec}))).await.ok()
        });
        Vec::from_iter(join_all(creates).await.into_iter().flatten())
    };
    let services =
        race("/api/v1/namespaces/default/services", json!({"type": "NodePort", "ports": [{"port": 80}]})).await;
    let distinct = |field| BTreeSet::from_iter(services.iter().map(|it| it.pointer(field).unwrap().to_string())).len();
    assert_eq!([services.len(), distinct("/spec/clusterIP"), distinct("/spec/ports/0/nodePort")], [20; 3]);

    let (api, quotas) = (&all[0].1, "/api/v1/namespaces/default/resourcequotas");
    api.create(quotas, json!({"metadata": {"name": "few"}, "spec": {"hard": {"pods": "7"}}})).await;
    let used = async || api.get(&format!("{quotas}/few")).await["status"]["used"]["pods"].take();
    eventually("the quota", async || (used().await == "0").then_some(())).await;
    let pods = race(crate::api::PODS, json!({"containers": [{"name": "a", "image": "a"}]})).await;
    assert_eq!((pods.len(), used().await), (7, json!("7")));

    api.create(DEFINITIONS, widget_definition()).await;
    let made = all[1].1.create(WIDGETS, widget(json!({}))).await;
    assert_eq!(all[2].1.get(&format!("{WIDGETS}/one")).await, made);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_node_a_scheduler_and_connect_find_the_other_servers_and_remember_them() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let [(mut first, _), (mut second, _), (_third, api)] = servers(&home, &etcd, "--runtime=none").await;
    let invitation = format!("token --data-dir=data --server=https://127.0.0.1:{}", first.port().await);
    let clients = [
        home.spawn(&invitation).says("setpoint ").await
            + " --runtime=simulated --data-dir=edge --hostname-override=edge",
        "scheduler --kubeconfig=data/kubeconfig --leader-elect-resource-name=own --scheduler-name=own".into(),
        "connect --data-dir=data --listen=127.0.0.1:0".into(),
    ];
    let all_work = async |connect: &mut crate::process::Process| {
        let through = Api::connect(&connect.kubeconfig().await).await;
        eventually("an answer", async || (through.status(CONFIG_MAPS).await == Some(200)).then_some(())).await;
        for lease in ["kube-node-lease/leases/edge", "kube-system/leases/own"] {
            eventually(lease, async || (api.status(&format!("{LEASES}/{lease}")).await == Some(200)).then_some(()))
                .await;
            field_changes(&api, lease, "renewTime").await;
        }
    };
    let mut running = clients.each_ref().map(|line| home.spawn(line));
    all_work(&mut running[2]).await;
    // Frozen, it closes no connection, as if it had lost its power.
    first.signal(Signal::STOP);
    all_work(&mut running[2]).await;
    assert!(running.iter().all(|client| client.stderr().contains("moving to")));

    drop(running);
    first.stop(Signal::KILL).await;
    second.stop(Signal::KILL).await;
    all_work(&mut clients.each_ref().map(|line| home.spawn(line))[2]).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_that_cannot_join_says_why_and_leaves_nothing() {
    let (home, etcd) = (Home::new(), Etcd::start(1, &[]).unwrap());
    let _alone = home.up("--runtime=none --data-dir=alone").await;
    assert!(home.spawn("token --server --data-dir=alone").refusal().await.contains("only one server"));
    let _first: [_; 1] = servers(&home, &etcd, "--runtime=none").await;
    let command = home.spawn("token --server --data-dir=data").says("setpoint up ").await;
    for (flags, why) in [
        (format!("--certificate-key={}", "A".repeat(43)), "does not open"),
        ("--token=abcdef.0123456789abcdef".into(), "has expired"),
        (format!("--ca-hash=sha256:{}", "0".repeat(64)), "was sent nothing"),
        ("--data-dir=alone".into(), "another cluster"),
    ] {
        assert!(home.spawn_up(&format!("{command} --data-dir=new {flags}")).refusal().await.contains(why), "{why}");
    }
    assert!(!home.path("new").exists());
}
