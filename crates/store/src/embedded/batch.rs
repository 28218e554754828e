//! Decides commits, each against the published state and the commits before it in the same batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::disk::Write;
use super::expiry;
use crate::collection::CollectionId;
use crate::commit::{Action, Operation};
use crate::{Change, Expect, Object, Outcome, Revision};

/// A batch is full at either limit. They bound how long a commit waits, and how much of the ring one batch replaces.
const MAX_COMMITS: usize = 1024;
const MAX_BYTES: usize = 4 << 20;

/// The commits that share one transaction and one sync.
pub(super) struct Batch {
    /// The store's revision once this batch is published.
    pub(super) revision: Revision,
    pub(super) writes: Vec<Write>,
    /// What the keys that this batch has written now hold.
    written: HashMap<(CollectionId, Arc<str>), Option<Arc<Object>>>,
    now: Duration,
    commits: usize,
    bytes: usize,
}

impl Batch {
    pub(super) fn new(revision: Revision, now: Duration) -> Self {
        Self { revision, writes: Vec::new(), written: HashMap::new(), now, commits: 0, bytes: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.commits >= MAX_COMMITS || self.bytes >= MAX_BYTES
    }

    /// Adds a commit. Its outcome, even a conflict, holds only once the whole batch is durable.
    pub(super) fn add(&mut self, operations: Vec<Operation>) -> Outcome {
        self.commits += 1;
        let mut objects = Vec::with_capacity(operations.len());
        for (position, operation) in operations.iter().enumerate() {
            let current = self.current(operation);
            if Expect::unchanged(current.as_deref()) != operation.expect {
                return Outcome::Conflict { operation: position };
            }
            objects.push(current);
        }

        let mut revision = self.revision.next();
        for (operation, object) in operations.into_iter().zip(&mut objects) {
            let Operation { collection, key, action, starts_revision, note, .. } = operation;
            if starts_revision {
                revision = self.revision.next();
            }
            let before = object.clone();
            // All versions of an object share one allocation for their key.
            let key = before.as_ref().map_or(key, |before| before.shared_key().clone());
            let (after, persisted) = match action {
                Action::Put { draft, persisted, lifetime } => {
                    let expires_at = lifetime.map(|lifetime| expiry::deadline(self.now, lifetime));
                    *object = Some(draft.into_object(key.clone(), revision, expires_at));
                    (object.clone(), persisted)
                }
                Action::Delete if before.is_some() => (None, Bytes::new()),
                Action::Delete | Action::Check => continue,
            };
            self.written.insert((collection.id(), key), after.clone());
            let change = Change { revision, before, after };
            self.revision = revision;
            self.bytes += change.cost().max(persisted.len());
            self.writes.push(Write { collection, change, persisted, note });
        }
        Outcome::Committed { revision: self.revision, objects }
    }

    fn current(&self, Operation { collection, key, .. }: &Operation) -> Option<Arc<Object>> {
        match self.written.get(&(collection.id(), key.clone())) {
            Some(written) => written.clone(),
            None => collection.get_key(key),
        }
    }
}
