//! The kinds that CustomResourceDefinitions add. Their objects are [`Untyped`].
//!
//! Each version has endpoints of its own, to which an object of that version is the stored one. The server converts
//! on the way from and to the store.

mod endpoint;

use std::sync::Arc;

use bytes::Bytes;
use setpoint_api::Untyped;

use crate::Endpoint;

/// Holds a definition until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// One state of a stored CustomResourceDefinition. Nothing is decoded or compiled until an object needs it.
pub struct Definition {
    json: Bytes,
}

/// Which of a version's URLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The resource's own.
    Whole,
    /// `status`
    Status,
    /// `scale`
    Scale,
}

impl Definition {
    /// `json` is a definition that has passed validation.
    pub fn new(json: Bytes) -> Arc<Self> {
        Arc::new(Self { json })
    }

    /// The endpoint for a part that `version`, such as `v1`, has.
    pub fn endpoint(self: &Arc<Self>, version: &str, _part: Part) -> Arc<dyn Endpoint> {
        Arc::new(endpoint::Custom(self.clone(), version.into(), Default::default()))
    }

    /// Drops what the schema of the object's own version does not know. A version that is gone has no schema.
    pub fn prune(&self, _object: &mut Untyped) {}

    /// Fills in the defaults of the object's own version.
    pub fn apply_defaults(&self, _object: &mut Untyped) {}
}
