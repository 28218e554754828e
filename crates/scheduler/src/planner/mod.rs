//! Decides where pods go, from what it is told of the cluster and of its own writes. No I/O and no clock.
//!
//! This file takes in objects; `turn` decides about one pod, and `outcome` hears how the writes went.

mod outcome;
mod turn;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

pub(crate) use outcome::BindFailure;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Caches, Key, Write};

use crate::cluster::Cluster;
use crate::line::{Line, Rank};
use crate::report::{Obstacle, Verdict};
use crate::rule::{Change, Feed, Rule, Update};
use crate::search::Search;

/// What to do next.
pub(crate) enum Step {
    /// Send the placement's writes, and say how that went.
    Prepare(Placement),
    Bind(Placement),
    Preempt(Preemption),
    /// Show this pod's [`Verdict`].
    Report(Key),
}

/// A pod, and the node that it counts against from now on.
pub(crate) struct Placement {
    pub pod: Arc<Pod>,
    pub node: String,
    /// What the rules need done before the binding.
    pub writes: Vec<Write>,
    rank: Rank,
    /// An earlier binding to this node may have happened, whatever the answer to this one.
    is_repeat: bool,
}

/// A pod, and the pods that are to make way for it.
pub(crate) struct Preemption {
    pub pod: Arc<Pod>,
    pub node: String,
    pub verdict: Verdict,
    pub victims: Vec<Arc<Pod>>,
}

/// A pod that is this scheduler's to place.
struct Unbound {
    pod: Arc<Pod>,
    rank: Rank,
    assumed: Option<Assumed>,
    /// The node on which room is being made for it. The room is held for as long as the pod is not assumed.
    nominated: Option<String>,
    failures: u32,
    obstacle: Option<Obstacle>,
}

/// The node that a pod is, or may be, bound to though the cache does not show it. Once a binding has been sent this
/// never expires, so no delay or lost reply gives the same room out twice.
#[derive(Clone)]
struct Assumed {
    node: String,
    /// While the rules' work before the binding goes on, when to give it up.
    deadline: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Planner {
    scheduler_name: String,
    cluster: Cluster,
    rules: Vec<Box<dyn Rule>>,
    unbound: HashMap<Key, Unbound>,
    line: Line,
    search: Search,
}

impl Planner {
    pub(crate) fn new(scheduler_name: &str, rules: Vec<Box<dyn Rule>>) -> Self {
        Self { scheduler_name: scheduler_name.into(), rules, ..Self::default() }
    }

    /// The caches to [`observe`](Self::observe).
    pub(crate) fn feeds(&self, caches: &Caches) -> Vec<Feed> {
        let own = [Feed::of::<Pod>(caches), Feed::of::<Node>(caches)].into_iter().chain(Cluster::feeds(caches));
        own.chain(self.rules.iter().flat_map(|rule| rule.feeds(caches))).collect()
    }

    /// Takes in the latest version of an object. Versions in between may have been skipped.
    pub(crate) fn observe(&mut self, update: &Update) {
        let key = &update.key;
        guarded(key, || match (update.of::<Pod>(), update.of::<Node>()) {
            (Some(pod), _) => self.observe_pod(key, pod),
            (_, Some(node)) => self.cluster.set_node(key.name(), node),
            _ => self.cluster.observe(update),
        });
        self.tell_rules(key, |rule, changes| rule.observe(update, changes));
        self.announce_changes();
    }

    /// When to call [`Self::step`] again if nothing changes.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.line.next_wake()
    }

    #[cfg(test)]
    pub(crate) fn next_wake_without_review(&mut self) -> Option<Instant> {
        self.line.cancel_review();
        self.next_wake()
    }

    /// What this pod's status should say, if anything is known to keep it from a node.
    pub(crate) fn verdict(&self, key: &Key, pod: &Pod) -> Option<Verdict> {
        let known = self.unbound.get(key).filter(|known| known.pod.metadata.uid == pod.metadata.uid)?;
        Some(Verdict { obstacle: known.obstacle.clone()?, nominated: known.nominated.clone() })
    }

    /// Whether the pod at `key` shows a nomination that has ended, as after a write that was slow to land.
    pub(crate) fn shows_stale_nomination(&self, key: &Key) -> bool {
        self.unbound.get(key).is_some_and(|known| {
            let shown = &known.pod.status.nominated_node_name;
            !shown.is_empty() && known.nominated.as_ref() != Some(shown)
        })
    }

