//! `up --apply`.

use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::json;

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, WIDGETS, deployment, widget, widget_definition};
use crate::process::Home;

const CONVERGED: &str = " converged in ";
const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: flags}\n";

#[tokio::test]
async fn the_example_converges_keeps_serving_and_can_be_applied_again() {
    let home = Home::new();
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shop"), home.path("shop")).unwrap();
    for outcome in [" created", " unchanged"] {
        let (mut cluster, api) = home.up("--runtime=simulated --apply shop").await;
        cluster.says(CONVERGED).await;
        assert_eq!(cluster.stdout().matches(outcome).count(), 6);
        assert_eq!(api.column("/api/v1/namespaces/shop/pods", "/status/phase").await, ["Running"; 5]);
        assert!(cluster.stop(Signal::TERM).await.success());
        assert_eq!(cluster.stderr(), "");
    }
}

#[tokio::test]
async fn a_second_run_applies_what_changed_and_keeps_what_others_set() {
    let home = Home::new();
    let mut web = deployment("web", 1);
    web["metadata"]["labels"] = json!({"old": "yes", "kept": "yes"});
    home.write("app/a.json", web.to_string());
    // The namespace comes after its object, in a file as Windows saves it.
    let rest = format!(
        "\u{feff}---\n{}---\n\n---\napiVersion: v1\nkind: Namespace\nmetadata: {{name: late}}\n",
        MAP.replace("flags", "flags, namespace: late")
    );
    home.write("app/more/b.yml", rest.replace('\n', "\r\n"));
    let path = format!("{DEPLOYMENTS}/web");

    let (mut cluster, api) = home.up("--apply=app").await;
    cluster.says(CONVERGED).await;
    api.patch(&path, json!({"metadata": {"labels": {"foreign": "yes"}}})).await;
    drop(cluster);

    web["metadata"]["labels"] = json!({"kept": "yes"});
    web["spec"]["replicas"] = 3.into();
    home.write("app/a.json", web.to_string());
    let (mut cluster, api) = home.up("--apply=app").await;
    cluster.says(CONVERGED).await;
    assert!(cluster.stdout().contains("configured") && cluster.stdout().contains("configmap late/flags unchanged"));
    let live = api.get(&path).await;
    assert_eq!(live["metadata"]["labels"], json!({"kept": "yes", "foreign": "yes"}));
    assert_eq!(live["status"]["availableReplicas"], 3);
}

#[tokio::test]
async fn it_says_why_it_waits_and_goes_on_once_that_is_mended() {
    let home = Home::new();
    let mut web = deployment("web", 1);
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"disk": "fast"});
    home.write("web.json", web.to_string());
    let (mut cluster, api) = home.up("--apply=web.json").await;
    cluster.says("has no node: 0/1 nodes").await;
    assert!(!cluster.stdout().contains(CONVERGED));
    api.patch("/api/v1/nodes/simulated-1", json!({"metadata": {"labels": {"disk": "fast"}}})).await;
    cluster.says(CONVERGED).await;
}

#[tokio::test]
async fn a_fault_is_named_with_its_file_and_document() {
    let misspelled = MAP.replace("flags", "other") + "date: {}";
    // The second document, what the message says, and whether the first is applied all the same.
    let cases = [
        ("kind: [", "cannot read app.yaml: line ", false),
        (
            &MAP.replace("v1", "v2"),
            "app.yaml, document 2: this server stores no kind ConfigMap in v2; it has ConfigMap in v1",
            false,
        ),
        (&misspelled, "app.yaml, document 2 (configmap default/other): ", true),
    ];
    for (second, expected, first_is_applied) in cases {
        let home = Home::new();
        home.write("app.yaml", format!("{MAP}---\n{second}"));
        let message = home.spawn_up("--apply=app.yaml").refusal().await;
        assert!(message.contains(expected), "{message}");
        let (_cluster, api) = home.up("").await;
        assert_eq!(api.status(&format!("{CONFIG_MAPS}/flags")).await == Some(200), first_is_applied, "{second}");
    }
}

#[tokio::test]
async fn objects_may_come_before_what_they_need() {
    let home = Home::new();
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "one", "namespace": "late"},
        "spec": {"priorityClassName": "urgent", "containers": [{"name": "main", "image": "shop/web:1"}]},
    });
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 7,
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "late"}});
    let items = json!([widget(json!({"size": 1})), pod, class, widget_definition(), namespace]);
    home.write("all.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());

    let (mut cluster, api) = home.up("--apply=all.json").await;
    cluster.says(CONVERGED).await;
    assert_eq!(api.get(&format!("{WIDGETS}/one")).await["spec"], json!({"size": 1}));
    assert_eq!(api.get("/api/v1/namespaces/late/pods/one").await["spec"]["priority"], 7);
    assert_eq!(cluster.stderr(), "");
}

#[tokio::test]
async fn a_custom_resource_is_merged_and_awaited_until_it_is_ready() {
    let (home, path) = (Home::new(), format!("{WIDGETS}/one"));
    let readiness = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status, "reason": "Cold"}]}});
    home.write("app/definition.json", widget_definition().to_string());
    home.write("app/widget.json", widget(json!({"size": 1, "dropped": true, "parts": ["a", "b"]})).to_string());
    let (mut cluster, api) = home.up("--apply=app").await;
    cluster.says(CONVERGED).await;
    api.merge(&path, json!({"spec": {"foreign": true}})).await;
    api.merge(&format!("{path}/status"), readiness("False")).await;
    drop(cluster);

    home.write("app/widget.json", widget(json!({"size": 2, "parts": ["c"]})).to_string());
    let (mut cluster, api) = home.up("--apply=app").await;
    cluster.says("widget default/one: it is not ready: Cold").await;
    assert_eq!(api.get(&path).await["spec"], json!({"size": 2, "parts": ["c"], "foreign": true}));
    assert!(cluster.stdout().contains("widgets.example.com unchanged") && !cluster.stdout().contains(CONVERGED));
    api.merge(&format!("{path}/status"), readiness("True")).await;
    cluster.says(CONVERGED).await;
}

#[tokio::test]
async fn a_definition_whose_names_are_taken_is_a_fault() {
    let (home, mut rival) = (Home::new(), widget_definition());
    rival["metadata"]["name"] = "rivals.example.com".into();
    rival["spec"]["names"]["plural"] = "rivals".into();
    home.write("app/a.json", widget_definition().to_string());
    home.write("app/b.json", rival.to_string());
    let message = home.spawn_up("--apply=app").refusal().await;
    assert!(message.contains("rivals.example.com): its names are not accepted: "), "{message}");
}

#[tokio::test]
async fn an_object_that_outgrows_the_annotation_is_applied_without_it() {
    let home = Home::new();
    for (size, is_recorded) in [(10, true), (300_000, false)] {
        home.write("map.yaml", format!("{MAP}data: {{text: {}}}", "x".repeat(size)));
        let (mut cluster, api) = home.up("--apply=map.yaml").await;
        cluster.says(CONVERGED).await;
        let map = api.get(&format!("{CONFIG_MAPS}/flags")).await;
        assert_eq!(map["data"]["text"].as_str().unwrap().len(), size);
        assert_eq!(map["metadata"]["annotations"].is_object(), is_recorded);
        assert_eq!(cluster.stderr().contains("too large to record"), !is_recorded);
    }
}
