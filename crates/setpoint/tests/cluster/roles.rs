//! Each role in a process of its own.

use rustix::process::Signal;

use crate::access::Authority;
use crate::api::{DEPLOYMENTS, PODS, deployment};
use crate::process::{Home, eventually};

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
    assert!(controllers.stderr().contains("--leader-elect: there is no leader election"));

    let scheduler = home.spawn("scheduler --kubeconfig=scheduler --leader-elect=false --secure-port=0");
    let node = serde_json::json!({"metadata": {"name": "one"}, "status": {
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
