//! JSON for every type, read and written as Go does it.

mod quick;
mod read;
mod scan;
mod serialize;
mod write;

use std::borrow::Cow;
use std::fmt;

pub use read::{DecodeError, Stray, StrayKind, decode, decode_value, decode_within};
use serde_json::Value;
pub use serialize::to_value;
pub use write::{to_vec, write};

use self::quick::Skip;
pub(crate) use self::scan::Scanner;
use crate::reflect::{Reflect, Room};

/// Reads a `T`, passing over fields that it does not have.
pub fn from_slice<T: Reflect + Default>(json: &[u8]) -> Result<T, DecodeError> {
    let mut value = T::default();
    fill(json, &mut value, Room::UNLIMITED, Skip::Unknown).map(|_| value)
}

/// [`decode_within`] for a `blank` target, which is quicker.
pub fn decode_into_blank(json: &[u8], blank: &mut dyn Reflect, room: Room) -> Result<Vec<Stray>, DecodeError> {
    fill(json, blank, room, Skip::Nothing)
}

/// The same, for a reader that needs nothing from any list. Lists must be well-formed, and may be left empty.
pub fn skim_into_blank(json: &[u8], blank: &mut dyn Reflect) -> Result<(), DecodeError> {
    fill(json, blank, Room::UNLIMITED, Skip::UnknownAndLists).map(drop)
}

/// The text of a list's `metadata`, and of each of its `items`. `None` if there is any doubt about it.
pub fn split_list(json: &[u8]) -> Option<(&str, Vec<&str>)> {
    let (mut scanner, mut metadata, mut items) = (Scanner::new(str::from_utf8(json).ok()?), None, None);
    scanner.between(*b"{}", |scanner| match &*scanner.key()? {
        "metadata" => metadata.replace(scanner.value()?.0).is_none().then_some(()),
        "items" => {
            let mut found = Vec::new();
            scanner.between(*b"[]", |scanner| scanner.value().map(|(item, _)| found.push(item)))?;
            items.replace(found).is_none().then_some(())
        }
        _ => scanner.value().map(drop),
    })?;
    metadata.zip(items).filter(|_| scanner.peek().is_none())
}

/// The name and the text of each member of an object. `None` if there is any doubt about it.
pub fn split_object(json: &[u8]) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let (mut scanner, mut members) = (Scanner::new(str::from_utf8(json).ok()?), Vec::new());
    scanner.between(*b"{}", |scanner| {
        members.push((scanner.key()?, scanner.value()?.0));
        Some(())
    })?;
    scanner.peek().is_none().then_some(members)
}

fn fill(json: &[u8], blank: &mut dyn Reflect, room: Room, skip: Skip) -> Result<Vec<Stray>, DecodeError> {
    if quick::decode(json, blank, room, skip).is_some() {
        return Ok(Vec::new());
    }
    blank.reset();
    decode_within(json, blank, room)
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
