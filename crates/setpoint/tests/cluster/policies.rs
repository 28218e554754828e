//! The status of admission policies.

use serde_json::json;

use crate::api::widget_definition;
use crate::process::{Home, eventually};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";

#[tokio::test]
async fn each_generation_is_checked_against_the_published_schemas() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widget_definition()).await;
    let rule = |(group, plural)| {
        let operations = ["*"];
        json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [plural], "operations": operations})
    };
    let rules = [("apps", "deployments"), ("example.com", "widgets"), ("apps", "*")].map(rule);
    let spec = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": rules},
        "validations": [
            {"expression": "object.spec.replicas < int(params.data.most)"},
            {"expression": "object.kind == params.size"},
        ],
    });
    api.create(POLICIES, json!({"metadata": {"name": "p"}, "spec": spec})).await;
    let path = format!("{POLICIES}/p");
    let checked = async |generation: i64| {
        let status =
            async || Some(api.get(&path).await["status"].take()).filter(|it| it["observedGeneration"] == generation);
        eventually("the check", status).await["typeChecking"].take()
    };
    let warnings = checked(1).await["expressionWarnings"].take();
    assert_eq!(warnings[0]["warning"], "example.com/v1, Kind=Widget: line 1, column 7: undefined field 'spec'");
    assert_eq!(warnings[1]["warning"].as_str().unwrap().matches("undefined field 'size'").count(), 2);

    api.merge(&path, json!({"spec": {"validations": [{"expression": "object.metadata.name != ''"}]}})).await;
    assert_eq!(checked(2).await, json!({}));
}
