//! The values that expressions compute. Strings, lists and maps borrow from JSON until something new is built.

mod collections;
mod compare;
mod json;

use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
pub(crate) use collections::{Entries, List, Map};
use ipnet::IpNet;
pub use json::bulk;
use serde_json::Value as Json;
use setpoint_api::Quantity;

use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::library::authorizer::{AccessCheck, Decision};
use crate::library::semver::Semver;
use crate::library::time::{self, Timestamp};
use crate::library::url::Url;
use crate::syntax::{Literal, MAX_DEPTH};
use crate::{Form, Shape};

static DYN: Shape = Shape { form: Form::Dyn, max_size: 0 };

/// The value of a variable or an expression. It is cheap to clone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// `null`.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int`.
    Int(i64),
    /// A `uint`.
    Uint(u64),
    /// A `double`.
    Double(f64),
    /// A `string`.
    String(Text<'a>),
    /// `bytes`.
    Bytes(Rc<[u8]>),
    /// A duration, in nanoseconds.
    Duration(i64),
    /// A timestamp.
    Timestamp(Timestamp),
    /// A type, by its name.
    Type(&'static str),
    /// A list.
    List(List<'a>),
    /// A map or an object.
    Map(Map<'a>),
    /// An optional.
    Optional(Option<Rc<Value<'a>>>),
    /// A value of one of the libraries' types.
    Opaque(Rc<Opaque>),
}

#[derive(Debug, PartialEq)]
pub enum Opaque {
    Url(Box<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Quantity(Quantity),
    Semver(Semver),
    Format(&'static str),
    /// The authorizer, or a question that is being put together for it.
    Check(Box<AccessCheck>),
    Decision(Decision),
    /// A policy's `variables`.
    Variables,
    /// What `omit()` gives.
    Omitted,
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        str::fmt(self, formatter)
    }
}

impl<'a> Value<'a> {
    /// Reads `json` as `shape` says. The parts of a list or an object are read when an expression reaches them.
    pub fn from_json(json: &'a Json, shape: &'a Shape) -> Result<Self, EvalError> {
        Self::read(json, shape, &mut Meter::default())
    }

    pub(crate) fn read(json: &'a Json, shape: &'a Shape, meter: &mut Meter) -> Outcome<Self> {
        let value = match (json, &shape.form) {
            (Json::Null, _) | (_, Form::Dyn) => Some(json.into()),
            (Json::Bool(_), Form::Bool) | (Json::String(_), Form::String) => Some(json.into()),
            (Json::Number(number), Form::Int) => number.as_i64().or_else(|| whole(number.as_f64()?)).map(Self::Int),
            (Json::Number(number), Form::Double) => number.as_f64().map(Self::Double),
            (Json::Array(items), Form::List(..)) => Some(Self::List(List::Json(items, shape))),
            (Json::Object(fields), Form::Map(_) | Form::Object(_)) => Some(Self::Map(Map::Json(fields, shape))),
            (Json::String(text), form) => {
                meter.work(text.len())?;
                match form {
                    Form::Bytes => STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok().map(Self::from),
                    Form::Duration => time::parse_spoken_duration(text).map(Self::Duration),
                    Form::Date => Timestamp::parse_date(text).map(Self::Timestamp),
                    Form::DateTime => Timestamp::parse(&text.to_ascii_uppercase()).map(Self::Timestamp),
                    _ => None,
                }
            }
            _ => None,
        };
        value.ok_or_else(|| EvalError::new("invalid data: a value does not have the type or format that is declared"))
    }

    /// An optional, for a variable that was declared as one.
    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    /// The value, if it is a `bool`.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    /// The value, if it is a `string`.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The items, if it is a list whose items can all be read.
    pub fn items(&self) -> Option<Vec<Self>> {
        if let Self::List(list) = self { list.to_vec(&mut Meter::default()).ok() } else { None }
    }

    pub(crate) fn as_opaque(&self) -> Option<&Opaque> {
        if let Self::Opaque(opaque) = self { Some(opaque) } else { None }
    }

    /// An optional that an expression has built.
    pub(crate) fn wrap(value: Option<Self>) -> Outcome<Self> {
        depth_around(&value).map(|_| Self::optional(value))
    }

    /// A new string, counted as work.
    pub(crate) fn copy(text: &str, meter: &mut Meter) -> Outcome<Self> {
        meter.work(16 + text.len()).map(|()| Self::String(Text::Shared(text.into())))
    }

    /// What `type()` gives.
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Type(_) => "type",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Opaque(opaque) => match **opaque {
                Opaque::Url(_) => "kubernetes.URL",
                Opaque::Ip(_) => "net.IP",
                Opaque::Cidr(_) => "net.CIDR",
                Opaque::Quantity(_) => "kubernetes.Quantity",
                Opaque::Semver(_) => "kubernetes.Semver",
                Opaque::Format(_) => "kubernetes.NamedFormat",
                Opaque::Check(_) => "kubernetes.authorization.Authorizer",
                Opaque::Decision(_) => "kubernetes.authorization.Decision",
                Opaque::Variables => "kubernetes.variables",
                Opaque::Omitted => "omit",
            },
        }
    }

    /// How many built values are nested here. JSON has its own limit.
    fn depth(&self) -> usize {
        match self {
            Self::List(List::Built(built)) => built.depth,
            Self::Map(Map::Built(built, _)) => built.depth,
            Self::Optional(Some(inner)) => 1 + inner.depth(),
            _ => 0,
        }
    }
}

/// The depth of a value that holds `parts`. Comparing and dropping recurse, so it has a limit.
fn depth_around<'v, 'a: 'v>(parts: impl IntoIterator<Item = &'v Value<'a>>) -> Outcome<usize> {
    let depth = 1 + parts.into_iter().map(Value::depth).max().unwrap_or(0);
    if depth > MAX_DEPTH {
        Err(EvalError::Failed(format!("a value nests at most {MAX_DEPTH} deep")))
    } else {
        Ok(depth)
    }
}

/// `number` as an integer, if that loses nothing.
pub(crate) fn whole(number: f64) -> Option<i64> {
    i64::try_from(number as i128).ok().filter(|_| number.fract() == 0.0)
}

/// JSON as a `dyn` variable.
impl<'a> From<&'a Json> for Value<'a> {
    fn from(json: &'a Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => {
                number.as_i64().map(Self::Int).or(number.as_f64().map(Self::Double)).unwrap_or(Self::Null)
            }
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::List(List::Json(items, &DYN)),
            Json::Object(fields) => Self::Map(Map::Json(fields, &DYN)),
        }
    }
}

impl<'a> From<&'a Literal> for Value<'a> {
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::String(text) => text.as_str().into(),
            Literal::Bytes(bytes) => Self::Bytes(bytes.as_slice().into()),
            Literal::Type(name) => Self::Type(name),
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::String(Text::Borrowed(text))
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl From<Opaque> for Value<'_> {
    fn from(opaque: Opaque) -> Self {
        Self::Opaque(opaque.into())
    }
}
