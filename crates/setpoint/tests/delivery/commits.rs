//! What becomes of a commit in one cluster.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{WIDGETS, widget, widget_definition};
use crate::hub::{Hub, IMAGE, JOB, OWN, RBAC, SHOP, WEB, job, map, map_path, namespace, placed, web};

const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";

/// A definition whose objects have only these integers in their spec.
fn definition(fields: &[&str]) -> Value {
    let fields = Value::from_iter(fields.iter().map(|field| (*field, json!({"type": "integer"}))));
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let mut definition = widget_definition();
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    definition
}

#[tokio::test]
async fn what_others_need_goes_first() {
    let hub = Hub::start("cluster-admin").await;
    let spec = json!({"serviceAccountName": "runner", "containers": [{"name": "main", "image": "app"}]});
    let first = hub.commit([
        ("a", placed(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": spec}), "new")),
        ("b", widget(json!({"size": 1}))),
        ("c", placed(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "runner"}}), "new")),
        ("d", definition(&["size"])),
        ("e", namespace("new")),
    ]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.get("/api/v1/namespaces/new/pods/one").await["status"]["phase"], "Running");
    // The old definition would refuse the new field.
    hub.reaches(&hub.commit([("b", widget(json!({"depth": 2}))), ("d", definition(&["size", "depth"]))])).await;
    assert_eq!(hub.api.get(&format!("{WIDGETS}/one")).await["spec"], json!({"depth": 2}));
}

#[tokio::test]
async fn a_role_may_come_with_its_binding() {
    let hub = Hub::start("admin").await;
    let typed =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "reader"}});
    let (mut role, mut binding) = (typed("Role"), typed("RoleBinding"));
    role["rules"] = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"});
    let first = hub.commit([("a", binding), ("b", role)]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.status(&format!("{RBAC}/namespaces/default/rolebindings/reader")).await, Some(200));
}

#[tokio::test]
async fn a_commit_with_any_fault_changes_nothing() {
    let hub = Hub::start("cluster-admin").await;
    let first = hub.commit([("flags", map("flags", "light")), ("kind", definition(&["size"]))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    let (mut misspelled, mut unserved) = (map("typo", ""), map("odd", ""));
    (misspelled["date"], unserved["kind"]) = (json!({}), "Configmap".into());
    for (bad, reason, words) in [
        (json!("text"), "InvalidCommit", "deploy/bad.yaml"),
        (map("flags", "other"), "InvalidCommit", "in both deploy/bad.yaml"),
        (misspelled, "DryRunFailed", "date"),
        (unserved, "DryRunFailed", "it has ConfigMap in v1"),
        (placed(map("lost", ""), "nowhere"), "DryRunFailed", "nowhere"),
        (placed(map("Upper", ""), "new"), "DryRunFailed", "Upper"),
        (widget(json!({"depth": "deep"})), "DryRunFailed", "depth"),
    ] {
        let kind = ("kind", definition(&["size", "depth"]));
        let commit = hub.commit([("flags", map("flags", "dark")), kind, ("new", namespace("new")), ("bad", bad)]);
        assert_eq!(hub.says(SHOP, reason, &[&commit[..10], words]).await["appliedRevision"], first);
        assert_eq!(hub.api.get(&map_path("flags")).await["data"]["theme"], "light");
        assert!(!hub.api.get(DEFINITION).await["spec"].to_string().contains("depth"));
        hub.until_gone("/api/v1/namespaces/new").await;
    }
    // The last good commit is still kept.
    hub.api.merge(&map_path("flags"), json!({"data": {"theme": "blue"}})).await;
    hub.until(&map_path("flags"), "/data/theme", "light").await;
    hub.reaches(&hub.commit([("bad", Value::Null)])).await;
}

#[tokio::test]
async fn it_has_only_its_accounts_rights_and_goes_on_when_it_gets_more() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("flags", map("flags", "")), ("stray", placed(map("stray", ""), "kube-system"))]);
    hub.sync("shop", json!({"serviceAccountName": "boss"})).await;
    hub.says(SHOP, "ServiceAccountMissing", &["default/boss"]).await;
    hub.api.create("/api/v1/namespaces/default/serviceaccounts", json!({"metadata": {"name": "boss"}})).await;
    hub.says(SHOP, "DryRunFailed", &["stray", "system:serviceaccount:default:boss"]).await;
    assert_eq!(hub.api.status(&map_path("flags")).await, Some(404));
    hub.account("root", "cluster-admin").await;
    hub.api.merge(SHOP, json!({"spec": {"serviceAccountName": "root"}})).await;
    hub.reaches(&first).await;
}

