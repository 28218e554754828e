//! The types that the checker reasons about.

use std::fmt;
use std::sync::Arc;

use crate::Shape;

/// The static type of an expression.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Type {
    /// Known only when the expression runs.
    #[default]
    Dyn,
    /// The type of `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// An unsigned 64-bit integer.
    Uint,
    /// A 64-bit floating-point number.
    Double,
    /// Unicode text.
    String,
    /// A sequence of bytes.
    Bytes,
    /// A signed length of time.
    Duration,
    /// An instant.
    Timestamp,
    /// What `type(x)` gives.
    Type,
    /// A list of one type.
    List(Arc<Type>),
    /// A map from one type to another.
    Map(Arc<Type>, Arc<Type>),
    /// A value that may be absent.
    Optional(Arc<Type>),
    /// Declared fields. Each [`Shape`] is a type of its own, even if another has the same fields.
    Object(Arc<Shape>),
    /// A library's type, such as `Quantity`.
    Opaque(&'static str),
    /// A type that the checker has yet to infer. No compiled program has one.
    Unknown(usize),
}

impl Type {
    pub(crate) fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub(crate) fn map(key: Self, value: Self) -> Self {
        Self::Map(key.into(), value.into())
    }

    pub(crate) fn optional(inner: Self) -> Self {
        Self::Optional(inner.into())
    }

    /// The same type, with `change` applied to each of its parameters.
    pub(crate) fn map_parameters(&self, mut change: impl FnMut(&Self) -> Self) -> Self {
        match self {
            Self::List(item) => Self::list(change(item)),
            Self::Map(key, value) => Self::map(change(key), change(value)),
            Self::Optional(inner) => Self::optional(change(inner)),
            other => other.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Dyn | Self::Unknown(_) => "dyn",
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "duration",
            Self::Timestamp => "timestamp",
            Self::Type => "type",
            Self::Object(_) => "object",
            Self::Opaque(name) => name,
            Self::List(item) => return write!(formatter, "list({item})"),
            Self::Map(key, value) => return write!(formatter, "map({key}, {value})"),
            Self::Optional(inner) => return write!(formatter, "optional({inner})"),
        })
    }
}
