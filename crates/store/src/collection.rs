//! One resource's objects, and every way to read them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

use crate::contents::Contents;
use crate::labels::Tallies;
use crate::mirror::Shared;
use crate::ring::Ring;
use crate::watch::Cursor;
use crate::watchers::Watchers;
use crate::{Change, Codec, Failure, Object, Revision, Scope, Snapshot, SnapshotError, TooOld, Watch, key};

/// Tells collections apart, in this process and for as long as their store lives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CollectionId(usize);

/// The objects under one key prefix, all held in memory. Clones share them.
#[derive(Clone)]
pub struct Collection(Arc<Inner>);

struct Inner {
    prefix: Box<str>,
    codec: Arc<dyn Codec>,
    shared: Arc<Shared>,
    /// Written only under the write lock of `state`.
    changed_at: AtomicU64,
    state: RwLock<State>,
    tallies: Mutex<Tallies>,
    /// The keys whose newest values could not be decoded, each with the error.
    unreadable: RwLock<BTreeMap<Arc<str>, String>>,
    observer: OnceLock<Observer>,
}

type Observer = Box<dyn Fn(&Change) + Send + Sync>;

pub(crate) struct State {
    pub(crate) objects: Contents,
    pub(crate) ring: Ring,
    pub(crate) watchers: Watchers,
}

/// What happened to a collection between two revisions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The changes, oldest first.
    pub changes: Vec<Change>,
    /// The revision that they lead up to: the one to ask from next time.
    pub revision: Revision,
}

impl Collection {
    pub(crate) fn new(
        prefix: &str,
        codec: Arc<dyn Codec>,
        shared: Arc<Shared>,
        objects: Contents,
        changed_at: Revision,
    ) -> Self {
        let state = RwLock::new(State { objects, ring: Ring::new(changed_at), watchers: Watchers::default() });
        Self(Arc::new(Inner {
            prefix: prefix.into(),
            codec,
            shared,
            changed_at: changed_at.get().into(),
            state,
            tallies: Mutex::default(),
            unreadable: RwLock::default(),
            observer: OnceLock::new(),
        }))
    }

    /// The prefix that it was registered with.
    pub fn prefix(&self) -> &str {
        &self.0.prefix
    }

