//! No binding over-commits a node. This allows for no lag at all.

use setpoint_api::core::v1::{Node, Pod};

use super::{Check, Invariant, Verdict};
use crate::history::Entry;
use crate::world::{World, selects};

pub(super) struct Room;

impl Check for Room {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        if entry.before::<Pod>().is_some_and(|before| before.spec.node_name.is_empty())
            && let Some(pod) = entry.after::<Pod>()
            && let Some(node) = world.get::<Node>("", &pod.spec.node_name)
        {
            let (lack, name) = (lack(pod, node, world), &node.metadata.name);
            verdict.demand(Invariant::Room, name, lack.is_none(), || {
                format!("{} was bound to {name} in spite of its {}", pod.metadata.name, lack.unwrap_or_default())
            });
        }
    }
}

/// What keeps `pod` from running beside the other pods on `node`.
pub(super) fn lack(pod: &Pod, node: &Node, world: &World) -> Option<&'static str> {
    let is_beside = |other: &&Pod| {
        other.spec.node_name == node.metadata.name && !other.is_finished() && other.metadata.uid != pod.metadata.uid
    };
    let others = Vec::from_iter(world.all::<Pod>().filter(is_beside));
    let is_short = |resource: &&str| {
        let asked = others.iter().chain([&pod]).map(|pod| request(pod, resource)).sum::<i64>();
        node.status.allocatable.get(resource).is_none_or(|has| has.millis() < asked)
    };
    let shares_port = |other: &&Pod| ports(other).any(|port| ports(pod).any(|own| own == port));
    (["cpu", "memory", "pods"].into_iter().find(is_short))
        .or(others.iter().any(shares_port).then_some("host ports"))
        .or(others.iter().any(|other| repels(pod, other) || repels(other, pod)).then_some("anti-affinity"))
}

/// In thousandths.
fn request(pod: &Pod, resource: &str) -> i64 {
    let requests = pod.spec.containers().iter().filter_map(|container| container.resources.requests.get(resource));
    if resource == "pods" { 1000 } else { requests.map(|amount| amount.millis()).sum() }
}

fn ports(pod: &Pod) -> impl Iterator<Item = i32> {
    pod.spec.containers().iter().flat_map(|it| &it.ports).map(|port| port.host_port).filter(|port| *port != 0)
}

/// The workloads' terms are all about single nodes.
fn repels(pod: &Pod, other: &Pod) -> bool {
    let affinity = pod.spec.affinity.iter().filter_map(|affinity| affinity.pod_anti_affinity.as_ref());
    let mut terms = affinity.flat_map(|affinity| &affinity.required_during_scheduling_ignored_during_execution);
    pod.metadata.namespace == other.metadata.namespace
        && terms.any(|term| selects(term.label_selector.as_deref(), other))
}
