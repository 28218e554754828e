//! What users are told: the `PodScheduled` condition and the scheduler's Events.

use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_reconcile::{Decision, Note, Write};

use crate::rules::unsupported;

/// Why a pod has no node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// The rules exclude every node, as this text counts up.
    NoNode(String),
    /// It makes demands in these fields, which no rule evaluates.
    Unsupported(Vec<&'static str>),
    /// Its binding met this error.
    BindFailed(String),
}

impl Obstacle {
    /// The condition's reason. Autoscalers add nodes for `Unschedulable`.
    fn reason(&self) -> &'static str {
        match self {
            Self::NoNode(_) | Self::Unsupported(_) => "Unschedulable",
            Self::BindFailed(_) => "SchedulerError",
        }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::NoNode(text) => text.clone(),
            Self::Unsupported(fields) => format!(
                "this scheduler cannot honour {}, so the pod stays pending; remove that, or name another scheduler \
                 in spec.schedulerName",
                fields.join(" or ")
            ),
            Self::BindFailed(error) => format!("cannot bind the pod to its node: {error}"),
        }
    }
}

/// Shows `obstacle` on `pod`, unless it is shown already. The write names the pod's version, so it cannot land after
/// a binding.
pub(crate) fn pending(pod: &Pod, obstacle: &Obstacle, now: Time) -> Decision {
    let mut status = pod.status.clone();
    status.set_condition(PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: obstacle.reason().into(),
        message: obstacle.message(),
        observed_generation: pod.metadata.generation,
        last_transition_time: now,
        ..PodCondition::default()
    });
    if status == pod.status || !pod.spec.node_name.is_empty() {
        return Decision::default();
    }
    let note = Note::warning(pod, "FailedScheduling", obstacle.message()).action("Scheduling");
    Decision::new([Write::update_status(Pod { status, ..pod.clone() }).on_success(note)])
}

/// The Events for a pod that has been bound. The API server sets its condition.
pub(crate) fn bound(pod: &Pod, node: &str) -> Vec<Note> {
    let assigned = format!("Successfully assigned {}/{} to {node}", pod.metadata.namespace, pod.metadata.name);
    let mut notes = vec![Note::normal(pod, "Scheduled", assigned).action("Binding")];
    let wishes = unsupported::wishes(&pod.spec);
    if !wishes.is_empty() {
        let message = format!("this scheduler placed the pod without weighing {}", wishes.join(" or "));
        notes.push(Note::warning(pod, "PreferenceIgnored", message).action("Scheduling"));
    }
    notes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tests::pod;

    fn at(seconds: i64) -> Time {
        Time::from_unix(seconds).unwrap()
    }

    fn written(decision: &Decision) -> Pod {
        decision.writes().next().unwrap().object::<Pod>().unwrap().clone()
    }

    #[test]
    fn an_obstacle_is_written_once_with_its_event() {
        let obstacle = Obstacle::NoNode("0/1 nodes are available: 1 Insufficient cpu.".into());
        let first = pending(&pod("web", json!({})), &obstacle, at(1));
        assert_eq!(first.summary(), ["update pods/status shop/web"]);
        let note = first.writes().next().unwrap().success_note().unwrap();
        assert_eq!((note.type_, note.reason, &note.message), ("Warning", "FailedScheduling", &obstacle.message()));
        let shown = written(&first);
        let condition = shown.status.condition("PodScheduled").unwrap();
        assert_eq!((&*condition.status, &*condition.reason), ("False", "Unschedulable"));
        assert!(pending(&shown, &obstacle, at(2)).summary().is_empty());

        let changed = written(&pending(&shown, &Obstacle::BindFailed("denied".into()), at(3)));
        let condition = changed.status.condition("PodScheduled").unwrap();
        assert_eq!((&*condition.reason, condition.last_transition_time), ("SchedulerError", at(1)));
    }

    #[test]
    fn a_bound_pod_is_never_called_unschedulable() {
        let bound = pod("web", json!({"nodeName": "a"}));
        assert!(pending(&bound, &Obstacle::NoNode("full".into()), at(1)).summary().is_empty());
    }

    #[test]
    fn a_preference_that_was_not_weighed_is_named() {
        let notes = bound(&pod("web", json!({})), "a");
        assert_eq!(Vec::from_iter(notes.iter().map(|note| &note.message)), ["Successfully assigned shop/web to a"]);
        let spread = json!({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]});
        let warning = bound(&pod("web", spread), "a").pop().unwrap();
        assert!(warning.type_ == "Warning" && warning.message.contains("spec.topologySpreadConstraints"));
    }
}
