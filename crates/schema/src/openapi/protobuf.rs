//! Writes a document's JSON as protobuf, by the tables in [`super::messages`].

use serde_json::Value;

use super::Dialect;
use super::messages::{v2, v3};
use crate::protobuf::wire::{FIXED64, VARINT, put_bytes, put_tag, put_varint};

/// How a JSON value becomes a field.
pub(super) enum Layout {
    Text,
    Flag,
    Count,
    Number,
    /// Any value, as a message that holds its text.
    Any,
    /// An object, with each key's number. The key `x-` stands for all extensions.
    Message(&'static [(&'static str, u32, &'static Layout)]),
    /// An array, as a repeated field.
    Each(&'static Layout),
    /// A message with the value as this one field.
    Inside(u32, &'static Layout),
    /// An object, as a message that repeats this field for each key and value.
    Named(u32, &'static Layout),
    /// The first layout where the value passes the test, and else the second.
    Either(fn(&Value) -> bool, &'static Layout, &'static Layout),
}

/// A `Document` message with the given fields. What the message has no field for is left out.
pub(super) fn document(dialect: Dialect, fields: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write_fields(if dialect == Dialect::V2 { v2::DOCUMENT } else { v3::DOCUMENT }, fields, &mut out);
    out
}

fn write_fields(fields: &[(&str, u32, &Layout)], object: &Value, out: &mut Vec<u8>) {
    for (key, value) in object.as_object().into_iter().flatten() {
        let name = if key.starts_with("x-") { "x-" } else { key };
        match fields.iter().find(|field| field.0 == name) {
            Some(&("x-", number, layout)) => write_pair(number, key, layout, value, out),
            Some(&(_, number, layout)) => write(number, layout, value, out),
            None => {}
        }
    }
}

fn write(number: u32, layout: &Layout, value: &Value, out: &mut Vec<u8>) {
    let mut integer = |integer: i64| {
        put_tag(number, VARINT, out);
        put_varint(integer.cast_unsigned(), out);
    };
    match *layout {
        Layout::Flag => value.as_bool().into_iter().for_each(|flag| integer(flag.into())),
        Layout::Count => value.as_i64().into_iter().for_each(integer),
        Layout::Text => value.as_str().into_iter().for_each(|text| put_bytes(number, text.as_bytes(), out)),
        Layout::Number => value.as_f64().into_iter().for_each(|double| {
            put_tag(number, FIXED64, out);
            out.extend(double.to_le_bytes());
        }),
        Layout::Any => nest(number, out, |out| put_bytes(2, value.to_string().as_bytes(), out)),
        Layout::Message(fields) => nest(number, out, |out| write_fields(fields, value, out)),
        Layout::Each(layout) => {
            value.as_array().into_iter().flatten().for_each(|item| write(number, layout, item, out))
        }
        Layout::Inside(inner, layout) => nest(number, out, |out| write(inner, layout, value, out)),
        Layout::Named(inner, layout) => nest(number, out, |out| {
            value.as_object().into_iter().flatten().for_each(|(key, value)| write_pair(inner, key, layout, value, out));
        }),
        Layout::Either(test, one, other) => write(number, if test(value) { one } else { other }, value, out),
    }
}

fn write_pair(number: u32, key: &str, layout: &Layout, value: &Value, out: &mut Vec<u8>) {
    nest(number, out, |out| {
        put_bytes(1, key.as_bytes(), out);
        write(2, layout, value, out);
    });
}

fn nest(number: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut message = Vec::new();
    fill(&mut message);
    put_bytes(number, &message, out);
}
