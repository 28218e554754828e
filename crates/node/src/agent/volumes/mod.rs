//! A pod's volumes.
//!
//! ```text
//! ConfigMaps, Secrets, tokens, the pod ──▶ content ──▶ swap      files in a tmpfs, replaced at one moment
//!                      emptyDir        ──▶ scratch
//!                      hostPath        ──▶ host_path
//!                      a claim         ──▶ claim, local          a folder of the host
//! ```
//!
//! Each step can be repeated, and looks at what is there. So an agent that starts again sets everything up again, and
//! changes nothing.

mod claim;
mod content;
mod downward;
mod error;
pub(super) mod folder;
pub(super) mod host_path;
pub(super) mod local;
mod plan;
mod scratch;
mod set;
mod sources;
pub(super) mod sub_path;
mod swap;
#[cfg(test)]
pub(super) mod tests;
mod token;
pub(super) mod tree;

use std::time::Duration;

pub(super) use downward::Downward;
pub(super) use error::{During, Error};
pub(super) use folder::Folder;
use plan::Ownership;
pub(super) use plan::{Ready, id};
pub(super) use set::Volumes;
pub(super) use sources::{Found, Source, Watches, get};

/// How long the API server has to answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
