//! What an instance makes, keeps and removes.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, SECRETS};
use crate::hub::{Cluster, RBAC, map, map_path, namespace, placed};
use crate::platform::{APPS, ONE, app, blueprint, instance};

#[tokio::test]
async fn a_stuck_part_holds_the_next_and_its_deepest_cause_is_told() {
    let cluster = Cluster::start().await;
    cluster.offer(app()).await;
    cluster.order(json!({"os": "plan9"})).await;
    let cause = async || {
        let status = cluster.api.get(ONE).await["status"].take();
        let message = status["conditions"][0]["message"].as_str()?;
        (message.contains("pod/one-") && message.contains("no node")).then_some(status.clone())
    };
    assert_eq!(crate::process::eventually("the cause", cause).await["state"], "IN_PROGRESS");
    assert!(cluster.why("app/one").await.contains("pod/one-"));
    assert_eq!(cluster.api.status(&map_path("one-card")).await, Some(404));
    cluster.api.merge(ONE, json!({"spec": {"os": "linux"}})).await;
    let status = cluster.says(ONE, "Converged", &[]).await;
    assert_eq!((&status["state"], &status["available"]), (&json!("ACTIVE"), &json!(1)));
}

#[tokio::test]
async fn drift_is_repaired_and_values_stay_data() {
    let (cluster, card) = (Cluster::start().await, map_path("one-card"));
    cluster.offer(app()).await;
    let sly = "${web.metadata.uid}\"}, \"kind\": \"Secret";
    cluster.order(json!({"theme": sly})).await;
    cluster.until(&card, "/data/theme", sly).await;
    cluster.api.merge(&card, json!({"data": {"theme": "dark", "note": "mine"}})).await;
    assert_eq!(cluster.until(&card, "/data/theme", sly).await["data"]["note"], "mine");
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.send(Method::PUT, &card, Some(&map("one-card", "replaced"))).await.unwrap();
    cluster.until(&card, "/data/theme", sly).await;
    cluster.api.send(Method::DELETE, &card, None).await.unwrap();
    cluster.until(&card, "/data/theme", sly).await;
}

#[tokio::test]
async fn parts_go_in_reverse_order_also_over_a_restart() {
    let (mut cluster, card, web) = (Cluster::start().await, map_path("one-card"), format!("{DEPLOYMENTS}/one"));
    cluster.offer(app()).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.merge(&card, json!({"metadata": {"finalizers": ["shop.example/slow"]}})).await;
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    let status = cluster.until(ONE, "/status/state", "DELETING").await["status"].take();
    assert!(status["conditions"][0]["message"].as_str().unwrap().contains("one-card is being deleted"));
    assert!(cluster.why("app/one").await.contains("shop.example/slow"));
    assert_eq!(cluster.api.status(&web).await, Some(200));
    cluster.kill().await;
    cluster.start_again().await;
    cluster.api.merge(&card, json!({"metadata": {"finalizers": null}})).await;
    cluster.until_gone(ONE).await;
    assert_eq!(cluster.api.status(&web).await, Some(404));
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_the_parts_for_a_successor() {
    let cluster = Cluster::start().await;
    cluster.offer(app()).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    let uid = cluster.api.get(&map_path("one-card")).await["data"]["uid"].take();
    cluster.api.send(Method::DELETE, ONE, Some(&json!({"propagationPolicy": "Orphan"}))).await.unwrap();
    cluster.until_gone(ONE).await;
    cluster.order(json!({"theme": "dark"})).await;
    assert_eq!(cluster.until(&map_path("one-card"), "/data/theme", "dark").await["data"]["uid"], uid);
}

#[tokio::test]
async fn collections_conditions_and_references_follow_their_inputs() {
    let cluster = Cluster::start().await;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "look"}});
    let resources = json!([
        {"id": "look", "externalRef": reference},
        {"id": "pages", "forEach": [{"page": "${schema.spec.pages}"}], "template": map("page-${page}", "${look.data.theme}")},
        {"id": "extra", "includeWhen": ["${schema.spec.extra}"], "template": map("extra", "")},
    ]);
    cluster.offer(blueprint("App", json!({"pages": "[]string", "extra": "boolean"}), resources)).await;
    cluster.order(json!({"pages": ["a", "b"], "extra": true})).await;
    cluster.says(ONE, "Progressing", &["ConfigMap default/look does not exist"]).await;
    cluster.api.create(CONFIG_MAPS, map("look", "light")).await;
    cluster.until(&map_path("page-b"), "/data/theme", "light").await;
    cluster.api.merge(&map_path("look"), json!({"data": {"theme": "dark"}})).await;
    cluster.until(&map_path("page-a"), "/data/theme", "dark").await;
    cluster.api.merge(ONE, json!({"spec": {"pages": ["b", "c"], "extra": false}})).await;
    cluster.says(ONE, "Converged", &[]).await;
    assert_eq!(
        cluster.api.column(CONFIG_MAPS, "/metadata/name").await,
        ["kube-root-ca.crt", "look", "page-b", "page-c"]
    );
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    cluster.until_gone(ONE).await;
    assert_eq!(cluster.api.column(CONFIG_MAPS, "/metadata/name").await, ["kube-root-ca.crt", "look"]);
}

