//! What all clients together learned about the writes.
//!
//! This settles the unknown outcomes. A version is only ever replaced by a client that has seen it, and the last list
//! shows all that were not. So an unknown create or update has taken effect if, and only if, someone saw its stamp.

use std::collections::{BTreeMap, HashMap};

use crate::history::{Answer, Change, History, Key, Listing, Operation, Revision, Stamp, Step, Time, Version};

/// A client was shown a change: a version that was stored, or, by a watch, its deletion.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub(super) at: Time,
    pub(super) key: Key,
    pub(super) version: Version,
    pub(super) is_deletion: bool,
}

pub(super) struct Facts<'a> {
    pub(super) history: &'a History,
    pub(super) last: &'a Listing,
    /// In the order of time.
    pub(super) sightings: Vec<Sighting>,
    /// The first sighting of each revision.
    pub(super) changes: BTreeMap<Revision, Sighting>,
    /// The first sighting of each stamp.
    pub(super) stored: HashMap<Stamp, Sighting>,
    /// The create or update that carried each stamp.
    pub(super) writers: HashMap<Stamp, &'a Operation>,
    /// The updates and deletes that certainly replaced the version with each stamp.
    pub(super) successors: HashMap<Stamp, Vec<&'a Operation>>,
    /// The earliest delete that may have.
    pub(super) unknown_deletes: HashMap<Stamp, &'a Operation>,
}

impl<'a> Facts<'a> {
    pub(super) fn gather(history: &'a History) -> Option<Self> {
        let (sightings, mut changes, mut stored) = (sightings(history), BTreeMap::new(), HashMap::new());
        for sighting in &sightings {
            changes.entry(sighting.version.revision).or_insert(*sighting);
            if !sighting.is_deletion {
                stored.entry(sighting.version.stamp).or_insert(*sighting);
            }
        }
        let (mut writers, mut successors) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let mut unknown_deletes = HashMap::<_, &Operation>::new();
        for operation in &history.operations {
            writers.extend(operation.request.stamp().map(|stamp| (stamp, operation)));
            let Some(base) = operation.request.base() else { continue };
            match (&operation.answer, operation.request.stamp()) {
                (Answer::Object(_) | Answer::Deleted, _) => successors.entry(base.stamp).or_default().push(operation),
                (Answer::Unknown(_), Some(stamp)) if stored.contains_key(&stamp) => {
                    successors.entry(base.stamp).or_default().push(operation);
                }
                (Answer::Unknown(_), None) => {
                    let earliest = unknown_deletes.entry(base.stamp).or_insert(operation);
                    if operation.began < earliest.began {
                        *earliest = operation;
                    }
                }
                _ => {}
            }
        }
        let last = history.last_listing()?;
        Some(Self { history, last, sightings, changes, stored, writers, successors, unknown_deletes })
    }

    /// Whether the last list has the version with this stamp.
    pub(super) fn remains(&self, stamp: Stamp) -> bool {
        self.last.items.values().any(|version| version.stamp == stamp)
    }

    /// The known changes after the first revision and up to the second, to one key or to all.
    pub(super) fn between(&self, after: Revision, to: Revision, only: Option<Key>) -> impl Iterator<Item = &Sighting> {
        let changes = self.changes.range(after + 1..).take_while(move |(revision, _)| **revision <= to);
        changes.map(|(_, change)| change).filter(move |change| only.is_none_or(|key| key == change.key))
    }
}

fn sightings(history: &History) -> Vec<Sighting> {
    let mut all = Vec::new();
    for Operation { ended, request, answer, .. } in &history.operations {
        let sighting = |key, version| Sighting { at: *ended, key, version, is_deletion: false };
        match answer {
            Answer::Object(version) => all.extend(request.key().map(|key| sighting(key, *version))),
            Answer::Listed(listing) => all.extend(listing.items.iter().map(|(key, version)| sighting(*key, *version))),
            _ => {}
        }
    }
    for (at, step) in history.watchers.iter().flat_map(|watcher| &watcher.steps) {
        if let Step::Event(event) = step {
            let is_deletion = event.change == Change::Deleted;
            all.push(Sighting { at: *at, key: event.key, version: event.version, is_deletion });
        }
    }
    all.sort_by_key(|sighting| sighting.at);
    all
}
