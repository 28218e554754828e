//! Runs the built-in admission plugins, and shows them the stored objects.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use setpoint_api::Object;
use setpoint_api::core::v1::{Pod, ServiceAccount};
use setpoint_api::table::Resource;
use setpoint_kinds::admission::{self, DEFAULT_ACCOUNT, Lookup};
use setpoint_kinds::{Refusal, is_mirror};
use setpoint_store::{Revision, Scope};

use super::{Plugin, Request};
use crate::error::ApiError;
use crate::registry::{Handler, Served};
use crate::server::Shared;

/// How many decoded objects are kept, and the largest JSON that one may have.
const KEPT: (usize, usize) = (256, 16 << 10);
/// How long a pod in a new namespace waits for the controller that makes its default account.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(2);

/// The accounts, classes and ranges that pod after pod asks for, by endpoint, revision and address. One commit can
/// write several objects, and an address is reused in time, but never within a commit.
pub(crate) struct Decoded(Cache<(usize, Revision, usize), Arc<dyn Object>>);

impl Default for Decoded {
    fn default() -> Self {
        Self(Cache::new(KEPT.0))
    }
}

pub(super) async fn mutate(plugin: Plugin, request: &Request<'_>, sent: &mut dyn Object) -> Result<(), ApiError> {
    if plugin == Plugin::ServiceAccount
        && request.old.is_none()
        && let Some(pod) = sent.downcast_ref::<Pod>().filter(|pod| !is_mirror(&pod.metadata))
        && ["", DEFAULT_ACCOUNT].contains(&&*pod.spec.service_account_name)
    {
        wait_for_default_account(request).await;
    }
    admission::mutate(plugin, sent, &for_plugins(request)).map_err(|refusal| refused(request, sent, refusal))
}

pub(super) fn validate(plugin: Plugin, request: &Request, new: &dyn Object) -> Result<(), ApiError> {
    admission::validate(plugin, new, &for_plugins(request)).map_err(|refusal| refused(request, new, refusal))
}

fn for_plugins<'a>(request: &Request<'a>) -> admission::Request<'a> {
    admission::Request { subresource: request.place.subresource, old: request.old, lookup: &**request.server }
}

fn refused(request: &Request, object: &dyn Object, refusal: Refusal) -> ApiError {
    ApiError::refused(request.place, request.name_of(Some(object)), refusal)
}

/// In a new namespace, the controller that makes the account may be a moment behind.
async fn wait_for_default_account(request: &Request<'_>) {
    let (server, revision) = (request.server, request.server.store.revision());
    let accounts = server.registry.of::<ServiceAccount>().collection();
    if accounts.get(request.namespace, DEFAULT_ACCOUNT).is_some() {
        return;
    }
    let scope =
        Scope { namespace: Some(request.namespace.into()), name: Some(DEFAULT_ACCOUNT.into()), ..Scope::default() };
    if let Ok(mut watch) = accounts.watch(revision, scope) {
        let _ = Box::pin(tokio::time::timeout(ACCOUNT_PATIENCE, watch.next(&mut Vec::new(), 1))).await;
    }
}

impl Lookup for Shared {
    fn get(&self, resource: &'static Resource, namespace: &str, name: &str) -> Option<Arc<dyn Object>> {
        let served = self.serving(resource)?;
        self.decoded.read(&served, &*served.collection().get(namespace, name)?)
    }

    fn list(&self, resource: &'static Resource, namespace: &str) -> Vec<Arc<dyn Object>> {
        let Some(served) = self.serving(resource) else { return Vec::new() };
        let stored = served.collection().snapshot().range(resource.namespaced.then_some(namespace), None);
        stored.filter_map(|stored| self.decoded.read(&served, &stored)).collect()
    }
}

impl Shared {
    fn serving(&self, resource: &Resource) -> Option<Arc<Served>> {
        match self.registry.find([resource.group, resource.version, resource.plural, ""])? {
            Handler::Stored(served) => Some(served),
            Handler::Special(..) => None,
        }
    }
}

impl Decoded {
    fn read(&self, served: &Served, stored: &setpoint_store::Object) -> Option<Arc<dyn Object>> {
        let decode = || served.decode(stored.json()).map(Arc::from);
        if stored.json().len() > KEPT.1 {
            return decode().ok();
        }
        self.0.get_or_insert_with(&(served.id, stored.revision(), std::ptr::from_ref(stored).addr()), decode).ok()
    }
}
