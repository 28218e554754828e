//! Manifests as people write them, for all that applies them. No I/O.
//!
//! A file holds [`Manifest`]s. Each belongs to a resource, which the server has or another manifest defines, and that
//! resource's [`Stage`] says when it is applied.

#![warn(missing_docs)]

mod place;
mod read;

pub use place::{Stage, Unserved, defined_by, resource_of};
pub use read::{Malformed, Manifest, parse};
