//! Amounts such as `500m` and `64Mi`.

use setpoint_api::Quantity;

use super::comparison;
use crate::Value::{self, Bool, Int};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

pub(crate) fn parse<'a>(text: &str) -> Outcome<Value<'a>> {
    text.parse()
        .map(|amount| Opaque::Quantity(amount).into())
        .map_err(|error| EvalError::about(&error.to_string(), text))
}

fn amount(value: &Value<'_>) -> Outcome<Quantity> {
    if let Some(Opaque::Quantity(amount)) = value.as_opaque() { Ok(*amount) } else { Err(EvalError::NoOverload) }
}

fn integer(amount: Quantity) -> Option<i64> {
    Some(amount.units()).filter(|units| Quantity::from_units(*units) == amount)
}

fn approximate(amount: Quantity) -> f64 {
    let text = amount.to_string();
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let scale = match text[digits.len()..].chars().next() {
        None => 1.0,
        Some(prefix) if text.ends_with('i') => 1024_f64.powi("KMGTPE".find(prefix).map_or(0, |step| step as i32 + 1)),
        Some(prefix) => 1000_f64.powi("num kMGTPE".find(prefix).map_or(0, |step| step as i32 - 3)),
    };
    digits.parse::<f64>().map_or(f64::NAN, |digits| digits * scale)
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], _: &mut Meter) -> Outcome<Value<'a>> {
    match (name, arguments) {
        ("quantity", [Value::String(text)]) => parse(text),
        ("isQuantity", [Value::String(text)]) => Ok(Bool(parse(text).is_ok())),
        ("sign", [value]) => Ok(Int(amount(value)?.cmp(&Quantity::default()) as i64)),
        ("isInteger", [value]) => Ok(Bool(integer(amount(value)?).is_some())),
        ("asInteger", [value]) => {
            integer(amount(value)?).map(Int).ok_or_else(|| EvalError::new("the quantity is not an int"))
        }
        ("asApproximateFloat", [value]) => Ok(Value::Double(approximate(amount(value)?))),
        ("add" | "sub", [left, right]) => {
            let right = if let Int(units) = right { Quantity::from_units(*units) } else { amount(right)? };
            Ok(Opaque::Quantity(amount(left)? + if name == "add" { right } else { -right }).into())
        }
        (_, [left, right]) => comparison(name, amount(left)?.cmp(&amount(right)?)),
        _ => Err(EvalError::NoOverload),
    }
}
