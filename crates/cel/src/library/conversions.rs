//! `int(x)`, `string(x)` and the like.

use super::time;
use crate::Value::{self, Bool, Bytes, Double, Duration, Int, Timestamp, Uint};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let [value] = arguments else { return Err(EvalError::NoOverload) };
    let converted = match (name, value) {
        ("type", _) => Some(Value::Type(value.type_name())),
        ("dyn", _) | ("duration", Duration(_)) | ("timestamp", Timestamp(_)) => Some(value.clone()),
        _ if name == value.type_name() => Some(value.clone()),
        ("string", Bytes(bytes)) => str::from_utf8(bytes).ok().map(|text| Value::copy(text, meter)).transpose()?,
        ("string", _) => Some(Value::copy(&to_text(value).ok_or(EvalError::NoOverload)?, meter)?),
        (_, Value::String(text)) => meter.work(text.len()).map(|()| from_text(name, text))?,
        ("int", &Uint(number)) => number.try_into().ok().map(Int),
        ("int", &Double(number)) => (number.abs() < i64::MAX as f64).then_some(Int(number as i64)),
        ("int", &Duration(nanos)) => Some(Int(nanos)),
        ("int", Timestamp(time)) => Some(Int(time.unix())),
        ("uint", &Int(number)) => number.try_into().ok().map(Uint),
        ("uint", &Double(number)) => (0.0..u64::MAX as f64).contains(&number).then_some(Uint(number as u64)),
        ("double", &Int(number)) => Some(Double(number as f64)),
        ("double", &Uint(number)) => Some(Double(number as f64)),
        ("timestamp", &Int(seconds)) => time::Timestamp::from_unix(seconds).map(Timestamp),
        _ => return Err(EvalError::NoOverload),
    };
    converted.ok_or_else(|| EvalError::about(&format!("cannot convert to {name}"), &to_text(value).unwrap_or_default()))
}

fn from_text<'a>(name: &str, text: &str) -> Option<Value<'a>> {
    match (name, text) {
        ("bool", "1" | "t" | "T" | "true" | "True" | "TRUE") => Some(Bool(true)),
        ("bool", "0" | "f" | "F" | "false" | "False" | "FALSE") => Some(Bool(false)),
        ("bytes", _) => Some(Bytes(text.as_bytes().into())),
        ("int", _) => text.parse().ok().map(Int),
        ("uint", _) if !text.starts_with('+') => text.parse().ok().map(Uint),
        // Infinity may be spelt out, but digits that are too large are an error.
        ("double", _) => {
            text.parse().ok().filter(|number: &f64| number.is_finite() || text.contains(['n', 'N'])).map(Double)
        }
        ("duration", _) => time::parse_duration(text).map(Duration),
        ("timestamp", _) => time::Timestamp::parse(text).map(Timestamp),
        _ => None,
    }
}

/// What `string(value)` gives.
pub(crate) fn to_text(value: &Value<'_>) -> Option<String> {
    Some(match value {
        Bool(value) => value.to_string(),
        Int(number) => number.to_string(),
        Uint(number) => number.to_string(),
        Double(number) => shortest(*number),
        Value::String(text) => text.to_string(),
        Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Duration(nanos) => format!("{}s", (nanos / 1_000_000_000) as f64 + (nanos % 1_000_000_000) as f64 / 1e9),
        Timestamp(time) => time.to_string(),
        _ => match value.as_opaque()? {
            Opaque::Ip(address) => address.to_string(),
            Opaque::Cidr(network) => network.to_string(),
            _ => return None,
        },
    })
}

/// The fewest digits that read back as `number`, with an exponent from a million up and below 0.0001.
fn shortest(number: f64) -> String {
    match split_exponent(&format!("{number:e}")) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        _ => number.to_string(),
    }
}

pub(super) fn split_exponent(scientific: &str) -> Option<(&str, i32)> {
    let (digits, exponent) = scientific.split_once('e')?;
    Some((digits, exponent.parse().ok()?))
}
