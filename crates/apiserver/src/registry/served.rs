//! A URL that has stored objects behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::{FieldSelector, Kind, Object};
use setpoint_kinds::{Endpoint, Stored};
use setpoint_store::Collection;

use super::{JsonCodec, Names, Place};
use crate::definitions::Custom;
use crate::error::ApiError;

/// An endpoint, joined to its collection.
pub(crate) struct Served {
    /// No other has had it.
    pub(crate) id: usize,
    pub(crate) place: Arc<Place>,
    pub(crate) endpoint: Arc<dyn Endpoint>,
    pub(crate) storage: Storage,
    /// Whether a POST here acts on an object that exists, as a binding does, instead of making one.
    pub(crate) is_action: bool,
    /// Set for a kind that a CustomResourceDefinition adds.
    pub(crate) custom: Option<Arc<Custom>>,
}

/// Where a kind's objects are kept.
#[derive(Clone)]
pub(crate) struct Storage {
    /// The resource whose kind the endpoint's rules work on.
    pub(crate) resource: Arc<Names>,
    pub(crate) collection: Collection,
    pub(crate) codec: Arc<JsonCodec>,
}

impl Served {
    pub(crate) fn new(place: Arc<Place>, endpoint: Arc<dyn Endpoint>, storage: Storage) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let is_action = !place.subresource.is_empty() || place.verbs == ["create"];
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), place, endpoint, storage, is_action, custom: None }
    }

    /// The resource in its URL.
    pub(crate) fn resource(&self) -> &Names {
        &self.place.resource
    }

    /// Whether the resource in its URL is that of the built-in kind `K`.
    pub(crate) fn is<K: Kind>(&self) -> bool {
        self.resource().is::<K>()
    }

    /// Whether clients send and get custom objects here.
    pub(crate) fn is_untyped(&self) -> bool {
        self.custom.is_some() && self.endpoint.shows_stored()
    }

    pub(crate) fn collection(&self) -> &Collection {
        &self.storage.collection
    }

    /// The node whose objects the store can walk alone for this selector.
    pub(crate) fn node_in(&self, selector: &FieldSelector) -> Option<String> {
        // A custom kind may have such a field too, but not in the store's index.
        selector.required_value("spec.nodeName").filter(|_| self.custom.is_none()).map(String::from)
    }

    pub(crate) fn stored(&self) -> &dyn Stored {
        self.endpoint.stored()
    }

    /// The `apiVersion` and `kind` of what clients send and get.
    pub(crate) fn shown_kind(&self) -> (&str, &str) {
        (&self.place.shown.api_version, &self.place.shown.kind)
    }

    /// An object of the stored kind, with nothing set but that.
    pub(crate) fn blank(&self) -> Box<dyn Object> {
        let (mut blank, resource) = (self.stored().blank(), &self.storage.resource);
        *blank.type_meta_mut() = TypeMeta::new(&resource.api_version, &resource.kind);
        blank
    }

    /// Reads a stored object's JSON.
    pub(crate) fn decode(&self, json: &[u8]) -> Result<Box<dyn Object>, ApiError> {
        let damaged = |cause| ApiError::internal(format_args!("a stored object is damaged: {cause}"));
        self.storage.codec.read(json).map_err(damaged)
    }

    /// What a client gets for a stored object's JSON.
    pub(crate) fn show(&self, json: &[u8]) -> Result<Box<dyn Object>, ApiError> {
        let mut shown = self.endpoint.show(self.decode(json)?);
        shown.type_meta_mut().clone_from(&self.place.shown);
        Ok(shown)
    }
}
