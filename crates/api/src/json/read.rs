//! The full reader, which says what is wrong and where.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_json::Value;

use crate::reflect::{List, Map, Reflect, Room, Slot, Struct};
use crate::table::{Container, Element, Form, Type};
use crate::{IntOrString, RawJson};

/// At most this many stray fields are reported.
const MAX_STRAYS: usize = 100;

/// JSON that is malformed, or has a value of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}{}{cause}", if path.is_empty() { "" } else { ": " })]
pub struct DecodeError {
    path: String,
    cause: serde_json::Error,
}

/// A field that decoding passed over or overwrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stray {
    /// What is wrong with it.
    pub kind: StrayKind,
    /// Such as `spec.containers[0].imag`.
    pub path: String,
}

/// Why a field is stray.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayKind {
    /// The type has no such field.
    Unknown,
    /// It was given before.
    Duplicate,
}

/// Clients match on this wording.
impl fmt::Display for Stray {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            StrayKind::Unknown => "unknown",
            StrayKind::Duplicate => "duplicate",
        };
        write!(formatter, "{kind} field {:?}", self.path)
    }
}

/// Reads `json` into `target`, and returns the first 100 stray fields. Nesting is limited to 128 levels.
pub fn decode(json: &[u8], target: &mut dyn Reflect) -> Result<Vec<Stray>, DecodeError> {
    decode_within(json, target, Room::UNLIMITED)
}

/// [`decode`], for JSON from a client.
pub fn decode_within(json: &[u8], target: &mut dyn Reflect, mut room: Room) -> Result<Vec<Stray>, DecodeError> {
    // Checking the whole text at once is quicker than letting the parser check each string.
    let text =
        str::from_utf8(json).map_err(|error| DecodeError { path: String::new(), cause: de::Error::custom(error) })?;
    decode_part(text, target, &mut room)
}

pub(super) fn decode_part(text: &str, target: &mut dyn Reflect, room: &mut Room) -> Result<Vec<Stray>, DecodeError> {
    let (mut source, mut notes) = (serde_json::Deserializer::from_str(text), Notes::new(*room));
    let outcome = Fill { target, notes: &mut notes }.deserialize(&mut source).and_then(|()| source.end());
    *room = notes.room;
    notes.finish(outcome)
}

/// Reads parsed JSON into `target`, and returns the first 100 stray fields.
pub fn decode_value(json: &Value, target: &mut dyn Reflect, room: Room) -> Result<Vec<Stray>, DecodeError> {
    let mut notes = Notes::new(room);
    let outcome = Fill { target, notes: &mut notes }.deserialize(json);
    notes.finish(outcome)
}

/// Where things went wrong. Paths are built from the inside out, so a clean document pays nothing for them.
struct Notes {
    strays: Vec<Stray>,
    failed_at: String,
    room: Room,
}

impl Notes {
    fn new(room: Room) -> Self {
        Self { strays: Vec::new(), failed_at: String::new(), room }
    }

    fn stray(&mut self, kind: StrayKind, name: &str) {
        if self.strays.len() < MAX_STRAYS {
            self.strays.push(Stray { kind, path: format!(".{name}") });
        }
    }

    /// Runs `read` on a child, and puts the child's `segment` before each path that it noted.
    fn within<T, E>(
        &mut self,
        segment: impl Fn() -> String,
        read: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let before = self.strays.len();
        let outcome = read(self);
        self.strays[before..].iter_mut().for_each(|stray| stray.path.insert_str(0, &segment()));
        outcome.inspect_err(|_| self.failed_at.insert_str(0, &segment()))
    }

    fn finish(mut self, outcome: serde_json::Result<()>) -> Result<Vec<Stray>, DecodeError> {
        let rooted = |path: &str| path.strip_prefix('.').unwrap_or(path).to_owned();
        outcome.map_err(|cause| DecodeError { path: rooted(&self.failed_at), cause })?;
        self.strays.iter_mut().for_each(|stray| stray.path = rooted(&stray.path));
        Ok(self.strays)
    }
}

/// Reads any value, or null, into `target`.
struct Fill<'a> {
    target: &'a mut dyn Reflect,
    notes: &'a mut Notes,
}

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        self.target.reset();
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        match self.target.slot() {
            Slot::Raw(raw) => {
                *raw = RawJson::compacted(Deserialize::deserialize(source)?).map_err(de::Error::custom)?
            }
            Slot::Any(value) => *value = Deserialize::deserialize(source)?,
            slot => source.deserialize_any(Put { slot, notes: self.notes })?,
        }
        Ok(())
    }
}

