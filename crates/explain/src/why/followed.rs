//! What a caller must keep in memory, so that the rules need few requests.

use setpoint_api::core::v1::{Event, Node};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_api::{Kind, Object};
use setpoint_reconcile::{Discovered, Discovery, Query, Resource};

use super::world::{self, Shape};
use super::{fetch, rules};

/// Objects of one kind, and how much of each the rules read.
#[derive(Clone)]
pub struct Followed {
    /// In the version that the rules read.
    pub resource: Resource,
    /// The kind of its objects.
    pub kind: String,
    /// Which of them.
    pub query: Query,
    /// False for what only explains other objects: Warnings, and the nodes under a namespace.
    pub is_in_question: bool,
    pub(super) shape: Shape,
}

impl Followed {
    /// For the questions about `namespace`, or with the empty one about the whole cluster.
    pub fn all(discovery: &Discovery, namespace: &str) -> Vec<Self> {
        let kinds = world::stored_kinds(discovery).filter(|kind| kind.supports(&["watch"]));
        let kinds = kinds.filter(|kind| kind.resource.namespaced || namespace.is_empty());
        let mut all = Vec::from_iter(kinds.map(|kind| Self::in_question(kind, namespace)));
        all.push(Self::beside::<Event>(Query { namespace: namespace.into(), ..fetch::warnings() }));
        if !namespace.is_empty() {
            all.push(Self::beside::<Node>(Query::default()));
        }
        all
    }

    /// If so, the rest of each object need not be fetched.
    pub fn needs_only_metadata(&self) -> bool {
        self.shape.is::<PartialObjectMetadata>()
    }

    /// An object from its JSON, without what no rule reads.
    pub fn read(&self, json: &[u8]) -> Option<Box<dyn Object>> {
        let mut object = self.shape.read(json, &self.resource, &self.kind).ok()?;
        let metadata = object.metadata_mut();
        metadata.managed_fields.iter_mut().for_each(|entry| entry.fields_v1 = None);
        // kubectl keeps a Secret's values in one.
        let needs_some = !self.needs_only_metadata();
        metadata.annotations.retain(|name, _| needs_some && name != "kubectl.kubernetes.io/last-applied-configuration");
        Some(object)
    }

    fn in_question(kind: &Discovered, namespace: &str) -> Self {
        let (resource, shape) = match rules::reading_of(&kind.resource) {
            // They have no rule of their own, but a Service's lists them.
            (resource, _) if resource == Resource::of::<EndpointSlice>() => (resource, Shape::of::<EndpointSlice>()),
            reading => reading,
        };
        Self { resource, kind: kind.kind.clone(), query: Query::in_namespace(namespace), is_in_question: true, shape }
    }

    fn beside<K: Kind>(query: Query) -> Self {
        let (resource, kind) = (Resource::of::<K>(), K::RESOURCE.kind.into());
        Self { resource, kind, query, is_in_question: false, shape: Shape::of::<K>() }
    }
}
