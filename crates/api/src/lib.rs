//! The Kubernetes 1.34 API as plain Rust data. No I/O.
//!
//! Every type is a struct generated from the tables in `schema/`, in a module for its group and version, such as
//! [`core::v1::Pod`]. The structs keep Go's distinctions, since clients see them:
//!
//! | In Go | Here |
//! | --- | --- |
//! | a pointer | `Option`, boxed if it holds a struct |
//! | a list, map or byte string without `omitempty` | `Option`; a method of the field's name gives a list as a slice |
//! | an inlined struct | a field named after its type |
//! | anything else | a plain value |
//!
//! No struct has code of its own for any format. Each shows its fields through [`reflect`], and [`table`] holds the
//! facts about them, so a codec such as [`json`] is written, and compiled, once for all types.

#[macro_use]
mod macros;

mod int_or_string;
pub mod ip;
pub mod json;
mod map;
pub mod names;
mod object;
mod pod;
mod quantity;
mod raw;
pub mod reflect;
mod selector;
pub mod table;
mod time;
mod untyped;

include!(concat!(env!("OUT_DIR"), "/structs.rs"));

pub use int_or_string::IntOrString;
pub use map::{Entry, Map};
pub use object::{Kind, Object};
pub use quantity::{Quantity, QuantityError};
pub use raw::{ByteString, RawJson};
pub use selector::{FieldRequirement, FieldSelector, Operator, Requirement, Selector, SelectorError};
pub use time::{MicroTime, Time, TimeError};
pub use untyped::Untyped;
