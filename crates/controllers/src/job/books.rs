//! What a Job's pods have achieved: what its status has recorded, and what is yet to be entered there.

use std::collections::{BTreeMap, HashSet};

use setpoint_api::batch::v1::{Job, UncountedTerminatedPods};
use setpoint_api::core::v1::Pod;

use super::back_off::Attempts;
use super::indexes::Indexes;
use super::member::{Fate, Member, Tracking};
use super::verdict::Verdict;
use super::{count, is_indexed};
use crate::pods::BURST;

pub(super) struct Books<'a> {
    pub(super) job: &'a Job,
    pub(super) members: &'a [Member<'a>],
    pub(super) completed: Indexes,
    /// The indexes that `backoffLimitPerIndex` has given up on.
    pub(super) abandoned: Indexes,
    /// The last failure of each index that is to be tried again. It keeps its finalizer until there is a successor to
    /// carry its [`Attempts`] on.
    pub(super) forerunners: BTreeMap<i32, &'a Member<'a>>,
}

/// What one turn enters in the status.
pub(super) struct Entries<'a> {
    pub(super) succeeded: i32,
    pub(super) failed: i32,
    pub(super) uncounted: UncountedTerminatedPods,
    /// The pods that can lose their finalizers once that is stored. Their limit keeps the status small too.
    pub(super) settled: Vec<&'a Pod>,
}

impl<'a> Books<'a> {
    pub(super) fn of(job: &'a Job, members: &'a [Member<'a>]) -> Self {
        let recorded = |text| Indexes::parse(text, job.spec.completions.unwrap_or(0));
        let abandoned = recorded(job.status.failed_indexes.as_deref().unwrap_or_default());
        let completed = recorded(&job.status.completed_indexes);
        let mut books = Self { job, members, completed, abandoned, forerunners: BTreeMap::new() };
        // No index may be in both sets. What is recorded stands, and otherwise a success wins.
        let successes = books.open(Fate::Succeeded).filter_map(|member| member.index);
        books.completed = books.completed.with(successes.filter(|index| !books.abandoned.contains(*index)));
        if let Some(limit) = job.spec.backoff_limit_per_index {
            books.judge_indexes(limit);
        }
        books
    }

    fn judge_indexes(&mut self, limit: i32) {
        let (job, mut lost) = (self.job, Vec::new());
        for member in self.open(Fate::Failed) {
            let Some(index) = member.index.filter(|index| !self.completed.contains(*index)) else { continue };
            let is_fatal = member.ruling(job).is_some_and(|ruling| ruling.action == "FailIndex");
            if is_fatal || i64::from(Attempts::through(member, job).counted) > limit.into() {
                lost.push(index);
            }
            let rank = |member: &Member| (Attempts::through(member, job).all(), member.ended_at());
            let last = self.forerunners.entry(index).or_insert(member);
            if rank(member) > rank(last) {
                *last = member;
            }
        }
        self.abandoned = self.abandoned.with(lost);
        let successors = self.members.iter().filter(|member| member.is_live()).chain(self.open(Fate::Stopping));
        let taken = HashSet::<_>::from_iter(successors.filter_map(|member| member.index));
        self.forerunners.retain(|index, _| !taken.contains(index) && !self.abandoned.contains(*index));
    }

    /// The pods with this `fate` that the status does not know of yet.
    pub(super) fn open(&self, fate: Fate) -> impl Iterator<Item = &'a Member<'a>> + use<'a> {
        self.members.iter().filter(move |member| member.tracking == Tracking::Open && member.fate == fate)
    }

    /// All successes so far, however far their counting has come.
    pub(super) fn successes(&self) -> i32 {
        if is_indexed(self.job) {
            return self.completed.len();
        }
        let listed = count(self.listed().flat_map(|pods| &pods.succeeded));
        self.job.status.succeeded.saturating_add(listed).saturating_add(count(self.open(Fate::Succeeded)))
    }

    /// The same for failures.
    pub(super) fn failures(&self) -> i32 {
        let open = count(self.open(Fate::Failed).filter(|member| member.counts_as_failure(self.job)));
        self.job.status.failed.saturating_add(count(self.listed().flat_map(|pods| &pods.failed))).saturating_add(open)
    }

    fn listed(&self) -> impl Iterator<Item = &UncountedTerminatedPods> {
        self.job.status.uncounted_terminated_pods.as_deref().into_iter()
    }

    /// Counts the listed pods that have lost their finalizers, and lists those that have ended. With a `verdict` no pod
    /// is waited for: if the Job has failed, so have those that are still running.
    pub(super) fn enter(&self, verdict: Option<&Verdict>) -> Entries<'a> {
        let (job, mut entries) = (self.job, self.carry_over());
        let has_failed = verdict.is_some_and(|verdict| !verdict.is_success);
        let is_over = verdict.is_some() || job.metadata.is_deleting();
        let is_forerunner = |member: &Member| {
            member.index.and_then(|index| self.forerunners.get(&index)).is_some_and(|it| std::ptr::eq(*it, member))
        };
        let has_ended =
            |member: &Member| matches!(member.fate, Fate::Succeeded | Fate::Failed) && !is_forerunner(member);
        let due = self.members.iter().filter(|it| it.tracking == Tracking::Open && (is_over || has_ended(it)));
        for member in due.take(BURST.saturating_sub(entries.settled.len())) {
            let uid = member.pod.metadata.uid.clone();
            match member.fate {
                // An index can be completed any number of times, so it needs no list.
                Fate::Succeeded if is_indexed(job) => {}
                Fate::Succeeded => entries.uncounted.succeeded.push(uid),
                Fate::Live | Fate::Stopping if !has_failed => {}
                _ if member.counts_as_failure(job) => entries.uncounted.failed.push(uid),
                _ => {}
            }
            entries.settled.push(member.pod);
        }
        entries
    }

    fn carry_over(&self) -> Entries<'a> {
        let Job { spec, status, .. } = self.job;
        let settled = Vec::from_iter(self.members.iter().filter(|it| it.tracking == Tracking::Listed).map(|it| it.pod));
        let held = HashSet::<_>::from_iter(settled.iter().map(|pod| &pod.metadata.uid));
        let mut uncounted = self.listed().next().cloned().unwrap_or_default();
        let released = |uids: &mut Vec<String>| count(uids.extract_if(.., |uid| !held.contains(uid)));
        let failed = status.failed.saturating_add(released(&mut uncounted.failed));
        let counted = status.succeeded.saturating_add(released(&mut uncounted.succeeded));
        let succeeded = match is_indexed(self.job) {
            false => counted,
            true if spec.completions == spec.parallelism => self.completed.len(),
            // Servers let it fall only while the two are equal, which they may no longer be after scaling down.
            true => self.completed.len().max(status.succeeded),
        };
        Entries { succeeded, failed, uncounted, settled }
    }
}
