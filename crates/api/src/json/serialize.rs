//! Typed values as serde sees them.

use std::io;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::Value;
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::value::RawValue;

use crate::IntOrString;
use crate::reflect::{Reflect, Struct, View};
use crate::table::{Container, Field, Form};

pub(super) fn write(view: View<'_>, out: &mut Vec<u8>) {
    let written = view.serialize(&mut serde_json::Serializer::with_formatter(out, GoFormatter));
    debug_assert!(written.is_ok(), "all keys are strings, and memory takes any write");
}

/// Copies well-formed JSON, with Go's further escapes.
pub(super) fn escape_markup(json: &str, out: &mut Vec<u8>) -> io::Result<()> {
    GoFormatter.write_raw_fragment(out, json)
}

/// `value` as a tree, for patching.
pub fn to_value(value: &dyn Reflect) -> Value {
    // Only a raw value can fail here, by a number too large for a double.
    serde_json::to_value(value.view()).unwrap_or_default()
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            View::Nil => out.serialize_unit(),
            View::Bool(value) => out.serialize_bool(value),
            View::Int32(value) | View::IntOrString(&IntOrString::Int(value)) => out.serialize_i32(value),
            View::Int64(value) => out.serialize_i64(value),
            // Below 2⁵³ a whole double is exactly an integer, and Go writes it as one.
            View::Double(value) if value.fract() == 0.0 && value.abs() < 9e15 => out.serialize_i64(value as i64),
            View::Double(value) => out.serialize_f64(value),
            View::String(text) => out.serialize_str(text),
            View::IntOrString(IntOrString::String(text)) => out.serialize_str(text),
            View::Bytes(bytes) => out.collect_str(&Base64Display::new(bytes, &STANDARD)),
            View::Time(time) if time.is_unset() => out.serialize_unit(),
            View::Time(time) => out.collect_str(&time),
            View::MicroTime(time) if time.is_unset() => out.serialize_unit(),
            View::MicroTime(time) => out.collect_str(&time),
            View::Quantity(quantity) => out.collect_str(quantity),
            View::Raw(raw) => serde_json::from_str::<&RawValue>(raw.as_str()).map_err(Error::custom)?.serialize(out),
            View::Any(value) => value.serialize(out),
            View::List(list) => out.collect_seq((0..list.len()).map(|index| list.item(index).view())),
            View::Map(map) => out.collect_map(map.entries().map(|(key, value)| (key, value.view()))),
            View::Struct(value) => match value.facts().form {
                Form::Object | Form::Scalar => {
                    let mut entries = out.serialize_map(None)?;
                    write_fields(value, &mut entries)?;
                    entries.end()
                }
                Form::Wrapper => value.field(0).view().serialize(out),
                Form::SchemaOrBool | Form::SchemaOrList => {
                    let second = value.field(1).view();
                    if is_empty(second) { value.field(0).view() } else { second }.serialize(out)
                }
            },
        }
    }
}

fn write_fields<M: SerializeMap>(value: &dyn Struct, entries: &mut M) -> Result<(), M::Error> {
    for (index, field) in value.facts().fields.iter().enumerate() {
        match value.field(index).view() {
            View::Struct(inner) if field.container == Container::Inline => write_fields(inner, entries)?,
            View::Map(others) if field.container == Container::Inline => {
                others.entries().try_for_each(|(key, value)| entries.serialize_entry(key, &value.view()))?;
            }
            view if is_omitted(field, view) => {}
            view => entries.serialize_entry(field.name, &view)?,
        }
    }
    Ok(())
}

#[inline]
pub(super) fn is_omitted(field: &Field, view: View<'_>) -> bool {
    match view {
        View::Nil => field.omit_empty || field.omit_zero,
        _ if field.container == Container::Pointer => false,
        View::Time(time) => field.omit_zero && time.is_unset(),
        _ => field.omit_empty && is_empty(view),
    }
}

fn is_empty(view: View<'_>) -> bool {
    match view {
        View::Nil | View::Bool(false) | View::Int32(0) | View::Int64(0) | View::String("") | View::Bytes([]) => true,
        View::Double(value) => value == 0.0,
        View::List(list) => list.is_empty(),
        View::Map(map) => map.is_empty(),
        View::Struct(value) => value.facts().form == Form::Wrapper && is_empty(value.field(0).view()),
        _ => false,
    }
}

/// Escapes what a browser could take for markup or a line's end, as Go does.
struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        // 0xE2 opens U+2028 and U+2029. Folding, unlike `any`, is vectorised.
        if !text.bytes().fold(false, |found, byte| found | matches!(byte, b'<' | b'>' | b'&' | 0xE2)) {
            return CompactFormatter.write_string_fragment(out, text);
        }
        text.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => write!(out, "\\u{:04x}", u32::from(letter)),
            _ => out.write_all(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }

    fn write_raw_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, json)
    }
}
