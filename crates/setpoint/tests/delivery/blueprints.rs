//! A Blueprint's own life: its faults, its changes and its end.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{widget, widget_definition};
use crate::hub::{Cluster, Hub, RBAC, SHOP, map, map_path};
use crate::platform::{APP, APPS, BLUEPRINTS, DEFINITIONS, ONE, app, blueprint, instance};
use crate::process::Home;

#[tokio::test]
async fn faults_are_reported_before_any_instance_exists() {
    let cluster = Cluster::start().await;
    let resource = |id, theme| json!({"id": id, "template": map(id, theme)});
    cluster.api.create(BLUEPRINTS, blueprint("App", json!({"size": "integer"}), json!([resource("a", "")]))).await;
    cluster.says(APP, "Served", &["apps.shop.example"]).await;
    for (resources, reason, words) in [
        (json!([resource("a", "${b.data.theme}"), resource("b", "${a.data.theme}")]), "InvalidSpec", "cycle"),
        (json!([resource("a", "${schema.spec.size}")]), "InvalidSpec", "data.theme"),
        (json!([resource("a", "${schema.spec.sise}")]), "InvalidSpec", "sise"),
        (json!([{"id": "a", "template": widget(json!({}))}]), "WaitingForKinds", "Widget"),
    ] {
        cluster.api.merge(APP, json!({"spec": {"resources": resources}})).await;
        cluster.says(APP, reason, &[words]).await;
        assert!(cluster.why("blueprint/app").await.contains(words));
    }
    cluster.api.create(DEFINITIONS, widget_definition()).await;
    cluster.says(APP, "Served", &[]).await;

    let mut twin = app();
    twin["metadata"]["name"] = "twin".into();
    cluster.api.create(BLUEPRINTS, twin).await;
    cluster.says(&format!("{BLUEPRINTS}/twin"), "KindTaken", &["the Blueprint app"]).await;
    cluster.api.send(Method::DELETE, &format!("{BLUEPRINTS}/twin"), None).await.unwrap();
    cluster.until_gone(&format!("{BLUEPRINTS}/twin")).await;
    assert_eq!(cluster.api.status(APPS).await, Some(200));
}

#[tokio::test]
async fn a_change_reaches_each_instance_and_a_refused_one_leaves_the_last_in_force() {
    let mut cluster = Cluster::start().await;
    cluster.offer(app()).await;
    assert_eq!(cluster.api.get(APP).await["status"]["order"], json!(["web", "card"]));
    cluster.order(json!({"theme": "dark"})).await;
    cluster.says(ONE, "Converged", &[]).await;
    let only_a_map = json!([{"id": "note", "template": map("note", "${schema.spec.theme}")}]);
    cluster.api.merge(APP, json!({"spec": {"resources": only_a_map, "schema": {"status": null}}})).await;
    cluster.until(&map_path("note"), "/data/theme", "dark").await;
    cluster.until_gone("/apis/apps/v1/namespaces/default/deployments/one").await;

    cluster.api.merge(APP, json!({"spec": {"schema": {"spec": {"os": null}}}})).await;
    cluster.says(APP, "BreakingChange", &["spec.os is removed", "last spec"]).await;
    cluster.kill().await;
    cluster.start_again().await;
    cluster.api.merge(&map_path("note"), json!({"data": {"theme": "blue"}})).await;
    cluster.until(&map_path("note"), "/data/theme", "dark").await;
    assert_eq!(cluster.api.get(ONE).await["spec"]["os"], "linux");
    cluster.api.merge(APP, json!({"metadata": {"annotations": {"setpoint.dev/allow-breaking-changes": "true"}}})).await;
    cluster.until(ONE, "/spec/os", Value::Null).await;
}

#[tokio::test]
async fn a_deleted_blueprint_waits_for_its_instances_and_then_takes_its_kind_along() {
    let cluster = Cluster::start().await;
    cluster.offer(app()).await;
    cluster.order(json!({})).await;
    cluster.api.send(Method::DELETE, APP, None).await.unwrap();
    cluster.says(APP, "InstancesRemain", &["App"]).await;
    assert!(cluster.why("blueprint/app").await.contains("until no App is left"));
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    for path in
        [APP, &format!("{DEFINITIONS}/apps.shop.example"), &format!("{RBAC}/clusterroles/setpoint:blueprint:app")]
    {
        cluster.until_gone(path).await;
    }
    cluster.offer(app()).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
}

