//! Changes from elsewhere. These Syncs poll once an hour, so only a watch can show them.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{SECRETS, new_image};
use crate::hub::{Hub, IMAGE, JOB, RBAC, SHOP, WEB, job, map, map_path, web};

#[tokio::test]
async fn only_the_fields_that_git_sets_are_put_back() {
    let hub = Hub::start("edit").await;
    let mut unscaled = web("web:1");
    unscaled["spec"].as_object_mut().unwrap().remove("replicas");
    unscaled["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "0.1"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"a": "x"}});
    let first = hub.commit([("web", unscaled), ("flags", map("flags", "light")), ("key", secret)]);
    hub.sync("shop", json!({"interval": "1h"})).await;
    hub.reaches(&first).await;

    hub.api.merge(WEB, json!({"spec": {"replicas": 3}})).await;
    hub.api.patch(WEB, new_image("web:2")).await;
    assert_eq!(hub.until(WEB, IMAGE, "web:1").await["spec"]["replicas"], 3);
    hub.tells(&["spec.template.spec.containers[name=main].image was changed by test"]).await;
    hub.api.merge(&format!("{SECRETS}/key"), json!({"data": {"a": "eQ=="}})).await;
    hub.until(&format!("{SECRETS}/key"), "/data/a", "eA==").await;
    hub.api.send(Method::DELETE, &map_path("flags"), None).await.unwrap();
    hub.until(&map_path("flags"), "/data/theme", "light").await;
    // A replacement drops the label that the watch selects by.
    for _ in 0..2 {
        hub.api.send(Method::PUT, &map_path("flags"), Some(&map("flags", "dark"))).await.unwrap();
        hub.until(&map_path("flags"), "/data/theme", "light").await;
    }
    hub.reaches(&first).await;
    assert_eq!(hub.metric("setpoint_sync_drift_detection_lag_seconds_count").await, 5.0);
}

#[tokio::test]
async fn reported_drift_names_field_and_writer_and_outlasts_a_restart() {
    let mut hub = Hub::start("edit").await;
    let first = hub.commit([("a", map("a", "light")), ("b", map("b", "light")), ("c", map("c", "light"))]);
    hub.sync("shop", json!({"interval": "1h", "drift": "Report"})).await;
    hub.reaches(&first).await;
    hub.api.merge(&format!("{}?fieldManager=hotfix", map_path("a")), json!({"data": {"theme": "dark"}})).await;
    hub.api.merge(&format!("{}?fieldManager=eraser", map_path("b")), json!({"data": null})).await;
    hub.api.send(Method::DELETE, &map_path("c"), None).await.unwrap();
    let words = ["default/a: data.theme was changed by hotfix", "(eraser)", "default/c was deleted by setpoint-admin"];
    let expected =
        json!({"kind": "ConfigMap", "namespace": "default", "name": "a", "field": "data.theme", "writer": "hotfix"});
    assert_eq!(hub.says(SHOP, "Drifted", &words).await["drift"][0], expected);
    assert_eq!(hub.metric("setpoint_sync_drifted_objects{").await, 3.0);
    let answer = hub.why("sync/shop").await;
    assert!(answer.contains("hotfix") && answer.contains("waiting will not help"), "{answer}");

    hub.cluster.kill().await;
    hub.cluster.start_again().await;
    hub.api.merge(SHOP, json!({"spec": {"interval": "2h"}})).await;
    hub.says(SHOP, "Drifted", &words).await;
    assert_eq!(hub.api.get(&map_path("a")).await["data"]["theme"], "dark");
    hub.api.merge(&map_path("a"), json!({"data": {"theme": "light"}})).await;
    hub.until(SHOP, "/status/drift/0/name", "b").await;
    hub.api.merge(SHOP, json!({"spec": {"drift": "Correct"}})).await;
    assert_eq!(hub.reaches(&first).await["drift"], Value::Null);
    assert_eq!(hub.api.get(&map_path("c")).await["data"]["theme"], "light");
}

#[tokio::test]
async fn without_the_right_to_watch_it_polls_and_says_so() {
    let hub = Hub::start("blind").await;
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "create", "patch"]}]);
    hub.api.create(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": "blind"}, "rules": rules})).await;
    hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"interval": "1h", "prune": false})).await;
    hub.says(SHOP, "Synced", &["configmaps are read every 5 s"]).await;
    hub.api.merge(&map_path("flags"), json!({"data": {"theme": "dark"}})).await;
    hub.until(&map_path("flags"), "/data/theme", "light").await;
}

#[tokio::test]
async fn a_job_that_has_expired_is_not_run_again() {
    let hub = Hub::start("edit").await;
    let mut job = job("task:1", json!({}));
    job["spec"]["ttlSecondsAfterFinished"] = 1.into();
    let first = hub.commit([("job", job), ("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"interval": "1h"})).await;
    hub.reaches(&first).await;
    hub.until_gone(JOB).await;
    hub.api.merge(&map_path("flags"), json!({"data": {"theme": "dark"}})).await;
    hub.until(&map_path("flags"), "/data/theme", "light").await;
    hub.reaches(&first).await;
    assert_eq!(hub.api.status(JOB).await, Some(404));
}

#[tokio::test]
async fn a_failed_job_stays_failed_once_it_has_expired() {
    let hub = Hub::start("edit").await;
    let first = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"rollbackAfter": "1h"})).await;
    hub.reaches(&first).await;
    let mut brief = job("task:2", json!({"simulate.setpoint.dev/exit-code": "1"}));
    brief["spec"]["ttlSecondsAfterFinished"] = 0.into();
    let bad = hub.commit([("job", brief)]);
    hub.until(SHOP, "/status/appliedRevision", &*bad).await;
    hub.until_gone(JOB).await;
    hub.api.merge(SHOP, json!({"spec": {"rollbackAfter": "100ms"}})).await;
    hub.says(SHOP, "RolledBack", &[&bad[..10], "Job default/once has failed"]).await;
}

#[tokio::test]
async fn drift_that_cannot_be_undone_is_still_named_and_an_export_does_not_fight() {
    let hub = Hub::start("edit").await;
    let exported = |image| {
        let mut web = web(image);
        web["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": "7"});
        web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "MODE", "value": "slow"}]);
        web
    };
    hub.commit([("web", exported("web:1"))]);
    hub.sync("shop", json!({})).await;
    let second = hub.commit([("web", exported("web:2"))]);
    hub.reaches(&second).await;
    assert_eq!(hub.metric("setpoint_sync_drift_corrections_total{").await, 0.0);
    let env = json!([{"name": "MODE", "value": null, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    hub.api.patch(WEB, json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "env": env}]}}}})).await;
    let drift = hub.says(SHOP, "ApplyFailed", &["valueFrom"]).await["drift"][0].take();
    assert_eq!(drift["field"], "spec.template.spec.containers[name=main].env[name=MODE].value");
    hub.api.send(Method::DELETE, WEB, None).await.unwrap();
    hub.reaches(&second).await;
}
