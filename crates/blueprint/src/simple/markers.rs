//! What follows the `|` in a field's declaration, such as `default=2 minimum=1`.

use std::str::FromStr;

use serde_json::{Map, Value, json};
use setpoint_cel::re2::Regex;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum MarkerError {
    #[error("expected a marker such as required=true, found {0:?}")]
    NoValue(String),
    #[error("the quotes or brackets of a marker do not match")]
    Unbalanced,
    #[error("there is no marker called {0:?}")]
    Unknown(String),
    #[error("the marker {0} does not apply to this type")]
    WrongType(String),
    #[error("the marker {0} takes {1}")]
    BadValue(String, &'static str),
    #[error("the pattern is not a regular expression: {0}")]
    Pattern(String),
    #[error("uniqueItems and listType disagree")]
    TwoListTypes,
    #[error("listType=map and listMapKey need each other")]
    MapKeys,
}

/// Each marker's name and value. Spaces part them, except in quotes and brackets.
pub(super) fn parse(text: &str) -> Result<Vec<(&str, String)>, MarkerError> {
    let (mut markers, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '|');
        if rest.is_empty() {
            return Ok(markers);
        }
        let (name, after) = rest.split_once('=').ok_or_else(|| MarkerError::NoValue(rest.to_owned()))?;
        let (value, after) = after.split_at(end_of_value(after).ok_or(MarkerError::Unbalanced)?);
        markers.push((name.trim_end(), unquote(value)));
        rest = after;
    }
}

fn end_of_value(text: &str) -> Option<usize> {
    let (mut letters, mut is_quoted, mut open) = (text.char_indices(), false, 0_usize);
    while let Some((at, letter)) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => drop(letters.next()),
            _ if is_quoted => {}
            '[' | '{' => open += 1,
            ']' | '}' => open = open.checked_sub(1)?,
            _ if letter.is_whitespace() && open == 0 => return Some(at),
            _ => {}
        }
    }
    (!is_quoted && open == 0).then_some(text.len())
}

/// Only `\"` and `\\` are escapes, so a pattern may have `\d`.
fn unquote(value: &str) -> String {
    let Some(inner) = value.strip_prefix('"').and_then(|value| value.strip_suffix('"')) else { return value.into() };
    inner.split(r"\\").map(|part| part.replace(r#"\""#, "\"")).collect::<Vec<_>>().join(r"\")
}

/// Writes the markers into a field's OpenAPI schema.
pub(super) fn apply(text: &str, schema: &mut Value, is_required: &mut bool) -> Result<(), MarkerError> {
    for (name, value) in parse(text)? {
        Marker { name, value: &value }.apply(schema, is_required)?;
    }
    let is_map = schema["x-kubernetes-list-type"] == "map";
    if is_map == schema["x-kubernetes-list-map-keys"].is_array() { Ok(()) } else { Err(MarkerError::MapKeys) }
}

struct Marker<'m> {
    name: &'m str,
    value: &'m str,
}

impl Marker<'_> {
    fn apply(&self, schema: &mut Value, is_required: &mut bool) -> Result<(), MarkerError> {
        let Self { name, value } = *self;
        let ty = schema["type"].as_str().unwrap_or_default().to_owned();
        match (name, ty.as_str()) {
            ("required", _) => *is_required = self.flag()?,
            ("description", _) => schema[name] = value.into(),
            ("default", ty) => schema[name] = self.value_of(ty)?,
            ("immutable", _) if !self.flag()? => {}
            ("immutable", _) => add_rule(schema, "self == oldSelf", "field is immutable"),
            ("validation", _) if value.trim().is_empty() => return Err(self.takes("a rule in CEL")),
            ("validation", _) => add_rule(schema, value, "validation failed"),
            ("minimum" | "maximum", "integer" | "number") => schema[name] = self.value_of("number")?,
            ("minLength" | "maxLength", "string") | ("minItems" | "maxItems", "array") => {
                schema[name] = self.parse::<u32>("a count")?.into();
            }
            ("enum", ty @ ("string" | "integer")) => {
                let choice = |value| match value {
                    "" => Err(self.takes("values that are not empty")),
                    _ if ty == "string" => Ok(value.into()),
                    _ => Marker { name, value }.value_of(ty),
                };
                schema[name] = value.split(',').map(str::trim).map(choice).collect::<Result<_, _>>()?;
            }
            ("pattern", "string") => {
                schema[name] = Regex::get(value).map(|_| value.into()).map_err(MarkerError::Pattern)?
            }
            ("uniqueItems", "array") if !self.flag()? => {}
            ("uniqueItems", "array") => set_list_type(schema, "set")?,
            ("listType", "array") if ["atomic", "set", "map"].contains(&value) => set_list_type(schema, value)?,
            ("listType", "array") => return Err(self.takes("atomic, set or map")),
            ("listMapKey", "array") => push(&mut schema["x-kubernetes-list-map-keys"], value.into()),
            (
                "minimum" | "maximum" | "minLength" | "maxLength" | "minItems" | "maxItems" | "enum" | "pattern"
                | "uniqueItems" | "listType" | "listMapKey",
                _,
            ) => return Err(MarkerError::WrongType(name.to_owned())),
            _ => return Err(MarkerError::Unknown(name.to_owned())),
        }
        Ok(())
    }

    fn takes(&self, what: &'static str) -> MarkerError {
        MarkerError::BadValue(self.name.to_owned(), what)
    }

    fn parse<T: FromStr>(&self, what: &'static str) -> Result<T, MarkerError> {
        self.value.parse().map_err(|_| self.takes(what))
    }

    fn flag(&self) -> Result<bool, MarkerError> {
        match self.value {
            "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
            "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
            _ => Err(self.takes("true or false")),
        }
    }

    /// The value, as one of this OpenAPI type.
    fn value_of(&self, ty: &str) -> Result<Value, MarkerError> {
        let text = self.value;
        match ty {
            // kro reads it as the inside of a JSON string, so `\n` is a new line.
            "string" => Ok(serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into())),
            "boolean" => self.flag().map(Value::from),
            "integer" => self.parse::<i64>("an integer").map(Value::from),
            "number" => self.parse::<serde_json::Number>("a number").map(Value::from),
            "array" => serde_json::from_str(text).map(Value::Array).map_err(|_| self.takes("a list in JSON")),
            _ => serde_json::from_str::<Map<_, _>>(text).map(Value::from).map_err(|_| self.takes("an object in JSON")),
        }
    }
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) {
    push(&mut schema["x-kubernetes-validations"], json!({"rule": rule, "message": message}));
}

fn set_list_type(schema: &mut Value, ty: &str) -> Result<(), MarkerError> {
    let before = std::mem::replace(&mut schema["x-kubernetes-list-type"], ty.into());
    if before.is_null() || before == ty { Ok(()) } else { Err(MarkerError::TwoListTypes) }
}
