//! The kinds that CustomResourceDefinitions add. Their objects are [`Untyped`].
//!
//! Each version has endpoints of its own, to which an object of that version is the stored one. The server converts
//! on the way from and to the store.

mod constraints;
mod endpoint;
mod json_path;
mod pattern;
mod scale;
mod table;
#[cfg(test)]
mod tests;
mod validate;
pub(crate) mod validations;
mod version;

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
pub(crate) use constraints::{Constraints, Format};
use endpoint::Custom;
pub(crate) use pattern::Pattern;
use setpoint_api::Untyped;
use setpoint_schema::Schema;
use version::Version;

use crate::Endpoint;

/// Holds a definition until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// One state of a stored CustomResourceDefinition. Nothing is decoded or compiled until an object needs it.
pub struct Definition {
    json: Bytes,
    /// Those that were asked for.
    versions: Mutex<Vec<Arc<Version>>>,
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
        Arc::new(Self { json, versions: Mutex::default() })
    }

    /// The endpoint for a part that `version`, such as `v1`, has.
    pub fn endpoint(self: &Arc<Self>, version: &str, part: Part) -> Arc<dyn Endpoint> {
        Arc::new(Custom { version: self.version(version), part })
    }

    /// Drops what the schema of the object's own version does not know. A version that is gone has no schema.
    pub fn prune(&self, object: &mut Untyped) {
        // No client is there to be told what was dropped.
        self.with_schema(object, |schema, object| drop(schema.prune(object)));
    }

    /// Fills in the defaults of the object's own version.
    pub fn apply_defaults(&self, object: &mut Untyped) {
        self.with_schema(object, Schema::apply_defaults);
    }

    fn with_schema(&self, object: &mut Untyped, work: impl FnOnce(&Schema, &mut Untyped)) {
        let version = self.version(object.type_meta.api_version.rsplit('/').next().unwrap_or_default());
        if version.compiled().is_defined {
            work(&version.compiled().schema, object);
        }
    }

    fn version(&self, name: &str) -> Arc<Version> {
        let mut versions = self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        versions.iter().find(|version| version.name == name).cloned().unwrap_or_else(|| {
            let version = Arc::new(Version::new(self.json.clone(), name));
            versions.push(version.clone());
            version
        })
    }
}
