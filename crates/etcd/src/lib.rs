//! A client for etcd 3.5.13 and later.
//!
//! A [`Client`] has an [`Endpoint`] for each member, and talks to one at a time. When that one fails or falls silent,
//! all calls move to the next. Each call asks for a member that has a leader, so one that is cut off refuses at once.
//!
//! # Invariants
//!
//! - A read is tried again until its time is up. A write is sent again only if it certainly had no effect.
//! - An answer from another cluster than the first one's is an error.

#![warn(missing_docs)]

mod client;
mod endpoint;
mod error;
mod member;
#[allow(missing_docs, reason = "the names are etcd's own, and its manual describes them")]
pub mod messages;
mod watch;

pub use client::{Client, Health};
pub use endpoint::{Endpoint, EndpointError};
pub use error::Error;
pub use watch::{News, Watch};
