//! What callers have noted with their commits, such as who changed what. It is on disk only, and bounded.

use std::collections::HashMap;

use bytes::Bytes;

use crate::Revision;

/// For one object.
pub(crate) const MOST_ENTRIES: usize = 100;
const MOST_OBJECT_BYTES: usize = 1 << 20;
/// For all. The resources with the most give way, so that pods cannot push out a Deployment's entries.
const MOST_BYTES: usize = 16 << 20;
/// The limits are applied once this much has been added, and at the first addition after a start.
pub(crate) const TRIM_AFTER: usize = 2 << 20;

/// What was noted with one change of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// That of the change.
    pub revision: Revision,
    /// As it was given.
    pub note: Bytes,
}

/// What the entries of one object are kept under. A prefix has no space.
pub(crate) fn place(prefix: &str, key: &str) -> String {
    [prefix.trim_start_matches("/registry/").trim_matches('/'), " ", key].concat()
}

/// What an entry counts for, which also bounds their number.
pub(crate) fn cost(note_bytes: usize) -> usize {
    note_bytes + 128
}

/// Those that must go, of entries that are given oldest first, each with its place and its note's length.
pub(crate) fn surplus<T>(entries: Vec<(T, String, usize)>) -> Vec<T> {
    let resource = |place| str::split(place, ' ').next().unwrap_or_default();
    let (mut objects, mut totals) = (HashMap::<&str, (usize, usize)>::new(), HashMap::<&str, usize>::new());
    // For each that its object has room for: what its resource has from it on.
    let newer = Vec::from_iter(entries.iter().rev().map(|(_, place, bytes)| {
        let (count, sum) = objects.entry(place).or_default();
        (*count, *sum) = (*count + 1, *sum + cost(*bytes));
        (*count <= MOST_ENTRIES && *sum <= MOST_OBJECT_BYTES).then(|| {
            let total = totals.entry(resource(place)).or_default();
            *total += cost(*bytes);
            *total
        })
    }));
    let share = share(totals.into_values().collect());
    let judged = entries.into_iter().rev().zip(newer);
    judged.filter(|(_, newer)| newer.is_none_or(|newer| newer > share)).map(|((id, ..), _)| id).collect()
}

/// The most that one resource may have, if those with less keep all of theirs.
fn share(mut totals: Vec<usize>) -> usize {
    totals.sort_unstable();
    let mut left = MOST_BYTES;
    for (done, total) in totals.iter().enumerate() {
        match left / (totals.len() - done) {
            even if *total > even => return even,
            _ => left -= total,
        }
    }
    MOST_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_keeps_its_newest_and_a_busy_resource_leaves_the_others_theirs() {
        let quiet = (0..MOST_ENTRIES + 2).map(|_| ("deployments a/b".to_owned(), 100));
        let busy = (0..2000).map(|number| (format!("pods a/{number}"), (16 << 10) - cost(0)));
        let mut gone = surplus(quiet.chain(busy).enumerate().map(|(id, (place, bytes))| (id, place, bytes)).collect());
        gone.sort_unstable();
        let pods_kept = (MOST_BYTES - MOST_ENTRIES * cost(100)) >> 14;
        assert_eq!(
            gone,
            Vec::from_iter([0, 1].into_iter().chain((0..2000 - pods_kept).map(|it| it + MOST_ENTRIES + 2)))
        );
        assert_eq!(surplus(Vec::from_iter((0..3).map(|id| (id, "a b".into(), MOST_OBJECT_BYTES / 2 - cost(0))))), [0]);
    }
}
