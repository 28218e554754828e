//! The state behind a cache, for objects of any type.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::objects::{Objects, Shared};
use super::twins::Twins;
use crate::Key;

type Handler = Box<dyn Fn(Option<&Shared>, Option<&Shared>) + Send>;

#[derive(Default)]
pub(crate) struct Mirror {
    /// `None` while the feed cannot open a watch.
    in_contact_since: Mutex<Option<Instant>>,
    pub(super) objects: RwLock<Objects>,
    /// Set once it shares its objects with other caches.
    pub(super) twins: OnceLock<Arc<Twins>>,
    /// Held from a change until all have heard of it, so that a new handler hears of each object exactly once.
    handlers: Mutex<Vec<Handler>>,
    /// The revision up to which objects and handlers are current. `None` before the first list.
    revision: Mutex<Option<u64>>,
    /// Wakes in a fixed order, which a watch channel does not, so that a fault run repeats.
    advanced: Notify,
}

impl Mirror {
    /// Notes whether the feed could open a watch.
    pub(super) fn note_contact(&self, succeeded: bool) {
        let mut since = self.in_contact_since.lock();
        *since = succeeded.then(|| since.unwrap_or_else(Instant::now));
    }

    pub(super) fn in_contact_for(&self) -> Duration {
        self.in_contact_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(super) fn subscribe(&self, handler: Handler) {
        let mut handlers = self.handlers.lock();
        let present: Vec<Shared> = self.objects.read().by_key.values().cloned().collect();
        present.iter().for_each(|object| call(&handler, None, Some(object)));
        handlers.push(handler);
    }

    /// No more changes will come. A handler may hold this very cache, which would then never be freed.
    pub(super) fn drop_handlers(&self) {
        self.handlers.lock().clear();
    }

    /// Stores or removes one object.
    pub(super) fn set(&self, key: Key, after: Option<&Shared>) {
        let handlers = self.handlers.lock();
        let before = self.objects.write().set(key, after);
        self.settle(&handlers, before.as_ref(), after);
    }

    /// Swaps in a whole list at once, and announces how it differs.
    pub(super) fn replace(&self, listed: BTreeMap<Key, Shared>) {
        let handlers = self.handlers.lock();
        let mut objects = self.objects.write();
        let gone: Vec<Key> = objects.by_key.keys().filter(|key| !listed.contains_key(*key)).cloned().collect();
        let mut changes: Vec<_> = gone.into_iter().map(|key| (objects.set(key, None), None)).collect();
        for (key, object) in listed {
            if !objects.by_key.get(&key).is_some_and(|held| Shared::ptr_eq(held, &object)) {
                changes.push((objects.set(key, Some(&object)), Some(object)));
            }
        }
        drop(objects);
        changes.iter().for_each(|(before, after)| self.settle(&handlers, before.as_ref(), after.as_ref()));
    }

    /// What follows each change.
    fn settle(&self, handlers: &[Handler], before: Option<&Shared>, after: Option<&Shared>) {
        let is_gone = |old: &&Shared| after.is_none_or(|new| new.metadata().uid != old.metadata().uid);
        if let Some((twins, gone)) = self.twins.get().zip(before.filter(is_gone)) {
            twins.forget(&gone.metadata().uid);
        }
        announce(handlers, before, after);
    }

    /// A server whose versions are not numbers stays at zero, and nobody waits for its writes.
    pub(super) fn advance(&self, version: &str) {
        *self.revision.lock() = Some(version.parse().unwrap_or(0));
        self.advanced.notify_waiters();
    }

    pub(super) fn is_synced(&self) -> bool {
        self.revision.lock().is_some()
    }

    /// Waits until the first list is in, and so is everything up to `revision`.
    pub(crate) async fn reached(&self, revision: u64) {
        self.until(|reached| reached >= revision).await;
    }

    /// Waits until the object at `key` is gone, or is another than the one with `uid`.
    pub(crate) async fn dropped(&self, key: &Key, uid: &str) {
        self.until(|_| self.uid_at(key).is_none_or(|held| held != uid)).await;
    }

    /// Waits until the object at `key` is gone, or is at another `version`.
    pub(crate) async fn moved_on(&self, key: &Key, version: &str) {
        let differs = |held: &Shared| held.metadata().resource_version != version;
        self.until(|_| self.objects.read().by_key.get(key).is_none_or(differs)).await;
    }

    pub(crate) fn uid_at(&self, key: &Key) -> Option<String> {
        self.objects.read().by_key.get(key).map(|object| object.metadata().uid.clone())
    }

    async fn until(&self, holds: impl Fn(u64) -> bool) {
        loop {
            let (advanced, revision) = (self.advanced.notified(), *self.revision.lock());
            if revision.is_some_and(&holds) {
                return;
            }
            advanced.await;
        }
    }
}

fn announce(handlers: &[Handler], before: Option<&Shared>, after: Option<&Shared>) {
    for handler in handlers {
        match (before, after) {
            (None, None) => {}
            (Some(old), Some(new)) if old.metadata().uid != new.metadata().uid => {
                call(handler, before, None);
                call(handler, None, after);
            }
            _ => call(handler, before, after),
        }
    }
}

/// One controller's fault must not stop the cache that all of them read.
fn call(handler: &Handler, before: Option<&Shared>, after: Option<&Shared>) {
    if catch_unwind(AssertUnwindSafe(|| handler(before, after))).is_err() {
        let key = after.or(before).map(|object| Key::of(object.as_ref()));
        tracing::error!(?key, "a handler of cache changes panicked");
    }
}
