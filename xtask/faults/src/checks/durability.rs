//! No write is lost once it was acknowledged, or shown to anyone.
//!
//! Each version must meet exactly one end: it is in the last list, or one write replaced it. With no end it has
//! vanished. With two it came back, so the write that first replaced it is lost.

use super::Violation;
use super::facts::Facts;

pub(super) fn check(facts: &Facts) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (stamp, seen) in &facts.stored {
        let (version, remains) = (seen.version, facts.remains(*stamp));
        let message = match facts.successors.get(stamp).map_or(&[][..], Vec::as_slice) {
            [] if remains || facts.unknown_deletes.contains_key(stamp) => continue,
            [_] if !remains => continue,
            [] => {
                let writer = facts.writers.get(stamp).map_or("nobody".into(), ToString::to_string);
                format!("{version:?} is gone, and nothing replaced it. It was written by\n    {writer}")
            }
            [lost] => format!("{version:?} is still there at the end, in spite of\n    {lost}"),
            [lost, second, ..] => format!("{version:?} was replaced twice, by\n    {lost}\n    {second}"),
        };
        violations.push(Violation { at: seen.at, message });
    }
    violations
}