    fn observe_pod(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        let pod = pod.filter(|pod| !pod.is_finished());
        let ours = pod.clone().filter(|pod| self.should_place(pod));
        if let Some((known, pod)) = self.unbound.get_mut(key).zip(ours.as_ref())
            && known.pod.metadata.uid == pod.metadata.uid
        {
            if known.pod.spec != pod.spec || known.pod.metadata.labels != pod.metadata.labels {
                self.line.unpark(known.rank);
            }
            known.pod = Arc::clone(pod);
            return self.account_for(key);
        }
        if let Some(gone) = self.unbound.remove(key) {
            self.line.leave(gone.rank);
            gone.nominated.iter().for_each(|node| self.cluster.withdraw(key, node));
            if gone.assumed.is_some() {
                self.tell_rules(key, |rule, changes| rule.release(&gone.pod, changes));
            }
        }
        let bound = pod.as_ref().filter(|pod| !pod.spec.node_name.is_empty());
        self.settle(key, bound.map(|pod| (pod.spec.node_name.as_str(), pod)));
        if let Some(pod) = ours {
            let rank = self.line.join(key.clone(), &pod);
            // A nomination outlives the scheduler that made it.
            let nominated = Some(pod.status.nominated_node_name.clone()).filter(|node| !node.is_empty());
            let unbound = Unbound { pod, rank, assumed: None, nominated, failures: 0, obstacle: None };
            self.unbound.insert(key.clone(), unbound);
            self.account_for(key);
        }
    }

    fn should_place(&self, pod: &Pod) -> bool {
        pod.spec.node_name.is_empty()
            && pod.spec.scheduler_name == self.scheduler_name
            && pod.spec.scheduling_gates.is_empty()
            && !pod.metadata.is_deleting()
    }

    /// Brings the cluster in line with what is assumed of an unbound pod, and with its nomination.
    fn account_for(&mut self, key: &Key) {
        let Some(Unbound { pod, assumed, nominated, .. }) = self.unbound.get(key) else { return };
        match (nominated, assumed) {
            (Some(node), None) => self.cluster.nominate(key, node, pod),
            (Some(node), Some(_)) => self.cluster.withdraw(key, node),
            (None, _) => {}
        }
        let (pod, assumed) = (Arc::clone(pod), assumed.clone());
        self.settle(key, assumed.as_ref().map(|assumed| (assumed.node.as_str(), &pod)));
    }

    /// Makes the pod at `key` count against this node, or against none.
    fn settle(&mut self, key: &Key, place: Option<(&str, &Arc<Pod>)>) {
        if place.is_some_and(|(node, pod)| self.cluster.refresh(key, node, pod)) {
            return;
        }
        if let Some((node, pod)) = self.cluster.leave(key) {
            self.tell_rules(key, |rule, changes| rule.leave(&pod, &node, changes));
        }
        if let Some((node, pod)) = place {
            self.cluster.enter(key, node, pod);
            self.tell_rules(key, |rule, _| rule.enter(pod, node));
        }
    }

    /// Gives back the room and the reservations of a pod that was not bound after all.
    fn unassume(&mut self, key: &Key) {
        let Some(waiting) = self.unbound.get_mut(key) else { return };
        if waiting.assumed.take().is_some() {
            let pod = Arc::clone(&waiting.pod);
            self.account_for(key);
            self.tell_rules(key, |rule, changes| rule.release(&pod, changes));
        }
    }

    fn set_nomination(&mut self, key: &Key, node: Option<String>) {
        let Some(waiting) = self.unbound.get_mut(key).filter(|waiting| waiting.nominated != node) else { return };
        if let Some(earlier) = std::mem::replace(&mut waiting.nominated, node) {
            self.cluster.withdraw(key, &earlier);
        }
        self.account_for(key);
    }

    fn tell_rules(&mut self, about: &Key, tell: impl Fn(&mut dyn Rule, &mut Vec<Change>)) {
        for rule in &mut self.rules {
            guarded(about, || tell(rule.as_mut(), &mut self.cluster.changes));
        }
    }

    fn announce_changes(&mut self) {
        self.cluster.changes.drain(..).for_each(|change| self.line.announce(&change));
    }
}

/// Keeps a panic over one object from ending the scheduler.
fn guarded<T>(about: &Key, work: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    outcome.inspect_err(|_| tracing::error!(object = %about, "the scheduler panicked over one object")).ok()
}
