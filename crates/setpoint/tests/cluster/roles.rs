//! Each role in a process of its own.

use rustix::process::Signal;
use serde_json::json;

use crate::access::Authority;
use crate::api::{DEPLOYMENTS, PODS, REPLICA_SETS, deployment};
use crate::process::{Home, eventually};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

#[tokio::test]
async fn separate_roles_make_and_place_pods() {
    let home = Home::new();
    let authority = Authority(&home, "ca").create();
    authority.issue("serving", "servers");
    let mut server = home.spawn(
        "apiserver --data-dir=data --secure-port=0 --authorization-mode=Node,RBAC --service-account-key-file=ca.key \
         --tls-cert-file=serving.crt --tls-private-key-file=serving.key --client-ca-file=ca.crt",
    );
    let port = server.port().await;
    assert!(!home.path("data/kubeconfig").exists() && !home.path("data/ca.key").exists(), "it trusts only ca.crt");
    let api = authority.connect("admin", port, authority.issue("admin", "system:masters")).await;
    authority.connect("scheduler", port, authority.issue("system:kube-scheduler", "roles")).await;
    api.create(DEPLOYMENTS, deployment("web", 2)).await;

    let controllers = home.spawn("controllers --kubeconfig=admin --kube-api-qps=5000 --kube-api-burst=10000");
    api.wait_for_items(PODS, 2).await;

    let scheduler = home.spawn("scheduler --kubeconfig=scheduler --leader-elect=false --secure-port=0");
    let node = json!({"metadata": {"name": "one"}, "status": {
        "allocatable": {"cpu": "1", "memory": "1Gi", "pods": "10"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }});
    api.create("/api/v1/nodes", node).await;
    eventually("placement", async || (api.column(PODS, "/spec/nodeName").await == ["one"; 2]).then_some(())).await;
    assert_eq!(scheduler.stderr(), "");

    for mut role in [scheduler, controllers, server] {
        assert!(role.stop(Signal::TERM).await.success());
    }
}

#[tokio::test]
async fn the_lease_passes_from_a_leader_that_stops_and_a_leader_that_loses_it_exits() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --controllers=*,-deployment").await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    // Too long to run out during the test.
    let line = "controllers --kubeconfig=data/kubeconfig --controllers=deployment --leader-elect-lease-duration=1h";
    let leases = api.column(LEASES, "/metadata/name").await;
    assert_eq!((leases.len(), api.column(REPLICA_SETS, "/metadata/name").await.len()), (0, 0));

    let mut leader = home.spawn(line);
    leader.says("controllers are running").await;
    api.wait_for_items(PODS, 1).await;
    let mut standby = home.spawn(line);
    let successor = standby.says("kube-system/kube-controller-manager, as ").await;
    assert!(leader.stop(Signal::TERM).await.success());
    standby.says("controllers are running").await;
    assert_eq!(api.column(LEASES, "/spec/holderIdentity").await, [successor.trim_end_matches('.')]);
    api.create(DEPLOYMENTS, deployment("shop", 1)).await;
    api.wait_for_items(PODS, 2).await;

    api.merge(&format!("{LEASES}/kube-controller-manager"), json!({"spec": {"holderIdentity": "another"}})).await;
    assert!(standby.refusal().await.contains("whose holder is now \"another\""));
}
