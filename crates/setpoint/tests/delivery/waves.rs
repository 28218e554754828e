//! One hub, and the clusters that it rolls commits through.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::api::SECRETS;
use crate::hub::{Cluster, Hub, IMAGE, OWN, SHOP, WEB, map, map_path, web};
use crate::serve;

async fn enlist(hub: &Hub, name: &str, ring: &str) -> Cluster {
    let cluster = Cluster::start().await;
    register(hub, name, ring, &std::fs::read_to_string(&cluster.kubeconfig).unwrap()).await;
    cluster
}

async fn register(hub: &Hub, name: &str, ring: &str, kubeconfig: &str) {
    hub.api.create(SECRETS, json!({"metadata": {"name": name}, "stringData": {"kubeconfig": kubeconfig}})).await;
    let (metadata, spec) = (json!({"name": name, "labels": {"ring": ring}}), json!({"secretRef": {"name": name}}));
    let cluster = json!({"apiVersion": "setpoint.dev/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec});
    hub.api.create(&format!("{OWN}/clusters"), cluster).await;
}

fn waves(check: Value) -> Value {
    json!([{"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}, "check": check}, {"name": "rest", "selector": {}}])
}

async fn generation(cluster: &Cluster) -> Value {
    cluster.api.get(WEB).await["metadata"]["generation"].take()
}

#[tokio::test]
async fn a_good_commit_reaches_three_clusters_and_a_bad_one_only_the_canary() {
    let hub = Hub::start("edit").await;
    let (canary, east, west) =
        tokio::join!(enlist(&hub, "a", "canary"), enlist(&hub, "b", "x"), enlist(&hub, "c", "x"));
    let first = hub.commit([("web", web("web:1"))]);
    hub.sync("shop", json!({"waves": waves(Value::Null)})).await;
    hub.reaches(&first).await;
    let good = hub.commit([("web", web("web:2"))]);
    east.until(WEB, IMAGE, "web:2").await;
    let ahead = canary.api.get(WEB).await;
    assert_eq!(ahead["status"]["observedGeneration"], ahead["metadata"]["generation"]);
    assert_eq!(ahead.pointer(IMAGE).unwrap(), "web:2");
    let status = hub.reaches(&good).await;
    assert_eq!(status["clusters"][2], json!({"name": "c", "wave": "rest", "revision": good, "ready": "True"}));
    assert_eq!(hub.api.status(WEB).await, Some(404), "the hub is in no wave");

    let before = [generation(&east).await, generation(&west).await];
    let bad = hub.commit([("web", web("sick"))]);
    canary.until(WEB, IMAGE, "sick").await;
    hub.says(SHOP, "Progressing", &["the cluster a of the wave canary", "Deployment default/web"]).await;
    hub.api.merge(SHOP, json!({"spec": {"rollbackAfter": "1s"}})).await;
    let status = hub.says(SHOP, "RolledBack", &["was rolled back", "in the cluster a"]).await;
    assert_eq!([&status["failedRevision"], &status["appliedRevision"]], [&bad, &good]);
    assert_eq!(canary.api.get(WEB).await.pointer(IMAGE).unwrap(), "web:2");
    assert_eq!([generation(&east).await, generation(&west).await], before);

    west.api.patch(WEB, crate::api::new_image("web:9")).await;
    west.until(WEB, IMAGE, "web:2").await;
}

#[tokio::test]
async fn an_unreachable_canary_is_unknown_and_holds_the_rest() {
    let hub = Hub::start("edit").await;
    let (mut canary, rest) = tokio::join!(enlist(&hub, "a", "canary"), enlist(&hub, "b", "x"));
    let first = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"waves": waves(Value::Null), "rollbackAfter": "100ms"})).await;
    hub.reaches(&first).await;
    canary.kill().await;
    let second = hub.commit([("flags", map("flags", "dark"))]);
    hub.until(SHOP, "/status/clusters/1/message", format!("commit {} waits for other clusters", &second[..10])).await;
    let status = hub.says(SHOP, "ClusterUnreachable", &["the cluster a"]).await;
    assert_eq!([&status["conditions"][0]["status"], &status["clusters"][0]["ready"]], ["Unknown"; 2]);
    rest.api.merge(&map_path("flags"), json!({"data": {"theme": "blue"}})).await;
    rest.until(&map_path("flags"), "/data/theme", "light").await;
    canary.start_again().await;
    assert_eq!(hub.reaches(&second).await["failedRevision"], Value::Null);
}

#[tokio::test]
async fn a_kubeconfig_with_a_plugin_is_refused_and_a_wave_needs_a_cluster() {
    let hub = Hub::start("edit").await;
    hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"waves": waves(Value::Null)})).await;
    hub.says(SHOP, "NoClusters", &["canary"]).await;
    let trace = hub.home.path("ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    let mut file = setpoint_schema::yaml::documents(&std::fs::read(&hub.kubeconfig).unwrap()).unwrap().remove(0);
    file["users"][0]["user"] = json!({"exec": exec});
    register(&hub, "a", "canary", &file.to_string()).await;
    hub.says(SHOP, "ClusterUnreachable", &["Secret a", "\"exec\""]).await;
    assert!(!trace.exists());
}

