//! What a scalar means. Reading applies these rules, and writing quotes whatever they would change.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Cause;

#[derive(Debug, PartialEq)]
pub(super) enum Scalar<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    String(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    /// The meaning of text without quotes or a tag.
    pub(super) fn plain(text: &'a str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => number(text).unwrap_or(Self::String(text.into())),
        }
    }

    /// The meaning of text after `!!tag`.
    pub(super) fn tagged(text: &'a str, tag: &str) -> Result<Self, Cause> {
        let wrong_tag = || Cause::WrongTag(tag.into());
        match (tag, Self::plain(text)) {
            ("null", value @ Self::Null)
            | ("bool", value @ Self::Bool(_))
            | ("int" | "float", value @ Self::Integer(_))
            | ("float", value @ Self::Float(_)) => Ok(value),
            ("null" | "bool" | "int" | "float", _) => Err(wrong_tag()),
            ("binary", _) => {
                let bytes =
                    STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).map_err(|_| wrong_tag())?;
                Ok(Self::String(String::from_utf8_lossy(&bytes).into_owned().into()))
            }
            _ => Ok(Self::String(text.into())),
        }
    }

    pub(super) fn write_json(&self, out: &mut String) -> Result<(), Cause> {
        match self {
            Self::Null => out.push_str("null"),
            Self::Bool(value) => out.push_str(&value.to_string()),
            Self::Integer(value) => out.push_str(&value.to_string()),
            Self::Float(value) if value.is_finite() => out.push_str(&float_text(*value)),
            Self::Float(_) => return Err(Cause::NotFinite),
            Self::String(text) => write_json_string(text, out),
        }
        Ok(())
    }

    /// The string that stands for it as the key of a JSON object.
    pub(super) fn to_key(&self) -> Result<Cow<'_, str>, Cause> {
        match self {
            Self::Null => Err(Cause::InvalidKey),
            Self::Bool(value) => Ok(value.to_string().into()),
            Self::Integer(value) => Ok(value.to_string().into()),
            Self::Float(value) => Ok(float_key(*value as f32).into()),
            Self::String(text) => Ok(Cow::Borrowed(text)),
        }
    }
}

pub(super) fn write_json_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

fn number(text: &str) -> Option<Scalar<'static>> {
    if !matches!(text.as_bytes(), [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..]) {
        return None;
    }
    let text = if text.contains('_') { Cow::Owned(text.replace('_', "")) } else { text.into() };
    // Digits such as `089`, which are not octal, are decimal after all.
    let integer = prefixed_integer(&text).or_else(|| text.parse().ok());
    integer
        .map(Scalar::Integer)
        .or_else(|| text.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float))
}

fn prefixed_integer(text: &str) -> Option<i128> {
    let rest = text.strip_prefix(['+', '-']).unwrap_or(text).strip_prefix('0')?;
    let (radix, digits) = match rest.split_at_checked(1)? {
        ("x" | "X", digits) => (16, digits),
        ("o" | "O", digits) => (8, digits),
        ("b" | "B", digits) => (2, digits),
        _ => (8, rest),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -size } else { size })
}

/// As Go writes a double in JSON. A whole one has no fraction, so `replicas: 3.0` fits an integer field.
pub(super) fn float_text(value: f64) -> String {
    match value.abs() {
        1e21.. => format!("{value:e}").replace('e', "e+"),
        0.0 | 1e-6.. => value.to_string(),
        _ => format!("{value:e}"),
    }
}

/// Kubernetes keeps single precision here, and writes it as C's `%g` would.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
    }
}
