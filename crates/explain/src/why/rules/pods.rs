//! A pod, from its scheduling to its readiness.

use setpoint_api::core::v1::Pod;

use super::super::Cause;
use super::super::world::World;
use super::{Verdict, containers, references, scheduling, some, status, storage};
use crate::text::{brief, joined};

pub(super) fn judge(world: &World, pod: &Pod) -> Verdict {
    let since = pod.status.condition("Ready").map_or(pod.metadata.creation_timestamp, |it| it.last_transition_time);
    let (state, findings) = match pod.status.phase.as_str() {
        "Succeeded" => return None,
        "Failed" => {
            let message = brief(&joined(&[&pod.status.reason, &pod.status.message]));
            let by_itself = containers::troubles(world, pod, since).filter(|_| message.is_empty());
            ("it has failed", by_itself.unwrap_or_else(|| Cause::PodFailed { message }.since(since)))
        }
        _ if pod.is_ready() => return None,
        _ if pod.spec.node_name.is_empty() => {
            ("it has no node", storage::claims_of(world, pod).unwrap_or_else(|| scheduling::unplaced(world, pod)))
        }
        phase => {
            let findings = scheduling::dead_node(world, &pod.spec.node_name)
                .or_else(|| some(references::missing_in(world, pod)).filter(|_| containers::is_waiting(pod)))
                .or_else(|| containers::troubles(world, pod, since))
                .or_else(|| containers::unready(world, pod, since))
                .or_else(|| closed_gate(pod).map(|cause| cause.since(since)))
                .unwrap_or_else(|| match pod.status.start_time {
                    None => {
                        status::awaited(world, &format!("the node {}", pod.spec.node_name), scheduling::placed_at(pod))
                    }
                    Some(_) => Cause::in_progress("it is starting").since(since),
                });
            (if phase == "Running" { "it is not ready" } else { "it has not started" }, findings)
        }
    };
    Some((state.into(), findings))
}

fn closed_gate(pod: &Pod) -> Option<Cause> {
    let closed = pod.spec.readiness_gates.iter().find(|gate| !pod.status.holds(&gate.condition_type))?;
    (pod.status.phase == "Running").then(|| Cause::ReadinessGate { gate: closed.condition_type.clone() })
}

/// A message about a pod, in words that are the same for its siblings.
pub(super) fn impersonal(message: &str, pod: &Pod) -> String {
    let own = [(&pod.metadata.name, "POD"), (&pod.metadata.uid, "UID"), (&pod.status.pod_ip, "POD_IP")];
    let own = own.into_iter().filter(|(word, _)| word.len() > 6);
    brief(&own.fold(message.into(), |message: String, (word, stand_in)| message.replace(word, stand_in)))
}

pub(super) fn is_live(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}
