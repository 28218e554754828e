//! How long a Job waits after failures before it makes another pod.

use std::collections::HashSet;

use setpoint_api::batch::v1::Job;
use setpoint_api::{Map, Time};

use super::member::{Fate, Member, Tracking, number};

/// The wait after one failure, which doubles with each further one.
const FIRST_SECONDS: i64 = 10;
const LONGEST_SECONDS: i64 = 600;
const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

/// When the wait after so many `failures` in a row is over.
pub(super) fn over_at(last_failure: Time, failures: u32) -> Time {
    let doubled = |times| FIRST_SECONDS.saturating_mul(2_i64.saturating_pow(times)).min(LONGEST_SECONDS);
    last_failure.plus_seconds(failures.checked_sub(1).map_or(0, doubled))
}

/// A Job's failures since its last success. It is kept in memory, since a pod that failed by being deleted leaves no
/// trace. After a restart it starts from the pods that are left.
#[derive(Default)]
pub(super) struct Streak {
    job: String,
    failures: u32,
    last_failure: Time,
    /// The uids of the ended pods that it has taken in, for as long as they have their finalizers.
    seen: HashSet<String>,
}

impl Streak {
    /// Takes in the pods that have ended since the last call.
    pub(super) fn follow(&mut self, job: &Job, members: &[Member], now: Time) {
        let is_first = self.job != job.metadata.uid;
        if is_first {
            *self = Self { job: job.metadata.uid.clone(), ..Self::default() };
        }
        let ended = members.iter().filter(|it| matches!(it.fate, Fate::Succeeded | Fate::Failed) && it.belongs(job));
        let is_news = |member: &&Member| match member.tracking {
            // One that is being deleted may have been sent away, which is no failure.
            Tracking::Closed => is_first && !member.pod.metadata.is_deleting(),
            _ => !self.seen.contains(&member.pod.metadata.uid),
        };
        // A node's clock may be ahead of this one.
        let end = |member: &Member| (member.ended_at().min(now), member.fate == Fate::Succeeded);
        let mut news = Vec::from_iter(ended.clone().filter(is_news).map(end));
        news.sort_unstable();
        for (time, is_success) in news {
            (self.failures, self.last_failure) = match is_success {
                true => (0, Time::default()),
                false => (self.failures.saturating_add(1), self.last_failure.max(time)),
            };
        }
        // So that setting the clock back does not lengthen the wait.
        self.last_failure = self.last_failure.min(now);
        let tracked = ended.filter(|member| member.tracking != Tracking::Closed);
        self.seen = tracked.map(|member| member.pod.metadata.uid.clone()).collect();
    }

    pub(super) fn over_at(&self) -> Time {
        over_at(self.last_failure, self.failures)
    }
}

/// The failures of one index, which each of its pods inherits from the one before, in annotations.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    pub(super) counted: u32,
    ignored: u32,
}

impl Attempts {
    /// Those up to the failure of `member`, and that one.
    pub(super) fn through(member: &Member, job: &Job) -> Self {
        let earlier = |annotation| number::<u32>(member.pod, annotation).unwrap_or(0);
        let counts = member.counts_as_failure(job);
        Self {
            counted: earlier(FAILURES).saturating_add(counts.into()),
            ignored: earlier(IGNORED_FAILURES).saturating_add((!counts).into()),
        }
    }

    pub(super) fn all(self) -> u32 {
        self.counted.saturating_add(self.ignored)
    }

    pub(super) fn annotate(self, annotations: &mut Map<String>) {
        annotations.insert(FAILURES.into(), self.counted.to_string());
        if self.ignored > 0 {
            annotations.insert(IGNORED_FAILURES.into(), self.ignored.to_string());
        }
    }
}
