//! Field ownership: `managedFields` and server-side apply.
//!
//! Each manager owns a set of paths into an object, in one of its versions. The schema says how far paths go: into
//! structs, maps, and lists that have keys or are sets, but not into anything atomic.
//!
//! | A [`Writer`] that | comes to own | and if another manager owns a field that changes |
//! | --- | --- | --- |
//! | [updates](Writer::update) | what it changes, besides what it had | takes it |
//! | [applies](Writer::apply) | exactly what it sends; what it drops is removed, unless shared | fails, unless forced |
//!
//! An update walks the typed objects and builds no tree. An apply works on trees, since a typed object cannot tell a
//! field that was left out from one that is zero.

mod apply;
mod changes;
mod codec;
mod config;
mod conflicts;
mod guide;
mod last_applied;
mod ledger;
mod merge;
mod scale;
mod scope;
mod set;
mod step;
mod tree;
mod writer;

pub use apply::Apply;
pub use config::read_config;
pub use conflicts::Conflicts;
pub use ledger::starting_entries;
pub use scale::Replicas;
use serde_json::Value;
pub use tree::without_managed_fields;
pub use writer::{Writer, ignore_mere_times};

use crate::Schema;

/// The other versions of a kind. A manager's paths mean something only in the version that it wrote in.
pub trait Versions {
    /// `None` if the kind has no such version. Its managers are then forgotten.
    fn schema(&self, api_version: &str) -> Option<&Schema>;
    /// `object`, which names its present version, in another.
    fn convert(&self, object: Value, api_version: &str) -> Result<Value, Error>;
}

/// Why ownership could not be worked out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An object or configuration does not fit its schema.
    #[error("{0}")]
    Unfit(String),
    /// An apply would change what others own.
    #[error("{0}")]
    Conflicts(Conflicts),
    /// [`Versions::convert`] cannot answer yet. Its caller knows what it waits for, and starts over.
    #[error("a conversion is outstanding")]
    Postponed,
}

impl From<guide::Nameless> for Error {
    fn from(cause: guide::Nameless) -> Self {
        Self::Unfit(cause.to_string())
    }
}

#[cfg(test)]
mod tests;
