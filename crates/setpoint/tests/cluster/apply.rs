//! `up --apply`.

use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::json;

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, deployment};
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
