//! Typed values as text, byte for byte as Go writes them. What is rare is left to [`super::serialize`].

use std::io::Write;

use super::serialize::{self, is_omitted};
use crate::reflect::{Reflect, Struct, View};
use crate::table::{Container, Form};

/// The bytes that may need an escape. 0xE2 opens U+2028 and U+2029.
static IS_SPECIAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = matches!(byte as u8, ..0x20 | b'"' | b'\\' | b'<' | b'>' | b'&' | 0xE2);
        byte += 1;
    }
    table
};

/// Appends `value` to `out`, with its fields in the table's order.
pub fn write(value: &dyn Reflect, out: &mut Vec<u8>) {
    write_view(value.view(), out);
}

/// `value` as compact JSON.
pub fn to_vec(value: &dyn Reflect) -> Vec<u8> {
    let mut out = Vec::with_capacity(1024);
    write(value, &mut out);
    out
}

fn write_view(view: View<'_>, out: &mut Vec<u8>) {
    match view {
        View::String(text) => write_string(text, out),
        View::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        View::Int32(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        View::Int64(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        // Memory takes any write.
        View::Quantity(quantity) => _ = write!(out, "\"{quantity}\""),
        View::Time(time) if !time.is_unset() => {
            [b"\"", &time.digits()[..], b"Z\""].iter().for_each(|part| out.extend_from_slice(part));
        }
        View::Raw(raw) => _ = serialize::escape_markup(raw.as_str(), out),
        View::List(list) => enclose(*b"[]", out, |out| {
            for index in 0..list.len() {
                write_view(list.item(index).view(), out);
                out.push(b',');
            }
        }),
        View::Map(_) => enclose(*b"{}", out, |out| write_entries(view, out)),
        View::Struct(value) if value.facts().form == Form::Object => {
            enclose(*b"{}", out, |out| write_fields(value, out));
        }
        rare => serialize::write(rare, out),
    }
}

/// `inside` ends each part with a comma.
fn enclose([open, close]: [u8; 2], out: &mut Vec<u8>, inside: impl FnOnce(&mut Vec<u8>)) {
    out.push(open);
    inside(out);
    out.pop_if(|last| *last == b',');
    out.push(close);
}

fn write_fields(value: &dyn Struct, out: &mut Vec<u8>) {
    let fields = value.facts().fields;
    for (index, field) in value.filled().map(|index| (index, &fields[index])) {
        match value.field(index).view() {
            view if field.container == Container::Inline => write_entries(view, out),
            view if is_omitted(field, view) => {}
            view => {
                // The table's names need no escapes.
                out.push(b'"');
                out.extend_from_slice(field.name.as_bytes());
                out.extend_from_slice(b"\":");
                write_view(view, out);
                out.push(b',');
            }
        }
    }
}

fn write_entries(object: View<'_>, out: &mut Vec<u8>) {
    match object {
        View::Struct(value) => write_fields(value, out),
        View::Map(map) => map.entries().for_each(|(key, value)| {
            write_string(key, out);
            out.push(b':');
            write_view(value.view(), out);
            out.push(b',');
        }),
        _ => {}
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    if text.bytes().any(|byte| IS_SPECIAL[usize::from(byte)]) {
        return serialize::write(View::String(text), out);
    }
    out.reserve(text.len() + 2);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
