//! The store's memory: all that reads see. It knows nothing of where the data is kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::collection::CollectionId;
use crate::contents::Contents;
use crate::kept::Kept;
use crate::object::CheckedDraft;
use crate::{Change, Codec, Collection, Failure, LoadError, Object, Revision, Snapshot};

/// The share of the history budget that is freed at once, so that the search for the largest ring is rare.
const EVICTIONS_PER_BUDGET: usize = 64;
/// Between these sizes, history takes as much memory as the live objects do.
const USUAL_HISTORY: (usize, usize) = (12 << 20, 32 << 20);
/// Or this part of it, if that is more. The larger a cluster, the more it costs a watcher to fall behind and list again.
const LIVE_PER_HISTORY: usize = 24;

/// A persisted object.
#[derive(Clone)]
pub(crate) struct Row {
    /// The key without the collection's prefix.
    pub(crate) key: Arc<str>,
    pub(crate) revision: Revision,
    pub(crate) expires_at: Option<u64>,
    pub(crate) value: Bytes,
}

impl Row {
    pub(crate) fn decode(self, prefix: &str, codec: &dyn Codec) -> Result<Arc<Object>, LoadError> {
        let whole_key = [prefix, &self.key].concat();
        let draft = codec.decode(&whole_key, self.value).and_then(CheckedDraft::new);
        let draft = draft.map_err(|cause| LoadError::Decode { key: whole_key, cause })?;
        Ok(draft.into_object(self.key, self.revision, self.expires_at))
    }
}

/// What all collections of a store have in common.
pub(crate) struct Shared {
    revision: AtomicU64,
    closed: AtomicBool,
    /// Signalled when either of the above changes.
    moved: Notify,
    kept: Mutex<Kept>,
    clock: Clock,
}

impl Shared {
    /// Under a collection's lock, this is exactly the revision of what that collection holds.
    pub(crate) fn revision(&self) -> Revision {
        Revision::new(self.revision.load(Ordering::Acquire))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub(crate) fn kept(&self, collection: CollectionId, revision: Revision) -> Option<Snapshot> {
        self.kept.lock().get(collection, revision)
    }

    pub(crate) fn keep(&self, collection: CollectionId, snapshot: Snapshot, begins: bool) {
        let displaced = self.kept.lock().insert(collection, snapshot, begins, (self.clock)());
        drop(displaced);
    }

    pub(crate) fn release(&self, collection: CollectionId, revision: Revision) {
        self.kept.lock().end_walk(collection, revision, (self.clock)());
    }
}

/// Every registered collection. One thread at a time publishes to it, and only what is already durable.
pub(crate) struct Mirror {
    shared: Arc<Shared>,
    registry: Mutex<Registry>,
    history_budget: usize,
}

#[derive(Default)]
struct Registry {
    /// Sorted by prefix.
    collections: Vec<Collection>,
    /// The sum over all their rings.
    history_bytes: usize,
    /// The sum over all their objects.
    live_bytes: usize,
}

impl Mirror {
    pub(crate) fn new(revision: Revision, history_budget: usize, clock: Clock) -> Self {
        let shared = Shared {
            revision: revision.get().into(),
            closed: false.into(),
            moved: Notify::new(),
            kept: Mutex::default(),
            clock,
        };
        Self { shared: Arc::new(shared), registry: Mutex::default(), history_budget }
    }

    pub(crate) fn revision(&self) -> Revision {
        self.shared.revision()
    }

    pub(crate) fn now(&self) -> Duration {
        (self.shared.clock)()
    }

    pub(crate) fn holds(&self, collection: &Collection) -> bool {
        Arc::ptr_eq(&self.shared, collection.shared())
    }

    pub(crate) async fn wait_for(&self, revision: Revision) -> Result<(), Failure> {
        loop {
            let moved = self.shared.moved.notified();
            let closed = self.shared.is_closed();
            if self.revision() >= revision {
                return Ok(());
            }
            if closed {
                return Err(Failure::Closed);
            }
            moved.await;
        }
    }

    /// Decodes `rows` into a new collection, in which nothing has happened since `changed_at`.
    pub(crate) fn register(
        &self,
        prefix: &str,
        codec: Arc<dyn Codec>,
        mut changed_at: Revision,
        rows: impl Iterator<Item = Result<Row, LoadError>>,
    ) -> Result<Collection, LoadError> {
        let (mut objects, mut bytes) = (Contents::default(), 0);
        for row in rows {
            let object = row?.decode(prefix, &*codec)?;
            bytes += object.footprint();
            setpoint_heap::apart(|| objects.replace(None, Some(&object)));
            changed_at = changed_at.max(object.revision());
        }

        // Collections are never removed, so if none overlaps now, nobody wrote to these rows while they were read.
        let mut registry = self.registry.lock();
        let mut prefixes = registry.collections.iter().map(Collection::prefix);
        if let Some(other) = prefixes.find(|other| other.starts_with(prefix) || prefix.starts_with(other)) {
            return Err(LoadError::Overlap { prefix: prefix.into(), registered: other.into() });
        }
        let collection = Collection::new(prefix, codec, self.shared.clone(), objects, changed_at);
        let place = registry.collections.partition_point(|other| other.prefix() < prefix);
        registry.collections.insert(place, collection.clone());
        registry.live_bytes += bytes;
        Ok(collection)
    }

