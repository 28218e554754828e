//! A watch gives no change twice, nor one that its list already held.

use std::collections::HashSet;

use super::Violation;
use super::facts::Facts;
use super::stretch::Stretch;

pub(super) fn check(_: &Facts, stretch: &Stretch) -> Vec<Violation> {
    let (start, mut given, mut violations) = (stretch.start.revision, HashSet::new(), Vec::new());
    for (at, event) in stretch.events() {
        if event.version.revision <= start {
            violations.push(Violation { at, message: format!("got {event:?} after a list at {start}") });
        } else if !given.insert(event.version.revision) {
            violations.push(Violation { at, message: format!("got {event:?} again") });
        }
    }
    violations
}
