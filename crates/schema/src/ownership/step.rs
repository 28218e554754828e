//! One step of a path into an object.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use serde_json::Value;
use setpoint_api::json;
use setpoint_api::reflect::View;

/// The order of the variants, and of their contents, is the one in which `FieldsV1` lists them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step<'a> {
    /// A struct's field or a map's entry.
    Field(Cow<'a, str>),
    /// The item of a list that has these values in its key fields, which are sorted by name.
    Key(Vec<(Cow<'a, str>, Literal<'a>)>),
    /// The item of a set that is this value.
    Value(Literal<'a>),
    /// The item at a position. Only clients write these.
    Index(i64),
}

/// A value that identifies a list's item.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Literal<'a> {
    Number(Number),
    String(Cow<'a, str>),
    Bool(bool),
    /// A list, an object or null, as JSON.
    Other(String),
}

/// A whole number is always an `Integer`, however it was spelled.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub(super) fn of(number: &serde_json::Number) -> Self {
        match (number.as_i64(), number.as_f64().unwrap_or_default()) {
            (Some(integer), _) => Self::Integer(integer),
            (None, float) if float.fract() == 0.0 && float.abs() < 9e18 => Self::Integer(float as i64),
            (None, float) => Self::Float(float),
        }
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |number: &Self| match *number {
            Self::Integer(integer) => (integer as f64, Some(integer)),
            Self::Float(float) => (float, None),
        };
        let (ours, theirs) = (rank(self), rank(other));
        ours.0.total_cmp(&theirs.0).then(ours.1.cmp(&theirs.1))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Number {}

impl<'a> Literal<'a> {
    pub(super) fn of(view: View<'a>) -> Self {
        match view {
            View::String(text) => Self::String(text.into()),
            View::Any(Value::String(text)) => Self::String(text.into()),
            View::Int32(number) => Self::Number(Number::Integer(number.into())),
            View::Any(Value::Number(number)) => Self::Number(Number::of(number)),
            rare => Literal::owning(serde_json::to_value(rare).unwrap_or_default()),
        }
    }

    pub(super) fn owning(value: Value) -> Self {
        match value {
            Value::Number(number) => Self::Number(Number::of(&number)),
            Value::String(text) => Self::String(text.into()),
            Value::Bool(value) => Self::Bool(value),
            other => Self::Other(String::from_utf8_lossy(&json::to_vec(&other)).into()),
        }
    }

    fn into_owned(self) -> Literal<'static> {
        match self {
            Self::Number(number) => Literal::Number(number),
            Self::String(text) => Literal::String(text.into_owned().into()),
            Self::Bool(value) => Literal::Bool(value),
            Self::Other(json) => Literal::Other(json),
        }
    }
}

impl<'a> Step<'a> {
    pub(super) fn field(name: &'a str) -> Self {
        Self::Field(name.into())
    }

    pub(super) fn into_owned(self) -> Step<'static> {
        let owned = |text: Cow<str>| Cow::Owned(text.into_owned());
        match self {
            Self::Field(name) => Step::Field(owned(name)),
            Self::Key(keys) => {
                Step::Key(keys.into_iter().map(|(key, value)| (owned(key), value.into_owned())).collect())
            }
            Self::Value(value) => Step::Value(value.into_owned()),
            Self::Index(index) => Step::Index(index),
        }
    }
}

impl fmt::Display for Literal<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(Number::Integer(number)) => number.fmt(formatter),
            Self::Number(Number::Float(number)) => write!(formatter, "{number:?}"),
            Self::String(text) => write!(formatter, "{text:?}"),
            Self::Bool(value) => value.fmt(formatter),
            Self::Other(json) => json.fmt(formatter),
        }
    }
}

/// As a conflict names it: `.ports`, `[port=80,protocol="TCP"]` or `[="a"]`.
impl fmt::Display for Step<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(name) => write!(formatter, ".{name}"),
            Self::Key(keys) => {
                let keys = Vec::from_iter(keys.iter().map(|(name, value)| format!("{name}={value}")));
                write!(formatter, "[{}]", keys.join(","))
            }
            Self::Value(value) => write!(formatter, "[={value}]"),
            Self::Index(index) => write!(formatter, "[{index}]"),
        }
    }
}
