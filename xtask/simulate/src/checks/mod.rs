//! What must hold at each write, one small checker for each promise, and what must hold in the end.
//!
//! A controller acts on what its caches showed, so a checker holds each write against the states that its author can
//! have seen. Where those cannot be named exactly, it allows for anything within [`STALE`].

mod converged;
mod daemons;
mod garbage;
mod jobs;
mod ordinals;
mod replicas;
mod rollouts;
mod room;
mod volumes;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;

pub(crate) use self::converged::converged;
use crate::history::Entry;
use crate::world::{World, serves};

/// How old a decision's grounds can be when its write lands: the lags of a few caches in a row, and some retries.
const STALE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invariant {
    Surge,
    Availability,
    Replicas,
    Ordinals,
    Order,
    Room,
    Garbage,
    Volumes,
    Jobs,
    Convergence,
    Silence,
    Rights,
    Errors,
    Replay,
}

impl Invariant {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Surge => "surge",
            Self::Availability => "availability",
            Self::Replicas => "replicas",
            Self::Ordinals => "ordinals",
            Self::Order => "order",
            Self::Room => "room",
            Self::Garbage => "garbage",
            Self::Volumes => "volumes",
            Self::Jobs => "jobs",
            Self::Convergence => "convergence",
            Self::Silence => "silence",
            Self::Rights => "rights",
            Self::Errors => "errors",
            Self::Replay => "replay",
        }
    }
}

pub(crate) struct Violation {
    pub(crate) invariant: Invariant,
    /// A word that the relevant lines of the history contain.
    pub(crate) subject: String,
    pub(crate) message: String,
}

/// A run's first violation, and its counts. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Verdict(Arc<Mutex<Findings>>);

type Findings = (Option<Violation>, BTreeMap<&'static str, u64>);

impl Verdict {
    /// Counts an occasion on which `invariant` was at stake, and fails unless it `holds`.
    pub(crate) fn demand(&self, invariant: Invariant, subject: &str, holds: bool, message: impl FnOnce() -> String) {
        self.count(invariant.name());
        if !holds {
            self.fail(invariant, subject, message());
        }
    }

    pub(crate) fn fail(&self, invariant: Invariant, subject: &str, message: String) {
        // A workload's name has no dash, and begins the names of all that it makes.
        let subject = subject.split('-').next().filter(|_| invariant != Invariant::Room).unwrap_or(subject).into();
        self.0.lock().0.get_or_insert(Violation { invariant, subject, message });
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.0.lock().1.entry(what).or_default() += 1;
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.0.lock().0.is_none()
    }

    pub(crate) fn close(&self) -> Findings {
        std::mem::take(&mut self.0.lock())
    }
}

pub(crate) trait Check {
    /// Judges one write. `world` already shows it.
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict);
}

pub(crate) fn all() -> Vec<Box<dyn Check>> {
    vec![
        Box::<rollouts::Rollouts>::default(),
        Box::<daemons::Daemons>::default(),
        Box::<replicas::Replicas>::default(),
        Box::<ordinals::Ordinals>::default(),
        Box::new(room::Room),
        Box::<garbage::Garbage>::default(),
        Box::new(volumes::Volumes),
        Box::<jobs::Jobs>::default(),
    ]
}

/// When something happened to each of several objects, which a cache may not show yet.
#[derive(Default)]
struct Recent(HashMap<String, Vec<Duration>>);

impl Recent {
    fn note(&mut self, about: &str, entry: &Entry) {
        self.0.entry(about.into()).or_default().push(entry.at);
    }

    /// How often it happened in the `time` before `entry`.
    fn within(&self, time: Duration, about: &str, entry: &Entry) -> i32 {
        crate::world::count(self.0.get(about).into_iter().flatten(), |at| *at + time >= entry.at)
    }

    fn has(&self, about: &str, entry: &Entry) -> bool {
        self.within(STALE, about, entry) > 0
    }
}

/// The values of one field of a spec, by generation.
#[derive(Default)]
struct Generations(HashMap<String, Vec<(i64, i32)>>);

impl Generations {
    fn note(&mut self, entry: &Entry, value: i32) {
        self.0.entry(entry.metadata().uid.clone()).or_default().push((entry.metadata().generation, value));
    }

    /// The largest that a controller can still be acting on. Its cache never goes back, even across a restart, so it
    /// is past what it has reported as `observed`.
    fn largest(&self, uid: &str, observed: i64) -> i32 {
        let values = self.0.get(uid).into_iter().flatten().filter(|(generation, _)| *generation >= observed);
        values.map(|(_, value)| *value).max().unwrap_or(0)
    }
}

/// Whether the write takes a pod out of service, or away from its controller.
fn is_loss(entry: &Entry) -> bool {
    entry.before::<Pod>().filter(|before| serves(before)).is_some_and(|before| {
        !entry
            .after::<Pod>()
            .is_some_and(|after| serves(after) && after.metadata.controller() == before.metadata.controller())
    })
}