#[tokio::test]
async fn a_commit_that_a_cluster_takes_in_part_is_counted_and_finished() {
    let hub = Hub::start("edit").await;
    let quota = "/api/v1/namespaces/default/resourcequotas";
    hub.api.create(quota, json!({"metadata": {"name": "one"}, "spec": {"hard": {"secrets": "1"}}})).await;
    hub.until(&format!("{quota}/one"), "/status/used/secrets", "0").await;
    // Each passes its dry run alone.
    let secret = |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
    let first = hub.commit([("a", secret("a")), ("b", secret("b"))]);
    hub.sync("shop", json!({})).await;
    assert_eq!(hub.says(SHOP, "ApplyFailed", &["only partly", "quota"]).await["appliedRevision"], Value::Null);
    assert_eq!(hub.metric("setpoint_sync_partial_applies_total{").await, 1.0);
    hub.api.send(Method::DELETE, &format!("{quota}/one"), None).await.unwrap();
    hub.reaches(&first).await;
}

#[tokio::test]
async fn a_sick_commit_is_rolled_back_over_a_restart_and_not_tried_again() {
    let mut hub = Hub::start("edit").await;
    let first = hub.commit([("web", web("web:1")), ("data", map("data", "precious"))]);
    hub.sync("shop", json!({"rollbackAfter": "1h"})).await;
    hub.reaches(&first).await;
    let uid = hub.api.get(&map_path("data")).await["metadata"]["uid"].take();
    let bad = hub.commit([("web", web("sick")), ("data", Value::Null), ("extra", map("extra", ""))]);
    hub.until(SHOP, "/status/appliedRevision", &*bad).await;
    assert_eq!(hub.says(SHOP, "Progressing", &["Deployment default/web"]).await["waitingFor"][0]["name"], "web");

    hub.cluster.kill().await;
    hub.cluster.start_again().await;
    hub.api.merge(SHOP, json!({"spec": {"rollbackAfter": "1s"}})).await;
    assert_eq!(hub.says(SHOP, "RolledBack", &[&bad[..10], "was rolled", "web"]).await["failedRevision"], bad);
    hub.until(SHOP, "/status/appliedRevision", &*first).await;
    hub.until_gone(&map_path("extra")).await;
    assert_eq!(hub.api.get(&map_path("data")).await["metadata"]["uid"], uid, "pruning waits for a commit to pass");
    assert_eq!(hub.metric("setpoint_sync_rollbacks_total{").await, 1.0);

    let generation = hub.until(WEB, IMAGE, "web:1").await["metadata"]["generation"].take();
    hub.cluster.kill().await;
    hub.cluster.start_again().await;
    hub.api.merge(SHOP, json!({"spec": {"rollbackAfter": "1h"}})).await;
    hub.says(SHOP, "RolledBack", &[]).await;
    hub.api.merge(&map_path("data"), json!({"data": {"theme": "lost"}})).await;
    hub.until(&map_path("data"), "/data/theme", "precious").await;
    assert_eq!(hub.api.get(WEB).await["metadata"]["generation"], generation);
    assert_eq!(hub.reaches(&hub.commit([("web", web("web:2"))])).await["failedRevision"], Value::Null);
}

