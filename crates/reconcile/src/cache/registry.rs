//! The caches that a process shares.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_api::{Kind, Object};

use super::feed::Feed;
use super::{Cache, Mirror};
use crate::client::Form;
use crate::{CancellationToken, Client, Query, Resource};

/// One cache for each resource, started on first use. Cheap to clone.
#[derive(Clone)]
pub struct Caches(Arc<Registry>);

struct Registry {
    client: Client,
    shutdown: CancellationToken,
    running: Mutex<HashMap<Resource, Running>>,
}

#[derive(Default)]
struct Running {
    whole: Option<Arc<Mirror>>,
    metadata: Option<(Arc<Mirror>, CancellationToken)>,
}

impl Caches {
    /// Caches that read through `client` until `shutdown`.
    pub fn new(client: Client, shutdown: CancellationToken) -> Self {
        Self(Arc::new(Registry { client, shutdown, running: Mutex::default() }))
    }

    /// The client that they read through, which may list whatever they hold.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// The cache of all objects of a kind.
    pub fn of<K: Kind>(&self) -> Cache<K> {
        let Registry { client, shutdown, running } = &*self.0;
        let start = || Cache::<K>::start(client.clone(), Query::default(), shutdown.clone()).mirror;
        Cache::over(Arc::clone(running.lock().entry(Resource::of::<K>()).or_default().whole.get_or_insert_with(start)))
    }

    /// A cache with at least the metadata of all objects of a resource: the one from [`of`](Self::of) if that runs
    /// already, so that nothing is decoded or held twice.
    pub fn metadata(&self, resource: &Resource) -> Cache<dyn Object> {
        let mut running = self.0.running.lock();
        let mirror = match running.entry(resource.clone()).or_default() {
            Running { metadata: Some((mirror, _)), .. } | Running { whole: Some(mirror), .. } => mirror,
            Running { metadata, .. } => {
                let (client, stop) = (self.0.client.clone(), self.0.shutdown.child_token());
                let (resource, all) = (resource.clone(), Query::default());
                let mirror = Feed::start::<PartialObjectMetadata>(client, resource, all, Form::Metadata, stop.clone());
                &mut metadata.insert((mirror, stop)).0
            }
        };
        Cache::over(Arc::clone(mirror))
    }

    /// Stops the metadata-only cache of a resource that is no longer served, if there is one.
    pub fn stop_metadata(&self, resource: &Resource) {
        if let Some((_, stop)) = self.0.running.lock().get_mut(resource).and_then(|running| running.metadata.take()) {
            stop.cancel();
        }
    }

    /// The caches that will show a write to `resource`.
    pub(crate) fn mirrors(&self, resource: &Resource) -> Vec<Arc<Mirror>> {
        let running = self.0.running.lock();
        let Some(Running { whole, metadata }) = running.get(resource) else { return Vec::new() };
        let mirrors = whole.iter().chain(metadata.iter().map(|(mirror, _)| mirror));
        // No decision rests on a cache that has not been filled, and it may never be.
        mirrors.filter(|mirror| mirror.is_synced()).cloned().collect()
    }
}
