//! What a URL is called and what it takes, whether its kind is built in or custom.

use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::table::{Resource, Subresource};

use crate::route::{Route, Verb};

/// A resource in one version.
pub(crate) struct Names {
    pub(crate) api_version: String,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) namespaced: bool,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) storage_hash: String,
    /// Sent as a warning with every reply.
    pub(crate) deprecation: Option<String>,
    pub(crate) is_custom: bool,
}

/// A resource's own URL, or that of one of its subresources.
pub(crate) struct Place {
    pub(crate) resource: Arc<Names>,
    /// Empty for the resource itself.
    pub(crate) subresource: &'static str,
    pub(crate) verbs: &'static [&'static str],
    /// The kind that clients send and get.
    pub(crate) shown: TypeMeta,
}

impl Names {
    /// Whether these are the names of the built-in kind `K`, in any version.
    pub(crate) fn is<K: Kind>(&self) -> bool {
        self.plural == K::RESOURCE.plural && self.group == K::RESOURCE.group
    }

    pub(super) fn of(resource: &Resource) -> Self {
        let strings = |words: &[&str]| words.iter().map(ToString::to_string).collect();
        let deprecation = match (resource.api_version, resource.kind) {
            ("v1", "Endpoints") => Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
            ("v1", "ComponentStatus") => Some("v1 ComponentStatus is deprecated in v1.19+"),
            _ => None,
        };
        Self {
            api_version: resource.api_version.into(),
            group: resource.group.into(),
            version: resource.version.into(),
            plural: resource.plural.into(),
            singular: resource.singular.into(),
            kind: resource.kind.into(),
            list_kind: format!("{}List", resource.kind),
            namespaced: resource.namespaced,
            short_names: strings(resource.short_names),
            categories: strings(resource.categories),
            storage_hash: resource.storage_hash.unwrap_or_default().into(),
            deprecation: deprecation.map(Into::into),
            is_custom: false,
        }
    }
}

impl Place {
    pub(super) fn of(names: Arc<Names>, resource: &Resource, subresource: Option<&Subresource>) -> Self {
        let (subresource, verbs, shown) = match subresource {
            Some(part) => (part.name, part.verbs, TypeMeta::new(part.api_version, part.kind)),
            None => ("", resource.verbs, TypeMeta::new(resource.api_version, resource.kind)),
        };
        Self { resource: names, subresource, verbs, shown }
    }

    /// Whether a route has a namespace exactly where this resource needs one.
    pub(crate) fn fits(&self, route: &Route) -> bool {
        let fits_scope = match self.resource.namespaced {
            true => !route.namespace.is_empty() || route.name.is_empty(),
            false => route.namespace.is_empty(),
        };
        fits_scope && !route.is_malformed
    }

    /// Whether the route's verb is offered, and at that kind of address.
    pub(crate) fn allows(&self, route: &Route) -> bool {
        let is_placed = !self.resource.namespaced || !route.namespace.is_empty();
        self.verbs.contains(&route.verb.as_str())
            && match route.verb {
                Verb::Create => is_placed && (!self.subresource.is_empty() || route.name.is_empty()),
                Verb::Update | Verb::Patch => !route.name.is_empty(),
                Verb::DeleteCollection => is_placed,
                _ => true,
            }
    }
}
