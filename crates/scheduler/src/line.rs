//! The pods that wait for a node, and whose turn it is.
//!
//! A pod is *ready* for a search, *parked* until something changes, or *resting* until a time. A parked pod is held
//! only against the nodes that have changed for the better since, and woken only by the changes that it awaits, so a
//! full cluster costs nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use setpoint_api::Time;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Epoch;
use crate::preempt;
use crate::rule::Change;

/// A change that lets no parked pod in can still outdate its explanation. They are all searched for again this long
/// after such a change, so that a burst of changes costs one review.
const REVIEW_DELAY: Duration = Duration::from_secs(1);
/// For each parked pod, which keeps searches that are likely to fail under 100 a second.
const DELAY_PER_POD: Duration = Duration::from_millis(10);
/// The longest that a pod is held back after it has been woken in vain.
const LONGEST_CALM: Duration = Duration::from_secs(10);

/// A pod's place in line: by priority, then by age. No two pods ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    created: Time,
    arrival: u64,
}

/// What ends a pod's wait.
#[derive(Default)]
pub(crate) struct Wait {
    /// Room for this on a node that has changed since the epoch.
    pub room: Option<(Demand, Epoch)>,
    pub changes: Vec<Change>,
    /// If it is woken sooner, it rests until then.
    pub not_before: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Line {
    arrivals: u64,
    ready: BTreeMap<Rank, Key>,
    parked: BTreeMap<Rank, (Key, Wait)>,
    awaited: BTreeMap<Change, BTreeSet<Rank>>,
    resting: BTreeMap<(Instant, Rank), Key>,
    rests_until: BTreeMap<Rank, Instant>,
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

    /// Takes a pod out, wherever it is.
    pub(crate) fn leave(&mut self, rank: Rank) {
        self.ready.remove(&rank);
        if let Some(until) = self.rests_until.remove(&rank) {
            self.resting.remove(&(until, rank));
        }
        for change in self.parked.remove(&rank).iter().flat_map(|(_, wait)| &wait.changes) {
            if self.awaited.get_mut(change).is_some_and(|ranks| ranks.remove(&rank) && ranks.is_empty()) {
                self.awaited.remove(change);
            }
        }
    }

    pub(crate) fn make_ready(&mut self, rank: Rank, key: Key) {
        self.leave(rank);
        self.ready.insert(rank, key);
    }

    pub(crate) fn rest(&mut self, rank: Rank, key: Key, until: Instant) {
        self.leave(rank);
        self.resting.insert((until, rank), key);
        self.rests_until.insert(rank, until);
    }

    /// Parks a pod whose turn it has been. If it has been sent to rest as well, whichever ends first ends both.
    pub(crate) fn park(&mut self, rank: Rank, key: Key, wait: Wait) {
        for change in &wait.changes {
            self.awaited.entry(change.clone()).or_default().insert(rank);
        }
        self.parked.insert(rank, (key, wait));
    }

    /// Makes a pod ready at once if it is parked.
    pub(crate) fn unpark(&mut self, rank: Rank) {
        if let Some((key, _)) = self.parked.get(&rank) {
            self.make_ready(rank, key.clone());
        }
    }

    /// Wakes the pods that await `change`.
    pub(crate) fn announce(&mut self, change: &Change) {
        self.awaited.remove(change).into_iter().flatten().for_each(|rank| self.wake(rank));
    }

    pub(crate) fn is_awaited(&self, change: &Change) -> bool {
        self.awaited.contains_key(change)
    }

    /// How long to hold back a pod that has been woken in vain, so that a crowd of them cannot take all the time.
    pub(crate) fn calm(&self) -> Duration {
        self.delay_for_crowd().min(LONGEST_CALM)
    }

    /// When time alone gives a pod a turn.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.resting.keys().next().map(|&(until, _)| until).into_iter().chain(self.review_at).min()
    }

    #[cfg(test)]
    pub(crate) fn cancel_review(&mut self) {
        self.review_at = None;
    }

    /// Takes the pod whose turn it is out of the line.
    pub(crate) fn pop(&mut self, cluster: &Cluster, now: Instant) -> Option<Key> {
        if self.review_at.take_if(|at| *at <= now).is_some() {
            self.review = self.parked.keys().rev().copied().collect();
        }
        if std::mem::replace(&mut self.swept, cluster.hosts.epoch()) != cluster.hosts.epoch() {
            self.sweep = self.parked.keys().next().copied();
            if self.sweep.is_some() {
                let at = now + REVIEW_DELAY + self.delay_for_crowd();
                self.review_at.get_or_insert(at);
            }
        }
        self.sweep_on(cluster, now);
        while let Some((&(_, rank), key)) = self.resting.first_key_value().filter(|((until, _), _)| *until <= now) {
            self.make_ready(rank, key.clone());
        }
        while self.ready.is_empty() {
            let rank = self.review.pop()?;
            self.unpark(rank);
        }
        self.ready.pop_first().map(|(_, key)| key)
    }

    /// Wakes parked pods that may now fit somewhere, up to the first that can go at once: it may take all the room.
    fn sweep_on(&mut self, cluster: &Cluster, now: Instant) {
        while let Some(from) = self.sweep.take() {
            let found = self.parked.range_mut(from..).find_map(|(&rank, (_, wait))| {
                let (pod, tried) = wait.room.as_mut()?;
                let mut opened = cluster.hosts.opened_after(std::mem::replace(tried, cluster.hosts.epoch()));
                opened.any(|host| preempt::is_worth_a_try(pod, host, cluster)).then_some((rank, wait.not_before))
            });
            let Some((rank, not_before)) = found else { return };
            self.sweep = Some(rank);
            self.wake(rank);
            if not_before.is_none_or(|time| time <= now) {
                return;
            }
        }
    }

    fn wake(&mut self, rank: Rank) {
        match self.parked.get(&rank) {
            Some((key, Wait { not_before: Some(until), .. })) => self.rest(rank, key.clone(), *until),
            _ => self.unpark(rank),
        }
    }

    fn delay_for_crowd(&self) -> Duration {
        DELAY_PER_POD * u32::try_from(self.parked.len() + self.resting.len()).unwrap_or(u32::MAX)
    }
}
