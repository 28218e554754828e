//! Codecs, patches and OpenAPI for any Kubernetes object. No I/O.
//!
//! An object passes through here in one of three forms:
//!
//! | Form | Used by |
//! | --- | --- |
//! | a typed value, seen through [`setpoint_api::reflect`] | [`protobuf`], and [`ownership`] in an update |
//! | JSON text | [`yaml`], which only translates to and from it |
//! | a [`serde_json::Value`] that lives for one request | [`patch`], and [`ownership`] in an apply |
//!
//! A [`Schema`] says what shape such a tree has and how its parts merge. Strategic merge and [`openapi`] read the
//! schema, and know no kind.

mod bulk;
pub mod custom;
pub mod openapi;
pub mod ownership;
pub mod patch;
pub mod protobuf;
mod schema;
pub mod yaml;

pub use bulk::{TooBulky, check_bulk};
pub use schema::Schema;

/// How many lists and objects may enclose a value. The JSON parser has the same limit, so whatever comes in by
/// another way can be stored as JSON and read back.
const MAX_DEPTH: usize = 127;

#[cfg(test)]
mod tests;
