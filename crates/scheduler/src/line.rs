//! The pods that wait for a node, and whose turn it is.
//!
//! A pod is *ready* for a search, *parked* because no node took it, or *resting* after a binding that failed. A parked
//! pod is held only against the nodes that have changed for the better since, so a full cluster costs nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use setpoint_api::Time;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use crate::demand::Demand;
use crate::hosts::{Epoch, Hosts};
use crate::rules;

/// A change that lets no parked pod in can still outdate its explanation. They are all searched for again this long
/// after such a change, so that a burst of changes costs one review.
const REVIEW_DELAY: Duration = Duration::from_secs(1);
/// Added for each parked pod, which keeps reviews under 100 searches a second.
const REVIEW_DELAY_PER_POD: Duration = Duration::from_millis(10);

/// A pod's place in line: by priority, then by age. No two pods ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    created: Time,
    arrival: u64,
}

struct Parked {
    key: Key,
    demand: Demand,
    /// No node took it as they stood then.
    tried: Epoch,
}

#[derive(Default)]
pub(crate) struct Line {
    arrivals: u64,
    ready: BTreeMap<Rank, Key>,
    parked: BTreeMap<Rank, Parked>,
    resting: BTreeMap<(Instant, Rank), Key>,
    /// The latest epoch that a sweep has begun for.
    swept: Epoch,
    /// The first parked pod that this sweep has yet to look at.
    sweep: Option<Rank>,
    review_at: Option<Instant>,
    /// The parked pods that this review has yet to look at, the first of them last.
    review: Vec<Rank>,
}

impl Line {
    /// Lets a new pod in.
    pub(crate) fn join(&mut self, key: Key, pod: &Pod) -> Rank {
        self.arrivals += 1;
        let priority = Reverse(pod.spec.priority.unwrap_or(0));
        let rank = Rank { priority, created: pod.metadata.creation_timestamp, arrival: self.arrivals };
        self.ready.insert(rank, key);
        rank
    }

    /// A resting pod still gets its turn, which its rank then shows to be void.
    pub(crate) fn leave(&mut self, rank: Rank) {
        self.ready.remove(&rank);
        self.parked.remove(&rank);
    }

    pub(crate) fn park(&mut self, rank: Rank, key: Key, demand: Demand, tried: Epoch) {
        self.parked.insert(rank, Parked { key, demand, tried });
    }

    /// Makes a pod ready if it is parked.
    pub(crate) fn unpark(&mut self, rank: Rank) {
        self.ready.extend(self.parked.remove(&rank).map(|parked| (rank, parked.key)));
    }

    pub(crate) fn rest(&mut self, rank: Rank, key: Key, until: Instant) {
        self.resting.insert((until, rank), key);
    }

    /// When time alone gives a pod a turn.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.resting.keys().next().map(|&(until, _)| until).into_iter().chain(self.review_at).min()
    }

    /// Takes the pod whose turn it is out of the line.
    pub(crate) fn pop(&mut self, hosts: &Hosts, now: Instant) -> Option<(Rank, Key)> {
        while let Some(rested) = self.resting.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, rank), key) = rested.remove_entry();
            self.ready.insert(rank, key);
        }
        if self.review_at.take_if(|at| *at <= now).is_some() {
            self.review = self.parked.keys().rev().copied().collect();
        }
        if std::mem::replace(&mut self.swept, hosts.epoch()) != hosts.epoch() {
            self.sweep = self.parked.keys().next().copied();
            if self.sweep.is_some() {
                let parked = u32::try_from(self.parked.len()).unwrap_or(u32::MAX);
                self.review_at.get_or_insert(now + REVIEW_DELAY + REVIEW_DELAY_PER_POD * parked);
            }
        }
        self.sweep_on(hosts);
        while self.ready.is_empty() {
            let rank = self.review.pop()?;
            self.unpark(rank);
        }
        self.ready.pop_first()
    }

    /// Makes the first parked pod ready that now fits somewhere. Only one, as it may take all the room there is.
    fn sweep_on(&mut self, hosts: &Hosts) {
        let Some(from) = self.sweep else { return };
        self.sweep = self.parked.range_mut(from..).find_map(|(&rank, parked)| {
            let mut opened = hosts.opened_after(std::mem::replace(&mut parked.tried, hosts.epoch()));
            let mut reasons = Vec::new();
            opened.any(|host| rules::admits(&parked.demand, host, &mut reasons)).then_some(rank)
        });
        if let Some(rank) = self.sweep {
            self.unpark(rank);
        }
    }
}
