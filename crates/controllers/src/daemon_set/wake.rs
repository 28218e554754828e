//! Which changes wake a DaemonSet, and how soon.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use setpoint_api::apps::v1::DaemonSet;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Cache, Key, Queue};

use super::blueprint::{Blueprint, node_of};
use crate::claim;
use crate::pods::{GATHER_READY, ready_since};

/// A turn looks at every node. So changes are gathered for this long for each node, which is many times what a turn
/// takes: a small cluster does not notice, and one of 5,000 nodes has at most ten turns a second for each DaemonSet.
const GATHER_PER_NODE: Duration = Duration::from_micros(20);
const LONGEST_GATHER: Duration = Duration::from_secs(1);

/// A queue that makes keys wait by the size of the cluster.
#[derive(Clone)]
struct Gather {
    queue: Queue,
    nodes: Arc<AtomicU32>,
}

impl Gather {
    fn add(&self, key: Key, at_least: Duration) {
        let delay = GATHER_PER_NODE.saturating_mul(self.nodes.load(Ordering::Relaxed)).min(LONGEST_GATHER);
        // A timer counts whole milliseconds, and would round a shorter delay up.
        self.queue.add_after(key, if delay.as_millis() == 0 { at_least } else { delay.max(at_least) });
    }
}

pub(super) fn watch(sets: &Cache<DaemonSet>, nodes: &Cache<Node>, pods: &Cache<Pod>, queue: &Queue) {
    let shared = Gather { queue: queue.clone(), nodes: Arc::default() };
    let (gather, cached) = (shared.clone(), sets.clone());
    nodes.on_change(move |before, after| {
        match (before, after) {
            (Some(before), Some(after)) if looks_the_same(before, after) => return,
            (Some(_), Some(_)) => {}
            (None, _) => _ = gather.nodes.fetch_add(1, Ordering::Relaxed),
            (_, None) => _ = gather.nodes.fetch_sub(1, Ordering::Relaxed),
        }
        for set in cached.all() {
            if before.zip(after).is_none_or(|(before, after)| fits_otherwise(&set, before, after)) {
                gather.add(Key::of(set.as_ref()), Duration::ZERO);
            }
        }
    });
    let gather = shared.clone();
    sets.on_change(move |before, after| match (before, after) {
        (Some(before), Some(after)) if before.metadata.generation == after.metadata.generation => {
            gather.add(Key::of(after.as_ref()), Duration::ZERO);
        }
        _ => after.or(before).into_iter().for_each(|set| gather.queue.add(Key::of(set.as_ref()))),
    });
    let (gather, owners) = (shared, claim::owners(sets));
    pods.on_change(move |before, after| {
        let delay = before.zip(after).map_or(Some(Duration::ZERO), |(before, after)| urgency(before, after));
        if let Some(delay) = delay {
            claim::concerned(&owners, before, after).into_iter().for_each(|key| gather.add(key, delay));
        }
    });
}

/// True of a heartbeat.
pub(super) fn looks_the_same(before: &Node, after: &Node) -> bool {
    before.spec.taints == after.spec.taints && before.metadata.labels == after.metadata.labels
}

pub(super) fn fits_otherwise(set: &DaemonSet, before: &Node, after: &Node) -> bool {
    let blueprint = Blueprint::of(set);
    blueprint.fit(before) != blueprint.fit(after)
}

/// How soon a change to a pod needs attention, if it does.
pub(super) fn urgency(before: &Pod, after: &Pod) -> Option<Duration> {
    let stage = |pod: &Pod| (pod.is_finished(), pod.metadata.is_deleting());
    let (old, new) = (&before.metadata, &after.metadata);
    if stage(before) != stage(after)
        || node_of(before) != node_of(after)
        || old.labels != new.labels
        || old.owner_references != new.owner_references
    {
        Some(Duration::ZERO)
    } else {
        (ready_since(before) != ready_since(after)).then_some(GATHER_READY)
    }
}
