//! Arithmetic, comparison, membership and size.

use jiff::SignedDuration;

use super::count;
use crate::Value::{self, Bool, Bytes, Double, Duration, Int, List, Map, String, Timestamp, Uint};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    Ok(match (name, arguments) {
        ("==", [left, right]) => Bool(left.equals(right, meter)?),
        ("!=", [left, right]) => Bool(!left.equals(right, meter)?),
        ("<", [left, right]) => Bool(left.compare(right)?.is_lt()),
        ("<=", [left, right]) => Bool(left.compare(right)?.is_le()),
        (">", [left, right]) => Bool(left.compare(right)?.is_gt()),
        (">=", [left, right]) => Bool(left.compare(right)?.is_ge()),
        ("!", [Bool(value)]) => Bool(!value),
        ("-", [Double(value)]) => Double(-value),
        ("-", [value @ Int(_)]) => arithmetic("-", &Int(0), value)?,
        ("in", [item, List(list)]) => Bool(list.contains(item, meter)?),
        ("in", [key, Map(map)]) => Bool(map.get(key, meter)?.is_some()),
        ("size", [String(text)]) => count(text.chars().count()),
        ("size", [Bytes(bytes)]) => count(bytes.len()),
        ("size", [List(list)]) => count(list.len()),
        ("size", [Map(map)]) => count(map.len()),
        ("+", [String(left), String(right)]) => Value::copy(&[&**left, right].concat(), meter)?,
        ("+", [Bytes(left), Bytes(right)]) => {
            meter.work(left.len() + right.len())?;
            [&**left, right].concat().into()
        }
        ("+", [List(left), List(right)]) => left.concatenate(right, meter)?,
        (_, [left, right]) => arithmetic(name, left, right)?,
        _ => return Err(EvalError::NoOverload),
    })
}

pub(super) fn arithmetic<'a>(operator: &str, left: &Value<'a>, right: &Value<'a>) -> Outcome<Value<'a>> {
    let result = match (operator, left, right) {
        ("/" | "%", Int(_), Int(0)) | ("/" | "%", Uint(_), Uint(0)) => return Err(EvalError::new("division by zero")),
        ("%", Int(i64::MIN), Int(-1)) => None,
        (_, &Int(left), &Int(right)) => integers(operator, left, right).map(Int),
        (_, &Uint(left), &Uint(right)) => integers(operator, left, right).map(Uint),
        ("+" | "-", &Duration(left), &Duration(right)) => integers(operator, left, right).map(Duration),
        ("+", Double(left), Double(right)) => Some(Double(left + right)),
        ("-", Double(left), Double(right)) => Some(Double(left - right)),
        ("*", Double(left), Double(right)) => Some(Double(left * right)),
        ("/", Double(left), Double(right)) => Some(Double(left / right)),
        ("+", Timestamp(time), &Duration(nanos)) | ("+", &Duration(nanos), Timestamp(time)) => {
            time.plus(SignedDuration::from_nanos(nanos)).map(Timestamp)
        }
        ("-", Timestamp(time), &Duration(nanos)) => time.plus(-SignedDuration::from_nanos(nanos)).map(Timestamp),
        ("-", Timestamp(left), Timestamp(right)) => {
            left.utc.duration_since(right.utc).as_nanos().try_into().ok().map(Duration)
        }
        _ => return Err(EvalError::NoOverload),
    };
    result.ok_or_else(|| EvalError::new("overflow: the result is out of range"))
}

fn integers<T: Into<i128> + TryFrom<i128>>(operator: &str, left: T, right: T) -> Option<T> {
    let operation = match operator {
        "+" => i128::checked_add,
        "-" => i128::checked_sub,
        "*" => i128::checked_mul,
        "/" => i128::checked_div,
        _ => i128::checked_rem,
    };
    operation(left.into(), right.into())?.try_into().ok()
}
