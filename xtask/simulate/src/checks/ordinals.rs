//! At most one pod runs for each ordinal of a StatefulSet, and ordered pods start in order.

use std::collections::BTreeSet;

use setpoint_api::apps::v1::StatefulSet;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Key;

use super::{Check, Invariant, Recent, Verdict, is_loss};
use crate::history::Entry;
use crate::world::{World, serves};

#[derive(Default)]
pub(super) struct Ordinals {
    /// Pods that were removed although their nodes may still run them.
    unconfirmed: BTreeSet<Key>,
    /// Deleting a Node is the administrator's word that it runs nothing.
    removed_nodes: Recent,
    losses: Recent,
}

pub(super) fn ordinal(pod: &Pod) -> Option<i32> {
    pod.metadata.name.rsplit_once('-')?.1.parse().ok()
}

impl Check for Ordinals {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        if entry.kind == "Node" && (entry.after.is_none() || entry.is_creation()) && !entry.at.is_zero() {
            self.removed_nodes.note(&entry.metadata().name, entry);
        }
        let Some(pod) = entry.of::<Pod>() else { return };
        let (key, name, node) = (Key::of(pod), &pod.metadata.name, &pod.spec.node_name);
        if is_loss(entry) {
            self.losses.note(&key.to_string(), entry);
        }
        if entry.after.is_none() && !pod.is_finished() && !entry.is_by(node) {
            if world.get::<Node>("", node).is_some() && !self.removed_nodes.has(node, entry) {
                self.unconfirmed.insert(key);
            }
            return;
        }
        let Some(set) = world.controller::<StatefulSet>(&pod.metadata).filter(|_| entry.is_creation()) else { return };
        let pods = world.dependents::<Pod>(&set.metadata);
        let is_alone = pods.iter().filter(|other| ordinal(other) == ordinal(pod)).count() == 1;
        verdict.demand(Invariant::Ordinals, name, is_alone && !self.unconfirmed.contains(&key), || {
            format!("{name} was created while another pod of its ordinal may be running")
        });
        if set.spec.pod_management_policy == "OrderedReady" {
            for lower in (0..ordinal(pod).unwrap_or(0)).map(|lower| format!("{}-{lower}", set.metadata.name)) {
                let was_ready = world.get(key.namespace(), &lower).is_some_and(serves)
                    || self.losses.has(&Key::new(key.namespace(), &lower).to_string(), entry);
                verdict.demand(Invariant::Order, name, was_ready, || {
                    format!("{name} was created before {lower} was ready")
                });
            }
        }
    }
}
