//! Finds the objects that a quota counts, in a cache where that is safe and on the server where it is not.
//!
//! It starts no watch of its own. Pods and volume claims are cached whole anyway, and the inventory has the metadata of
//! the rest, which is enough to count them and to learn that one has changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, Service};
use setpoint_api::resource::v1::ResourceClaim;
use setpoint_api::{Kind, Object, Time};
use setpoint_quota::{Counted, Footprint};
use setpoint_reconcile::{Cache, Caches, Client, Driver, Error, Key, Query, Queue, Resource};
use tokio::time::{Instant, timeout};

use super::decide::{Tally, names};
use super::{GATHER_CHARGED, GATHER_FREED};
use crate::inventory::{Inventory, Watched};

/// How long a cache may take to reach a quota's revision. It never does if its resource has not changed since.
const CATCH_UP: Duration = Duration::from_millis(10);
/// How long a resource that does not answer holds up the others of a quota, and the pause before it is tried again.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Census {
    caches: Caches,
    inventory: Inventory,
    client: Client,
    queue: Queue,
    /// The caches whose changes wake quotas, each with its [`Source::since`]. One joins when it is first counted from.
    followed: Mutex<HashMap<Resource, Option<Instant>>>,
}

/// Where one resource's objects are cached.
struct Source {
    resource: Resource,
    cache: Cache<dyn Object>,
    /// When the inventory started the cache. `None` for one of whole objects, which never stops.
    since: Option<Instant>,
}

impl Census {
    pub(super) fn new(caches: &Caches, inventory: Inventory, driver: &Driver) -> Self {
        let (client, queue) = (driver.client().clone(), driver.queue().clone());
        Self { caches: caches.clone(), inventory, client, queue, followed: Mutex::default() }
    }

    pub(super) fn forget(&self, vanished: &[Arc<Watched>]) {
        self.followed.lock().retain(|resource, _| vanished.iter().all(|gone| *gone.resource != *resource));
    }

    /// What is in use. Where that is less than `quota` shows, it covers all that `quota` has been charged for.
    pub(super) async fn take(&self, quota: &ResourceQuota, now: Time) -> Tally {
        let mut tally = Tally::default();
        for counted in BTreeSet::from_iter(quota.spec.hard.keys().filter_map(|name| Counted::by(name))) {
            let Some(source) = self.source(counted) else { continue };
            self.follow(&source);
            let part = timeout(PATIENCE, self.count(quota, &source, now)).await;
            match part.unwrap_or(Err(Error::Timeout(PATIENCE))) {
                Ok(part) => tally.include(part),
                Err(error) => {
                    let (quota, resource) = (Key::of(quota), source.resource);
                    tracing::warn!(%quota, %resource, %error, "cannot count for a quota; trying again");
                    tally.wake_after(Some(PATIENCE));
                }
            }
        }
        tally
    }

    async fn count(&self, quota: &ResourceQuota, source: &Source, now: Time) -> Result<Tally, Error> {
        let (counted, namespace) = (counted(&source.resource), &quota.metadata.namespace);
        let tally = |objects: Vec<Arc<dyn Object>>| Tally::of(quota, counted, objects.iter().map(Arc::as_ref), now);
        // From here on, no change goes by unnoticed.
        source.cache.synced().await;
        let is_enough = source.suffices_for(quota);
        if is_enough {
            let cached = tally(source.cache.in_namespace(namespace));
            if !cached.opens_room(quota) {
                return Ok(cached);
            }
            if let Ok(revision) = quota.metadata.resource_version.parse()
                && timeout(CATCH_UP, source.cache.reached(revision)).await.is_ok()
            {
                return Ok(tally(source.cache.in_namespace(namespace)));
            }
        }
        let query = Query::in_namespace(namespace);
        Ok(tally(match counted {
            _ if counted == Counted::of::<Pod>() => erased(self.client.list::<Pod>(&query).await?),
            _ if source.is_whole() => erased(self.client.list::<PersistentVolumeClaim>(&query).await?),
            _ if is_enough => erased(self.client.list_metadata(&source.resource, &query).await?),
            _ if counted == Counted::of::<Service>() => erased(self.client.list::<Service>(&query).await?),
            _ => erased(self.client.list::<ResourceClaim>(&query).await?),
        }))
    }

    /// `None` while the resource is not served.
    fn source(&self, wanted: Counted) -> Option<Source> {
        self.whole::<Pod>(wanted).or_else(|| self.whole::<PersistentVolumeClaim>(wanted)).or_else(|| {
            let catalog = self.inventory.catalog();
            let watched = catalog.all_watched().find(|it| it.resource.namespaced && counted(&it.resource) == wanted)?;
            let Watched { resource, cache, since, .. } = &**watched;
            Some(Source { resource: Resource::clone(resource), cache: cache.clone(), since: Some(*since) })
        })
    }

    fn whole<K: Kind>(&self, wanted: Counted) -> Option<Source> {
        let source = || Source { resource: Resource::of::<K>(), cache: self.caches.of::<K>().erased(), since: None };
        (wanted == Counted::of::<K>()).then(source)
    }

    fn follow(&self, source: &Source) {
        if self.followed.lock().insert(source.resource.clone(), source.since) == Some(source.since) {
            return;
        }
        let (quotas, queue) = (self.caches.of::<ResourceQuota>(), self.queue.clone());
        let (resource, is_whole) = (source.resource.clone(), source.is_whole());
        source.cache.on_change(move |before, after| {
            let (Some(object), counted) = (after.or(before), counted(&resource)) else { return };
            for quota in quotas.in_namespace(&object.metadata().namespace) {
                let delay = match (before, after) {
                    _ if names(&quota, counted).next().is_none() => continue,
                    (None, _) => GATHER_CHARGED,
                    (Some(before), Some(after)) if is_whole && uses_the_same(counted, &**before, &**after) => continue,
                    (Some(_), Some(_)) if !is_whole && limits_only_the_number(&quota, counted) => continue,
                    _ => GATHER_FREED,
                };
                queue.add_after(Key::of(&*quota), delay);
            }
        });
    }
}

impl Source {
    fn is_whole(&self) -> bool {
        self.since.is_none()
    }

    fn suffices_for(&self, quota: &ResourceQuota) -> bool {
        self.is_whole() || limits_only_the_number(quota, counted(&self.resource))
    }
}

fn limits_only_the_number(quota: &ResourceQuota, resource: Counted) -> bool {
    names(quota, resource).all(|name| Counted::by_number(name).is_some())
}

fn uses_the_same(resource: Counted, before: &dyn Object, after: &dyn Object) -> bool {
    let (now, until) =
        (Time::now(), |object: &dyn Object| object.downcast_ref().and_then(setpoint_quota::counted_until));
    until(before) == until(after) && Footprint::of(resource, before, now) == Footprint::of(resource, after, now)
}

fn counted(resource: &Resource) -> Counted<'_> {
    Counted { group: &resource.group, plural: &resource.plural }
}

fn erased<T: Object>(objects: Vec<T>) -> Vec<Arc<dyn Object>> {
    objects.into_iter().map(|object| Arc::new(object) as _).collect()
}
