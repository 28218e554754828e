//! `'%s of %d'.format([name, count])`.

use super::conversions::{split_exponent, to_text};
use super::strings::quote;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::{Type, Value};

/// The most digits that may be asked for after the point.
const MAX_PRECISION: usize = 100;

enum Piece<'t> {
    Text(&'t str),
    /// The letter after a `%`, and the precision.
    Clause(char, usize),
}

fn next_piece<'t>(rest: &mut &'t str) -> Outcome<Piece<'t>> {
    let Some(mut clause) = rest.strip_prefix('%') else {
        let (text, after) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        *rest = after;
        return Ok(Piece::Text(text));
    };
    let mut precision = 6;
    if let Some(digits) = clause.strip_prefix('.') {
        clause = digits.trim_start_matches(|letter: char| letter.is_ascii_digit());
        precision = (digits.strip_suffix(clause).and_then(|digits| digits.parse().ok()))
            .filter(|precision| *precision <= MAX_PRECISION)
            .ok_or_else(|| EvalError::Failed(format!("a precision is a number from 0 to {MAX_PRECISION}")))?;
    }
    let mut letters = clause.chars();
    let piece = match letters.next() {
        Some('%') => Piece::Text("%"),
        Some(verb @ ('s' | 'd' | 'f' | 'e' | 'b' | 'o' | 'x' | 'X')) => Piece::Clause(verb, precision),
        _ => return Err(EvalError::about("unknown formatting clause", rest)),
    };
    *rest = letters.as_str();
    Ok(piece)
}

fn unsuitable(verb: char, found: impl std::fmt::Display) -> EvalError {
    EvalError::Failed(format!("%{verb} cannot format {found}"))
}

fn too_few() -> EvalError {
    EvalError::new("the format has more clauses than arguments")
}

/// Checks a literal format against the types of a literal list.
pub(crate) fn check<'t>(mut format: &str, mut types: impl Iterator<Item = &'t Type>) -> Outcome<()> {
    while !format.is_empty() {
        let Piece::Clause(verb, _) = next_piece(&mut format)? else { continue };
        match (verb, types.next().ok_or_else(too_few)?) {
            (_, Type::Dyn) | ('d' | 'o' | 'b' | 'x' | 'X', Type::Int | Type::Uint) | ('b', Type::Bool) => {}
            ('f' | 'e', Type::Double | Type::String) | ('x' | 'X', Type::String | Type::Bytes) => {}
            ('s', ty) if !matches!(ty, Type::Object(_) | Type::Opaque(_) | Type::Optional(_)) => {}
            (_, ty) => return Err(unsuitable(verb, ty)),
        }
    }
    types.next().map_or(Ok(()), |_| Err(EvalError::new("the format has fewer clauses than arguments")))
}

pub(super) fn format<'a>(mut format: &str, values: &[Value<'_>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let (mut values, mut text) = (values.iter(), String::new());
    while !format.is_empty() {
        match next_piece(&mut format)? {
            Piece::Text(plain) => text.push_str(plain),
            Piece::Clause(verb, precision) => {
                let part = clause(verb, precision, values.next().ok_or_else(too_few)?, meter)?;
                meter.work(part.len())?;
                text.push_str(&part);
            }
        }
    }
    Value::copy(&text, meter)
}

fn clause(verb: char, precision: usize, value: &Value<'_>, meter: &mut Meter) -> Outcome<String> {
    let hexadecimal = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let text = match (verb, value) {
        ('X', _) => return clause('x', precision, value, meter).map(|text| text.to_ascii_uppercase()),
        ('s', Value::List(_) | Value::Map(_) | Value::Null | Value::Type(_)) => Some(nested(value, meter)?),
        ('s', Value::Opaque(_)) => None,
        ('s', _) => to_text(value),
        ('b', Value::Bool(value)) => integer(verb, (*value).into()),
        (_, Value::Int(number)) => integer(verb, (*number).into()),
        (_, Value::Uint(number)) => integer(verb, (*number).into()),
        ('x', Value::String(text)) => Some(hexadecimal(text.as_bytes())),
        ('x', Value::Bytes(bytes)) => Some(hexadecimal(bytes)),
        ('f' | 'e', Value::Double(number)) => Some(double(verb, precision, *number)),
        ('f' | 'e', Value::String(text)) if ["NaN", "Infinity", "-Infinity"].contains(&&**text) => {
            text.parse().ok().map(|number| double(verb, precision, number))
        }
        _ => None,
    };
    text.ok_or_else(|| unsuitable(verb, value.type_name()))
}

fn integer(verb: char, number: i128) -> Option<String> {
    let (sign, digits) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
    match verb {
        'd' => Some(number.to_string()),
        'b' => Some(format!("{sign}{digits:b}")),
        'o' => Some(format!("{sign}{digits:o}")),
        'x' => Some(format!("{sign}{digits:x}")),
        _ => None,
    }
}

/// Upstream writes doubles for American readers: with commas, and with a raised exponent.
fn double(verb: char, precision: usize, number: f64) -> String {
    let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
    if !size.is_finite() {
        return format!("{sign}{}", if size.is_nan() { "NaN" } else { "∞" });
    }
    if verb == 'e'
        && let Some((digits, exponent)) = split_exponent(&format!("{size:.6e}"))
    {
        let raise = |letter: char| letter.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
        let minus = if exponent < 0 { "⁻" } else { "" };
        let raised: String = format!("{:02}", exponent.abs()).chars().filter_map(raise).collect();
        return format!("{:>precision$}", format!("{sign}{digits}×10{minus}{raised}"));
    }
    let mut text = format!("{size:.precision$}");
    for at in (1..text.find('.').unwrap_or(text.len())).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    format!("{sign}{text}")
}

/// A value inside a list or a map is written much as a literal is.
fn nested(value: &Value<'_>, meter: &mut Meter) -> Outcome<String> {
    let plain = || to_text(value).map(|text| quote(&text)).unwrap_or_default();
    let text = match value {
        Value::Null => "null".to_owned(),
        Value::Type(name) => (*name).to_owned(),
        Value::Double(number) if number.is_finite() => format!("{number:.6}"),
        Value::Double(_) | Value::String(_) => plain(),
        Value::Bytes(_) => format!("b{}", plain()),
        Value::Duration(_) => format!("duration({})", plain()),
        Value::Timestamp(_) => format!("timestamp({})", plain()),
        Value::List(list) => {
            let items = list.to_vec(meter)?.iter().map(|item| nested(item, meter)).collect::<Outcome<Vec<_>>>()?;
            format!("[{}]", items.join(", "))
        }
        Value::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.entries(meter)? {
                entries.push([nested(&key, meter)?, nested(&value, meter)?]);
            }
            entries.sort();
            format!("{{{}}}", entries.iter().map(|entry| entry.join(":")).collect::<Vec<_>>().join(", "))
        }
        _ => clause('s', 0, value, meter)?,
    };
    meter.work(text.len()).map(|()| text)
}
