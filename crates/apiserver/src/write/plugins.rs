//! Runs the built-in admission plugins, and shows them the stored objects.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use setpoint_api::Object;
use setpoint_api::core::v1::{Pod, ServiceAccount};
use setpoint_api::table::Resource;
use setpoint_kinds::admission::{self, DEFAULT_ACCOUNT, Lookup, Request};
use setpoint_store::{Revision, Scope};

use super::refused;
use crate::error::ApiError;
use crate::registry::{Handler, Served};
use crate::server::{Call, Shared};

/// How many decoded objects are kept, and the largest JSON that one may have.
const KEPT: (usize, usize) = (256, 16 << 10);
/// How long a pod in a new namespace waits for the controller that makes its default account.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(2);

/// The accounts, classes and ranges that pod after pod asks for, by endpoint and revision.
pub(crate) struct Decoded(Cache<(usize, Revision), Arc<dyn Object>>);

impl Default for Decoded {
    fn default() -> Self {
        Self(Cache::new(KEPT.0))
    }
}

pub(super) fn mutate(call: &Call, sent: &mut dyn Object, old: Option<&dyn Object>) -> Result<(), ApiError> {
    admission::mutate(sent, &request(call, old)).map_err(|refusal| {
        // A generated name would make each refusal of one template read differently.
        let meta = sent.metadata();
        let is_generated =
            old.is_none() && !meta.generate_name.is_empty() && meta.name.starts_with(&meta.generate_name);
        refused(call, if is_generated { &meta.generate_name } else { &meta.name }, refusal)
    })
}

pub(super) fn validate(call: &Call, new: &dyn Object, old: Option<&dyn Object>) -> Result<(), ApiError> {
    admission::validate(new, &request(call, old)).map_err(|refusal| refused(call, &new.metadata().name, refusal))
}

fn request<'a>(call: &'a Call, old: Option<&'a dyn Object>) -> Request<'a> {
    let (subresource, disabled) = (call.served.place.subresource, &call.server.config.settings.disabled_plugins);
    Request { subresource, old, lookup: &*call.server, disabled }
}

/// Whether this creates a pod in a namespace that has no default account yet.
pub(super) fn lacks_account(call: &Call) -> bool {
    let accounts = || call.server.registry.of::<ServiceAccount>().collection();
    call.name.is_empty() && call.served.is::<Pod>() && accounts().get(&call.namespace, DEFAULT_ACCOUNT).is_none()
}

/// Tells whether that account came in time.
pub(super) async fn wait_for_account(call: &Call) -> bool {
    let scope = Scope {
        namespace: Some(call.namespace.as_str().into()),
        name: Some(DEFAULT_ACCOUNT.into()),
        ..Scope::default()
    };
    let watch = call.server.registry.of::<ServiceAccount>().collection().watch(call.server.store.revision(), scope);
    if let (Ok(mut watch), true) = (watch, lacks_account(call)) {
        let _ = tokio::time::timeout(ACCOUNT_PATIENCE, watch.next(&mut Vec::new(), 1)).await;
    }
    !lacks_account(call)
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
        self.0.get_or_insert_with(&(served.id, stored.revision()), decode).ok()
    }
}
