//! What a watcher got from one list up to the next. The promises hold across every resumption within that.

use super::Violation;
use super::facts::Facts;
use crate::history::{Event, Key, Listing, Revision, Step, Time};

pub(super) struct Stretch<'a> {
    pub(super) only: Option<Key>,
    pub(super) start: &'a Listing,
    pub(super) steps: &'a [(Time, Step)],
}

impl Stretch<'_> {
    pub(super) fn events(&self) -> impl Iterator<Item = (Time, Event)> {
        self.steps
            .iter()
            .filter_map(|(at, step)| if let Step::Event(event) = step { Some((*at, *event)) } else { None })
    }

    /// Each event and bookmark, with its revision and the highest one before it.
    pub(super) fn advances(&self) -> impl Iterator<Item = Advance> {
        let mut highest = self.start.revision;
        self.steps.iter().filter_map(move |(at, step)| {
            let (to, is_bookmark) = match step {
                Step::Event(event) => (event.version.revision, false),
                Step::Bookmark(revision) => (*revision, true),
                _ => return None,
            };
            let from = highest;
            highest = highest.max(to);
            Some(Advance { at: *at, from, to, is_bookmark })
        })
    }
}

pub(super) struct Advance {
    pub(super) at: Time,
    pub(super) from: Revision,
    pub(super) to: Revision,
    pub(super) is_bookmark: bool,
}

pub(super) fn check_each(facts: &Facts, check: fn(&Facts, &Stretch) -> Vec<Violation>) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (number, watcher) in facts.history.watchers.iter().enumerate() {
        for steps in watcher.steps.chunk_by(|_, (_, next)| !matches!(next, Step::Listed(_))) {
            let [(_, Step::Listed(start)), steps @ ..] = steps else { continue };
            let found = check(facts, &Stretch { only: watcher.only, start, steps });
            let named = |Violation { at, message }| Violation { at, message: format!("watcher {number} {message}") };
            violations.extend(found.into_iter().map(named));
        }
    }
    violations
}
