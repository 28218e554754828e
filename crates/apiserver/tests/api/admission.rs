use serde_json::{Value, json};
use setpoint_apiserver::Admission;

use crate::harness::*;

const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";

/// What the server makes of a configuration file with this one section.
pub(crate) fn configured(plugin: &str, section: Value) -> Result<Admission, String> {
    let header = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration"});
    let (file, plugins) =
        (tempfile::NamedTempFile::new().unwrap(), json!([{"name": plugin, "configuration": section}]));
    std::fs::write(&file, with(header, json!({"plugins": plugins})).to_string()).unwrap();
    Admission::new(&[], &[], Some(file.path())).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_pod_waits_a_moment_for_its_namespaces_default_account() {
    let api = Api::start().await;
    api.create("ns", named("new")).await;
    // The pod is polled first, and is waiting by the time the account is sent.
    let (early, _) = tokio::join!(biased; api.create("ns/new/pods", pod("a")), api.create("ns/new/serviceaccounts", named("default")));
    assert_eq!(early["spec"]["serviceAccountName"], "default");
}

#[tokio::test]
async fn a_refusal_gives_the_prefix_of_a_name_that_was_never_used() {
    let sent = with(pod(""), json!({"metadata": {"generateName": "web-"}, "spec": {"serviceAccountName": "absent"}}));
    assert_eq!(Api::start().await.expect(403, "POST po", sent).await["details"]["name"], "web-");
}

#[tokio::test]
async fn plugins_see_a_change_as_soon_as_it_is_acknowledged() {
    let api = Api::start().await;
    let priority = async || api.create("po?dryRun=All", pod("a")).await["spec"]["priority"].clone();
    api.create(CLASSES, with(named("usual"), json!({"value": 7}))).await;
    assert_eq!(priority().await, 0);
    api.expect(200, &format!("MERGE {CLASSES}/usual"), json!({"globalDefault": true})).await;
    assert_eq!(priority().await, 7);
    api.expect(200, &format!("DELETE {CLASSES}/usual"), NONE).await;
    assert_eq!(priority().await, 0);
}

#[tokio::test]
async fn a_limit_range_binds_only_its_own_namespace() {
    let api = Api::start().await;
    let range = with(named("small"), json!({"spec": {"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}}));
    api.create("ns/kube-system/limitranges", range.clone()).await;
    api.create("po", pod("a")).await;
    api.create("ns/default/limitranges", range).await;
    api.expect(403, "POST po", pod("b")).await;
}
