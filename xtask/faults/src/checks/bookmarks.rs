//! A bookmark comes after every change up to its revision, and never sets a watcher back.

use super::Violation;
use super::facts::Facts;
use super::stretch::{Advance, Stretch};

pub(super) fn check(facts: &Facts, stretch: &Stretch) -> Vec<Violation> {
    let judge = |Advance { at, from, to, .. }| {
        let message = if to < from {
            format!("was at {from}, and got a bookmark for {to}")
        } else {
            let missed = facts.between(from, to, stretch.only).next()?;
            format!("got a bookmark for {to} without having got {:?}", missed.version)
        };
        Some(Violation { at, message })
    };
    stretch.advances().filter(|advance| advance.is_bookmark).filter_map(judge).collect()
}