/// Puts a value that is not null into `slot`.
struct Put<'a> {
    slot: Slot<'a>,
    notes: &'a mut Notes,
}

impl<'a> Put<'a> {
    /// Steps into the field that takes this sort of value, in a struct that JSON shows as one of its fields.
    fn choose(self, fields: &[(Form, usize)]) -> Self {
        let Slot::Struct(value) = self.slot else { return self };
        match fields.iter().find(|(form, _)| *form == value.facts().form) {
            Some((_, index)) => Self { slot: value.field_mut(*index).slot(), notes: self.notes },
            None => Self { slot: Slot::Struct(value), notes: self.notes },
        }
    }

    fn integer<E: de::Error>(self, number: i128) -> Result<(), E> {
        let too_large = |_| E::custom(format_args!("the number {number} is out of range"));
        match self.slot {
            Slot::Int32(slot) => *slot = number.try_into().map_err(too_large)?,
            Slot::Int64(slot) => *slot = number.try_into().map_err(too_large)?,
            Slot::IntOrString(slot) => *slot = IntOrString::Int(number.try_into().map_err(too_large)?),
            Slot::Double(slot) => *slot = number as f64,
            Slot::Quantity(slot) => *slot = number.to_string().parse().map_err(E::custom)?,
            _ => return Err(E::invalid_type(Unexpected::Other("a number"), &self)),
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Put<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match &self.slot {
            Slot::Bool(_) => "true or false",
            Slot::Int32(_) | Slot::Int64(_) => "a whole number",
            Slot::Double(_) => "a number",
            Slot::String(_) => "a string",
            Slot::Bytes(_) => "a base64 string",
            Slot::Time(_) | Slot::MicroTime(_) => "an RFC 3339 time",
            Slot::Quantity(_) => "a quantity",
            Slot::IntOrString(_) => "a whole number or a string",
            Slot::List(_) => "a list",
            Slot::Struct(value) if value.facts().form == Form::Wrapper => "a list",
            Slot::Struct(_) | Slot::Map(_) | Slot::Raw(_) | Slot::Any(_) => "an object",
        })
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        match self.choose(&[(Form::SchemaOrBool, 0)]) {
            Put { slot: Slot::Bool(slot), .. } => *slot = value,
            other => return Err(E::invalid_type(Unexpected::Bool(value), &other)),
        }
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.integer(number.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.integer(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        match self.slot {
            Slot::Double(slot) => *slot = number,
            Slot::Quantity(slot) => *slot = number.to_string().parse().map_err(E::custom)?,
            _ => return Err(E::invalid_type(Unexpected::Float(number), &self)),
        }
        Ok(())
    }

    // No error repeats the text, which may be a secret.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match self.slot {
            Slot::String(slot) => *slot = text.into(),
            Slot::IntOrString(slot) => *slot = text.into(),
            Slot::Quantity(slot) => *slot = text.trim().parse().map_err(E::custom)?,
            Slot::Time(slot) => *slot = text.parse().map_err(E::custom)?,
            Slot::MicroTime(slot) => *slot = text.parse().map_err(E::custom)?,
            Slot::Bytes(slot) => slot.0 = base64_bytes(text).ok_or_else(|| E::custom("not padded base64"))?,
            _ => return Err(E::invalid_type(Unexpected::Other("a string"), &self)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (list, notes) = match self.choose(&[(Form::Wrapper, 0), (Form::SchemaOrList, 1)]) {
            Put { slot: Slot::List(list), notes } => (list, notes),
            other => return Err(de::Error::invalid_type(Unexpected::Other("a list"), &other)),
        };
        for index in 0.. {
            let read = |notes: &mut Notes| items.next_element_seed(Append { list, notes });
            if notes.within(|| format!("[{index}]"), read)?.is_none() {
                break;
            }
        }
        list.shrink();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, entries: A) -> Result<(), A::Error> {
        if let Slot::Struct(value) = &mut self.slot
            && value.facts().form == Form::SchemaOrBool
            && let Slot::Bool(allows) = value.field_mut(0).slot()
        {
            *allows = true;
        }
        match self.choose(&[(Form::SchemaOrList, 0), (Form::SchemaOrBool, 1)]) {
            Put { slot: Slot::Struct(value), notes } if value.facts().form == Form::Object => {
                read_struct(value, entries, notes)
            }
            Put { slot: Slot::Map(map), notes } => read_map(map, entries, notes),
            other => Err(de::Error::invalid_type(Unexpected::Other("an object"), &other)),
        }
    }
}

/// Like Go, this skips line breaks, which `base64` on a command line puts in.
fn base64_bytes(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| STANDARD.decode(text.replace(['\r', '\n'], ""))).ok()
}

/// Reads one more item into `list`.
struct Append<'a> {
    list: &'a mut dyn List,
    notes: &'a mut Notes,
}

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        let target = self.notes.room.take(self.list.push_blank()).map_err(de::Error::custom)?;
        Fill { target, notes: self.notes }.deserialize(source)
    }
}

