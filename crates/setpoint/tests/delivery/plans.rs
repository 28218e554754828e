//! What `setpoint plan` says of a change to a Blueprint or an instance.

use serde_json::{Value, json};

use crate::hub::{Cluster, map, map_path, namespace, placed};
use crate::platform::{APP, ONE, app, blueprint, instance};

async fn plan(cluster: &Cluster, objects: &[Value]) -> (Option<i32>, String) {
    cluster.home.write("change.json", String::from_iter(objects.iter().map(Value::to_string)));
    let mut plan = cluster.home.spawn(&format!("plan -f change.json --kubeconfig={}", cluster.kubeconfig.display()));
    (plan.exit().await.code(), plan.stdout())
}

fn assert_says((code, text): (Option<i32>, String), expected: i32, lines: &[&str]) {
    assert!(code == Some(expected) && lines.iter().all(|line| text.contains(line)), "{code:?}\n{text}");
}

#[tokio::test]
async fn a_change_to_a_blueprint_shows_in_every_instance() {
    let cluster = Cluster::start().await;
    let new = [instance("App", "one", json!({})), app()];
    let created = ["blueprint/app will be created", "configmap/one-card, of app/one, will be created", "1 pod added"];
    assert_says(plan(&cluster, &new).await, 0, &created);

    cluster.offer(app()).await;
    cluster.order(json!({"replicas": 2})).await;
    cluster.api.create("/api/v1/namespaces", namespace("team")).await;
    let others = "/apis/shop.example/v1/namespaces/team/apps";
    cluster.api.create(others, instance("App", "two", json!({"theme": "dark"}))).await;
    cluster.says(ONE, "Converged", &[]).await;
    cluster.says(&format!("{others}/two"), "Converged", &[]).await;
    assert_says(plan(&cluster, &[app()]).await, 0, &["app/one stays as it is", "app/two in team stays as it is"]);

    let mut changed = app();
    changed["spec"]["resources"][0]["template"] = map("${schema.metadata.name}-note", "${schema.spec.theme}");
    changed["spec"]["resources"][1]["template"]["spec"]["template"]["spec"]["containers"][0]["image"] =
        "shop/web:2".into();
    let lines = [
        "deployment/one, of app/one, will change\n  spec.template.spec.containers[main].image: \"shop/web:1\" → \"shop/web:2\"",
        "configmap/two-note in team, of app/two in team, will be created",
        "configmap/two-card in team, of app/two in team, will be deleted",
        "deployment/one: 2 pods replaced",
    ];
    assert_says(plan(&cluster, &[changed.clone()]).await, 0, &lines);
    assert_eq!(cluster.api.status(&map_path("one-note")).await, Some(404));
    assert_eq!(cluster.api.get(APP).await["metadata"]["generation"], 1);

    changed["spec"]["resources"][0]["template"]["data"]["theme"] = "${schema.spec.replicas}".into();
    assert_says(plan(&cluster, &[changed]).await, 1, &["It will not converge", "data.theme"]);
    let stuck = instance("App", "one", json!({"replicas": 2, "os": "plan9"}));
    assert_says(plan(&cluster, &[stuck]).await, 1, &["deployment/one, of app/one, will change", "no node"]);
}

#[tokio::test]
async fn what_instances_read_in_other_namespaces_counts() {
    let cluster = Cluster::start().await;
    let source = |theme| {
        let mut source = placed(map("look", theme), "kube-public");
        source["metadata"]["labels"] = json!({"copy": "yes"});
        source
    };
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"selector": {"matchLabels": {"copy": "yes"}}}});
    let copies = json!({"id": "copies", "forEach": [{"it": "${looks}"}], "template": map("${it.metadata.name}", "${it.data.theme}")});
    let mut copier = blueprint("App", json!({}), json!([{"id": "looks", "externalRef": reference}, copies]));
    cluster.api.create("/api/v1/namespaces/kube-public/configmaps", source("light")).await;
    cluster.offer(copier.clone()).await;
    cluster.order(json!({})).await;
    cluster.says(ONE, "Converged", &[]).await;
    assert_says(plan(&cluster, &[source("dark")]).await, 0, &["configmap/look, of app/one, will change"]);
    copier["spec"]["resources"][1]["includeWhen"] = json!(["${false}"]);
    assert_says(plan(&cluster, &[copier]).await, 0, &["configmap/look, of app/one, will be deleted"]);
}
