//! Gathers what the decisions need, from the caches where that is safe and from the server where it is not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference, PartialObjectMetadata};
use setpoint_reconcile::{Decision, Error, Method, Query};
use tokio::time::timeout;

use super::collect::{self, Standing};
use super::graph::Place;
use super::item::{Item, is_orphaning, is_waiting};
use super::{Collector, release};
use crate::inventory::{Catalog, Watched};

const LISTS_AT_ONCE: usize = 8;
/// The time allowed for a list of a resource that has not filled its cache either.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// For this long after it appears, a resource that cannot be listed holds up orphaning. One that was there at
/// the start also holds up deletions in the foreground.
const PATIENCE: Duration = Duration::from_secs(30);
/// How soon to look again at an owner whose dependents may be in no cache.
const RECHECK: Duration = Duration::from_secs(2);

/// What the server has said about the dependents of some owners.
#[derive(Default)]
pub(super) struct Listing {
    /// By the owner's uid.
    dependents: HashMap<String, Vec<Item>>,
    failures: Vec<(Arc<Watched>, Error)>,
}

impl Listing {
    fn add(&mut self, watched: &Watched, object: PartialObjectMetadata, owners: &HashSet<String>) {
        let object = Arc::new(object);
        let ObjectMeta { namespace, name, owner_references, .. } = &object.metadata;
        let named: HashSet<_> = owner_references.iter().filter_map(|link| owners.get(&link.uid)).collect();
        for uid in named {
            let item = Item { place: Place::new(&watched.resource, namespace, name), object: object.clone() };
            self.dependents.entry(uid.clone()).or_default().push(item);
        }
    }

    fn dependents_of(&self, owner: &ObjectMeta) -> &[Item] {
        self.dependents.get(&owner.uid).map_or(&[], Vec::as_slice)
    }
}

impl Collector {
    /// The turn of a dependent.
    pub(super) async fn collect(self: Arc<Self>, place: Place) -> Result<Decision, Error> {
        let catalog = self.inventory.catalog();
        let (Some(watched), Some(item)) = (catalog.watched(&place.resource), Item::cached(&catalog, &place)) else {
            return Ok(Decision::default());
        };
        let object = item.metadata();
        if object.is_deleting() {
            return Ok(Decision::default());
        }
        let mut standings = Vec::new();
        for link in &object.owner_references {
            standings.push(self.standing(&catalog, &object.namespace, link).await?);
        }
        if standings.contains(&Standing::Unknown) {
            self.await_kind(place, &catalog);
        }
        let may_have_dependents = standings.contains(&Standing::Waiting)
            && (!self.unmapped(&catalog, object).is_empty() || self.graph.lock().dependents(object).next().is_some());
        Ok(collect::decide(&item, &watched.kind, &standings, may_have_dependents))
    }

    /// The turn of an owner that a finalizer of the collector's holds.
    pub(super) async fn release(self: Arc<Self>, place: Place) -> Result<Decision, Error> {
        let catalog = self.inventory.catalog();
        match Item::cached(&catalog, &place) {
            Some(owner) if is_orphaning(owner.metadata()) => Ok(self.orphan_dependents(&catalog, &owner).await),
            Some(owner) if is_waiting(owner.metadata()) => Ok(self.await_dependents(&catalog, &owner).await),
            _ => Ok(Decision::default()),
        }
    }

    async fn standing(&self, catalog: &Catalog, namespace: &str, link: &OwnerReference) -> Result<Standing, Error> {
        let cached = Item::cached_owner(catalog, namespace, link);
        if cached.as_ref().is_some_and(|owner| !is_waiting(owner.metadata())) {
            return Ok(Standing::Live);
        }
        // Where the server cannot be asked, as after a definition and its objects were deleted, a watch's word counts.
        let seen_deleted = self.graph.lock().is_deleted(&link.uid);
        let Some(resource) = catalog.resource_of(&link.api_version, &link.kind) else {
            return Ok(if seen_deleted { Standing::Gone } else { Standing::Unknown });
        };
        if resource.namespaced && namespace.is_empty() {
            return Ok(Standing::Unreachable);
        }
        let place = Place::new(resource, namespace, &link.name);
        if !self.graph.lock().is_absent(&link.uid, &place) {
            // No object has a name that does not fit in a path.
            let Ok(path) = resource.object_path(&place.key) else { return Ok(Standing::Gone) };
            match self.client.send(Method::GET, &path, None).await {
                Ok(reply) => match reply.decode::<PartialObjectMetadata>()?.metadata {
                    successor if successor.uid != link.uid => {}
                    owner if is_waiting(&owner) => return Ok(Standing::Waiting),
                    _ => return Ok(Standing::Unwatched),
                },
                Err(error) if is_about(&error, &link.name) || (error.is_not_found() && seen_deleted) => {}
                Err(error) => return Err(error),
            }
            self.graph.lock().mark_absent(&link.uid, &place);
        }
        let is_elsewhere = |watched: &Arc<Watched>| {
            watched.cache.with_uid(&link.uid).is_some_and(|owner| owner.metadata().namespace != place.key.namespace())
        };
        let is_elsewhere = !seen_deleted && catalog.watched(resource).is_some_and(is_elsewhere);
        Ok(if is_elsewhere { Standing::Elsewhere } else { Standing::Gone })
    }

