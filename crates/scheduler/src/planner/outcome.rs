//! What the planner makes of the answers to its writes. Success needs no word where the cache will show it.

use std::time::{Duration, Instant};

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use super::{Placement, Planner, Preemption};
use crate::preempt;
use crate::report::Obstacle;

/// The rest after a failure, which doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// How a binding, or a write before it, failed.
pub(crate) enum BindFailure {
    /// It did not happen, for this reason.
    Refused(String),
    /// It may have happened.
    Unknown(String),
    /// The object has changed or gone, as the cache is about to show.
    Overtaken,
}

impl Planner {
    /// The writes of a [`Step::Prepare`](super::Step::Prepare) have all succeeded.
    pub(crate) fn prepared(&mut self, placement: &Placement) {
        let key = Key::of(&*placement.pod);
        if self.unbound.get(&key).is_some_and(|waiting| waiting.rank == placement.rank) {
            self.line.make_ready(placement.rank, key);
        }
    }

    /// Arranges another try. The pod keeps its room only if it may have been bound.
    pub(crate) fn bind_failed(&mut self, placement: &Placement, failure: BindFailure, now: Instant) {
        let key = Key::of(&*placement.pod);
        let Some(waiting) = self.unbound.get_mut(&key).filter(|waiting| waiting.rank == placement.rank) else { return };
        let was_sent = placement.writes.is_empty();
        let may_be_bound = was_sent && (placement.is_repeat || !matches!(failure, BindFailure::Refused(_)));
        if let BindFailure::Refused(error) | BindFailure::Unknown(error) = failure {
            let doing = if was_sent { "bind the pod to" } else { "prepare the pod's volumes for" };
            waiting.obstacle = Some(Obstacle::Error(format!("cannot {doing} its node: {error}")));
        }
        if !may_be_bound {
            self.unassume(&key);
        }
        self.back_off(&key, now);
    }

    /// Only the first `deleted` victims are on their way out. The pod keeps its nomination and tries again.
    pub(crate) fn preemption_failed(&mut self, preemption: &Preemption, deleted: usize, now: Instant) {
        for survivor in preemption.victims.iter().skip(deleted) {
            self.set_doomed(&preemption.node, survivor, false);
        }
        // Other pods may have counted on those victims too.
        let counting_on_them = self.cluster.nominees(&preemption.node).map(|nominee| nominee.key.clone());
        for key in Vec::from_iter(counting_on_them) {
            self.back_off(&key, now);
        }
    }

    pub(super) fn back_off(&mut self, key: &Key, now: Instant) {
        let Some(waiting) = self.unbound.get_mut(key) else { return };
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(waiting.failures)).min(LONGEST_REST);
        waiting.failures = waiting.failures.saturating_add(1);
        self.line.rest(waiting.rank, key.clone(), now + rest);
    }

    /// Marks a victim and spends its budgets, or undoes that, ahead of what the caches show.
    pub(super) fn set_doomed(&mut self, node: &str, victim: &Pod, is_doomed: bool) {
        let resident = self.cluster.hosts.resident_mut(node, &Key::of(victim));
        let Some(resident) = resident.filter(|resident| resident.pod.metadata.uid == victim.metadata.uid) else {
            return;
        };
        resident.is_doomed = is_doomed;
        for key in preempt::budgets_of(&self.cluster, victim) {
            if let Some(budget) = self.cluster.budgets.get_mut(&key) {
                let allowed = budget.allowed.saturating_add(if is_doomed { -1 } else { 1 });
                budget.allowed = allowed.min(budget.object.status.disruptions_allowed);
            }
        }
    }
}
