//! Optionals. `or` and `orValue` are in the evaluator, as they run their argument only if they need it.

use crate::Value::{self, Bool, List, Optional};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    match (name, arguments) {
        ("optional.none", []) => Ok(Optional(None)),
        ("optional.of", [value]) => Value::wrap(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Value::wrap((!is_zero(value)).then(|| value.clone())),
        ("hasValue", [Optional(inner)]) => Ok(Bool(inner.is_some())),
        ("value", [Optional(inner)]) => {
            inner.as_deref().cloned().ok_or_else(|| EvalError::new("the optional is empty"))
        }
        ("first" | "last", [List(list)]) => {
            let index = list.len().checked_sub(1).map(|last| if name == "last" { last } else { 0 });
            Value::wrap(index.map(|index| list.get(index, meter)).transpose()?)
        }
        ("optional.unwrap" | "unwrapOpt", [List(list)]) => {
            let present = list.to_vec(meter)?.into_iter().filter_map(|item| match item {
                Optional(inner) => inner.as_deref().cloned().map(Ok),
                _ => Some(Err(EvalError::NoOverload)),
            });
            Value::list(present.collect::<Outcome<_>>()?)
        }
        _ => Err(EvalError::NoOverload),
    }
}

fn is_zero(value: &Value<'_>) -> bool {
    match value {
        Value::Null | Bool(false) | Value::Int(0) | Value::Uint(0) | Value::Double(0.0) | Value::Duration(0) => true,
        Value::String(_) | Value::Bytes(_) => value.weight() == 0,
        List(list) => list.len() == 0,
        Value::Map(map) => map.len() == 0,
        _ => false,
    }
}
