//! Random values of any type, and random damage.

use fastrand::Rng;
use serde_json::{Value, json};
use setpoint_api::reflect::{Reflect, Slot, Struct};
use setpoint_api::table::{Form, Type};
use setpoint_api::{IntOrString, MicroTime, RawJson};

/// Text that some format could take for something else.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "a", "name", "é", "😀", " ", "  ", "\n", "\n\n", "\r", "\t", "\0", "\x1b", "\x7f", "\u{85}", "\u{a0}", "\u{2028}",
    "\u{feff}", "\u{ffff}", "\"", "'", "\\", ":", ": ", "#", " #", "-", "- ", "?", "---", "...", ",", "[", "]", "{", "}",
    "&", "*", "!", "|", ">", "<<", "%", "@", "`", "=", "~", "/", "_", ".", "+", "e", "0", "1", "0x", "0o", "0b", "644",
    "y", "No", "null", "true", ".inf", "2001-12-14", "12:30",
];
const QUANTITIES: &[&str] = &["0", "1", "-5", "250m", "1n", "64Mi", "1536Ki", "12e6", "9223372036854775807"];

pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub(crate) fn text(rng: &mut Rng) -> String {
    let text: String = (0..rng.usize(..4)).map(|_| pick(rng, FRAGMENTS)).collect();
    // Long enough for a length of two bytes, and for a key that YAML must mark.
    if rng.u8(..40) == 0 { text + &"x".repeat(130) } else { text }
}

/// Of any magnitude.
fn integer(rng: &mut Rng) -> i64 {
    rng.i64(..) >> rng.u8(..64)
}

fn double(rng: &mut Rng) -> f64 {
    (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-30..30))
}

fn time(rng: &mut Rng) -> MicroTime {
    MicroTime::from_unix_micros(rng.i64(-60_000_000_000_000_000..250_000_000_000_000_000)).unwrap()
}

/// JSON of at most `height` levels, with keys from `key`.
pub(super) fn tree(rng: &mut Rng, height: u8, key: fn(&mut Rng) -> String) -> Value {
    match rng.u8(..if height == 0 { 6 } else { 14 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => integer(rng).into(),
        3 => (f64::from(rng.i32(..)) + 0.5).into(),
        4 | 5 => key(rng).into(),
        6..9 => (0..rng.usize(..4)).map(|_| tree(rng, height - 1, key)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (key(rng), tree(rng, height - 1, key))).collect(),
    }
}

/// A value of the type. An even seed sets each of its own fields; fields further in are set ever more rarely.
pub(crate) fn value(facts: &Type, seed: u64) -> Box<dyn Reflect> {
    let mut value = facts.blank();
    let rng = &mut Rng::with_seed(facts.name.bytes().fold(seed, |sum, byte| sum.wrapping_mul(31) ^ u64::from(byte)));
    let rarity = 1 + seed as u32 % 2;
    match value.slot() {
        Slot::Struct(fields) => fill_struct(fields, rng, rarity),
        _ => fill(&mut *value, rng, rarity),
    }
    value
}

fn fill(value: &mut dyn Reflect, rng: &mut Rng, rarity: u32) {
    let count = if rarity == 1 { 2 } else { rng.usize(..3) };
    match value.slot() {
        Slot::Bool(slot) => *slot = rarity == 1 || rng.bool(),
        Slot::Int32(slot) => *slot = integer(rng) as i32,
        Slot::Int64(slot) => *slot = integer(rng),
        Slot::Double(slot) => *slot = double(rng),
        Slot::String(slot) => *slot = text(rng),
        Slot::Bytes(slot) => slot.0 = (0..count * 2).map(|_| rng.u8(..)).collect(),
        Slot::Time(slot) => *slot = time(rng).into(),
        Slot::MicroTime(slot) => *slot = time(rng),
        Slot::Quantity(slot) => *slot = pick(rng, QUANTITIES).parse().unwrap(),
        Slot::IntOrString(slot) if rng.bool() => *slot = IntOrString::Int(integer(rng) as i32),
        Slot::IntOrString(slot) => *slot = IntOrString::String(text(rng)),
        Slot::Raw(slot) => *slot = RawJson::parse(json!({"k": tree(rng, 2, text)}).to_string().as_bytes()).unwrap(),
        Slot::Any(slot) => *slot = tree(rng, 2, text),
        Slot::List(list) => (0..count).for_each(|_| fill(list.push_blank(), rng, rarity)),
        Slot::Map(map) => (0..count).for_each(|_| fill(map.insert_blank(text(rng)), rng, rarity)),
        Slot::Struct(fields) => fill_struct(fields, rng, rarity * 3),
    }
}

/// Sets one field in `rarity`.
fn fill_struct(value: &mut dyn Struct, rng: &mut Rng, rarity: u32) {
    match value.facts().form {
        // These hold one thing or the other, and a schema implies `allows`.
        Form::SchemaOrBool if rng.bool() => fill(value.field_mut(0), rng, rarity * 4),
        Form::SchemaOrBool => {
            fill(value.field_mut(0), rng, 1);
            fill(value.field_mut(1), rng, rarity * 4);
        }
        Form::SchemaOrList => match value.field_mut(1).slot() {
            Slot::List(list) if rng.bool() => fill(list.push_blank(), rng, rarity * 4),
            _ => fill(value.field_mut(0), rng, rarity * 4),
        },
        _ => {
            for index in 0..value.facts().fields.len() {
                if rng.u32(..rarity) == 0 {
                    fill(value.field_mut(index), rng, rarity);
                }
            }
        }
    }
}

/// `bytes` after one to four random edits.
pub(crate) fn damaged(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..5) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..12));
        match rng.u8(..8) {
            0 => bytes.truncate(start),
            1 => _ = bytes.drain(start..end),
            2 => _ = bytes.splice(start..start, bytes[start..end].to_vec()),
            3 => bytes[start..end].fill(0xff),
            4 | 5 => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
            _ => _ = bytes.splice(start..start, text(rng).into_bytes()),
        }
    }
    bytes
}
