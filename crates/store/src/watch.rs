//! A watch: a cursor into a collection's ring.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLockUpgradableReadGuard};
use tokio::sync::Notify;

use crate::unread::{Stretch, Unread};
use crate::{Change, Collection, Ended, Object, Revision, TooOld};

/// Which changes a watch is given. Every part that is set must match, on at least one side of the change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Only objects in this namespace. The empty one means all, like `None`.
    pub namespace: Option<String>,
    /// Only objects with this name.
    pub name: Option<String>,
    /// Only objects with this [`Index::node`](crate::Index::node).
    pub node: Option<String>,
}

impl Scope {
    fn covers(&self, object: &Object) -> bool {
        self.node.as_deref().is_none_or(|node| object.index().node() == Some(node))
            && self.namespace.as_deref().is_none_or(|namespace| object.namespace() == namespace)
            && self.name.as_deref().is_none_or(|name| object.name() == name)
    }

    fn concerns(&self, change: &Change) -> bool {
        change.sides().any(|object| self.covers(object))
    }
}

/// The part of a watch that the publisher sees. `unread` is only touched under the collection's lock.
pub(crate) struct Cursor {
    scope: Scope,
    start: Revision,
    unread: Mutex<Unread>,
    audience: AtomicUsize,
    ready: Notify,
}

impl Cursor {
    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Marks `change` as unread if it concerns this watch, and says whether the watch must be woken for it.
    pub(crate) fn note(&self, change: &Change, previous: Revision, audience: usize) -> bool {
        if change.revision <= self.start || !self.scope.concerns(change) {
            return false;
        }
        self.audience.store(audience, Ordering::Relaxed);
        let mut unread = self.unread.lock();
        let was_idle = unread.first().is_none();
        unread.add(Stretch { first: change.revision, last: change.revision }, previous);
        was_idle
    }

    /// Marks as unread the changes between two revisions, which the ring does not have. False if it starts after them.
    pub(crate) fn miss(&self, after: Revision, until: Revision) -> bool {
        if self.start >= until {
            return false;
        }
        let mut unread = self.unread.lock();
        let missed = after.max(self.start).next();
        let first = unread.first().map_or(missed, |first| first.min(missed));
        *unread = Unread::default();
        unread.put_back(Stretch { first, last: until });
        true
    }

    pub(crate) fn wake(&self) {
        self.ready.notify_one();
    }
}

/// The changes to a collection within a [`Scope`]: in order, each once, and with no gap.
pub struct Watch {
    collection: Collection,
    cursor: Arc<Cursor>,
}

impl Watch {
    pub(crate) fn new(collection: &Collection, start: Revision, mut scope: Scope) -> Result<Self, TooOld> {
        scope.namespace.take_if(|namespace| namespace.is_empty());
        // The search may be long, so it keeps out only the publisher, and not the readers.
        let state = collection.state().upgradable_read();
        let mut unread = Unread::default();
        if let Some(first) = state.ring.after(start)?.find(|change| scope.concerns(change)) {
            unread.add(Stretch { first: first.revision, last: collection.changed_at() }, start);
        }
        let (unread, audience) = (Mutex::new(unread), AtomicUsize::new(1));
        let cursor = Arc::new(Cursor { scope, start, unread, audience, ready: Notify::new() });
        RwLockUpgradableReadGuard::upgrade(state).watchers.insert(cursor.clone());
        Ok(Self { collection: collection.clone(), cursor })
    }

    /// Waits for a change, and then appends all that are ready to `changes`.
    ///
    /// It stops after `limit` of them, except that it gives at least one and never splits a commit.
    /// It is cancel-safe: changes are taken only in the poll that returns them.
    pub async fn next(&mut self, changes: &mut Vec<Change>, limit: usize) -> Result<(), Ended> {
        loop {
            // Read first: nothing is published after the store closes, so nothing can be missed.
            let closed = self.collection.shared().is_closed();
            if self.take(changes, limit)? {
                return Ok(());
            }
            if closed {
                return Err(Ended::Closed);
            }
            self.cursor.ready.notified().await;
        }
    }

    /// A bookmark: every change up to this revision that concerns the watch has been handed over.
    ///
    /// It follows the store's revision while nothing is unread, and is never before the watch's start.
    pub fn progress(&self) -> Revision {
        let _state = self.collection.state().read();
        match self.cursor.unread.lock().first() {
            Some(first) => first.previous(),
            None => self.collection.shared().revision().max(self.cursor.start),
        }
    }

    /// About how many watches, this one included, were told of its latest change.
    pub fn audience(&self) -> usize {
        self.cursor.audience.load(Ordering::Relaxed)
    }

    fn take(&self, changes: &mut Vec<Change>, limit: usize) -> Result<bool, TooOld> {
        let state = self.collection.state().read();
        let mut unread = self.cursor.unread.lock();
        let Some(mut current) = unread.first() else { return Ok(false) };
        // Before anything is taken, so that a watch which has lost its place stays so.
        drop(state.ring.after(current.previous())?);
        let mut taken = 0;
        while let Some(Stretch { first, last }) = unread.take_oldest() {
            let stretch = state.ring.after(first.previous())?.take_while(|change| change.revision <= last);
            for change in stretch.filter(|change| self.cursor.scope.concerns(change)) {
                if taken >= limit && change.revision != current {
                    unread.put_back(Stretch { first: change.revision, last });
                    return Ok(true);
                }
                (current, taken) = (change.revision, taken + 1);
                changes.push(change.clone());
            }
        }
        Ok(true)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.collection.state().write().watchers.remove(&self.cursor);
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Watch({}, {:?})", self.collection.prefix(), self.cursor.scope)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;
    use crate::tests::Table;

    #[test]
    fn a_dropped_watch_leaves_the_index_and_its_twin_stays() {
        let pods = Table::new(&Store::in_memory(), "pods");
        let [dropped, twin] = [(); 2].map(|()| pods.collection.watch(Revision::FIRST, Scope::default()).unwrap());
        drop(dropped);
        let filed: Vec<_> = pods.collection.state().read().watchers.all().map(Arc::as_ptr).collect();
        assert_eq!(filed, [Arc::as_ptr(&twin.cursor)]);
    }
}
