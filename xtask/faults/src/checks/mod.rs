//! The judges. Each is a function of a finished history, and gives the violations of one promise.

mod bookmarks;
mod durability;
mod facts;
mod gaps;
mod linearizability;
mod order;
mod repeats;
mod revisions;
mod stretch;
#[cfg(test)]
mod tests;

use self::facts::Facts;
use crate::Result;
use crate::history::{History, Time, seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Promise {
    Durability,
    Linearizability,
    Revisions,
    Order,
    NoGap,
    NoRepeat,
    Bookmarks,
}

pub(crate) struct Violation {
    at: Time,
    message: String,
}

/// A promise, and its violations with the earliest first.
pub(crate) struct Broken {
    pub(crate) promise: Promise,
    violations: Vec<Violation>,
}

impl Broken {
    /// Only the first violation, since the later ones mostly follow from it.
    pub(crate) fn describe(&self, history: &History) -> String {
        let (Self { promise, violations }, count) = (self, self.violations.len());
        let Violation { at, message } = &violations[0];
        let earlier = &history.faults[..history.faults.partition_point(|(time, _)| time <= at)];
        let faults = earlier[earlier.len().saturating_sub(3)..].iter();
        let faults: String = faults.map(|(time, fault)| format!("\n    at {}: {fault}", seconds(*time))).collect();
        format!("{promise:?} is broken, in {count} places. The first, at {}: {message}{faults}", seconds(*at))
    }
}

pub(crate) fn judge(history: &History) -> Result<Vec<Broken>> {
    let facts = Facts::gather(history).ok_or("the history does not end with a list, so it cannot be judged")?;
    let verdicts = [
        (Promise::Durability, durability::check(&facts)),
        (Promise::Linearizability, linearizability::check(&facts)),
        (Promise::Revisions, revisions::check(&facts)),
        (Promise::Order, stretch::check_each(&facts, order::check)),
        (Promise::NoGap, stretch::check_each(&facts, gaps::check)),
        (Promise::NoRepeat, stretch::check_each(&facts, repeats::check)),
        (Promise::Bookmarks, stretch::check_each(&facts, bookmarks::check)),
    ];
    let broken = verdicts.into_iter().filter(|(_, violations)| !violations.is_empty());
    Ok(Vec::from_iter(broken.map(|(promise, mut violations)| {
        violations.sort_by_key(|violation| violation.at);
        Broken { promise, violations }
    })))
}