#[tokio::test]
async fn only_administrators_write_blueprints() {
    let cluster = Cluster::start().await;
    cluster.api.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "owner"}})).await;
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "owner"}]);
    let binding = json!({"metadata": {"name": "owner"}, "roleRef": {"kind": "ClusterRole", "name": "admin"}, "subjects": subjects});
    cluster.api.create(&format!("{RBAC}/clusterrolebindings"), binding).await;
    let owner = crate::api::Api(cluster.api.0.acting_as(&setpoint_reconcile::Key::new("default", "owner")).unwrap());
    let syncs = "/apis/setpoint.dev/v1alpha1/syncs";
    crate::process::eventually("its rights", async || (owner.status(syncs).await == Some(200)).then_some(())).await;
    assert_eq!(owner.send(Method::POST, BLUEPRINTS, Some(&app())).await.unwrap_err().code(), Some(403));
}

#[tokio::test]
async fn one_commit_may_bring_a_blueprint_and_its_instance() {
    let hub = Hub::start("cluster-admin").await;
    let first = hub.commit([("a", instance("App", "one", json!({"replicas": 2}))), ("b", app())]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.get(ONE).await["status"]["available"], 2);
    hub.commit([("a", instance("App", "one", json!({"replicas": "many"})))]);
    hub.says(SHOP, "DryRunFailed", &["replicas"]).await;
}

#[tokio::test]
async fn so_may_one_run_of_apply_with_blueprints_in_any_order() {
    let home = Home::new();
    let outer = blueprint(
        "Site",
        json!({"theme": "string"}),
        json!([{"id": "app", "template": instance("App", "one", json!({}))}]),
    );
    home.write("all/a.json", instance("Site", "main", json!({})).to_string());
    home.write("all/b.json", outer.to_string());
    home.write("all/c.json", app().to_string());
    let (mut process, api) = home.up("--apply=all").await;
    process.says("3 objects converged").await;
    crate::process::eventually("the card", async || {
        (api.status(&map_path("one-card")).await == Some(200)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn instances_are_kept_when_a_kind_goes_and_say_so_when_they_cannot_be() {
    let mut cluster = Cluster::start().await;
    cluster.api.create(DEFINITIONS, widget_definition()).await;
    let extra = json!({"id": "extra", "includeWhen": ["${false}"], "template": widget(json!({}))});
    cluster.offer(blueprint("App", json!({}), json!([{"id": "note", "template": map("note", "light")}, extra]))).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.api.send(Method::DELETE, &format!("{DEFINITIONS}/widgets.example.com"), None).await.unwrap();
    cluster.says(APP, "WaitingForKinds", &["last spec"]).await;
    cluster.api.send(Method::DELETE, &map_path("note"), None).await.unwrap();
    cluster.until(&map_path("note"), "/data/theme", "light").await;
    cluster.kill().await;
    cluster.start_again().await;
    cluster.says(ONE, "BlueprintInvalid", &[]).await;
    cluster.api.send(Method::DELETE, ONE, None).await.unwrap();
    cluster.until_gone(&map_path("note")).await;
}

#[tokio::test]
async fn a_ready_blueprint_is_not_woken_by_the_kinds_of_others() {
    const TURNS: &str = r#"setpoint_controller_reconciles_total{controller="blueprint",result="success"}"#;
    let cluster = Cluster::start().await;
    cluster.offer(app()).await;
    let before = cluster.metric(TURNS).await;
    for number in 0..20 {
        let definition = widget_definition().to_string().replace("example.com", &format!("g{number}.example.com"));
        cluster.api.create(DEFINITIONS, serde_json::from_str(&definition).unwrap()).await;
        let path = format!("{DEFINITIONS}/widgets.g{number}.example.com");
        cluster.until(&path, "/status/acceptedNames/kind", "Widget").await;
    }
    // Its own definition may still have had news.
    let turns = cluster.metric(TURNS).await - before;
    assert!(before > 0.0 && turns < 5.0, "{turns} turns after {before}");
}
