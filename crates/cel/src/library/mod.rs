//! The functions. The text files in `check` declare them, and each module here runs one section.
//!
//! A library counts as work whatever it allocates or reads beyond one quick pass over its arguments.

pub(crate) mod authorizer;
pub(crate) mod conditions;
pub(crate) mod conversions;
mod formats;
mod hashes;
pub(crate) mod interpolation;
pub(crate) mod lists;
mod network;
mod operators;
mod optionals;
pub(crate) mod quantity;
pub(crate) mod regex;
pub(crate) mod semver;
mod strings;
mod templates;
pub(crate) mod time;
pub(crate) mod url;

use std::cmp::Ordering;

use crate::Value;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::syntax::Call;

/// Runs a call. A library that has no overload for the arguments leaves the call to the next.
pub(crate) fn call<'a>(call: &Call, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    meter.scan(arguments.iter().map(Value::weight).sum())?;
    if let ("sum", [Value::List(list)], [operand]) = (call.name.as_str(), arguments, call.arguments.as_slice())
        && list.len() == 0
    {
        return Ok(lists::empty_sum(&operand.ty));
    }
    for library in call.function.iter().flat_map(|function| &function.libraries) {
        let run = match *library {
            "operators" => operators::call,
            "conversions" => conversions::call,
            "time" => time::call,
            "optionals" => optionals::call,
            "strings" => strings::call,
            "regex" => regex::call,
            "lists" | "newest lists" => lists::call,
            "url" => url::call,
            "network" => network::call,
            "quantity" => quantity::call,
            "semver" => semver::call,
            "formats" => formats::call,
            "templates" => templates::call,
            "conditions" => conditions::call,
            "hashes" => hashes::call,
            _ => authorizer::call,
        };
        match run(&call.name, arguments, meter) {
            Err(EvalError::NoOverload) => {}
            outcome => return outcome,
        }
    }
    Err(EvalError::NoOverload)
}

fn count<'a>(count: usize) -> Value<'a> {
    Value::Int(i64::try_from(count).unwrap_or(i64::MAX))
}

/// An index, or -1 for none.
fn index<'a>(found: Option<usize>) -> Value<'a> {
    found.map_or(Value::Int(-1), count)
}

/// The methods by which quantities and versions are compared.
fn comparison<'a>(name: &str, order: Ordering) -> Outcome<Value<'a>> {
    match name {
        "isLessThan" => Ok(Value::Bool(order.is_lt())),
        "isGreaterThan" => Ok(Value::Bool(order.is_gt())),
        "compareTo" => Ok(Value::Int(order as i64)),
        _ => Err(EvalError::NoOverload),
    }
}

/// A list of copies of `texts`.
fn strings<'a>(texts: impl Iterator<Item = impl AsRef<str>>, meter: &mut Meter) -> Outcome<Value<'a>> {
    let copies = texts.map(|text| meter.values(1).and_then(|()| Value::copy(text.as_ref(), meter)));
    Value::list(copies.collect::<Outcome<_>>()?)
}

/// A limit on a number of results, where a negative one means none.
fn limit(rest: &[Value<'_>]) -> Outcome<usize> {
    match rest {
        [] => Ok(usize::MAX),
        [Value::Int(limit)] => Ok(usize::try_from(*limit).unwrap_or(usize::MAX)),
        _ => Err(EvalError::NoOverload),
    }
}
