//! What is served at which URL, and where its objects are kept.

mod codec;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use codec::JsonCodec;
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::table::{self, GroupVersion, Resource, Type};
use setpoint_api::{Kind, Object};
use setpoint_kinds::{Endpoint, Stored};
use setpoint_store::{Collection, LoadError, Store};

use crate::error::ApiError;
use crate::route::{Route, Verb};

/// Group, version, resource and subresource.
type Address<'a> = [&'a str; 4];

pub(crate) struct Registry {
    /// A resource's own endpoint comes before those of its subresources.
    all: Vec<Arc<Served>>,
    by_address: HashMap<Address<'static>, Arc<Served>>,
}

/// An endpoint, joined to the collection behind it.
pub(crate) struct Served {
    /// Tells endpoints apart.
    pub(crate) id: usize,
    pub(crate) endpoint: Arc<dyn Endpoint>,
    pub(crate) collection: Collection,
    pub(crate) codec: Arc<JsonCodec>,
}

impl Registry {
    /// Blocks while every kind's objects load.
    pub(crate) fn load(store: &Store) -> Result<Self, LoadError> {
        let mut all = Vec::<Arc<Served>>::new();
        for (id, endpoint) in setpoint_kinds::catalog().into_iter().enumerate() {
            let prefix = endpoint.stored().resource().key_prefix.unwrap_or_default();
            let (collection, codec) = match all.iter().find(|served| served.collection.prefix() == prefix) {
                Some(twin) => (twin.collection.clone(), twin.codec.clone()),
                None => {
                    let codec = Arc::new(JsonCodec::of_endpoint(endpoint.clone()));
                    (store.collection(prefix, codec.clone())?, codec)
                }
            };
            all.push(Arc::new(Served { id, endpoint, collection, codec }));
        }
        let by_address = all.iter().map(|served| (served.address(), served.clone())).collect();
        Ok(Self { all, by_address })
    }

    pub(crate) fn find(&self, route: &Route) -> Option<Arc<Served>> {
        let by_address: &HashMap<Address, _> = &self.by_address;
        let served = by_address.get(&[route.group, route.version, route.resource, route.subresource])?;
        let fits_scope = match served.resource().namespaced {
            true => !route.namespace.is_empty() || route.name.is_empty(),
            false => route.namespace.is_empty(),
        };
        (fits_scope && !route.is_malformed).then(|| served.clone())
    }

    /// The own endpoint of a kind that the server itself depends on.
    pub(crate) fn of<K: Kind>(&self) -> &Arc<Served> {
        let Resource { group, version, plural, .. } = *K::RESOURCE;
        self.by_address.get(&[group, version, plural, ""]).expect("the catalog has the kinds that the server needs")
    }

    /// The group versions in which something is served, in discovery's order.
    pub(crate) fn group_versions(&self) -> impl Iterator<Item = &'static GroupVersion> {
        table::group_versions().iter().filter(|version| self.resources(version).next().is_some())
    }

    /// The own endpoints of a group version's resources, sorted by name.
    pub(crate) fn resources(&self, version: &'static GroupVersion) -> impl Iterator<Item = &Arc<Served>> {
        let address = |resource: &&'static Resource| [resource.group, resource.version, resource.plural, ""];
        version.resources.iter().filter_map(move |resource| self.by_address.get(&address(resource)))
    }

    /// Those subresources of `resource` that are served, sorted by name.
    pub(crate) fn subresources(
        &self,
        resource: &'static Resource,
    ) -> impl Iterator<Item = &'static table::Subresource> {
        let address = |name| [resource.group, resource.version, resource.plural, name];
        resource.subresources.iter().filter(move |part| self.all.iter().any(|it| it.address() == address(part.name)))
    }
}

impl Served {
    /// The resource in its URL.
    pub(crate) fn resource(&self) -> &'static Resource {
        self.endpoint.resource()
    }

    pub(crate) fn stored(&self) -> &dyn Stored {
        self.endpoint.stored()
    }

    /// The `apiVersion` and `kind` of what clients send and get.
    pub(crate) fn shown_kind(&self) -> (&'static str, &'static str) {
        match self.endpoint.subresource() {
            Some(subresource) => (subresource.api_version, subresource.kind),
            None => (self.resource().api_version, self.resource().kind),
        }
    }

    pub(crate) fn shown_type(&self) -> &'static Type {
        self.endpoint.subresource().map_or(self.resource().object_type, |subresource| subresource.object_type)
    }

    /// Whether a POST here acts on an object that exists, as a binding does, instead of making one.
    pub(crate) fn is_action(&self) -> bool {
        self.endpoint.subresource().is_some() || self.resource().key_prefix.is_none()
    }

    /// Whether the route's verb is offered, and at that kind of address.
    pub(crate) fn allows(&self, route: &Route) -> bool {
        let subresource = self.endpoint.subresource();
        let verbs = subresource.map_or(self.resource().verbs, |subresource| subresource.verbs);
        let is_placed = !self.resource().namespaced || !route.namespace.is_empty();
        verbs.contains(&route.verb.as_str())
            && match route.verb {
                Verb::Create => is_placed && (subresource.is_some() || route.name.is_empty()),
                Verb::Update | Verb::Patch => !route.name.is_empty(),
                Verb::DeleteCollection => is_placed,
                _ => true,
            }
    }

    /// Reads a stored object's JSON.
    pub(crate) fn decode(&self, json: &[u8]) -> Result<Box<dyn Object>, ApiError> {
        self.codec.read(json).map_err(|cause| ApiError::internal(format_args!("a stored object is damaged: {cause}")))
    }

    /// What a client gets for a stored object's JSON.
    pub(crate) fn show(&self, json: &[u8]) -> Result<Box<dyn Object>, ApiError> {
        let (mut shown, (api_version, kind)) = (self.endpoint.show(self.decode(json)?), self.shown_kind());
        *shown.type_meta_mut() = TypeMeta::new(api_version, kind);
        Ok(shown)
    }

    fn address(&self) -> Address<'static> {
        let Resource { group, version, plural, .. } = *self.resource();
        [group, version, plural, self.endpoint.subresource().map_or("", |subresource| subresource.name)]
    }
}
