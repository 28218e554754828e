//! What users are told: the `PodScheduled` and `DisruptionTarget` conditions, nominations, and the scheduler's Events.

use serde_json::json;
use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_reconcile::{Error, Note, Patch, Write};

use crate::planner::Preemption;

/// What a pending pod's status should say.
pub(crate) struct Verdict {
    pub obstacle: Obstacle,
    pub nominated: Option<String>,
}

/// Why a pod has no node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// The rules exclude every node, as this text counts up.
    NoNode(String),
    /// It makes demands in these fields, which no rule evaluates.
    Unsupported(Vec<&'static str>),
    /// Placing it went wrong in this way, and will be tried again.
    Error(String),
}

impl Obstacle {
    /// The condition's reason. Autoscalers add nodes for `Unschedulable`.
    fn reason(&self) -> &'static str {
        match self {
            Self::NoNode(_) | Self::Unsupported(_) => "Unschedulable",
            Self::Error(_) => "SchedulerError",
        }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::NoNode(text) | Self::Error(text) => text.clone(),
            Self::Unsupported(fields) => format!(
                "this scheduler cannot honour {}, so the pod stays pending; remove that, or name another scheduler \
                 in spec.schedulerName",
                fields.join(" or ")
            ),
        }
    }
}

/// Shows `verdict` on `pod`, unless it is shown already. The write names the pod's version, so it cannot land after
/// a binding.
pub(crate) fn pending(pod: &Pod, verdict: &Verdict, now: Time) -> Option<Write> {
    let mut status = pod.status.clone();
    status.nominated_node_name = verdict.nominated.clone().unwrap_or_default();
    status.set_condition(PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: verdict.obstacle.reason().into(),
        message: verdict.obstacle.message(),
        observed_generation: pod.metadata.generation,
        last_transition_time: now,
        ..PodCondition::default()
    });
    if status == pod.status || !pod.spec.node_name.is_empty() {
        return None;
    }
    Some(Write::update_status(Pod { status, ..pod.clone() }).on_success(failed(pod, verdict.obstacle.message())))
}

/// The Event for a pod that has been bound. The API server sets its condition.
pub(crate) fn bound(pod: &Pod, node: &str) -> Note {
    let assigned = format!("Successfully assigned {}/{} to {node}", pod.metadata.namespace, pod.metadata.name);
    Note::normal(pod, "Scheduled", assigned).action("Binding")
}

/// Marks a victim and then deletes it, so that its owner can tell that it did not fail by itself.
pub(crate) fn preempted(victim: &Pod, by: &Preemption, now: Time) -> [Write; 2] {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{}: preempting to accommodate a higher priority pod", by.pod.spec.scheduler_name),
        "observedGeneration": victim.metadata.generation,
        "lastTransitionTime": now.to_string(),
    });
    let mark = json!({"metadata": {"uid": victim.metadata.uid}, "status": {"conditions": [condition]}});
    // By its uid, since the victim's owner may have no right to know of pods in other namespaces.
    let message = format!("Preempted by pod {} on node {}", by.pod.metadata.uid, by.node);
    [
        Write::patch(victim, Patch::Strategic(mark)).subresource("status"),
        Write::delete(victim).on_success(Note::normal(victim, "Preempted", message).action("Preempting")),
    ]
}

pub(crate) fn preemption_failed(preemption: &Preemption, error: &Error) -> Note {
    failed(&preemption.pod, format!("cannot make room on node {}: {error}", preemption.node))
}

fn failed(pod: &Pod, message: String) -> Note {
    Note::warning(pod, "FailedScheduling", message).action("Scheduling")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::pod;

    fn at(seconds: i64) -> Time {
        Time::from_unix(seconds).unwrap()
    }

    fn verdict(obstacle: Obstacle, nominated: Option<&str>) -> Verdict {
        Verdict { obstacle, nominated: nominated.map(Into::into) }
    }

    #[test]
    fn a_verdict_is_written_once_with_its_event() {
        let full = verdict(Obstacle::NoNode("0/1 nodes are available: 1 Insufficient cpu.".into()), Some("a"));
        let first = pending(&pod("web", json!({})), &full, at(1)).unwrap();
        assert_eq!(first.to_string(), "update pods/status shop/web");
        let note = first.success_note().unwrap();
        assert_eq!((note.type_, note.reason, &note.message), ("Warning", "FailedScheduling", &full.obstacle.message()));
        let shown = first.object::<Pod>().unwrap();
        let condition = shown.status.condition("PodScheduled").unwrap();
        assert_eq!((&*condition.status, &*condition.reason), ("False", "Unschedulable"));
        assert_eq!(shown.status.nominated_node_name, "a");
        assert!(pending(shown, &full, at(2)).is_none());

        let second = pending(shown, &verdict(Obstacle::Error("denied".into()), None), at(3)).unwrap();
        let status = &second.object::<Pod>().unwrap().status;
        let condition = status.condition("PodScheduled").unwrap();
        assert_eq!((&*condition.reason, condition.last_transition_time), ("SchedulerError", at(1)));
        assert_eq!(status.nominated_node_name, "");
    }

    #[test]
    fn a_bound_pod_is_never_called_unschedulable() {
        let bound = pod("web", json!({"nodeName": "a"}));
        assert!(pending(&bound, &verdict(Obstacle::NoNode("full".into()), None), at(1)).is_none());
    }
}
