//! Pods without a node, and nodes that are not well.

use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::{Quantity, Time};
use setpoint_quota::{Counted, Footprint};

use super::super::world::{Found, World};
use super::super::{Cause, Finding};
use super::status::{self, Condition};
use super::{Verdict, references};
use crate::text::brief;

pub(super) fn unplaced(world: &World, pod: &Pod) -> Vec<Finding> {
    let born = pod.metadata.creation_timestamp;
    if !pod.spec.scheduling_gates.is_empty() {
        let gates = Vec::from_iter(pod.spec.scheduling_gates.iter().map(|gate| gate.name.as_str())).join(", ");
        return Cause::Gated { gates }.since(born);
    }
    let nodes = world.list::<Node>("");
    let Some(refusal) = pod.status.condition("PodScheduled").filter(|it| it.status == "False") else {
        return match pod.spec.scheduler_name.as_str() {
            _ if nodes.is_some_and(|nodes| nodes.is_empty()) => Cause::NoNodes.since(born),
            "default-scheduler" => status::awaited(world, "kube-scheduler", born),
            other => status::awaited(world, &format!("the scheduler {other}"), born),
        };
    };
    let cause = nodes.and_then(|nodes| hopeless(world, pod, &nodes)).unwrap_or_else(|| {
        if !pod.status.nominated_node_name.is_empty() {
            return Cause::in_progress("other pods are making room for it");
        }
        Cause::Unschedulable {
            message: brief(
                [" preemption:", " no new claims"]
                    .iter()
                    .fold(&*refusal.message, |text, tail| text.split(tail).next().unwrap_or(text)),
            ),
        }
    });
    cause.since(refusal.last_transition_time)
}

/// What no other pod's end would mend.
fn hopeless(world: &World, pod: &Pod, nodes: &[&Node]) -> Option<Cause> {
    if nodes.is_empty() {
        return Some(Cause::NoNodes);
    }
    let footprint = Footprint::of(Counted::of::<Pod>(), pod, world.now);
    let asked = pod.spec.containers().iter().flat_map(|container| container.resources.requests.keys());
    let too_large = asked.into_iter().find_map(|resource| {
        let requested = footprint.amount(&format!("requests.{resource}"));
        let most = nodes.iter().filter_map(|node| node.status.allocatable.get(resource)).max().copied();
        let most = most.unwrap_or(Quantity::from_units(0));
        (requested > most).then(|| Cause::TooLarge {
            resource: resource.clone(),
            requested: requested.to_string(),
            most: most.to_string(),
        })
    });
    too_large.or_else(|| missed_nodes(&pod.spec.node_selector, nodes))
}

/// For a `selector` that no node matches, and one nearly does.
pub(super) fn missed_nodes(selector: &setpoint_api::Map<String>, nodes: &[&Node]) -> Option<Cause> {
    let is_met = nodes.iter().any(|node| setpoint_near::selects(selector, &node.metadata.labels));
    let miss = setpoint_near::miss(selector, nodes.iter().map(|node| &node.metadata.labels)).filter(|_| !is_met)?;
    Some(Cause::SelectorMiss { wanted: miss.wanted, found: miss.found, target: "node".into() })
}

pub(super) fn placed_at(pod: &Pod) -> Time {
    pod.status.condition("PodScheduled").map_or(pod.metadata.creation_timestamp, |it| it.last_transition_time)
}

pub(super) fn dead_node(world: &World, name: &str) -> Option<Vec<Finding>> {
    match world.get::<Node>("", name) {
        Found::Is(node) => down(node),
        Found::Missing => Some(references::missing::<Node>(world, "", name).since(Time::default())),
        Found::Unknown => None,
    }
}

fn down(node: &Node) -> Option<Vec<Finding>> {
    let (message, since) = match node.condition("Ready") {
        Some(ready) if ready.status == "True" => return None,
        Some(ready) => (brief(&ready.message), ready.last_transition_time),
        None => ("it has never reported".into(), node.metadata.creation_timestamp),
    };
    Some(Cause::NodeDown { node: node.metadata.name.clone(), message }.since(since))
}

pub(super) fn judge_node(_: &World, node: &Node) -> Verdict {
    if let Some(findings) = down(node) {
        return Some(("it is not ready".into(), findings));
    }
    let is_bad =
        |it: &Condition| it.status == "True" && (it.type_.ends_with("Pressure") || it.type_ == "NetworkUnavailable");
    Some(("it takes no new pods".into(), Condition::all_of(node).into_iter().find(is_bad)?.reported()))
}
