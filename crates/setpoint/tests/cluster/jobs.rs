//! Jobs and CronJobs on simulated nodes.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::Api;
use crate::process::{Home, eventually};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// `spec` with a pod template that has these annotations of simulated nodes.
fn scripted(mut spec: Value, script: &[(&str, &str)]) -> Value {
    let annotations = script.iter().map(|(name, value)| (format!("simulate.setpoint.dev/{name}"), *value));
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]});
    spec["template"] = json!({"metadata": {"annotations": Value::from_iter(annotations)}, "spec": pod});
    spec
}

async fn status_with(api: &Api, path: &str, pointer: &str) -> Value {
    let status = async || Some(api.get(path).await["status"].take()).filter(|status| status.pointer(pointer).is_some());
    eventually(&format!("{pointer} in the status of {path}"), status).await
}

#[tokio::test]
async fn jobs_are_counted_and_leave_no_pod_behind() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let shards = json!({"completionMode": "Indexed", "completions": 5, "parallelism": 3, "backoffLimitPerIndex": 0});
    for (name, spec) in [
        ("shards", scripted(shards, &[("exit-code", "1"), ("indexes", "1")])),
        ("endless", scripted(json!({"parallelism": 2}), &[("exit-after", "never")])),
    ] {
        api.create(JOBS, json!({"metadata": {"name": name}, "spec": spec})).await;
    }
    let status = status_with(&api, &format!("{JOBS}/shards"), "/conditions/1").await;
    assert_eq!([&status["conditions"][1]["type"], &status["conditions"][1]["reason"]], ["Failed", "FailedIndexes"]);
    assert_eq!([&status["completedIndexes"], &status["failedIndexes"]], ["0,2-4", "1"]);
    assert_eq!([&status["succeeded"], &status["failed"]], [4, 1]);
    api.wait_for_items(PODS, 7).await;

    api.patch(&format!("{JOBS}/shards"), json!({"spec": {"ttlSecondsAfterFinished": 0}})).await;
    api.send(Method::DELETE, &format!("{JOBS}/endless?propagationPolicy=Background"), None).await.unwrap();
    api.wait_for_items(JOBS, 0).await;
    api.wait_for_items(PODS, 0).await;
}

#[tokio::test]
async fn a_cron_job_makes_up_for_its_last_missed_run() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let crons = "/apis/batch/v1/namespaces/default/cronjobs";
    let template = json!({"spec": scripted(json!({}), &[("exit-code", "0")])});
    let spec = json!({"schedule": "@yearly", "timeZone": "Asia/Tokyo", "jobTemplate": template});
    api.create(crons, json!({"metadata": {"name": "report"}, "spec": spec})).await;
    let long_ago = json!({"status": {"lastScheduleTime": "2001-01-01T00:00:00Z"}});
    api.patch(&format!("{crons}/report/status"), long_ago).await;

    let status = status_with(&api, &format!("{crons}/report"), "/lastSuccessfulTime").await;
    assert!(status["lastScheduleTime"].as_str().unwrap().ends_with("-12-31T15:00:00Z"), "{status}");
    let times = api.column(JOBS, "/metadata/annotations/batch.kubernetes.io~1cronjob-scheduled-timestamp").await;
    assert!(matches!(&times[..], [only] if only.ends_with("-01-01T00:00:00+09:00")), "{times:?}");
}
