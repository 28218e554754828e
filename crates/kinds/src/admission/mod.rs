//! The built-in admission plugins that shape objects.
//!
//! [`mutate`] runs on what a client has sent, after its defaults and before its kind's rules. [`validate`] runs on
//! what those rules have accepted. Both see other objects only through a [`Lookup`].

mod classes;
mod limit_ranger;
mod pod_security;
mod priority;
mod runtime_class;
mod service_account;
mod storage;
mod taints;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::sync::Arc;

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
    /// The names of plugins that are turned off.
    pub disabled: &'a [String],
}

type Verdict = Result<(), Refusal>;
type Mutation = fn(&mut dyn Object, &Request) -> Verdict;
type Validation = fn(&dyn Object, &Request) -> Verdict;

/// In Kubernetes' order, which shows in the order of what they add and in which refusal wins.
const PLUGINS: [(&str, Option<Mutation>, Option<Validation>); 11] = [
    ("LimitRanger", Some(limit_ranger::mutate), Some(limit_ranger::validate)),
    ("ServiceAccount", Some(service_account::mutate), Some(service_account::validate)),
    ("TaintNodesByCondition", Some(taints::taint_new_node), None),
    ("PodSecurity", None, Some(pod_security::validate_labels)),
    ("Priority", Some(priority::mutate), Some(priority::validate)),
    ("DefaultTolerationSeconds", Some(taints::tolerate_short_failures), None),
    ("DefaultStorageClass", Some(classes::default_storage_class), None),
    ("StorageObjectInUseProtection", Some(storage::protect), None),
    ("PersistentVolumeClaimResize", None, Some(storage::validate_resize)),
    ("RuntimeClass", Some(runtime_class::mutate), Some(runtime_class::validate)),
    ("DefaultIngressClass", Some(classes::default_ingress_class), None),
];

/// The plugins' names, as `--disable-admission-plugins` takes them.
pub fn plugin_names() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|(name, ..)| *name)
}

/// Changes what a client has sent, or refuses it.
pub fn mutate(sent: &mut dyn Object, request: &Request) -> Result<(), Refusal> {
    let mut halves = PLUGINS.iter().filter_map(|(name, half, _)| half.filter(|_| request.runs(name)));
    halves.try_for_each(|mutate| mutate(sent, request))
}

/// Has the last word on what is about to be stored.
pub fn validate(new: &dyn Object, request: &Request) -> Result<(), Refusal> {
    let mut halves = PLUGINS.iter().filter_map(|(name, _, half)| half.filter(|_| request.runs(name)));
    halves.try_for_each(|validate| validate(new, request))
}

impl Request<'_> {
    fn runs(&self, plugin: &str) -> bool {
        !self.disabled.iter().any(|name| name == plugin)
    }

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
