//! The flags of admission.

use http::Method;
use serde_json::json;

use crate::process::Home;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[tokio::test]
async fn plugins_are_turned_on_and_off_by_name() {
    let flags = "--runtime=none --disable-admission-plugins=ServiceAccount --enable-admission-plugins=AlwaysPullImages \
        --enable-admission-plugins=DenyServiceExternalIPs";
    let home = Home::new();
    let (_cluster, api) = home.up(flags).await;
    let pod = json!({"metadata": {"name": "a"}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    let spec = api.create(PODS, pod).await["spec"].take();
    assert!(spec["containers"][0]["imagePullPolicy"] == "Always" && spec["serviceAccountName"].is_null(), "{spec}");
    let service = json!({"metadata": {"name": "a"}, "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}});
    let refusal = api.send(Method::POST, "/api/v1/namespaces/default/services", Some(&service)).await.unwrap_err();
    assert!(refusal.to_string().contains("externalIPs"), "{refusal}");
}

#[tokio::test]
async fn a_mistake_stops_the_start_before_anything_is_written() {
    let home = Home::new();
    let header = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\n";
    home.write("admission.yaml", format!("{header}plugins: [{{name: MutatingAdmissionWebhook, path: missing.yaml}}]"));
    for (flag, expected) in [
        ("--enable-admission-plugins=ImagePolicyWebhook", "ImagePolicyWebhook is not built"),
        ("--admission-control-config-file=admission.yaml", "missing.yaml for --admission-control-config-file"),
    ] {
        let message = home.spawn_up(flag).refusal().await;
        assert!(message.contains(expected), "{message}");
    }
    assert!(!home.path("data").exists());
}