    /// Asks the server, since a dependent that the caches have yet to show would be deleted instead of orphaned.
    async fn orphan_dependents(&self, catalog: &Catalog, owner: &Item) -> Decision {
        let metadata = owner.metadata();
        let list = |owners| {
            let resources = within_reach(&self.inventory.catalog(), metadata).cloned().collect();
            self.list_dependents(resources, &metadata.namespace, owners)
        };
        let listing = self.orphaning.next(metadata, list).await;
        for (watched, error) in listing.failures.iter().filter(|(watched, _)| !self.is_mapped(watched)) {
            if watched.since.elapsed() < PATIENCE {
                return Decision::default().wake_after(RECHECK);
            }
            tracing::warn!(resource = %watched.resource, %error, "cannot look for dependents to orphan");
        }
        // The caches add what a failed list hides, and what has come since the lists.
        let mut dependents = listing.dependents_of(metadata).to_vec();
        let listed: HashSet<_> = dependents.iter().map(|item| item.place.clone()).collect();
        dependents
            .extend(self.cached_dependents(catalog, metadata).into_iter().filter(|item| !listed.contains(&item.place)));
        release::orphan(owner, &dependents)
    }

    /// Lists only the resources that the graph lacks.
    async fn await_dependents(&self, catalog: &Catalog, owner: &Item) -> Decision {
        let follow = |namespace: &str, link: &OwnerReference| Item::cached_owner(catalog, namespace, link);
        let unmapped = self.unmapped(catalog, owner.metadata());
        let decision = release::foreground(owner, &self.cached_dependents(catalog, owner.metadata()), follow);
        if unmapped.is_empty() || decision.writes().next().is_none() {
            return decision;
        }
        let ObjectMeta { namespace, uid, .. } = owner.metadata();
        let listing = self.list_dependents(unmapped, namespace, HashSet::from([uid.clone()])).await;
        if listing.failures.iter().any(|(watched, _)| holds_up_foreground(watched.is_original, watched.since.elapsed()))
        {
            return Decision::default().wake_after(RECHECK);
        }
        release::foreground(owner, listing.dependents_of(owner.metadata()), follow).wake_after(RECHECK)
    }

    fn cached_dependents(&self, catalog: &Catalog, owner: &ObjectMeta) -> Vec<Item> {
        let places: Vec<_> = self.graph.lock().dependents(owner).cloned().collect();
        places.iter().filter_map(|place| Item::cached(catalog, place)).collect()
    }

    /// The resources that could hold dependents of `owner` and are not in the graph yet.
    fn unmapped(&self, catalog: &Catalog, owner: &ObjectMeta) -> Vec<Arc<Watched>> {
        within_reach(catalog, owner).filter(|watched| !self.is_mapped(watched)).cloned().collect()
    }

    /// `owners` are the uids of objects in `namespace`.
    async fn list_dependents(&self, resources: Vec<Arc<Watched>>, namespace: &str, owners: HashSet<String>) -> Listing {
        let list = |watched: Arc<Watched>| async move {
            let query = Query::in_namespace(namespace);
            let limit = if watched.cache.is_synced() { Duration::MAX } else { LIST_TIMEOUT };
            let listed = timeout(limit, self.client.list_metadata(&watched.resource, &query)).await;
            (watched, listed.unwrap_or(Err(Error::Timeout(limit))))
        };
        let mut lists = stream::iter(resources).map(list).buffer_unordered(LISTS_AT_ONCE);
        let mut listing = Listing::default();
        while let Some((watched, listed)) = lists.next().await {
            match listed {
                Ok(objects) => objects.into_iter().for_each(|object| listing.add(&watched, object, &owners)),
                Err(error) => listing.failures.push((watched, error)),
            }
        }
        listing
    }
}

/// Whether to wait for a resource that cannot be listed. After a restart, one lost request can hide every dependent.
/// A resource that is broken must not hold others up, and what it hides is still collected once it shows.
fn holds_up_foreground(is_original: bool, age: Duration) -> bool {
    is_original && age < PATIENCE
}

/// The resources whose objects `owner` can own.
fn within_reach<'a>(catalog: &'a Catalog, owner: &'a ObjectMeta) -> impl Iterator<Item = &'a Arc<Watched>> {
    catalog.all_watched().filter(|watched| watched.resource.namespaced || owner.namespace.is_empty())
}

/// Whether the server says that this very object is missing. A version that has just stopped being served is a 404
/// too, though its objects live on.
fn is_about(error: &Error, name: &str) -> bool {
    let details = error.status().and_then(|status| status.details.as_deref());
    error.is_not_found() && details.is_some_and(|details| details.name == name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn a_failed_list_holds_up_a_foreground_deletion_only_just_after_the_start() {
        let cases = [(true, 0), (true, 31), (false, 0)];
        assert_eq!(
            cases.map(|(is_original, age)| holds_up_foreground(is_original, Duration::from_secs(age))),
            [true, false, false]
        );
    }

    #[test]
    fn a_missing_path_is_not_a_missing_owner() {
        for (status, is_missing) in [
            (json!({"code": 404, "details": {"name": "web"}}), true),
            (json!({"code": 404, "details": {}}), false),
            (json!({"code": 404}), false),
            (json!({"code": 403, "details": {"name": "web"}}), false),
        ] {
            assert_eq!(is_about(&Error::Refused(Box::new(object(status.clone()))), "web"), is_missing, "{status}");
        }
    }
}
