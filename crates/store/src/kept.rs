//! The snapshots that clients are paging through.

use std::time::Duration;

use crate::collection::CollectionId;
use crate::{Revision, Snapshot};

/// How many snapshots are kept, across all collections. Others are rebuilt from the ring while it reaches them.
pub(crate) const CAPACITY: usize = 16;
/// How long a snapshot is kept after its last use.
pub(crate) const LIFETIME: Duration = Duration::from_secs(120);
/// How long once all its lists have ended, for a client that asks for its last page again.
const AFTER_LAST_PAGE: Duration = Duration::from_secs(5);

struct Entry {
    collection: CollectionId,
    snapshot: Snapshot,
    until: Duration,
    /// How many lists have begun on it and not ended.
    walks: usize,
}

/// Least recently used first. What is removed is returned, so that it can be freed outside the lock.
#[derive(Default)]
pub(crate) struct Kept(Vec<Entry>);

impl Kept {
    pub(crate) fn get(&self, collection: CollectionId, revision: Revision) -> Option<Snapshot> {
        self.position(collection, revision).map(|at| self.0[at].snapshot.clone())
    }

    /// `begins` says that one more list goes through it.
    pub(crate) fn insert(
        &mut self,
        collection: CollectionId,
        snapshot: Snapshot,
        begins: bool,
        now: Duration,
    ) -> Option<Snapshot> {
        let earlier = self.position(collection, snapshot.revision);
        let walks = earlier.map_or(0, |at| self.0[at].walks) + usize::from(begins);
        let displaced = earlier.or((self.0.len() == CAPACITY).then_some(0));
        self.0.push(Entry { collection, snapshot, until: now + LIFETIME, walks });
        displaced.map(|at| self.0.remove(at).snapshot)
    }

    pub(crate) fn end_walk(&mut self, collection: CollectionId, revision: Revision, now: Duration) {
        let Some(entry) = self.position(collection, revision).map(|at| &mut self.0[at]) else { return };
        entry.walks = entry.walks.saturating_sub(1);
        if entry.walks == 0 {
            entry.until = now + AFTER_LAST_PAGE;
        }
    }

    pub(crate) fn remove_unused(&mut self, now: Duration) -> Vec<Snapshot> {
        self.0.extract_if(.., |entry| entry.until <= now).map(|entry| entry.snapshot).collect()
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.0.iter().map(|entry| entry.until).min()
    }

    fn position(&self, collection: CollectionId, revision: Revision) -> Option<usize> {
        self.0.iter().position(|entry| entry.collection == collection && entry.snapshot.revision == revision)
    }
}
