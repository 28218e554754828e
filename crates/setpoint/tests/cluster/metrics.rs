//! What `/metrics` says of a cluster whose controllers run.

use std::time::Instant;

use serde_json::json;
use setpoint_reconcile::{Connection, Method};

use crate::api::{Api, DEPLOYMENTS, PODS, WIDGETS, deployment, widget, widget_definition};
use crate::process::{Home, eventually};

const OF_CHANGES: &str = r#"{group="apps",kind="Deployment",cause="change"}"#;

async fn value(api: &Api, series: &str) -> Option<f64> {
    let reply = api.0.send(Method::GET, "/metrics", None).await.unwrap();
    str::from_utf8(reply.bytes()).unwrap().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

/// It holds the report between two readings of its own clock, so a slow machine changes nothing.
#[tokio::test]
async fn the_time_of_a_slow_rollout_is_reported_truly() {
    let home = Home::new();
    let (_cluster, api) = home.up("").await;
    let total = async || value(&api, &format!("setpoint_convergence_seconds_sum{OF_CHANGES}")).await.unwrap();
    api.create(DEPLOYMENTS, deployment("web", 2)).await;
    api.wait_for_rollout("web").await;
    let quick = total().await;

    // Its pods are replaced one after the other, and each takes one to two seconds to start.
    let slow = json!({"metadata": {"annotations": {"simulate.setpoint.dev/start-delay": "2s"}}});
    let before_change = Instant::now();
    api.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"template": slow}})).await;
    let (after_change, mut last_behind) = (Instant::now(), Instant::now());
    eventually("the rollout", async || {
        let (asked, found) = (Instant::now(), api.get(&format!("{DEPLOYMENTS}/web")).await);
        let is_done = ["observedGeneration", "replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|it| found["status"][it] == 2);
        last_behind = if is_done { last_behind } else { asked };
        is_done.then_some(())
    })
    .await;
    let count = format!("setpoint_convergence_seconds_count{OF_CHANGES}");
    eventually("its report", async || (value(&api, &count).await == Some(2.0)).then_some(())).await;
    let (at_least, at_most) = ((last_behind - after_change).as_secs_f64(), before_change.elapsed().as_secs_f64());
    let reported = total().await - quick;
    println!("reported {reported}, between {at_least} and {at_most}");
    assert!((at_least..=at_most).contains(&reported) && reported > 1.9);
}

#[tokio::test]
async fn a_lost_pod_is_drift_and_the_queues_count_its_repair() {
    let home = Home::new();
    let (_cluster, api) = home.up("").await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    api.wait_for_rollout("web").await;
    let pod = format!("{PODS}/{}", api.column(PODS, "/metadata/name").await[0]);
    api.patch(&pod, json!({"metadata": {"annotations": {"simulate.setpoint.dev/ready": "false"}}})).await;
    let drifted = r#"setpoint_unconverged_objects{group="apps",kind="Deployment",state="progressing",cause="drift"}"#;
    eventually("the drift", async || (value(&api, drifted).await == Some(1.0)).then_some(())).await;
    api.send(Method::DELETE, &pod, None).await.unwrap();
    eventually("the repair", async || (value(&api, drifted).await == Some(0.0)).then_some(())).await;
    for series in [
        r#"setpoint_convergence_seconds_count{group="apps",kind="Deployment",cause="drift"}"#,
        r#"workqueue_adds_total{name="deployment"}"#,
        r#"workqueue_work_duration_seconds_count{name="replicaset"}"#,
        r#"setpoint_controller_reconciles_total{controller="replicaset",result="success"}"#,
        r#"rest_client_requests_total{code="201",method="POST"}"#,
    ] {
        assert!(value(&api, series).await >= Some(1.0), "{series}");
    }
}

#[tokio::test]
async fn an_operator_that_lists_and_watches_again_has_restarted() {
    let home = Home::new();
    let (_cluster, api) = home.up("").await;
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widget_definition()).await;
    api.create(WIDGETS, widget(json!({}))).await;
    let operator =
        Api(Connection::from_kubeconfig(&home.path("data/kubeconfig"), None).await.unwrap().client("operator"));
    let start = async |client: &Api| {
        let version = client.get(WIDGETS).await["metadata"]["resourceVersion"].take();
        client.get(&format!("{WIDGETS}?watch=1&timeoutSeconds=1&resourceVersion={}", version.as_str().unwrap())).await;
        value(&api, r#"setpoint_controller_restarts_total{group="example.com",kind="Widget"}"#).await
    };
    start(&operator).await;
    operator.merge(&format!("{WIDGETS}/one/status"), json!({"status": {"phase": "Ready"}})).await;
    assert_eq!([start(&api).await, start(&operator).await], [Some(0.0), Some(1.0)]);
}
