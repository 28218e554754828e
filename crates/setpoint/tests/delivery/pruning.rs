//! What is deleted when it leaves Git, and what never is.

use serde_json::{Value, json};

use crate::api::{CONFIG_MAPS, SECRETS, WIDGETS, widget, widget_definition};
use crate::hub::{Hub, RBAC, SHOP, map, map_path, namespace, placed};

#[tokio::test]
async fn only_what_the_sync_created_is_pruned() {
    let hub = Hub::start("edit").await;
    hub.api.create(CONFIG_MAPS, map("adopted", "mine")).await;
    let mut kept = map("kept", "");
    kept["metadata"]["annotations"] = json!({"setpoint.dev/prune": "false"});
    let first = hub.commit([("a", map("adopted", "")), ("b", map("made", "")), ("c", kept), ("d", map("stays", ""))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    let mut copy = hub.api.get(&map_path("made")).await;
    (copy["metadata"]["name"], copy["metadata"]["resourceVersion"]) = ("copy".into(), "".into());
    hub.api.create(CONFIG_MAPS, copy).await;
    hub.reaches(&hub.commit([("a", Value::Null), ("b", Value::Null), ("c", Value::Null)])).await;
    assert_eq!(
        hub.api.column(CONFIG_MAPS, "/metadata/name").await,
        ["adopted", "copy", "kept", "kube-root-ca.crt", "stays"]
    );
}

#[tokio::test]
async fn an_empty_folder_prunes_nothing_unasked() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("flags", map("flags", ""))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    hub.commit([("flags", Value::Null)]);
    hub.says(SHOP, "InvalidCommit", &["deploy"]).await;
    let empty = hub.repository.commit(&[("deploy/nothing.yaml", Some("\u{feff}---\r\n# none\r\n"))]);
    hub.says(SHOP, "InvalidCommit", &["allowEmpty"]).await;
    assert_eq!(hub.api.status(&map_path("flags")).await, Some(200));
    hub.api.merge(SHOP, json!({"spec": {"allowEmpty": true}})).await;
    hub.reaches(&empty).await;
    assert_eq!(hub.api.status(&map_path("flags")).await, Some(404));
}

#[tokio::test]
async fn a_kind_that_left_git_earlier_is_pruned_when_that_is_turned_on() {
    let mut hub = Hub::start("edit").await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "old"}});
    let first = hub.commit([("flags", map("flags", "")), ("old", secret)]);
    hub.sync("shop", json!({"prune": false})).await;
    hub.reaches(&first).await;
    let second = hub.commit([("old", Value::Null)]);
    hub.reaches(&second).await;
    assert_eq!(hub.api.column(SECRETS, "/metadata/name").await, ["old"]);
    hub.cluster.kill().await;
    hub.cluster.start_again().await;
    hub.api.merge(SHOP, json!({"spec": {"prune": true}})).await;
    assert_eq!(hub.reaches(&second).await["record"]["scopes"].as_array().unwrap().len(), 1);
    assert_eq!(hub.api.status(&format!("{SECRETS}/old")).await, Some(404));
}

#[tokio::test]
async fn a_namespace_or_definition_stays_while_it_holds_what_others_made() {
    let hub = Hub::start("cluster-admin").await;
    let first = hub.commit([
        ("a", namespace("lived-in")),
        ("b", namespace("empty")),
        ("c", placed(map("own", ""), "empty")),
        ("d", widget_definition()),
        ("flags", map("flags", "")),
    ]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    hub.api.create("/api/v1/namespaces/lived-in/configmaps", map("theirs", "")).await;
    hub.api.create(WIDGETS, widget(json!({}))).await;
    hub.reaches(&hub.commit(["a", "b", "c", "d"].map(|name| (name, Value::Null)))).await;
    hub.until_gone("/api/v1/namespaces/empty").await;
    hub.tells(&["Namespace lived-in", "ConfigMap theirs would go with it"]).await;
    assert_eq!(hub.api.get("/api/v1/namespaces/lived-in").await["status"]["phase"], "Active");
    assert_eq!(hub.api.status(&format!("{WIDGETS}/one")).await, Some(200));
}

#[tokio::test]
async fn an_object_whose_owner_lives_elsewhere_keeps_its_namespace() {
    let hub = Hub::start("cluster-admin").await;
    let first = hub.commit([("a", namespace("team")), ("flags", map("flags", ""))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    let uid = hub.api.get("/api/v1/namespaces/default").await["metadata"]["uid"].take();
    let mut theirs = map("theirs", "");
    theirs["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid}]);
    hub.api.create("/api/v1/namespaces/team/configmaps", theirs).await;
    hub.reaches(&hub.commit([("a", Value::Null)])).await;
    assert_eq!(hub.api.get("/api/v1/namespaces/team").await["status"]["phase"], "Active");
}

#[tokio::test]
async fn a_namespace_that_has_gone_with_its_rights_does_not_stop_pruning() {
    let hub = Hub::start("edit").await;
    hub.api.create("/api/v1/namespaces", namespace("old")).await;
    let binding = hub.api.get(&format!("{RBAC}/namespaces/default/rolebindings/deployer")).await;
    let binding =
        json!({"metadata": {"name": "deployer"}, "roleRef": binding["roleRef"], "subjects": binding["subjects"]});
    hub.api.create(&format!("{RBAC}/namespaces/old/rolebindings"), binding).await;
    let first = hub.commit([("flags", map("flags", ""))]);
    hub.sync("shop", json!({"targetNamespace": "old"})).await;
    hub.reaches(&first).await;
    hub.api.send(setpoint_reconcile::Method::DELETE, "/api/v1/namespaces/old", None).await.unwrap();
    hub.until_gone("/api/v1/namespaces/old").await;
    hub.api.merge(SHOP, json!({"spec": {"targetNamespace": null}})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.status(&map_path("flags")).await, Some(200));
}

#[tokio::test]
async fn what_a_custom_object_may_need_outlasts_it() {
    let (hub, one) = (Hub::start("cluster-admin").await, format!("{WIDGETS}/one"));
    let files = [("a", widget_definition()), ("b", widget(json!({}))), ("c", map("key", "")), ("d", map("stays", ""))];
    let first = hub.commit(files);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    hub.api.merge(&one, json!({"metadata": {"finalizers": ["shop.example/slow"]}})).await;
    // With nothing else to prune, nothing waits.
    hub.reaches(&hub.commit([("b", Value::Null)])).await;
    let last = hub.commit([("a", Value::Null), ("c", Value::Null)]);
    hub.says(SHOP, "Progressing", &["once Widget default/one has gone"]).await;
    assert!(hub.why("sync/shop").await.contains("shop.example/slow"));
    assert_eq!(hub.api.status(&map_path("key")).await, Some(200));
    hub.api.merge(&one, json!({"metadata": {"finalizers": null}})).await;
    hub.reaches(&last).await;
    assert_eq!(hub.api.status(&map_path("key")).await, Some(404));
}
