//! What an instance does and says while a part of it is in trouble.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{CONFIG_MAPS, SECRETS, WIDGETS, deployment, widget, widget_definition};
use crate::hub::{Cluster, RBAC, map, map_path};
use crate::platform::{APP, BLUEPRINTS, DEFINITIONS, ONE, app, blueprint};

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

fn for_each_name(template: Value) -> Value {
    let resources = json!([{"id": "all", "forEach": [{"one": "${schema.spec.names}"}], "template": template}]);
    blueprint("App", json!({"names": "[]string"}), resources)
}

#[tokio::test]
async fn a_cause_is_found_in_what_instances_may_not_read() {
    let cluster = Cluster::start().await;
    let wish = json!({"storageClassName": "nope", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": wish});
    let mut web = deployment("web", 1);
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "${disk.metadata.name}"}}]);
    let resources = json!([
        {"id": "disk", "template": claim},
        {"id": "web", "template": web, "readyWhen": ["${web.status.availableReplicas == 1}"]},
    ]);
    cluster.offer(blueprint("App", json!({}), resources)).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Stuck", &["the StorageClass nope does not exist"]).await;
}

#[tokio::test]
async fn the_rest_of_a_collection_is_kept_while_one_item_fails() {
    let cluster = Cluster::start().await;
    cluster.api.create(CONFIG_MAPS, map("taken", "theirs")).await;
    cluster.offer(for_each_name(map("${one}", "ours"))).await;
    cluster.order(json!({"names": ["taken", "NO", "a"]})).await;
    cluster.says(ONE, "NameTaken", &["default/taken"]).await;
    cluster.api.merge(&map_path("a"), json!({"data": {"theme": "dark"}})).await;
    cluster.until(&map_path("a"), "/data/theme", "ours").await;
    assert_eq!(cluster.api.get(&map_path("taken")).await["data"]["theme"], "theirs");
}

#[tokio::test]
async fn a_part_stays_until_its_successor_is_made_and_is_named_meanwhile() {
    let cluster = Cluster::start().await;
    cluster.offer(for_each_name(secret("${one}"))).await;
    cluster.order(json!({"names": ["old"]})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.merge(ONE, json!({"spec": {"names": ["NEW"]}})).await;
    cluster.says(ONE, "RequestFailed", &["Secret default/old stays until that succeeds"]).await;
    assert_eq!(cluster.api.column(SECRETS, "/metadata/name").await, ["old"]);
    cluster.api.merge(ONE, json!({"spec": {"names": ["new"]}})).await;
    cluster.says(ONE, "Converged", &[]).await;
    assert_eq!(cluster.api.column(SECRETS, "/metadata/name").await, ["new"]);
}

#[tokio::test]
async fn no_part_goes_while_a_waiting_resource_may_use_it_by_name() {
    let (cluster, mut app) = (Cluster::start().await, app());
    app["spec"]["resources"][0]["template"]["data"]["key"] = "key-${schema.spec.theme}".into();
    let key = json!({"id": "key", "template": secret("key-${schema.spec.theme}")});
    app["spec"]["resources"].as_array_mut().unwrap().push(key);
    cluster.offer(app).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.merge(ONE, json!({"spec": {"os": "plan9", "replicas": 3, "theme": "dark"}})).await;
    cluster.says(ONE, "Progressing", &[]).await;
    assert_eq!(cluster.api.column(SECRETS, "/metadata/name").await, ["key-dark", "key-light"]);
    cluster.api.merge(ONE, json!({"spec": {"os": "linux"}})).await;
    cluster.says(ONE, "Converged", &[]).await;
    assert_eq!(cluster.api.column(SECRETS, "/metadata/name").await, ["key-dark"]);
}

#[tokio::test]
async fn a_part_whose_kind_has_gone_with_its_rights_does_not_hold_a_deletion() {
    let cluster = Cluster::start().await;
    let rules = json!([{"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["*"]}]);
    let metadata = json!({"name": "widgets", "labels": {"setpoint.dev/aggregate-to-blueprints": "true"}});
    cluster.api.create(&format!("{RBAC}/clusterroles"), json!({"metadata": metadata, "rules": rules})).await;
    cluster.api.create(DEFINITIONS, widget_definition()).await;
    let resources = json!([{"id": "note", "template": map("note", "")}, {"id": "gear", "template": widget(json!({}))}]);
    cluster.offer(blueprint("App", json!({}), resources)).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;

    cluster.api.send(Method::DELETE, &format!("{RBAC}/clusterroles/widgets"), None).await.unwrap();
    let is_refused = async || {
        cluster.api.merge(&map_path("note"), json!({"data": {"theme": "dark"}})).await;
        (cluster.api.get(ONE).await["status"]["conditions"][0]["reason"] == "RequestFailed").then_some(())
    };
    crate::process::eventually("the loss of its right", is_refused).await;
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    // While the kind is served, the part may well be there.
    cluster.until(ONE, "/status/state", "DELETING").await;
    assert_eq!(cluster.api.status(&format!("{WIDGETS}/one")).await, Some(200));
    cluster.api.send(Method::DELETE, &format!("{DEFINITIONS}/widgets.example.com"), None).await.unwrap();
    cluster.until_gone(ONE).await;
    assert_eq!(cluster.api.status(&map_path("note")).await, Some(404));
}

#[tokio::test]
async fn a_lacking_field_and_a_failing_status_are_told() {
    let cluster = Cluster::start().await;
    let resources = json!([{"id": "note", "template": map("note", "${schema.spec.theme}")}]);
    let mut app = blueprint("App", json!({"theme": "string", "n": "integer"}), resources);
    app["spec"]["schema"]["status"] = json!({"share": "${10 / schema.spec.n}", "about": "${schema.metadata}"});
    cluster.offer(app).await;
    cluster.order(json!({"n": 0})).await;
    cluster.says(ONE, "Stuck", &["needs the field theme"]).await;
    assert!(cluster.why("app/one").await.contains("waiting will not help"));
    cluster.api.merge(ONE, json!({"spec": {"theme": "dark"}})).await;
    assert_eq!(cluster.says(ONE, "EvaluationFailed", &["share", "division by zero"]).await["state"], "ERROR");
    cluster.api.merge(ONE, json!({"spec": {"n": 5}})).await;
    let status = cluster.says(ONE, "Converged", &[]).await;
    assert_eq!((&status["share"], &status["about"]["name"]), (&json!(2), &json!("one")));
    // With either, each status would bring on another.
    assert_eq!([&status["about"]["resourceVersion"], &status["about"]["managedFields"]], [&Value::Null; 2]);
}

#[tokio::test]
async fn a_refused_kind_gives_instances_no_right() {
    let cluster = Cluster::start().await;
    let mut sly = blueprint("App", json!({}), json!([{"id": "note", "template": map("note", "")}]));
    sly["spec"]["schema"]["group"] = "rbac.authorization.k8s.io".into();
    sly["spec"]["schema"]["kind"] = "ClusterRoleBinding".into();
    cluster.api.create(BLUEPRINTS, sly).await;
    cluster.says(APP, "DefinitionRefused", &[]).await;
    assert_eq!(cluster.api.status(&format!("{RBAC}/clusterroles/setpoint:blueprint:app")).await, Some(404));
}
