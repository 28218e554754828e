//! Making the conditions of an instance, and reading those of an object. A condition is a map of four strings.

use crate::Value;
use crate::cost::Meter;
use crate::error::{EvalError, Flaw, Outcome};
use crate::syntax::{Expr, Literal, Node};
use crate::value::{Entries, Map};

const KEYS: [&str; 4] = ["type", "status", "reason", "message"];
const STATUSES: [&str; 3] = ["True", "False", "Unknown"];
const BAD_STATUS: &str = "the status of a condition is 'True', 'False' or 'Unknown'";

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let mut condition = Entries::default();
    match (name, arguments) {
        ("runtime.newCondition", [Value::Map(given)]) => {
            for key in KEYS {
                let value = given.get(&key.into(), meter)?.unwrap_or("".into());
                if key == "status" && !STATUSES.contains(&value.as_str().unwrap_or_default()) {
                    return Err(EvalError::new(BAD_STATUS));
                }
                condition.insert(key.into(), value, meter)?;
            }
        }
        ("runtime.condition", [Value::Map(Map::Json(object, _)), Value::String(wanted)]) => {
            let all = object.get("status").and_then(|status| status["conditions"].as_array());
            meter.values(all.map_or(0, Vec::len))?;
            let found = all.into_iter().flatten().find(|condition| condition["type"] == **wanted);
            for key in KEYS {
                let text = found.and_then(|found| found[key].as_str()).unwrap_or_default();
                condition.insert(key.into(), text.into(), meter)?;
            }
        }
        _ => return Err(EvalError::NoOverload),
    }
    condition.finish().map(Value::Map)
}

/// The keys in `runtime.newCondition({type: 'Ready', ...})` are written as bare words. This makes them strings.
pub(crate) fn quote_keys(argument: &mut Node) -> Result<(), Flaw> {
    let Expr::Map(entries) = &mut argument.expr else {
        return Err(Flaw::new(argument.at, "a condition is written as {type: ..., status: ...}"));
    };
    let mut missing = KEYS[..2].to_vec();
    for ([key, value], _) in entries {
        let word = match &key.expr {
            Expr::Name(word) | Expr::Literal(Literal::String(word)) if KEYS.contains(&word.as_str()) => word.clone(),
            _ => return Err(Flaw::new(key.at, "a condition has only type, status, reason and message")),
        };
        if let ("status", Expr::Literal(Literal::String(status))) = (word.as_str(), &value.expr)
            && !STATUSES.contains(&status.as_str())
        {
            return Err(Flaw::new(value.at, BAD_STATUS));
        }
        missing.retain(|required| *required != word);
        key.expr = Expr::Literal(Literal::String(word));
    }
    missing.first().map_or(Ok(()), |key| Err(Flaw::new(argument.at, format!("a condition needs a {key}"))))
}
