//! Gathers what the decisions need, from the caches where that is safe and from the server where it is not.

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
/// For this long after it appears, a resource that cannot be listed holds up orphaning. Nothing else waits for it.
const PATIENCE: Duration = Duration::from_secs(30);
/// How soon to look again at an owner whose dependents may be in no cache.
const RECHECK: Duration = Duration::from_secs(2);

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
            let Ok(path) = resource.object_path(&place.key) else { return Ok(Standing::Unknown) };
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
        let resources = within_reach(catalog, owner.metadata()).cloned().collect();
        let mut dependents = Vec::new();
        for (watched, listed) in self.list_dependents(resources, owner.metadata()).await {
            match listed {
                Ok(items) => dependents.extend(items),
                Err(_) if self.is_mapped(&watched) => {
                    let cached = self.cached_dependents(catalog, owner.metadata()).into_iter();
                    dependents.extend(cached.filter(|item| item.place.resource == watched.resource));
                }
                Err(_) if watched.since.elapsed() < PATIENCE => return Decision::default().wake_after(RECHECK),
                Err(error) => {
                    tracing::warn!(resource = %watched.resource, %error, "cannot look for dependents to orphan");
                }
            }
        }
        release::orphan(owner, &dependents)
    }

    /// Lists only the resources that the graph lacks. A list that fails is passed over: what it hides is still
    /// collected once it shows.
    async fn await_dependents(&self, catalog: &Catalog, owner: &Item) -> Decision {
        let follow = |namespace: &str, link: &OwnerReference| Item::cached_owner(catalog, namespace, link);
        let unmapped = self.unmapped(catalog, owner.metadata());
        let decision = release::foreground(owner, &self.cached_dependents(catalog, owner.metadata()), follow);
        if unmapped.is_empty() || decision.writes().next().is_none() {
            return decision;
        }
        let listed = self.list_dependents(unmapped, owner.metadata()).await;
        let uncached: Vec<_> = listed.into_iter().filter_map(|(_, items)| items.ok()).flatten().collect();
        release::foreground(owner, &uncached, follow).wake_after(RECHECK)
    }

    fn cached_dependents(&self, catalog: &Catalog, owner: &ObjectMeta) -> Vec<Item> {
        let places: Vec<_> = self.graph.lock().dependents(owner).cloned().collect();
        places.iter().filter_map(|place| Item::cached(catalog, place)).collect()
    }

    /// The resources that could hold dependents of `owner` and are not in the graph yet.
    fn unmapped(&self, catalog: &Catalog, owner: &ObjectMeta) -> Vec<Arc<Watched>> {
        within_reach(catalog, owner).filter(|watched| !self.is_mapped(watched)).cloned().collect()
    }

    async fn list_dependents(
        &self,
        resources: Vec<Arc<Watched>>,
        owner: &ObjectMeta,
    ) -> Vec<(Arc<Watched>, Result<Vec<Item>, Error>)> {
        let list = |watched: Arc<Watched>| async move {
            let query = Query::in_namespace(&owner.namespace);
            let limit = if watched.cache.is_synced() { Duration::MAX } else { LIST_TIMEOUT };
            let listed = timeout(limit, self.client.list_metadata(&watched.resource, &query)).await;
            let item = |object: PartialObjectMetadata| {
                let ObjectMeta { namespace, name, owner_references, .. } = &object.metadata;
                let place = Place::new(&watched.resource, namespace, name);
                let is_dependent = owner_references.iter().any(|link| link.uid == owner.uid);
                is_dependent.then(|| Item { place, object: Arc::new(object) })
            };
            let listed = listed.unwrap_or(Err(Error::Timeout(limit)));
            let items = listed.map(|objects| objects.into_iter().filter_map(item).collect());
            (watched, items)
        };
        stream::iter(resources).map(list).buffer_unordered(LISTS_AT_ONCE).collect().await
    }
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
