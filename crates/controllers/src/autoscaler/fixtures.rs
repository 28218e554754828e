//! Targets, pods and metrics for tests.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::autoscaling::v1::Scale;
use setpoint_api::core::v1::Pod;

use super::metric::{Reading, Sample};
use crate::fixtures::{at, object};

/// The second in which the samples were taken.
pub(super) const NOW: i64 = 1000;

pub(super) fn scale(size: i32) -> Scale {
    object(json!({"spec": {"replicas": size}, "status": {"replicas": size}}))
}

pub(super) fn cpu(percent: i32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"averageUtilization": percent}}})
}

pub(super) fn external(field: &str, goal: &str) -> Value {
    json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": {field: goal}}})
}

/// A pod that requests 100m. It is `r`eady, `u`nready after having been ready, `n`ever ready, ready but `w`arming up,
/// `p`ending, `f`ailed or `d`eleted.
pub(super) fn pod(number: usize, state: char) -> Pod {
    let (started, since) = match state {
        'w' => (NOW - 20, NOW - 10),
        'u' => (0, 500),
        _ => (0, 5),
    };
    let phase = match state {
        'p' => "Pending",
        'f' => "Failed",
        _ => "Running",
    };
    let status = if "rwd".contains(state) { "True" } else { "False" };
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": at(since).to_string()});
    object(json!({
        "metadata": {"name": format!("web-{number}"), "deletionTimestamp": (state == 'd').then(|| at(NOW).to_string())},
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]},
        "status": {"phase": phase, "startTime": at(started).to_string(), "conditions": [ready]},
    }))
}

pub(super) fn pods(states: &str) -> Vec<Arc<Pod>> {
    states.chars().enumerate().map(|(number, state)| Arc::new(pod(number, state))).collect()
}

/// What the first pods use, in thousandths.
pub(super) fn samples(used: &[i64]) -> Reading {
    let sample = |value: &i64| Sample { value: *value, taken: at(NOW), window: Duration::from_secs(30) };
    Reading::PerPod(used.iter().enumerate().map(|(number, value)| (format!("web-{number}"), sample(value))).collect())
}
