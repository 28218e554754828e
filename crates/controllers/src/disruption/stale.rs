//! Withdraws the `DisruptionTarget` condition of a pod that was not deleted after all, so that a later failure of its
//! own is not put down to a disruption.

use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_reconcile::{Decision, Key, Turn};

use super::decide::DELETION_TIME;
use crate::Context;
use crate::pods::{DISRUPTION_TARGET, is_live};

pub(crate) async fn run(context: Context) {
    let (pods, driver) = (context.caches.of::<Pod>(), context.driver(super::ACCOUNT));
    let queue = driver.queue().clone();
    pods.on_change(move |_, after| {
        if let Some(pod) = after.filter(|pod| stale_from(pod).is_some()) {
            queue.add(Key::of(pod.as_ref()));
        }
    });
    pods.synced().await;
    driver.run(move |key, turn| pods.get(key).map_or_else(Decision::default, |pod| decide(&pod, turn))).await;
}

/// The pod's `DisruptionTarget` condition, if it holds.
pub(super) fn disruption(pod: &Pod) -> Option<&PodCondition> {
    pod.status.condition(DISRUPTION_TARGET).filter(|condition| condition.status == "True")
}

/// A kubelet may take any time to end a pod that it has marked.
fn stale_from(pod: &Pod) -> Option<Time> {
    let mark = disruption(pod).filter(|mark| is_live(pod) && mark.reason != "TerminationByKubelet")?;
    Some(mark.last_transition_time + DELETION_TIME)
}

fn decide(pod: &Pod, turn: &Turn) -> Decision {
    let left = stale_from(pod).map(|from| turn.until(from));
    if left.is_none_or(|left| !left.is_zero()) {
        return Decision::default().wake_after(left);
    }
    let mut status = pod.status.clone();
    status.set_condition(PodCondition {
        type_: DISRUPTION_TARGET.into(),
        status: "False".into(),
        observed_generation: pod.metadata.generation,
        last_transition_time: turn.now.into(),
        ..PodCondition::default()
    });
    Decision::default().status(pod, status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn a_mark_lapses_after_two_minutes_unless_the_pod_is_ending() {
        let since = at(0).to_string();
        for (reason, phase, deleted, now, withdrawn, wake) in [
            ("PreemptionByScheduler", "Running", None, 119, false, Some(1)),
            ("PreemptionByScheduler", "Running", None, 120, true, None),
            ("PreemptionByScheduler", "Failed", None, 120, false, None),
            ("PreemptionByScheduler", "Running", Some(&since), 120, false, None),
            ("TerminationByKubelet", "Running", None, 120, false, None),
        ] {
            let mark =
                json!({"type": DISRUPTION_TARGET, "status": "True", "reason": reason, "lastTransitionTime": since});
            let status = json!({"phase": phase, "conditions": [mark]});
            let pod = object(json!({"metadata": {"deletionTimestamp": deleted}, "status": status}));
            let decision = decide(&pod, &Turn::at(at(now)));
            let written = decision.new_status::<Pod>().map(|status| status.conditions[0].status.as_str());
            assert_eq!(written, withdrawn.then_some("False"), "{reason} {phase} {now}");
            assert_eq!(decision.wake().map(|wake| wake.as_secs()), wake);
        }
    }
}