    /// The current version of one object. An object without a namespace has the empty one.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.get_key(&key::join(namespace, name)?)
    }

    /// Fails if another server has stored that object in a form which this one cannot read, so that reads show an older
    /// version or none. With the empty name it is about all objects in `namespace`, if that is not empty too.
    pub fn check_readable(&self, namespace: &str, name: &str) -> Result<(), Failure> {
        let is_meant = |key: &str| {
            let (its_namespace, its_name) = key::split(key);
            (namespace.is_empty() || namespace == its_namespace) && (name.is_empty() || name == its_name)
        };
        let unreadable = self.0.unreadable.read();
        unreadable
            .iter()
            .find(|(key, _)| is_meant(key))
            .map_or(Ok(()), |(_, why)| Err(Failure::Unreadable(why.clone())))
    }

    /// The last revision that changed this collection, or zero if none has. It is one atomic load.
    pub fn changed_at(&self) -> Revision {
        Revision::new(self.0.changed_at.load(Ordering::Acquire))
    }

    /// The collection as it is now.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.0.state.read();
        Snapshot { revision: self.0.shared.revision(), objects: state.objects.clone() }
    }

    /// The collection as it was at `revision`. The answer is kept, as by [`Collection::keep`].
    pub fn snapshot_at(&self, revision: Revision) -> Result<Snapshot, SnapshotError> {
        let snapshot = match self.0.shared.kept(self.id(), revision) {
            Some(snapshot) => snapshot,
            None => self.rewind(revision)?,
        };
        self.0.shared.keep(self.id(), snapshot.clone(), false);
        Ok(snapshot)
    }

    /// Lets [`Collection::snapshot_at`] find one of this collection's snapshots again, however much is written in
    /// between. Call it when handing out the first continue token of a list.
    ///
    /// The store keeps the 16 most recently used, each for two minutes after its last use.
    pub fn keep(&self, snapshot: &Snapshot) {
        self.0.shared.keep(self.id(), snapshot.clone(), true);
    }

    /// Undoes one [`Collection::keep`], after a list's last page. Five seconds after the last such call the snapshot
    /// goes, since it holds on to all that was deleted meanwhile.
    pub fn release(&self, snapshot: &Snapshot) {
        self.0.shared.release(self.id(), snapshot.revision);
    }

    /// Every change after `revision`, without waiting.
    pub fn changes_since(&self, revision: Revision) -> Result<Difference, TooOld> {
        let state = self.0.state.read();
        let changes = state.ring.after(revision)?.cloned().collect();
        Ok(Difference { changes, revision: self.0.shared.revision().max(revision) })
    }

    /// Whether every change after `revision` is still kept, and with them every version that was current since.
    pub fn remembers(&self, revision: Revision) -> bool {
        self.0.state.read().ring.after(revision).is_ok()
    }

    /// Follows the changes in `scope` that come after the revision `after`, which the store need not have reached.
    pub fn watch(&self, after: Revision, scope: Scope) -> Result<Watch, TooOld> {
        Watch::new(self, after, scope)
    }

    /// Has `observer` told of each later change, in order, once reads show it. Unlike a watch it misses none, but it
    /// runs on the thread that publishes, so it must be quick and must not commit. Only the first observer counts.
    pub fn observe(&self, observer: impl Fn(&Change) + Send + Sync + 'static) {
        self.0.observer.get_or_init(|| Box::new(observer));
    }

    pub(crate) fn tell_observer(&self, change: &Change) {
        self.0.observer.get().inspect(|observer| observer(change));
    }

    /// Undoes the changes after `revision` on a clone of the objects.
    fn rewind(&self, revision: Revision) -> Result<Snapshot, SnapshotError> {
        let state = self.0.state.read();
        let current = self.0.shared.revision();
        if revision > current {
            return Err(SnapshotError::Future { requested: revision, current });
        }
        let newer: Vec<Change> = state.ring.after(revision)?.cloned().collect();
        let mut objects = state.objects.clone();
        drop(state);
        for change in newer.iter().rev() {
            objects.replace(change.after.as_ref(), change.before.as_ref());
        }
        Ok(Snapshot { revision, objects })
    }

    /// Applies a change to this collection's locked `state`. The caller wakes `sleepers` once it has unlocked.
    pub(crate) fn apply(&self, state: &mut State, change: &Change, sleepers: &mut Vec<Arc<Cursor>>) {
        setpoint_heap::apart(|| state.objects.replace(change.before.as_ref(), change.after.as_ref()));
        state.watchers.tell(change, self.changed_at(), sleepers);
        state.ring.push(change.clone());
        self.0.changed_at.store(change.revision.get(), Ordering::Release);
    }

    /// Makes `revision` the oldest to start from, under the same lock. The caller also drops what is returned.
    pub(crate) fn forget_history(
        &self,
        state: &mut State,
        revision: Revision,
        sleepers: &mut Vec<Arc<Cursor>>,
    ) -> Vec<Change> {
        let reached = self.0.shared.revision();
        sleepers.extend(state.watchers.all().filter(|cursor| cursor.miss(reached, revision)).cloned());
        self.0.changed_at.store(revision.get(), Ordering::Release);
        std::mem::replace(&mut state.ring, Ring::new(revision)).evict(usize::MAX)
    }

    pub(crate) fn check_key(&self, key: &str) -> Result<(), Failure> {
        self.0.unreadable.read().get(key).map_or(Ok(()), |why| Err(Failure::Unreadable(why.clone())))
    }

    pub(crate) fn unreadable(&self) -> &RwLock<BTreeMap<Arc<str>, String>> {
        &self.0.unreadable
    }

    pub(crate) fn get_key(&self, key: &str) -> Option<Arc<Object>> {
        self.0.state.read().objects.by_key.get(key).cloned()
    }

    pub(crate) fn id(&self) -> CollectionId {
        CollectionId(Arc::as_ptr(&self.0).addr())
    }

    pub(crate) fn codec(&self) -> &dyn Codec {
        &*self.0.codec
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(crate) fn tallies(&self) -> &Mutex<Tallies> {
        &self.0.tallies
    }

    pub(crate) fn state(&self) -> &RwLock<State> {
        &self.0.state
    }
}

impl fmt::Debug for Collection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Collection({})", self.prefix())
    }
}
