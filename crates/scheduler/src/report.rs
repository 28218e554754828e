//! What users are told: the `PodScheduled` and `DisruptionTarget` conditions, nominations, and the scheduler's Events.

use serde_json::json;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_api::{Kind, Time};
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
    /// It has been given this node, and waits for its volumes. That is only told to replace an earlier message.
    Volumes(String),
}

impl Obstacle {
    /// The condition's reason, or `None` to keep the one that it has. Autoscalers add nodes for `Unschedulable`.
    fn reason(&self) -> Option<&'static str> {
        match self {
            Self::NoNode(_) | Self::Unsupported(_) => Some("Unschedulable"),
            Self::Error(_) => Some("SchedulerError"),
            Self::Volumes(_) => None,
        }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::NoNode(text) | Self::Error(text) => text.clone(),
            Self::Volumes(node) => format!("node {node} is held for the pod until its claims are bound to volumes"),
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
    let (new, shown) = (verdict.obstacle.reason(), pod.status.condition("PodScheduled"));
    let kept = shown.map(|shown| shown.reason.as_str()).filter(|reason| *reason != "SchedulingGated");
    let mut status = pod.status.clone();
    status.nominated_node_name = verdict.nominated.clone().unwrap_or_default();
    status.set_condition(PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: new.or(kept)?.into(),
        message: verdict.obstacle.message(),
        observed_generation: pod.metadata.generation,
        last_transition_time: now,
        ..PodCondition::default()
    });
    if status == pod.status || !pod.spec.node_name.is_empty() {
        return None;
    }
    let write = Write::update_status(Pod { status, ..pod.clone() });
    Some(if new.is_some() { write.on_success(failed(pod, verdict.obstacle.message())) } else { write })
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
    let message = format!("Preempted by pod {} on node {}", by.pod.metadata.uid, by.node);
    let related = Some(Box::new(by.pod.reference()));
    let note = Note { related, ..Note::normal(victim, "Preempted", message).action("Preempting") };
    [Write::patch(victim, Patch::Strategic(mark)).subresource("status"), Write::delete(victim).on_success(note)]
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
    fn the_wait_for_volumes_only_replaces_an_outdated_message() {
        let (fresh, waiting) = (pod("web", json!({})), verdict(Obstacle::Volumes("a".into()), None));
        assert!(pending(&fresh, &waiting, at(1)).is_none());
        let first = pending(&fresh, &verdict(Obstacle::NoNode("no claim".into()), None), at(1)).unwrap();
        let second = pending(first.object().unwrap(), &waiting, at(2)).unwrap();
        let condition = second.object::<Pod>().unwrap().status.condition("PodScheduled").unwrap();
        assert_eq!((&*condition.reason, &condition.message), ("Unschedulable", &waiting.obstacle.message()));
        assert!(second.success_note().is_none());
    }

    #[test]
    fn a_victim_is_marked_and_then_deleted_with_an_event_that_names_the_preemptor() {
        let (verdict, by) = (verdict(Obstacle::NoNode("full".into()), Some("a")), pod("urgent", json!({})).into());
        let preemption = Preemption { pod: by, node: "a".into(), verdict, victims: Vec::new() };
        let writes = preempted(&pod("web", json!({})), &preemption, at(1));
        assert_eq!(writes.each_ref().map(Write::to_string), ["patch pods/status shop/web", "delete pods shop/web"]);
        assert_eq!(writes[1].success_note().unwrap().related.as_ref().unwrap().name, "urgent");
    }

    #[test]
    fn a_bound_pod_is_never_called_unschedulable() {
        let bound = pod("web", json!({"nodeName": "a"}));
        assert!(pending(&bound, &verdict(Obstacle::NoNode("full".into()), None), at(1)).is_none());
    }
}
