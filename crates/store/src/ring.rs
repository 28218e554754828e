//! A collection's recent changes.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::{Object, Revision, TooOld};

/// Charged for each change on top of the version it keeps alive: its slot, spare slots, and allocator headers.
const OVERHEAD: usize = 128;

/// What one revision did to one key. At least one side is there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The revision of the commit.
    pub revision: Revision,
    /// The version that was replaced or deleted; `None` for a creation.
    pub before: Option<Arc<Object>>,
    /// The version that was written; `None` for a deletion.
    pub after: Option<Arc<Object>>,
}

impl Change {
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.after.iter().chain(&self.before)
    }

    /// The memory that only the ring keeps alive. `after` is either live or a newer change's `before`.
    pub(crate) fn cost(&self) -> usize {
        OVERHEAD + self.before.as_deref().map_or(0, Object::footprint)
    }
}

/// Every change to a collection after `floor`, oldest first.
pub(crate) struct Ring {
    changes: VecDeque<Change>,
    floor: Revision,
    bytes: usize,
}

impl Ring {
    pub(crate) fn new(floor: Revision) -> Self {
        Self { changes: VecDeque::new(), floor, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(&mut self, change: Change) {
        self.bytes += change.cost();
        self.changes.push_back(change);
    }

    /// The changes after `revision`, if none of them was dropped.
    pub(crate) fn after(&self, revision: Revision) -> Result<impl Iterator<Item = &Change>, TooOld> {
        if revision < self.floor {
            return Err(TooOld { requested: revision, oldest: self.floor });
        }
        Ok(self.changes.range(self.changes.partition_point(|change| change.revision <= revision)..))
    }

    /// Removes the oldest changes until `bytes` are freed. They are returned, to be dropped outside any lock.
    pub(crate) fn evict(&mut self, bytes: usize) -> Vec<Change> {
        let target = self.bytes.saturating_sub(bytes);
        let mut evicted = Vec::new();
        while self.bytes > target
            && let Some(change) = self.changes.pop_front()
        {
            self.bytes -= change.cost();
            self.floor = change.revision;
            evicted.push(change);
        }
        if self.changes.len() < self.changes.capacity() / 4 {
            self.changes.shrink_to(self.changes.len() * 2);
        }
        evicted
    }
}