    pub(crate) fn collections(&self) -> Vec<Collection> {
        self.registry.lock().collections.clone()
    }

    /// The collection that a whole key belongs to.
    pub(crate) fn holder_of(&self, key: &str) -> Option<Collection> {
        let collections = &self.registry.lock().collections;
        let before = &collections[..collections.partition_point(|collection| collection.prefix() <= key)];
        before.last().filter(|collection| key.starts_with(collection.prefix())).cloned()
    }

    /// Shows `changes`, which are in order, and moves the store to `revision`, all in one step.
    pub(crate) fn publish<'a>(
        &self,
        changes: impl Iterator<Item = (&'a Collection, &'a Change)> + Clone,
        revision: Revision,
    ) {
        self.publish_with_gaps(changes, revision, &[]);
    }

    /// The same, if the collections `with_gaps` have also had changes that cannot be shown. Their history is dropped,
    /// and their watches end.
    pub(crate) fn publish_with_gaps<'a>(
        &self,
        changes: impl Iterator<Item = (&'a Collection, &'a Change)> + Clone,
        revision: Revision,
        with_gaps: &'a [Collection],
    ) {
        self.make_room(changes.clone().map(|(_, change)| change));

        // No reader holds two collections' locks, so the order of taking them does not matter.
        let mut locked = BTreeMap::new();
        let mut sleepers = Vec::new();
        for (collection, change) in changes.clone() {
            let state = locked.entry(collection.id()).or_insert_with(|| collection.state().write());
            collection.apply(state, change, &mut sleepers);
        }
        let mut forgotten = Vec::new();
        for collection in with_gaps {
            let state = locked.entry(collection.id()).or_insert_with(|| collection.state().write());
            forgotten.append(&mut collection.forget_history(state, revision, &mut sleepers));
        }
        self.shared.revision.store(revision.get(), Ordering::Release);
        drop(locked);
        if !forgotten.is_empty() {
            self.registry.lock().history_bytes -= forgotten.iter().map(Change::cost).sum::<usize>();
        }

        sleepers.iter().for_each(|cursor| cursor.wake());
        changes.for_each(|(collection, change)| collection.tell_observer(change));
        self.shared.moved.notify_waiters();
    }

    /// Evicts from whichever ring is largest, so that a busy collection cannot push out a quiet one's history.
    fn make_room<'a>(&self, changes: impl Iterator<Item = &'a Change>) {
        let (mut registry, mut incoming) = (self.registry.lock(), 0);
        for change in changes {
            let [before, after] = [&change.before, &change.after].map(|it| it.as_deref().map_or(0, Object::footprint));
            registry.live_bytes = (registry.live_bytes + after).saturating_sub(before);
            incoming += change.cost();
        }
        let usual = registry.live_bytes.clamp(USUAL_HISTORY.0, USUAL_HISTORY.1);
        let budget = self.history_budget.min(usual.max(registry.live_bytes / LIVE_PER_HISTORY));
        while registry.history_bytes > budget.saturating_sub(incoming) {
            let largest = registry.collections.iter().max_by_key(|collection| collection.state().read().ring.bytes());
            let Some(largest) = largest else { break };
            let evicted = largest.state().write().ring.evict(budget / EVICTIONS_PER_BUDGET + 1);
            registry.history_bytes -= evicted.iter().map(Change::cost).sum::<usize>();
        }
        registry.history_bytes += incoming;
    }

    /// Frees the snapshots that nobody came back for, and says when to call again.
    pub(crate) fn release_snapshots(&self, now: Duration) -> Option<Duration> {
        let mut kept = self.shared.kept.lock();
        let (unused, next) = (kept.remove_unused(now), kept.next_deadline());
        drop(kept);
        drop(unused);
        next
    }

    /// Ends the watches and waits. Nothing may be published afterwards.
    pub(crate) fn close(&self) {
        self.shared.closed.store(true, Ordering::Release);
        self.shared.moved.notify_waiters();
        for collection in &self.registry.lock().collections {
            collection.state().read().watchers.all().for_each(|cursor| cursor.wake());
        }
    }
}
