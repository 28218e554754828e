//! The built-in admission plugins that shape objects.
//!
//! [`mutate`] runs on what a client has sent, after its defaults and before its kind's rules. [`validate`] runs on
//! what those rules have accepted. Both see other objects only through a [`Lookup`].

mod classes;
mod limit_ranger;
mod optional;
mod plugin;
pub mod pod_security;
mod priority;
mod runtime_class;
mod service_account;
mod storage;
mod taints;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::sync::Arc;

pub use plugin::{Plugin, Standing};
pub use service_account::DEFAULT_ACCOUNT;
use setpoint_api::table::Resource;
use setpoint_api::{Kind, Object};

use crate::Refusal;

/// The stored objects, as they are now.
pub trait Lookup {
    /// One object. `namespace` is empty for a cluster-wide resource.
    fn get(&self, resource: &'static Resource, namespace: &str, name: &str) -> Option<Arc<dyn Object>>;
    /// A namespace's objects, or all those of a cluster-wide resource, by name.
    fn list(&self, resource: &'static Resource, namespace: &str) -> Vec<Arc<dyn Object>>;
}

/// The circumstances of one write.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Empty for the object itself.
    pub subresource: &'a str,
    /// The stored object, in an update.
    pub old: Option<&'a dyn Object>,
    /// Other objects.
    pub lookup: &'a dyn Lookup,
}

type Verdict = Result<(), Refusal>;

/// Lets `plugin` change what a client has sent, or refuse it. A plugin that is not built here does nothing.
pub fn mutate(plugin: Plugin, sent: &mut dyn Object, request: &Request) -> Result<(), Refusal> {
    match plugin {
        Plugin::LimitRanger => limit_ranger::mutate(sent, request),
        Plugin::ServiceAccount => service_account::mutate(sent, request),
        Plugin::TaintNodesByCondition => taints::taint_new_node(sent, request),
        Plugin::AlwaysPullImages => optional::pull_always(sent, request),
        Plugin::Priority => priority::mutate(sent, request),
        Plugin::DefaultTolerationSeconds => taints::tolerate_short_failures(sent, request),
        Plugin::ExtendedResourceToleration => optional::tolerate_extended_resources(sent, request),
        Plugin::DefaultStorageClass => classes::default_storage_class(sent, request),
        Plugin::StorageObjectInUseProtection => storage::protect(sent, request),
        Plugin::RuntimeClass => runtime_class::mutate(sent, request),
        Plugin::DefaultIngressClass => classes::default_ingress_class(sent, request),
        _ => Ok(()),
    }
}

/// Lets `plugin` refuse what is about to be stored.
pub fn validate(plugin: Plugin, new: &dyn Object, request: &Request) -> Result<(), Refusal> {
    match plugin {
        Plugin::LimitPodHardAntiAffinityTopology => optional::limit_anti_affinity(new, request),
        Plugin::LimitRanger => limit_ranger::validate(new, request),
        Plugin::ServiceAccount => service_account::validate(new, request),
        Plugin::AlwaysPullImages => optional::require_pulls(new, request),
        Plugin::PodSecurity => pod_security::validate_labels(new, request),
        Plugin::Priority => priority::validate(new, request),
        Plugin::PersistentVolumeClaimResize => storage::validate_resize(new, request),
        Plugin::RuntimeClass => runtime_class::validate(new, request),
        Plugin::DenyServiceExternalIPs => optional::deny_external_addresses(new, request),
        _ => Ok(()),
    }
}

impl Request<'_> {
    fn creates(&self) -> bool {
        self.old.is_none()
    }

    /// Whether it is a write to the object's own URL.
    fn is_whole(&self) -> bool {
        self.subresource.is_empty()
    }

    fn old<K: Kind>(&self) -> Option<&K> {
        self.old?.downcast_ref()
    }

    fn get<K: Kind>(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.lookup.get(K::RESOURCE, namespace, name).and_then(typed)
    }

    fn list<K: Kind>(&self, namespace: &str) -> impl Iterator<Item = Arc<K>> {
        self.lookup.list(K::RESOURCE, namespace).into_iter().filter_map(typed)
    }
}

fn typed<K: Kind>(object: Arc<dyn Object>) -> Option<Arc<K>> {
    (object as Arc<dyn Any + Send + Sync>).downcast().ok()
}

fn forbid<T>(why: impl ToString) -> Result<T, Refusal> {
    Err(Refusal::Forbidden(why.to_string()))
}
