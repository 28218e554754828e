//! Text. Indices count characters, not bytes.

use super::{index, interpolation, limit, strings};
use crate::Value::{self, Bool, Int, List, String as Str};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let (text, rest) = match arguments {
        [List(list), separator @ ..] if name == "join" => return join(&list.to_vec(meter)?, separator, meter),
        [Str(text), rest @ ..] => (&**text, rest),
        _ => return Err(EvalError::NoOverload),
    };
    match (name, rest) {
        ("contains", [Str(part)]) => Ok(Bool(text.contains(&**part))),
        ("startsWith", [Str(part)]) => Ok(Bool(text.starts_with(&**part))),
        ("endsWith", [Str(part)]) => Ok(Bool(text.ends_with(&**part))),
        ("lowerAscii", []) => Value::copy(&text.to_ascii_lowercase(), meter),
        ("upperAscii", []) => Value::copy(&text.to_ascii_uppercase(), meter),
        ("trim", []) => Value::copy(text.trim(), meter),
        ("strings.quote", []) => Value::copy(&quote(text), meter),
        ("format", [List(values)]) => interpolation::format(text, &values.to_vec(meter)?, meter),
        ("charAt", [Int(at)]) => {
            let after = &text[offset(text, *at, meter)?..];
            Value::copy(&after[..after.ceil_char_boundary(1)], meter)
        }
        ("substring", [Int(start)]) => Value::copy(&text[offset(text, *start, meter)?..], meter),
        ("substring", [Int(start), Int(end)]) => {
            let part = text.get(offset(text, *start, meter)?..offset(text, *end, meter)?);
            Value::copy(part.ok_or_else(|| EvalError::new("the substring ends before it starts"))?, meter)
        }
        ("indexOf" | "lastIndexOf", [Str(part), from @ ..]) => search(name == "lastIndexOf", text, part, from, meter),
        ("replace", [Str(old), Str(new), most @ ..]) => {
            let count = text.matches(&**old).take(limit(most)?).count();
            meter.work(count.saturating_mul(1 + new.len()))?;
            Value::copy(&text.replacen(&**old, new, count), meter)
        }
        ("split", [Str(separator), most @ ..]) if separator.is_empty() => {
            let most = limit(most)?;
            let letters = text.char_indices().take(most).enumerate();
            let end = |part: usize, at: usize, letter: char| {
                if part + 1 == most { text.len() } else { at + letter.len_utf8() }
            };
            strings(letters.map(|(part, (at, letter))| &text[at..end(part, at, letter)]), meter)
        }
        ("split", [Str(separator), most @ ..]) => strings(text.splitn(limit(most)?, &**separator), meter),
        _ => Err(EvalError::NoOverload),
    }
}

/// Where character number `at` starts. The end of the text counts as one.
fn offset(text: &str, at: i64, meter: &mut Meter) -> Outcome<usize> {
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    let found = usize::try_from(at).ok().and_then(|at| starts.nth(at));
    meter.work(found.unwrap_or(text.len()))?;
    found.ok_or_else(|| EvalError::Failed(format!("index out of range: {at}")))
}

fn search<'a>(last: bool, text: &str, part: &str, from: &[Value<'_>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let from = match *from {
        [] => {
            if last {
                text.len()
            } else {
                0
            }
        }
        [Int(from)] if part.is_empty() => return Ok(Int(from)),
        [Int(from)] if usize::try_from(from).is_ok_and(|from| from >= text.chars().count()) => return Ok(index(None)),
        [Int(from)] => offset(text, from, meter)?,
        _ => return Err(EvalError::NoOverload),
    };
    let found = match last {
        true => text[..text.floor_char_boundary(from + part.len())].rfind(part),
        false => text[from..].find(part).map(|found| from + found),
    };
    Ok(index(found.map(|found| text[..found].chars().count())))
}

fn join<'a>(items: &[Value<'_>], separator: &[Value<'_>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let separator = separator.first().map_or(Some(""), Value::as_str).ok_or(EvalError::NoOverload)?;
    let parts = items.iter().map(Value::as_str).collect::<Option<Vec<_>>>().ok_or(EvalError::NoOverload)?;
    parts.iter().try_for_each(|part| meter.work(part.len() + separator.len()))?;
    Value::copy(&parts.join(separator), meter)
}

/// `text` as a string literal.
pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".chars().zip("abfnrtv\\\"".chars()).find(|(plain, _)| *plain == letter) {
            Some((_, escape)) => quoted.extend(['\\', escape]),
            None => quoted.push(letter),
        }
    }
    quoted + "\""
}