#[tokio::test]
async fn a_dependency_goes_first_and_why_follows_it() {
    let hub = Hub::start("edit").await;
    let mut stuck = web("web:1");
    stuck["spec"]["template"]["spec"]["nodeSelector"] = json!({"disk": "none"});
    let base = |web: Value| hub.repository.commit(&[("base/web.json", Some(&web.to_string()))]);
    hub.commit([("flags", map("flags", "light"))]);
    base(stuck);
    hub.sync("shop", json!({"interval": "1h", "dependsOn": [{"name": "base"}]})).await;
    hub.says(SHOP, "WaitingForDependency", &["base", "does not exist"]).await;
    hub.sync("base", json!({"source": {"path": "base"}})).await;
    hub.says(&format!("{OWN}/syncs/base"), "Progressing", &["is not ready yet"]).await;
    let chain = ["sync/shop", "sync/base", "deployment/web", "pod/web-"];
    crate::process::eventually("the chain", async || {
        let answer = hub.why("sync/shop").await;
        chain.iter().all(|link| answer.contains(link)).then_some(())
    })
    .await;
    assert_eq!(hub.api.status(&map_path("flags")).await, Some(404));
    // It learns from its dependency that there is a new commit.
    hub.reaches(&base(web("web:1"))).await;
    hub.api.merge(&format!("{OWN}/syncs/base"), json!({"spec": {"dependsOn": [{"name": "shop"}]}})).await;
    hub.says(SHOP, "InvalidSpec", &["shop → base → shop"]).await;
}

