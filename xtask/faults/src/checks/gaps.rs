//! A watch leaves out no change within its scope, and gives none from outside.

use super::Violation;
use super::facts::Facts;
use super::stretch::Stretch;
use crate::history::{Change, Event};

pub(super) fn check(facts: &Facts, stretch: &Stretch) -> Vec<Violation> {
    let mut violations = Vec::new();
    for advance in stretch.advances().filter(|advance| !advance.is_bookmark) {
        if let Some(missed) = facts.between(advance.from, advance.to.saturating_sub(1), stretch.only).next() {
            let message = format!("went from {} to {}, past {:?}", advance.from, advance.to, missed.version);
            violations.push(Violation { at: advance.at, message });
        }
    }
    // If all watchers miss a deletion, nobody knows its revision. The next event then does not fit.
    let mut held = stretch.start.items.clone();
    for (at, event @ Event { change, key, version }) in stretch.events() {
        let before = if change == Change::Deleted { held.remove(&key) } else { held.insert(key, version) };
        let base = facts.writers.get(&version.stamp).and_then(|writer| writer.request.base());
        let fits = match change {
            Change::Added => before.is_none() && base.is_none(),
            Change::Modified => before.is_some() && before == base,
            Change::Deleted => before.is_some_and(|before| before.stamp == version.stamp),
        };
        if !fits || stretch.only.is_some_and(|only| only != key) {
            violations.push(Violation { at, message: format!("held {before:?}, and cannot get {event:?} next") });
        }
    }
    violations
}
