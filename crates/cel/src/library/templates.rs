//! What templates need to build objects: `omit()`, edits of lists and maps, base64 and JSON.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::Value as Json;

use crate::Value::{self, Bytes, Int, List, Map, String as Str};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::{Entries, Opaque};

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    match (name, arguments) {
        ("omit", []) => Ok(Opaque::Omitted.into()),
        ("reverse", [Str(text)]) => Value::copy(&text.chars().rev().collect::<String>(), meter),
        ("merge", [Map(under), Map(over)]) => {
            let mut merged = Entries::default();
            for (key, value) in under.entries(meter)?.into_iter().chain(over.entries(meter)?) {
                merged.insert(key, value, meter)?;
            }
            merged.finish().map(Map)
        }
        (_, [List(list), Int(index), item @ ..]) => edit(name, list.to_vec(meter)?, *index, item.first()),
        ("base64.encode", [Bytes(bytes)]) => Value::copy(&STANDARD.encode(bytes), meter),
        ("base64.decode", [Str(text)]) => {
            meter.work(text.len())?;
            let text = text.replace(['\r', '\n'], "");
            let bytes = STANDARD.decode(&text).or_else(|_| STANDARD_NO_PAD.decode(&text));
            bytes.map(Value::from).map_err(|_| EvalError::new("the text is not base64"))
        }
        ("json.marshal", [value]) => {
            let json = value.write(meter)?.unwrap_or_default();
            Value::copy(&escape_as_go(&json.to_string()), meter)
        }
        ("json.unmarshal", [Str(text)]) => {
            // The tree is built before it can be measured, so its largest possible size is paid first.
            meter.values(text.len())?;
            own(&serde_json::from_str(text).map_err(|_| EvalError::new("the text is not JSON"))?, meter)
        }
        _ => Err(EvalError::NoOverload),
    }
}

fn edit<'a>(name: &str, mut items: Vec<Value<'a>>, index: i64, item: Option<&Value<'a>>) -> Outcome<Value<'a>> {
    let places = items.len() + usize::from(name == "lists.insertAtIndex");
    let index = usize::try_from(index).ok().filter(|index| *index < places);
    let index = index.ok_or_else(|| EvalError::new("the index is out of range"))?;
    match (name, item) {
        ("lists.setAtIndex", Some(item)) => items[index] = item.clone(),
        ("lists.insertAtIndex", Some(item)) => items.insert(index, item.clone()),
        ("lists.removeAtIndex", None) => drop(items.remove(index)),
        _ => return Err(EvalError::NoOverload),
    }
    Value::list(items)
}

/// The text is often hashed into an annotation that restarts pods, so it has the very bytes that kro gives.
fn escape_as_go(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        match letter {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => escaped.push_str(&format!("\\u{:04x}", u32::from(letter))),
            _ => escaped.push(letter),
        }
    }
    escaped
}

/// A value that borrows nothing. As in kro, every number is a double.
fn own<'a>(json: &Json, meter: &mut Meter) -> Outcome<Value<'a>> {
    match json {
        Json::Null => Ok(Value::Null),
        Json::Bool(value) => Ok(Value::Bool(*value)),
        Json::Number(number) => Ok(number.as_f64().map_or(Value::Null, Value::Double)),
        Json::String(text) => Value::copy(text, meter),
        Json::Array(items) => Value::list(items.iter().map(|item| own(item, meter)).collect::<Outcome<_>>()?),
        Json::Object(fields) => {
            let mut entries = Entries::default();
            for (key, value) in fields {
                entries.insert(Value::copy(key, meter)?, own(value, meter)?, meter)?;
            }
            entries.finish().map(Map)
        }
    }
}
