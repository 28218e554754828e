//! The controllers that tidy up, on the real binary.

use serde_json::json;
use setpoint_reconcile::Method;

use crate::api::Api;
use crate::process::{Home, eventually};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

async fn wait_until_gone(api: &Api, path: &str) {
    eventually(path, async || (api.status(path).await == Some(404)).then_some(())).await;
}

/// Waits until the object at `path` has text at `pointer` that begins with `start`.
async fn wait_for_text(api: &Api, path: &str, pointer: &str, start: &str) {
    let has_it = async || {
        let object = api.send(Method::GET, path, None).await.ok()?;
        object.pointer(pointer)?.as_str()?.starts_with(start).then_some(())
    };
    eventually(&format!("{pointer} of {path}"), has_it).await;
}

#[tokio::test]
async fn the_root_certificate_and_the_nodes_ttl_are_kept_in_place() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let map = "/api/v1/namespaces/default/configmaps/kube-root-ca.crt";
    let published = async || wait_for_text(&api, map, "/data/ca.crt", "-----BEGIN CERTIFICATE-----").await;
    published().await;
    api.merge(map, json!({"data": {"ca.crt": "damaged"}})).await;
    published().await;
    api.send(Method::DELETE, map, None).await.unwrap();
    published().await;
    wait_for_text(&api, "/api/v1/nodes/simulated-1", "/metadata/annotations/node.alpha.kubernetes.io~1ttl", "0").await;
}

#[tokio::test]
async fn surplus_finished_pods_go_and_a_deleted_pod_without_a_node_fails() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --terminated-pod-gc-threshold=1").await;
    let (pods, spec) = ("/api/v1/namespaces/default/pods", json!({"containers": [{"name": "main", "image": "app"}]}));
    for (name, reason) in [("done", ""), ("evicted", "Evicted")] {
        api.create(pods, json!({"metadata": {"name": name}, "spec": spec})).await;
        api.merge(&format!("{pods}/{name}/status"), json!({"status": {"phase": "Failed", "reason": reason}})).await;
    }
    api.create(pods, json!({"metadata": {"name": "held", "finalizers": ["example.com/hold"]}, "spec": spec})).await;
    api.send(Method::DELETE, &format!("{pods}/held"), None).await.unwrap();
    wait_for_text(&api, &format!("{pods}/held"), "/status/phase", "Failed").await;
    wait_until_gone(&api, &format!("{pods}/evicted")).await;
    assert_eq!(api.column(pods, "/metadata/name").await, ["done", "held"]);
}

#[tokio::test]
async fn a_bootstrap_token_signs_until_it_expires_and_is_then_deleted() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --controllers=*,tokencleaner,bootstrapsigner").await;
    let (maps, secrets) = ("/api/v1/namespaces/kube-public/configmaps", "/api/v1/namespaces/kube-system/secrets");
    api.create(maps, json!({"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": "clusters: []"}})).await;
    let data = json!({"token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-signing": "true"});
    let (name, type_) = ("bootstrap-token-abcdef", "bootstrap.kubernetes.io/token");
    api.create(secrets, json!({"metadata": {"name": name}, "type": type_, "stringData": data})).await;
    let (info, token) = (format!("{maps}/cluster-info"), format!("{secrets}/{name}"));
    wait_for_text(&api, &info, "/data/jws-kubeconfig-abcdef", "ey").await;

    api.merge(&token, json!({"stringData": {"expiration": LONG_AGO}})).await;
    wait_until_gone(&api, &token).await;
    let unsigned = json!({"kubeconfig": "clusters: []"});
    eventually("no signature", async || (api.get(&info).await["data"] == unsigned).then_some(())).await;
}

#[tokio::test]
async fn an_unused_generated_token_is_marked_and_then_deleted() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --legacy-service-account-token-clean-up-period=1s").await;
    let system = "/api/v1/namespaces/kube-system";
    let tracking = format!("{system}/configmaps/kube-apiserver-legacy-service-account-token-tracking");
    api.merge(&tracking, json!({"data": {"since": &LONG_AGO[..10]}})).await;
    let account = json!({"metadata": {"name": "bot"}, "secrets": [{"name": "generated"}]});
    api.create(&format!("{system}/serviceaccounts"), account).await;
    for name in ["by-hand", "generated"] {
        let metadata = json!({"name": name, "annotations": {"kubernetes.io/service-account.name": "bot"}});
        let secret = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
        api.create(&format!("{system}/secrets"), secret).await;
    }
    let (token, label) = (format!("{system}/secrets/generated"), "kubernetes.io/legacy-token-invalid-since");
    wait_for_text(&api, &token, &format!("/metadata/labels/{}", label.replace('/', "~1")), "2").await;
    api.merge(&token, json!({"metadata": {"labels": {label: &LONG_AGO[..10]}}})).await;
    wait_until_gone(&api, &token).await;
    assert!(api.get(&format!("{system}/secrets/by-hand")).await["metadata"]["labels"].is_null());
}