#[tokio::test]
async fn a_suspended_sync_does_nothing_and_a_deleted_one_leaves_its_objects() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    hub.api.merge(SHOP, json!({"spec": {"suspend": true}})).await;
    hub.says(SHOP, "Suspended", &[]).await;
    hub.api.merge(&map_path("flags"), json!({"data": {"theme": "mine"}})).await;
    hub.commit([("flags", map("flags", "dark"))]);
    // By the time that another Sync is through, this one would have been too.
    let second = hub.repository.commit(&[("other/a.json", Some(&map("a", "").to_string()))]);
    hub.sync("other", json!({"source": {"path": "other"}})).await;
    hub.says(&format!("{OWN}/syncs/other"), "Synced", &[]).await;
    assert_eq!(hub.api.get(&map_path("flags")).await["data"]["theme"], "mine");
    hub.api.merge(SHOP, json!({"spec": {"suspend": false}})).await;
    hub.reaches(&second).await;

    hub.sync("rival", json!({})).await;
    let rival = format!("{OWN}/syncs/rival");
    hub.says(&rival, "DryRunFailed", &["the Sync default/shop keeps it"]).await;
    let uid = hub.api.get(&map_path("flags")).await["metadata"]["uid"].take();
    hub.api.send(Method::DELETE, SHOP, None).await.unwrap();
    hub.says(&rival, "Synced", &[]).await;
    assert_eq!(hub.api.get(&map_path("flags")).await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn a_faulty_spec_is_refused_by_name() {
    let hub = Hub::start("edit").await;
    let wave = json!({"name": "a", "selector": {}});
    for (more, words) in [
        (json!({"interval": "soon"}), "spec.interval"),
        (json!({"rollbackAfter": "0s"}), "spec.rollbackAfter"),
        (json!({"drift": "Ignore"}), "spec.drift"),
        (json!({"source": {"url": "file:///etc"}}), "spec.source.url"),
        (json!({"source": {"url": "ext::sh"}}), "spec.source.url"),
        (json!({"serviceAccountName": ""}), "spec.serviceAccountName"),
        (json!({"waves": [wave, wave]}), "must not repeat"),
        (json!({"waves": [{"name": "a", "selector": {}, "check": {"url": "http://a", "query": "up"}}]}), "min or max"),
    ] {
        let outcome = hub.api.send(Method::POST, &format!("{OWN}/syncs"), Some(&hub.sync_object("shop", more))).await;
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn a_new_storage_version_is_taken_back_and_a_narrower_definition_counts() {
    let hub = Hub::start("cluster-admin").await;
    let first = hub.commit([("kind", definition(&["size"])), ("one", widget(json!({"size": 1})))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    let (mut two, mut object) = (definition(&["size"]), widget(json!({"size": "large"})));
    let mut versions = [two["spec"]["versions"][0].clone(), two["spec"]["versions"][0].take()];
    (versions[0]["storage"], versions[1]["name"], object["apiVersion"]) =
        (false.into(), "v2".into(), "example.com/v2".into());
    two["spec"]["versions"] = versions.to_vec().into();
    hub.commit([("kind", two), ("one", object)]);
    assert!(!hub.says(SHOP, "DryRunFailed", &["size"]).await.to_string().contains("stays"));
    assert_eq!(hub.api.get(DEFINITION).await["status"]["storedVersions"], json!(["v1"]));
    hub.commit([("kind", definition(&["depth"])), ("one", widget(json!({"size": 1})))]);
    hub.says(SHOP, "DryRunFailed", &["by the definition in this commit", "spec.size"]).await;
    assert_eq!(hub.api.get(&format!("{WIDGETS}/one")).await["spec"]["size"], 1);
}

#[tokio::test]
async fn what_cannot_be_changed_is_replaced_if_it_is_a_job_or_asks_for_that() {
    let hub = Hub::start("edit").await;
    let fixed = |theme, replace: &str| {
        let mut map = map("flags", theme);
        (map["immutable"], map["metadata"]["annotations"]) = (true.into(), json!({"setpoint.dev/replace": replace}));
        map
    };
    let first = hub.commit([("job", job("task:1", json!({}))), ("flags", fixed("light", "false"))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    hub.commit([("job", job("task:2", json!({}))), ("flags", fixed("dark", "false"))]);
    assert!(
        !hub.says(SHOP, "DryRunFailed", &["setpoint.dev/replace=true"]).await["conditions"].to_string().contains("Job")
    );
    hub.commit([("job", job("", json!({}))), ("flags", fixed("dark", "true"))]);
    hub.says(SHOP, "DryRunFailed", &["Job default/once", "image"]).await;
    hub.reaches(&hub.commit([("job", job("task:2", json!({})))])).await;
    assert_eq!(hub.api.get(JOB).await.pointer(IMAGE).unwrap(), "task:2");
    assert_eq!(hub.api.get(&map_path("flags")).await["data"]["theme"], "dark");
}

#[tokio::test]
async fn a_rollback_that_the_cluster_refuses_says_so() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"rollbackAfter": "500ms"})).await;
    hub.reaches(&first).await;
    let mut fixed = map("flags", "dark");
    fixed["immutable"] = true.into();
    hub.commit([("flags", fixed), ("web", web("sick"))]);
    hub.says(SHOP, "RolledBack", &["is being rolled back", "Also", "immutable"]).await;
    hub.api.send(Method::DELETE, &map_path("flags"), None).await.unwrap();
    hub.says(SHOP, "RolledBack", &["was rolled back"]).await;
    hub.until_gone(WEB).await;
}

#[tokio::test]
async fn a_sync_may_be_in_its_own_folder_and_a_secrets_values_are_never_told() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("self", hub.sync_object("shop", json!({})))]);
    hub.sync("shop", json!({})).await;
    hub.reaches(&first).await;
    let data = json!({".dockerconfigjson": "hush"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "type": "kubernetes.io/dockerconfigjson", "stringData": data});
    hub.commit([("secret", secret)]);
    hub.says(SHOP, "DryRunFailed", &[".dockerconfigjson", "withheld"]).await;
}

#[tokio::test]
async fn an_account_that_no_header_could_name_is_refused() {
    let hub = Hub::start("edit").await;
    let spec = json!({"source": {"url": "https://git.example/a.git"}, "serviceAccountName": "é\n"});
    for (kind, plural) in [("Sync", "syncs"), ("Module", "modules")] {
        let object =
            json!({"apiVersion": "setpoint.dev/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let path = format!("/apis/setpoint.dev/v1alpha1/namespaces/default/{plural}?dryRun=All");
        let refusal = hub.api.send(setpoint_reconcile::Method::POST, &path, Some(&object)).await.unwrap_err();
        assert!(refusal.to_string().contains("spec.serviceAccountName"), "{refusal}");
    }
}
