//! Tells a pod's owner that the pod is ending through no fault of its own.

use serde_json::{Value, json};
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_reconcile::{Patch, Turn, Write};

use crate::pods::DISRUPTION_TARGET;

/// Gives `pod`, and never a later one of its name, the `DisruptionTarget` condition and these other `status` fields.
pub(super) fn mark(pod: &Pod, reason: &str, message: String, mut status: Value, turn: &Turn) -> Write {
    let earlier = pod.status.condition(DISRUPTION_TARGET).filter(|earlier| earlier.status == "True");
    let condition = PodCondition {
        type_: DISRUPTION_TARGET.into(),
        status: "True".into(),
        observed_generation: pod.metadata.generation,
        last_transition_time: earlier.map_or(turn.now.into(), |earlier| earlier.last_transition_time),
        reason: reason.into(),
        message,
        ..PodCondition::default()
    };
    status["conditions"] = json!([setpoint_api::json::to_value(&condition)]);
    let patch = json!({"metadata": {"uid": pod.metadata.uid}, "status": status});
    Write::patch(pod, Patch::Strategic(patch)).subresource("status")
}
