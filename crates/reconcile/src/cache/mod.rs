//! Local copies of the server's objects.

mod feed;
mod index;
mod mirror;
mod objects;
mod registry;
mod twins;

use std::any::Any;
use std::collections::HashMap;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use index::{Index, Selectors, label_terms, selector_terms};
pub(crate) use mirror::Mirror;
use objects::{By, Shared};
pub use registry::Caches;
use setpoint_api::core::v1::Pod;
use setpoint_api::{Kind, Object, Selector, Untyped};

use crate::client::Form;
use crate::{CancellationToken, Client, Key, Query, Queue, Resource};

/// What a [`Cache`] can hand out: a kind, or `dyn Object` for a resource that is only known at run time.
pub trait Cached: Object {
    /// The object as this type, if it is one.
    fn cast(object: Arc<dyn Object>) -> Option<Arc<Self>>;
}

impl<K: Kind> Cached for K {
    fn cast(object: Arc<dyn Object>) -> Option<Arc<Self>> {
        (object as Arc<dyn Any + Send + Sync>).downcast().ok()
    }
}

impl Cached for dyn Object {
    fn cast(object: Arc<dyn Object>) -> Option<Arc<Self>> {
        Some(object)
    }
}

/// The objects of one resource, a moment behind the server. Cheap to clone.
///
/// Objects have no `managedFields`, `apiVersion` or `kind`. Each index is built when it is first used.
pub struct Cache<K: ?Sized> {
    mirror: Arc<Mirror>,
    kind: PhantomData<fn(&K)>,
}

impl<K: Kind> Cache<K> {
    /// Starts a cache of the objects that `query` selects, which is not shared and runs until `stop`.
    pub fn start(client: Client, query: Query, stop: CancellationToken) -> Self {
        Self::over(feed::Feed::start::<K>(client, Resource::of::<K>(), query, Form::Whole, stop))
    }

    /// From now on, where both caches are shown the same version of an object, they hold one copy between them. Each
    /// still holds only what its own client is shown. Both must follow the same server.
    pub fn share_memory_with(&self, other: &Self) {
        let twins = other.mirror.twins.get_or_init(Arc::default);
        self.mirror.twins.get_or_init(|| Arc::clone(twins));
    }

    /// Readies it for caches that will share its memory later, for which it must keep track of its objects from now on.
    pub fn offer_memory(&self) {
        self.mirror.twins.get_or_init(Arc::default);
    }
}

impl Cache<dyn Object> {
    /// Starts a cache of a custom resource's whole objects, each [`Untyped`]. It is not shared, and runs until `stop`.
    pub fn start_custom(client: Client, resource: Resource, stop: CancellationToken) -> Self {
        Self::over(feed::Feed::start::<Untyped>(client, resource, Query::default(), Form::Whole, stop))
    }
}

impl<K: Cached + ?Sized> Cache<K> {
    fn over(mirror: Arc<Mirror>) -> Self {
        Self { mirror, kind: PhantomData }
    }

    /// Waits until the first list is in, and handlers have heard of it. Until then, absence means nothing.
    pub async fn synced(&self) {
        self.mirror.reached(0).await;
    }

    /// Waits until it shows every write up to `revision`. While its resource does not change, it may never learn that.
    pub async fn reached(&self, revision: u64) {
        self.mirror.reached(revision).await;
    }

    /// The same cache, for a reader that treats all kinds alike.
    pub fn erased(self) -> Cache<dyn Object> {
        Cache::over(self.mirror)
    }

    /// Whether [`synced`](Self::synced) would return at once.
    pub fn is_synced(&self) -> bool {
        self.mirror.is_synced()
    }

    /// How long it has followed the server since it last failed to reach it; zero during an outage. Only for this long
    /// does the lack of a change mean anything.
    pub fn in_contact_for(&self) -> Duration {
        self.mirror.in_contact_for()
    }

    /// Calls `handler` with (`None`, object) for each object there is, and then with (before, after) for each change.
    ///
    /// `before` is always what the last call had as `after`. An object that is replaced by another of its name is a
    /// removal and then an addition. The cache already shows the change. A handler runs on the cache's task, so it
    /// must be quick; it may read any cache, but not add a handler.
    pub fn on_change(&self, handler: impl Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + 'static) {
        self.mirror.subscribe(Box::new(move |before, after| {
            let cast = |object: Option<&Shared>| object.cloned().and_then(K::cast);
            handler(cast(before).as_ref(), cast(after).as_ref());
        }));
    }

    /// Adds to `queue` the key of each object there is, and of each that comes, changes or goes.
    pub fn wake(&self, queue: &Queue) {
        let queue = queue.clone();
        self.mirror.subscribe(Box::new(move |before, after| {
            if let Some(object) = after.or(before) {
                queue.add(Key::of(object.as_ref()));
            }
        }));
    }

    /// The object at `key`.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.mirror.objects.read().by_key.get(key).cloned().and_then(K::cast)
    }

    /// The object with `uid`, in any namespace.
    pub fn with_uid(&self, uid: &str) -> Option<Arc<K>> {
        self.mirror.objects.read().find(By::Uid, uid).next().cloned().and_then(K::cast)
    }

    /// All objects, in the order of their keys.
    pub fn all(&self) -> Vec<Arc<K>> {
        cast_all(self.mirror.objects.read().by_key.values())
    }

    /// The objects in a namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        cast_all(self.mirror.objects.read().in_namespace(namespace))
    }

    /// Whether a namespace has any.
    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.mirror.objects.read().in_namespace(namespace).next().is_some()
    }

    /// The objects, in any namespace, that name `uid` as an owner, whether as their controller or not.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<K>> {
        cast_all(self.mirror.objects.read().find(By::Owner, uid))
    }

    /// The objects in a namespace, or the cluster-wide ones if it is empty, whose labels `selector` matches.
    pub fn select(&self, namespace: &str, selector: &Selector) -> Vec<Arc<K>> {
        cast_all(self.mirror.objects.read().select(namespace, selector))
    }
}

impl Cache<Pod> {
    /// The pods that are assigned to `node`, or to none if it is empty.
    pub fn on_node(&self, node: &str) -> Vec<Arc<Pod>> {
        cast_all(self.mirror.objects.read().find(By::Node, node))
    }
}

/// A table that has been emptied would otherwise keep its memory for good.
fn trim<K: Eq + Hash, V>(table: &mut HashMap<K, V>) {
    if table.capacity() > 256.max(table.len() * 8) {
        table.shrink_to_fit();
    }
}

fn cast_all<'a, K: Cached + ?Sized>(objects: impl IntoIterator<Item = &'a Shared>) -> Vec<Arc<K>> {
    objects.into_iter().cloned().filter_map(K::cast).collect()
}

impl<K: ?Sized> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self { mirror: Arc::clone(&self.mirror), kind: PhantomData }
    }
}