/// An object's key, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

fn read_map<'de, A: MapAccess<'de>>(map: &mut dyn Map, mut entries: A, notes: &mut Notes) -> Result<(), A::Error> {
    while let Some(Key(key)) = entries.next_key()? {
        read_entry(map, &key, &mut entries, notes)?;
    }
    Ok(())
}

fn read_entry<'de, A: MapAccess<'de>>(
    map: &mut dyn Map,
    key: &str,
    entries: &mut A,
    notes: &mut Notes,
) -> Result<(), A::Error> {
    let before = map.len();
    let target = notes.room.take(map.insert_blank(key.to_string())).map_err(de::Error::custom)?;
    notes.within(|| format!(".{key}"), |notes| entries.next_value_seed(Fill { target, notes }))?;
    if map.len() == before {
        notes.stray(StrayKind::Duplicate, key);
    }
    Ok(())
}

/// The map that takes the fields which a struct does not name, if it has one.
pub(super) fn other_fields(value: &mut dyn Struct) -> Option<&mut dyn Map> {
    let index =
        value.facts().fields.iter().position(|it| (it.container, it.element) == (Container::Inline, Element::Any))?;
    if let Slot::Map(others) = value.field_mut(index).slot() { Some(others) } else { None }
}

fn read_struct<'de, A: MapAccess<'de>>(
    value: &mut dyn Struct,
    mut entries: A,
    notes: &mut Notes,
) -> Result<(), A::Error> {
    let mut seen = 0_u128;
    while let Some(Key(key)) = entries.next_key()? {
        let mut position = 0;
        let Some(target) = find_field(value, &key, &mut position) else {
            if let Some(others) = other_fields(value) {
                read_entry(others, &key, &mut entries, notes)?;
            } else {
                notes.stray(StrayKind::Unknown, &key);
                entries.next_value::<IgnoredAny>()?;
            }
            continue;
        };
        if seen & (1 << position) != 0 {
            notes.stray(StrayKind::Duplicate, &key);
            target.reset();
        }
        seen |= 1 << position;
        notes.within(|| format!(".{key}"), |notes| entries.next_value_seed(Fill { target, notes }))?;
    }
    Ok(())
}

/// The field that JSON calls `name`. `position` counts the fields before it, inlined ones included.
pub(super) fn find_field<'a>(value: &'a mut dyn Struct, name: &str, position: &mut u32) -> Option<&'a mut dyn Reflect> {
    for (index, field) in value.facts().fields.iter().enumerate() {
        match field.element {
            Element::Named(inner) if field.container == Container::Inline => {
                if has_field(inner, name) {
                    let Slot::Struct(inner) = value.field_mut(index).slot() else { return None };
                    return find_field(inner, name, position);
                }
                *position += width(inner);
            }
            Element::Any if field.container == Container::Inline => {}
            _ if field.name == name => return Some(value.field_mut(index)),
            _ => *position += 1,
        }
    }
    None
}

fn has_field(facts: &Type, name: &str) -> bool {
    facts.fields.iter().any(|field| match field.element {
        Element::Named(inner) if field.container == Container::Inline => has_field(inner, name),
        _ => field.name == name,
    })
}

/// How many fields JSON shows for a type.
pub(super) fn width(facts: &Type) -> u32 {
    let widths = facts.fields.iter().map(|field| match field.element {
        Element::Named(inner) if field.container == Container::Inline => width(inner),
        _ => 1,
    });
    widths.sum()
}
