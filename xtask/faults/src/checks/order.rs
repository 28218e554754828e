//! A watch gives changes in the order of their revisions.

use super::Violation;
use super::facts::Facts;
use super::stretch::Stretch;

pub(super) fn check(_: &Facts, stretch: &Stretch) -> Vec<Violation> {
    let pairs = stretch.events().zip(stretch.events().skip(1));
    let reversed = pairs.filter(|((_, first), (_, second))| second.version.revision < first.version.revision);
    reversed
        .map(|((_, first), (at, second))| Violation { at, message: format!("got {second:?} after {first:?}") })
        .collect()
}
