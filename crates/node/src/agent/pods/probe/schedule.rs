//! When a probe runs, and what its results add up to. No I/O, and no clock.

use std::time::Duration;

use setpoint_api::core::v1::Probe;

use crate::agent::pods::memory::seconds;

/// The milliseconds after which a container that may be quick is looked at, before its first period is over.
const EARLY_READINESS: &[u64] = &[0, 100, 300, 1000];
const EARLY_STARTUP: &[u64] = &[1000];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Startup,
    Readiness,
    Liveness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Look {
    /// The time since the look before it.
    pub(super) after: Duration,
    /// Whether a failure counts. An early look can only pass.
    pub(super) counts: bool,
}

impl Look {
    pub(super) fn regular(probe: &Probe) -> Self {
        Self { after: seconds(probe.period_seconds.max(1)), counts: true }
    }
}

/// The looks up to the first regular one, at a container that has run for `age`.
pub(super) fn first_looks(kind: Kind, probe: &Probe, age: Duration, is_passing: bool) -> Vec<Look> {
    let (whole_delay, period) = (seconds(probe.initial_delay_seconds), Look::regular(probe).after);
    let delay = whole_delay.saturating_sub(age);
    // Each container keeps its own beat, so an agent that starts again does not probe them all at once.
    let on_beat = match age.checked_sub(whole_delay.max(period)) {
        Some(late) => period - Duration::new(late.as_secs() % period.as_secs(), late.subsec_nanos()),
        None => whole_delay.max(period) - age,
    };
    let (early, first) = match kind {
        Kind::Readiness if is_passing => (&[][..], on_beat),
        Kind::Readiness if !delay.is_zero() || probe.success_threshold > 1 => (&[][..], delay),
        Kind::Readiness => (EARLY_READINESS, period),
        Kind::Startup => (EARLY_STARTUP, on_beat),
        Kind::Liveness => (&[][..], on_beat),
    };
    let early = early.iter().map(|millis| Duration::from_millis(*millis).max(delay)).filter(|at| *at < first);
    let mut last = Duration::ZERO;
    let times = early.map(|at| (at, false)).chain([(first, true)]);
    times.map(|(at, counts)| Look { after: at - std::mem::replace(&mut last, at), counts }).collect()
}

/// Counts equal results in a row against a probe's thresholds.
pub(super) struct Tally {
    /// For failures, and for successes.
    thresholds: [i32; 2],
    verdict: Option<bool>,
    run: (bool, i32),
}

impl Tally {
    pub(super) fn new(probe: &Probe, verdict: Option<bool>) -> Self {
        Self { thresholds: [probe.failure_threshold, probe.success_threshold], verdict, run: (false, 0) }
    }

    pub(super) fn verdict(&self) -> Option<bool> {
        self.verdict
    }

    /// Returns the verdict if this result changes it.
    pub(super) fn add(&mut self, passed: bool) -> Option<bool> {
        self.run = (passed, if self.run.0 == passed { self.run.1.saturating_add(1) } else { 1 });
        let is_enough = self.run.1 >= self.thresholds[usize::from(passed)];
        (is_enough && self.verdict.replace(passed) != Some(passed)).then_some(passed)
    }
}
