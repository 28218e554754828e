//! A Deployment's sets, and the sizes that this turn gives them.

use setpoint_api::apps::v1::{Deployment, ReplicaSet};
use setpoint_reconcile::{Note, Write};

use super::strategy::Bounds;
use super::{revision, template};
use crate::replica_set;

/// The Deployment's `replicas` when a set was last sized. A difference means that the Deployment has been scaled.
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
/// The same plus the surge: the whole that the set's size is a share of.
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

/// Counts are `i64`, so that no sum or product of two sizes overflows.
#[derive(Clone)]
pub(super) struct Plan<'a> {
    pub(super) deployment: &'a Deployment,
    pub(super) bounds: Bounds,
    /// The set with the Deployment's template; the oldest, if there are several.
    pub(super) current: Option<Member<'a>>,
    /// The others, oldest first.
    pub(super) old: Vec<Member<'a>>,
    /// The size of the current set, if this turn creates it.
    pub(super) new_size: Option<i64>,
}

/// A set, and the size that it is to have.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) set: &'a ReplicaSet,
    pub(super) size: i64,
}

impl<'a> Plan<'a> {
    /// A plan that changes no size.
    pub(super) fn new(deployment: &'a Deployment, sets: Vec<&'a ReplicaSet>) -> Self {
        let mut old: Vec<_> = sets.into_iter().map(|set| Member { set, size: replica_set::size(set).into() }).collect();
        old.sort_by_key(Member::seniority);
        let find = |is: fn(&ReplicaSet, &Deployment) -> bool| old.iter().position(|member| is(member.set, deployment));
        let current = find(template::is_of).or_else(|| find(template::was_made_for)).map(|at| old.remove(at));
        Self { deployment, bounds: Bounds::of(deployment), current, old, new_size: None }
    }

    /// The sets that exist, the current one first.
    pub(super) fn members(&self) -> impl Iterator<Item = &Member<'a>> {
        self.current.iter().chain(&self.old)
    }

    pub(super) fn members_mut(&mut self) -> impl Iterator<Item = &mut Member<'a>> {
        self.current.iter_mut().chain(&mut self.old)
    }

    /// Gives the current set this size, and creates it if need be.
    pub(super) fn size_current(&mut self, size: i64) {
        match &mut self.current {
            Some(current) => current.size = size,
            None => self.new_size = Some(size),
        }
    }

    /// Whether there will be a current set.
    pub(super) fn has_current(&self) -> bool {
        self.current.is_some() || self.new_size.is_some()
    }

    /// The sum of all planned sizes.
    pub(super) fn total(&self) -> i64 {
        self.members().map(|member| member.size).chain(self.new_size).sum()
    }

    /// The updates that make a set larger, and all the others.
    pub(super) fn updates(&self) -> (Vec<Write>, Vec<Write>) {
        let (mut growing, mut others) = (Vec::new(), Vec::new());
        let members = self.current.iter().map(|member| (member, true));
        for (member, is_current) in members.chain(self.old.iter().map(|member| (member, false))) {
            let writes = if member.size > member.stored_size() { &mut growing } else { &mut others };
            writes.extend(self.updated(member, is_current).map(|set| self.write(Some(member.stored_size()), set)));
        }
        (growing, others)
    }

    fn updated(&self, member: &Member<'_>, is_current: bool) -> Option<ReplicaSet> {
        let Member { set, size } = *member;
        let needs_size = member.is_resized() || member.predates_scaling(self.bounds);
        if !needs_size && !is_current {
            return None;
        }
        let (mut annotations, mut min_ready_seconds) = (set.metadata.annotations.clone(), set.spec.min_ready_seconds);
        if is_current {
            revision::annotate_current(&mut annotations, self);
            if set.metadata.generation == 1 && !template::is_of(set, self.deployment) {
                annotations.insert(template::ALTERED.into(), "true".into());
            }
            min_ready_seconds = self.deployment.spec.min_ready_seconds;
        }
        if !needs_size && annotations == set.metadata.annotations && min_ready_seconds == set.spec.min_ready_seconds {
            return None;
        }
        let mut changed = set.clone();
        (changed.metadata.annotations, changed.spec.min_ready_seconds) = (annotations, min_ready_seconds);
        if needs_size {
            self.set_size(&mut changed, size);
        }
        Some(changed)
    }

    /// Sizes `set`, and notes on it what the size was chosen for.
    pub(super) fn set_size(&self, set: &mut ReplicaSet, size: i64) {
        set.spec.replicas = Some(narrow(size));
        set.metadata.annotations.insert(DESIRED_REPLICAS.into(), self.bounds.desired.to_string());
        set.metadata.annotations.insert(MAX_REPLICAS.into(), self.bounds.most.to_string());
    }

    /// Stores `set`, which had the size `stored` if it existed, and tells users of a change in size.
    pub(super) fn write(&self, stored: Option<i64>, set: ReplicaSet) -> Write {
        let (from, to) = (stored.unwrap_or(0), i64::from(replica_set::size(&set)));
        let way = if to > from { "up" } else { "down" };
        let message = format!("Scaled {way} replica set {} from {from} to {to}", set.metadata.name);
        let write = if stored.is_some() { Write::update(set) } else { Write::create(set) };
        if from == to { write } else { write.on_success(Note::normal(self.deployment, "ScalingReplicaSet", message)) }
    }
}

impl<'a> Member<'a> {
    /// Orders sets from old to new. Creation times count only whole seconds.
    pub(super) fn seniority(&self) -> impl Ord + use<'a> {
        (self.set.metadata.creation_timestamp, revision::of(self.set), &self.set.metadata.name)
    }

    pub(super) fn stored_size(&self) -> i64 {
        replica_set::size(self.set).into()
    }

    pub(super) fn is_resized(&self) -> bool {
        self.size != self.stored_size()
    }

    /// Whether its status describes its present spec.
    pub(super) fn is_observed(&self) -> bool {
        self.set.status.observed_generation >= self.set.metadata.generation
    }

    /// Whether it has no pods, other than terminating ones, and is making none.
    pub(super) fn is_empty(&self) -> bool {
        self.size == 0 && self.stored_size() == 0 && self.set.status.replicas == 0 && self.is_observed()
    }

    /// How many available pods it is sure to keep at its planned size. Unavailable pods are deleted first.
    pub(super) fn available(&self) -> i64 {
        if self.is_observed() { self.size.min(self.set.status.available_replicas.into()) } else { 0 }
    }

    /// Whether it has a size that was chosen for another number of replicas.
    pub(super) fn predates_scaling(&self, bounds: Bounds) -> bool {
        self.stored_size() > 0 && self.noted(DESIRED_REPLICAS).is_some_and(|desired| desired != bounds.desired)
    }

    /// The count in one of its annotations.
    pub(super) fn noted(&self, annotation: &str) -> Option<i64> {
        self.set.metadata.annotations.get(annotation)?.parse::<u32>().ok().map(i64::from)
    }
}

/// A count as the API holds it.
pub(super) fn narrow(count: i64) -> i32 {
    i32::try_from(count.max(0)).unwrap_or(i32::MAX)
}
