//! Empties a namespace as far as it can be emptied right now.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use setpoint_api::Object;
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_reconcile::{Client, Discovered, Error, Query, Resource, Write};

use crate::inventory::Catalog;

const RESOURCES_AT_ONCE: usize = 8;

/// What was left in a namespace after one attempt to empty it, and what went wrong.
#[derive(Debug, Default)]
pub(super) struct Remains {
    /// Why some of the server's resources are not known.
    pub(super) undiscovered: Vec<String>,
    /// The resources that the server lists under names that make no path.
    pub(super) unaddressable: Vec<String>,
    /// Why objects could not be listed or deleted.
    pub(super) failures: Vec<String>,
    /// How many objects are left, by resource.
    pub(super) objects: BTreeMap<String, usize>,
    /// How many of them each finalizer holds.
    pub(super) finalizers: BTreeMap<String, usize>,
    /// Whether some of them are in no cache, so that their going may wake nobody.
    pub(super) unwatched: bool,
}

/// What is left of one resource.
struct Left {
    objects: Vec<Arc<dyn Object>>,
    cached: bool,
}

pub(super) struct Sweep<'a> {
    pub(super) client: &'a Client,
    pub(super) catalog: &'a Catalog,
    pub(super) namespace: &'a str,
}

impl Sweep<'_> {
    /// Pods go first, so that none runs without the policies and secrets that it was started with.
    pub(super) async fn run(&self) -> Remains {
        let mut remains = Remains::default();
        // Read afresh, since a resource that appeared a moment ago may already have objects here.
        let discovery = self.client.discover().await.unwrap_or_else(|error| {
            remains.undiscovered.push(error.to_string());
            Default::default()
        });
        remains.undiscovered.extend(discovery.stale.iter().map(|version| format!("{version} does not answer")));
        let resources = discovery.resources.into_iter().filter(holds_content);
        let (pods, others) = resources.partition(|found| found.resource == Resource::of::<Pod>());
        self.empty_all(pods, &mut remains).await;
        if remains.objects.is_empty() && remains.failures.is_empty() {
            self.empty_all(others, &mut remains).await;
        }
        remains
    }

    async fn empty_all(&self, resources: Vec<Discovered>, remains: &mut Remains) {
        let empty = |found: Discovered| async move { (self.empty(&found).await, found.resource) };
        let mut outcomes = stream::iter(resources).map(empty).buffered(RESOURCES_AT_ONCE);
        while let Some((outcome, resource)) = outcomes.next().await {
            match outcome {
                Ok(left) => remains.count(&resource, &left),
                // Its definition has just been deleted.
                Err(error) if error.is_not_found() => {}
                Err(error @ Error::Request(_)) => remains.unaddressable.push(format!("{resource}: {error}")),
                Err(error) => remains.failures.push(format!("{resource}: {error}")),
            }
        }
    }

    async fn empty(&self, found: &Discovered) -> Result<Left, Error> {
        let resource = &found.resource;
        // A cache can say that something is left, but only the server can say that nothing is.
        let cached = self.catalog.watched(resource).map(|watched| watched.cache.in_namespace(self.namespace));
        let left = match cached.filter(|objects| !objects.is_empty()) {
            Some(objects) => Left { objects, cached: true },
            None => self.list(resource).await?,
        };
        if left.objects.iter().all(|object| object.metadata().is_deleting()) {
            return Ok(left);
        }
        let options = DeleteOptions { propagation_policy: Some("Background".into()), ..DeleteOptions::default() };
        if found.supports(&["deletecollection"]) {
            self.client.delete_collection(resource, &Query::in_namespace(self.namespace), &options).await?;
        } else {
            for object in &left.objects {
                match self.client.write(&Write::delete_with(resource.clone(), object.metadata(), options.clone())).await
                {
                    Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
                    _ => {}
                }
            }
        }
        self.list(resource).await
    }

    async fn list(&self, resource: &Resource) -> Result<Left, Error> {
        let listed = self.client.list_metadata(resource, &Query::in_namespace(self.namespace)).await?;
        Ok(Left { objects: listed.into_iter().map(|object| Arc::new(object) as _).collect(), cached: false })
    }
}

impl Remains {
    fn count(&mut self, resource: &Resource, left: &Left) {
        if left.objects.is_empty() {
            return;
        }
        self.objects.insert(resource.to_string(), left.objects.len());
        self.unwatched |= !left.cached;
        for finalizer in left.objects.iter().flat_map(|object| &object.metadata().finalizers) {
            *self.finalizers.entry(finalizer.clone()).or_default() += 1;
        }
    }

    pub(super) fn has_errors(&self) -> bool {
        !(self.undiscovered.is_empty() && self.unaddressable.is_empty() && self.failures.is_empty())
    }
}

fn holds_content(found: &Discovered) -> bool {
    found.preferred && found.resource.namespaced && found.supports(&["list", "delete"])
}
