//! What each built-in kind adds to the API server's one write path: defaults, validation, life cycle and columns.
//! No I/O.
//!
//! A kind implements `Rules` on its typed struct, in the module of its API group. Each URL at which it can be read
//! or written (the whole object, `status`, `scale`, another group's view of it) is a `Facet`. The [`catalog`] hands
//! both to the server without their types, as a [`Stored`] kind and its [`Endpoint`]s.

pub mod admission;
mod admissionregistration;
mod apiextensions;
mod apiregistration;
mod apps;
mod autoscaling;
mod batch;
mod catalog;
mod certificates;
mod columns;
mod context;
mod coordination;
mod core;
pub mod custom;
mod discovery;
mod endpoint;
mod events;
mod facets;
mod flowcontrol;
mod formats;
mod metadata;
mod networking;
mod node;
mod ownership;
mod policy;
mod problems;
pub mod rbac;
mod resource;
mod rules;
mod scheduling;
mod storage;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod transcripts;
pub mod uses;

pub use catalog::catalog;
use columns::Column;
pub use context::{Claim, Context, Settings};
pub use endpoint::{BuiltIn, Endpoint, Stored};
pub use metadata::{MAX_MANAGER_BYTES, drop_repeated_owners, validate_manager};
pub use ownership::reset_fields;
pub use problems::{Findings, Problems, Refusal};
pub use rules::Habits;
pub use scheduling::SYSTEM_CLASSES;

pub use self::core::pod::is_mirror;
