//! Each sort of folder and server, all the way to the cluster.

use serde_json::json;

use crate::api::SECRETS;
use crate::hub::{Hub, OWN, SHOP, map, map_path};

#[tokio::test]
async fn credentials_for_https_are_read_as_the_account() {
    let hub = Hub::start("view").await;
    let (first, served) = (hub.commit([("flags", map("flags", "light"))]), hub.repository.serve_https("bot", "hush-1"));
    let data = json!({"username": "bot", "password": "hush-2", "ca.crt": served.ca_pem});
    hub.api.create(SECRETS, json!({"metadata": {"name": "git"}, "stringData": data})).await;
    hub.sync("shop", json!({"source": {"url": served.url, "ref": "main", "secretRef": {"name": "git"}}})).await;
    hub.says(SHOP, "SourceFailed", &["Secret default/git", "deployer"]).await;
    hub.account("editor", "edit").await;
    hub.api.merge(SHOP, json!({"spec": {"serviceAccountName": "editor"}})).await;
    assert!(!hub.says(SHOP, "SourceFailed", &["credentials"]).await.to_string().contains("hush"));
    hub.api.merge(&format!("{SECRETS}/git"), json!({"stringData": {"password": "hush-1"}})).await;
    hub.reaches(&first).await;

    // Without Git, the last commit is still kept.
    drop(served);
    hub.says(SHOP, "SourceFailed", &[]).await;
    hub.api.merge(&map_path("flags"), json!({"data": {"theme": "dark"}})).await;
    hub.until(&map_path("flags"), "/data/theme", "light").await;
}

#[tokio::test]
async fn a_link_cannot_reach_the_data_folder() {
    let hub = Hub::start("edit").await;
    hub.home.write("data/canary.yaml", map("canary", "").to_string());
    hub.repository.link("deploy/leak.yaml", hub.home.path("data/canary.yaml").to_str().unwrap());
    hub.commit([("flags", map("flags", ""))]);
    hub.sync("shop", json!({})).await;
    hub.says(SHOP, "InvalidCommit", &["deploy/leak.yaml"]).await;
    assert_eq!(hub.api.status(&map_path("canary")).await, Some(404));
}

#[tokio::test]
#[ignore = "needs kustomize"]
async fn an_overlay_is_built_and_its_old_generated_maps_are_pruned() {
    let hub = Hub::start("edit").await;
    let overlay = |theme| {
        format!(
            "resources: [../base]\nnamePrefix: prod-\nconfigMapGenerator: [{{name: look, literals: [theme={theme}]}}]\n"
        )
    };
    let first = hub.repository.commit(&[
        ("base/kustomization.yaml", Some("resources: [flags.yaml]\n")),
        ("base/flags.yaml", Some(&map("flags", "light").to_string())),
        ("deploy/kustomization.yaml", Some(&overlay("red"))),
    ]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.get(&map_path("prod-flags")).await["data"]["theme"], "light");
    hub.reaches(&hub.repository.commit(&[("deploy/kustomization.yaml", Some(&overlay("blue")))])).await;
    assert_eq!(hub.api.column(crate::api::CONFIG_MAPS, "/data/theme").await, ["", "light", "blue"]);
}

#[tokio::test]
#[ignore = "needs helm"]
async fn a_chart_is_rendered_again_when_its_values_change() {
    let hub = Hub::start("edit").await;
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name:";
    let flags = format!("{head} {{{{ .Release.Name }}}}\ndata: {{{{ toJson .Values }}}}\n");
    let hook = format!("{head} farewell\n  annotations: {{helm.sh/hook: pre-delete}}\n");
    let first = hub.repository.commit(&[
        ("deploy/Chart.yaml", Some("apiVersion: v2\nname: flags\nversion: 1.0.0\n")),
        ("deploy/values.yaml", Some("a: chart\nb: chart\nc: chart\n")),
        ("deploy/prod.yaml", Some("b: file\nc: file\n")),
        ("deploy/templates/flags.yaml", Some(&flags)),
        ("deploy/templates/hook.yaml", Some(&hook)),
    ]);
    hub.sync("shop", json!({"source": {"helm": {"valuesFiles": ["prod.yaml"], "values": {"c": "spec"}}}})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.get(&map_path("shop")).await["data"], json!({"a": "chart", "b": "file", "c": "spec"}));
    hub.tells(&["hooks", "ConfigMap farewell"]).await;
    assert_eq!(hub.api.status(&map_path("farewell")).await, Some(404));
    hub.api.merge(SHOP, json!({"spec": {"source": {"helm": {"values": {"c": "later"}}}}})).await;
    hub.until(&map_path("shop"), "/data/c", "later").await;
}

#[tokio::test]
async fn a_module_says_that_a_simulated_node_runs_no_tofu() {
    let hub = Hub::start("setpoint:module").await;
    hub.repository.commit(&[("main.tf", Some(""))]);
    let spec = json!({"source": {"url": hub.served.url}, "serviceAccountName": "deployer", "image": "tofu"});
    let module =
        json!({"apiVersion": "setpoint.dev/v1alpha1", "kind": "Module", "metadata": {"name": "db"}, "spec": spec});
    hub.api.create(&format!("{OWN}/modules"), module).await;
    hub.says(&format!("{OWN}/modules/db"), "PlanFailed", &["simulated node"]).await;
}
