//! JSON for every type, read and written as Go does it.

mod read;
mod write;

use std::fmt;

pub use read::{DecodeError, Stray, StrayKind, decode, decode_value, decode_within};
use serde_json::Value;
pub use write::{to_value, to_vec, write};

use crate::reflect::{Reflect, Room};

/// Reads a `T`, passing over fields that it does not have.
pub fn from_slice<T: Reflect + Default>(json: &[u8]) -> Result<T, DecodeError> {
    let mut value = T::default();
    decode(json, &mut value).map(|_| value)
}

/// Reads a `T` from parsed JSON, passing over fields that it does not have.
pub fn from_value<T: Reflect + Default>(json: Value) -> Result<T, DecodeError> {
    let mut value = T::default();
    decode_value(&json, &mut value, Room::UNLIMITED).map(|_| value)
}

pub(crate) fn debug(value: &dyn Reflect, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    formatter.write_str(&String::from_utf8_lossy(&to_vec(value)))
}

#[cfg(test)]
mod tests;