#[tokio::test]
async fn it_has_the_rights_of_its_role_and_takes_over_nothing() {
    let cluster = Cluster::start().await;
    let resources = json!([
        {"id": "home", "template": namespace("${schema.spec.home}")},
        {"id": "flags", "template": placed(map("flags", ""), "${home.metadata.name}")},
    ]);
    cluster.offer(blueprint("App", json!({"home": "string"}), resources)).await;
    cluster.order(json!({"home": "team"})).await;
    cluster.says(ONE, "RequestFailed", &["Namespace team", "aggregate-to-blueprints"]).await;
    let rules =
        json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create", "delete", "get", "patch"]}]);
    let metadata = json!({"name": "tenants", "labels": {"setpoint.dev/aggregate-to-blueprints": "true"}});
    cluster.api.create(&format!("{RBAC}/clusterroles"), json!({"metadata": metadata, "rules": rules})).await;
    cluster.says(ONE, "Converged", &[]).await;

    for (name, home) in [("thief", "team"), ("vandal", "kube-public")] {
        let path = format!("{APPS}/{name}");
        cluster.api.create(APPS, instance("App", name, json!({"home": home}))).await;
        cluster.says(&path, "NameTaken", &[home]).await;
        cluster.api.send(Method::DELETE, &path, None).await.unwrap();
        cluster.until_gone(&path).await;
        assert_eq!(
            cluster.api.get(&format!("/api/v1/namespaces/{home}")).await["metadata"]["deletionTimestamp"],
            Value::Null
        );
    }
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    cluster.until_gone(ONE).await;
    assert_eq!(cluster.api.status("/api/v1/namespaces/team").await, Some(404));
}

#[tokio::test]
async fn a_part_is_repaired_while_what_it_needs_is_not_ready() {
    let cluster = Cluster::start().await;
    cluster.offer(app()).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.merge(ONE, json!({"spec": {"os": "plan9", "replicas": 3, "theme": "dark"}})).await;
    cluster.until(ONE, "/status/state", "IN_PROGRESS").await;
    cluster.api.send(Method::DELETE, &map_path("one-card"), None).await.unwrap();
    cluster.until(&map_path("one-card"), "/data/theme", "light").await;
}

#[tokio::test]
async fn parts_elsewhere_stay_after_an_orphaning_that_the_controller_missed() {
    let mut cluster = Cluster::start().await;
    let resources = json!([{"id": "near", "template": map("near", "")}, {"id": "far", "template": placed(map("far", ""), "kube-public")}]);
    cluster.offer(blueprint("App", json!({}), resources)).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.kill().await;
    cluster.start_again_with("*,-blueprint-controller").await;
    cluster.api.send(Method::DELETE, ONE, Some(&json!({"propagationPolicy": "Orphan"}))).await.unwrap();
    cluster.until(ONE, "/metadata/finalizers", json!(["setpoint.dev/parts"])).await;
    cluster.kill().await;
    cluster.start_again().await;
    cluster.until_gone(ONE).await;
    assert_eq!(cluster.api.status("/api/v1/namespaces/kube-public/configmaps/far").await, Some(200));
}

#[tokio::test]
async fn a_refusal_does_not_repeat_what_came_from_a_secret() {
    let cluster = Cluster::start().await;
    cluster.api.create(SECRETS, json!({"metadata": {"name": "key"}, "stringData": {"a": "hush hush"}})).await;
    let spec = json!({"type": "ExternalName", "externalName": "${string(key.data.a)}"});
    let resources = json!([
        {"id": "key", "externalRef": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}},
        {"id": "door", "template": {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "door"}, "spec": spec}},
    ]);
    cluster.offer(blueprint("App", json!({}), resources)).await;
    cluster.order(json!({})).await;
    assert!(!cluster.says(ONE, "RequestFailed", &["spec.externalName"]).await.to_string().contains("hush"));
}
