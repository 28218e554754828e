//! What a worker knows that neither the API server nor the runtime does. Losing it costs only repeated work.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use setpoint_api::MicroTime;
use tokio::time::Instant;

use super::probe::Health;
use super::slot::Stage;

/// For a container that keeps ending, and an image that cannot be pulled.
pub(super) const SLOW: BackOff = BackOff { first: Duration::from_secs(10), longest: Duration::from_secs(300) };
/// For any other step that failed.
pub(super) const RETRY: BackOff = BackOff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
/// For a runtime or a network that is not there yet.
pub(super) const POLL: BackOff = BackOff { first: Duration::from_millis(25), longest: Duration::from_secs(1) };

/// A wait that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct BackOff {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

impl BackOff {
    /// The wait after a failure that followed `earlier` others.
    pub(super) fn delay(self, earlier: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.longest)
    }
}

/// A pod's count of seconds, as a duration that an [`Instant`] has room for.
pub(super) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()).unsigned_abs())
}

/// The time of one look at a pod. Asking about a time that has not come books another look.
pub(super) struct Now {
    pub(super) wall: MicroTime,
    pub(super) instant: Instant,
    next_look: Cell<Option<Instant>>,
}

impl Now {
    pub(super) fn read() -> Self {
        Self { wall: MicroTime::now(), instant: Instant::now(), next_look: Cell::new(None) }
    }

    pub(super) fn reached(&self, instant: Instant) -> bool {
        if instant > self.instant {
            self.next_look.set(Some(self.next_look.get().map_or(instant, |booked| booked.min(instant))));
        }
        instant <= self.instant
    }

    /// Whether `wait` has passed since `start`. A clock that was set back to before `start` ends no wait of zero.
    pub(super) fn has_passed(&self, wait: Duration, start: MicroTime) -> bool {
        self.reached(self.instant + wait.saturating_sub(self.wall.since(start)))
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.next_look.get()
    }
}

/// Something that can fail, and then waits by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Prepare,
    Sandbox,
    /// A container's name and attempt.
    Start(String, u32),
    /// A container's ID.
    Stop(String),
    Resize,
    Tidy,
}

/// Why a task failed.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) reason: &'static str,
    pub(super) message: String,
    pub(super) back_off: BackOff,
}

impl Failure {
    pub(super) const PULL: &str = "ErrImagePull";

    pub(super) fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), back_off: RETRY }
    }
}

#[derive(Debug)]
pub(super) struct Setback {
    pub(super) failure: Failure,
    pub(super) at: Instant,
    until: Instant,
    /// How many failures for the same reason came just before it.
    earlier: u32,
}

/// Why the node, and not the pod's own containers, ends a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub(super) reason: String,
    pub(super) message: String,
    /// Whether the pod is not to blame.
    pub(super) is_disruption: bool,
}

impl Verdict {
    pub(super) const EVICTED: &str = "Evicted";
}

/// A pod that is ending never carries on.
#[derive(Debug)]
pub(super) struct Ending {
    /// When the grace period is over.
    pub(super) deadline: Instant,
    pub(super) verdict: Option<Verdict>,
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    pub(super) is_admitted: bool,
    /// Whether the volumes were ever made.
    pub(super) is_prepared: bool,
    /// Whether they follow the pod as it is now.
    pub(super) is_prepared_for_changes: bool,
    /// The sandbox whose packet rules hold.
    pub(super) guarded: Option<String>,
    /// The sandboxes whose addresses are known to be free.
    pub(super) stopped: BTreeSet<String>,
    /// The containers that were stopped to be started again, whatever their exit code.
    pub(super) replaced: BTreeSet<String>,
    /// Of running containers, by ID.
    pub(super) health: BTreeMap<String, Health>,
    /// Whether the limits on the pod as a whole are behind its containers'.
    pub(super) must_resize_pod: bool,
    pub(super) ending: Option<Ending>,
    pub(super) stage: Stage,
    /// Whether nobody needs the pod's logs and exit codes any more.
    pub(super) may_purge: bool,
    pub(super) setbacks: BTreeMap<Task, Setback>,
}

impl Memory {
    pub(super) fn may_try(&self, task: &Task, now: &Now) -> bool {
        self.setbacks.get(task).is_none_or(|setback| now.reached(setback.until))
    }

    pub(super) fn fail(&mut self, task: Task, failure: Failure, at: Instant) {
        let last = self.setbacks.get(&task).filter(|last| last.failure.reason == failure.reason);
        let earlier = last.map_or(0, |last| last.earlier.saturating_add(1));
        let until = at + failure.back_off.delay(earlier);
        self.setbacks.insert(task, Setback { failure, at, until, earlier });
    }

    /// Ends the waits of the tasks that a new ConfigMap, Secret or claim may help.
    pub(super) fn retry_launch(&mut self, now: Instant) {
        for setback in self.setbacks.values_mut().filter(|setback| setback.failure.reason != Failure::PULL) {
            setback.until = now;
        }
    }
}
