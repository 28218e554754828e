//! A DaemonSet has one pod of each revision on a node, and replaces them within `maxUnavailable`.

use std::collections::BTreeSet;

use setpoint_api::apps::v1::DaemonSet;
use setpoint_api::core::v1::{Node, Pod};

use super::{Check, Invariant, Recent, STALE, Verdict, is_loss};
use crate::history::Entry;
use crate::world::{World, count, has_served, seconds, serves};

const CONTROLLER: &str = "daemon-set-controller";

#[derive(Default)]
pub(super) struct Daemons {
    /// Whatever makes it delete a sound pod for another reason than a rollout, or miscount.
    upsets: Recent,
    losses: Recent,
}

/// The node that a daemon is on, or is meant for.
pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    let affinity = pod.spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms();
    Some(terms.first()?.match_fields.first()?.values.first()?)
}

impl Check for Daemons {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        if entry.of::<Node>().is_some_and(|node| entry.before::<Node>().map(|old| &old.spec) != Some(&node.spec))
            || entry.kind == "Node" && entry.after.is_none()
        {
            self.upsets.note("nodes", entry);
        }
        if entry.before::<DaemonSet>().is_some_and(|old| !old.spec.template.spec.node_selector.is_empty()) {
            self.upsets.note(&entry.metadata().uid, entry);
        }
        let Some((pod, set)) = entry.of::<Pod>().zip(world.controller::<DaemonSet>(entry.metadata())) else { return };
        let (uid, name) = (&set.metadata.uid, &set.metadata.name);
        let is_adopted = entry.before::<Pod>().is_some_and(|old| old.metadata.controller().is_none());
        if is_adopted || entry.author.is_late && entry.is_by(CONTROLLER) {
            self.upsets.note(uid, entry);
        }
        if !entry.is_by(CONTROLLER) && is_loss(entry) {
            self.losses.note(uid, entry);
        }
        if !entry.is_by(CONTROLLER) || self.upsets.has(uid, entry) {
            return;
        }
        let pods = world.live_pods(&set.metadata);
        if entry.is_creation() {
            let revision = |pod: &Pod| pod.metadata.labels.get("controller-revision-hash").cloned();
            let twins = count(&pods, |it| node_of(it) == node_of(pod) && revision(it) == revision(pod));
            verdict
                .demand(Invariant::Replicas, name, twins == 1, || format!("{name} has {twins} like pods for one node"));
        } else if entry.is_deletion()
            && entry.before().is_some_and(|pod| has_served(pod, seconds(set.spec.min_ready_seconds) + STALE, entry.now))
            && set.spec.template.spec.node_selector.is_empty()
            && !self.upsets.has("nodes", entry)
        {
            let rolling = set.spec.update_strategy.rolling_update.as_ref();
            let allowed = rolling.and_then(|it| it.max_unavailable.as_ref()?.share_of(0, true)).unwrap_or(0);
            // With a surge, only the pod's own node matters.
            let nodes: BTreeSet<_> = pods.iter().filter(|_| allowed > 0).chain([&pod]).map(|it| node_of(it)).collect();
            let bare = count(nodes, |node| !pods.iter().any(|it| node_of(it) == node && serves(it)));
            let unseen = self.losses.within(STALE, uid, entry);
            verdict.demand(Invariant::Availability, name, bare <= allowed + unseen, || {
                format!("{name} left {bare} nodes without a ready pod, past {allowed}; {unseen} were lost lately")
            });
        }
    }
}
