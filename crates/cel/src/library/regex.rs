//! Regular expressions, in RE2's syntax.

use std::sync::Arc;

use super::{limit, strings};
use crate::Value::{self, String as Str};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::re2::Regex;

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let [Str(text), Str(pattern), most @ ..] = arguments else { return Err(EvalError::NoOverload) };
    let (text, compiled) = (&**text, compiled(pattern, meter)?);
    let worst = text.len().saturating_mul(compiled.states) / 4;
    meter.work(worst)?;
    meter.work(if text.is_ascii() { 0 } else { text.len() })?;
    let search = compiled.search(text);
    if name == "matches" {
        return Ok(Value::Bool(search.is_match()));
    }
    let mut found = search.matches();
    if name == "find" {
        return Value::copy(found.next().unwrap_or_default(), meter);
    }
    // Each search may read to the end of the text before it settles on a short match.
    let found = found.take(limit(most)?).map(|found| meter.work(16 + worst / 16).map(|()| found));
    strings(found.collect::<Outcome<Vec<_>>>()?.into_iter(), meter)
}

/// Checks that a literal pattern can be used.
pub(crate) fn check(pattern: &str, meter: &mut Meter) -> Outcome<()> {
    compiled(pattern, meter).map(drop)
}

fn compiled(pattern: &str, meter: &mut Meter) -> Outcome<Arc<Regex>> {
    let mut work = 0;
    let regex = Regex::get_counting(pattern, &mut work);
    meter.work(work)?;
    regex.map_err(|reason| EvalError::Failed(format!("invalid regular expression: {reason}")))
}