/// Answers each query as Prometheus would, with the value in `answer`, or with an error while there is none.
async fn prometheus(answer: Arc<Mutex<Option<f64>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/prometheus/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let (mut stream, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while stream.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
            let is_right = head.starts_with("GET /prometheus/api/v1/query?query=errors%7Ba%3D%22%26%22%7D ")
                && head.contains("Bearer hush\r\n");
            let body = answer.lock().filter(|_| is_right).map_or(
                json!({}),
                |value| json!({"data": {"resultType": "vector", "result": [{"value": [1, value.to_string()]}]}}),
            );
            let _ = stream.write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").as_bytes()).await;
        }
    });
    url
}

#[tokio::test]
async fn the_next_wave_waits_for_the_check_and_a_broken_one_rolls_back() {
    let (hub, answer) = (Hub::start("edit").await, Arc::new(Mutex::new(None)));
    let (canary, rest) = tokio::join!(enlist(&hub, "a", "canary"), enlist(&hub, "b", "x"));
    hub.api.create(SECRETS, json!({"metadata": {"name": "token"}, "stringData": {"bearerToken": "hush\n"}})).await;
    let url = prometheus(Arc::clone(&answer)).await;
    let check =
        json!({"url": url, "query": "errors{a=\"&\"}", "max": 0.01, "for": "300ms", "secretRef": {"name": "token"}});
    let first = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", json!({"waves": waves(check), "rollbackAfter": "1s"})).await;
    hub.says(SHOP, "CheckUnanswered", &["without a result"]).await;
    assert_eq!(rest.api.status(&map_path("flags")).await, Some(404));
    *answer.lock() = Some(0.0);
    hub.reaches(&first).await;
    *answer.lock() = Some(0.2);
    hub.commit([("flags", map("flags", "dark"))]);
    hub.says(SHOP, "RolledBack", &["was rolled back", "wave canary", "0.2, above 0.01"]).await;
    for cluster in [canary, rest] {
        assert_eq!(cluster.api.get(&map_path("flags")).await["data"]["theme"], "light");
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn each_kind_of_answer_from_a_real_prometheus_is_understood() {
    let hub = Hub::start("edit").await;
    let (_canary, rest) = tokio::join!(enlist(&hub, "a", "canary"), enlist(&hub, "b", "x"));
    hub.home.write("monitoring/prometheus.yaml", "{}");
    let (_prometheus, url) = serve::prometheus(&hub.home.path("monitoring")).await;
    let spec = |query: &str| json!({"waves": waves(json!({"url": url, "query": query, "max": 0.01}))});
    let commit = hub.commit([("flags", map("flags", "light"))]);
    hub.sync("shop", spec("errors")).await;
    for (query, reason, words) in [
        ("errors", "Progressing", "no value"),
        ("vector(0.2)", "Progressing", "0.2, above 0.01"),
        ("0.1 + 0.4", "Progressing", "0.5, above 0.01"),
        ("vector(0) / 0", "Progressing", "NaN"),
        ("errors[1m]", "CheckUnanswered", "a scalar or an instant vector"),
        ("sum(", "CheckUnanswered", "parse error"),
    ] {
        hub.api.merge(SHOP, json!({"spec": spec(query)})).await;
        hub.says(SHOP, reason, &[words]).await;
    }
    assert_eq!(rest.api.status(&map_path("flags")).await, Some(404));
    hub.api.merge(SHOP, json!({"spec": spec(r#"sum(rate(errors{ring="canary"}[1m])) or vector(0)"#)})).await;
    hub.reaches(&commit).await;
    assert_eq!(rest.api.get(&map_path("flags")).await["data"]["theme"], "light");
}
