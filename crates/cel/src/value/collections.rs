//! Lists and maps, whether borrowed from JSON or built by an expression.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::Value as Json;

use super::{DYN, Value, depth_around};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::{Form, ListKind, Shape};

#[derive(Clone, Debug)]
pub enum List<'a> {
    Json(&'a [Json], &'a Shape),
    Built(Rc<Items<'a>>),
}

#[derive(Debug)]
pub struct Items<'a> {
    values: Vec<Value<'a>>,
    kind: &'a ListKind,
    pub(super) depth: usize,
}

#[derive(Clone, Debug)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Json>, &'a Shape),
    /// If the flag is set, a key that is missing gives an empty map.
    Built(Rc<Entries<'a>>, bool),
}

#[derive(Debug, Default)]
pub struct Entries<'a> {
    values: BTreeMap<Key<'a>, Value<'a>>,
    pub(super) depth: usize,
}

/// A value that has an order. Numbers that are equal are one key, whatever their types.
#[derive(Debug)]
struct Key<'a>(Value<'a>);

fn element(shape: &Shape) -> &Shape {
    shape.element().map_or(&DYN, |element| element)
}

impl<'a> Value<'a> {
    /// A list of `values`, whose room the caller has counted.
    pub(crate) fn list(values: Vec<Self>) -> Outcome<Self> {
        List::build(values, &ListKind::Atomic)
    }
}

impl<'a> List<'a> {
    fn build(values: Vec<Value<'a>>, kind: &'a ListKind) -> Outcome<Value<'a>> {
        Ok(Value::List(Self::Built(Items { depth: depth_around(&values)?, values, kind }.into())))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items, _) => items.len(),
            Self::Built(built) => built.values.len(),
        }
    }

    pub(crate) fn kind(&self) -> &'a ListKind {
        match self {
            Self::Json(_, Shape { form: Form::List(_, kind), .. }) => kind,
            Self::Json(..) => &ListKind::Atomic,
            Self::Built(built) => built.kind,
        }
    }

    pub(crate) fn get(&self, index: usize, meter: &mut Meter) -> Outcome<Value<'a>> {
        meter.work(4)?;
        let item = match self {
            Self::Json(items, shape) => items.get(index).map(|item| Value::read(item, element(shape), meter)),
            Self::Built(built) => built.values.get(index).cloned().map(Ok),
        };
        item.unwrap_or_else(|| Err(EvalError::Failed(format!("index out of bounds: {index}"))))
    }

    pub(crate) fn to_vec(&self, meter: &mut Meter) -> Outcome<Vec<Value<'a>>> {
        meter.values(self.len())?;
        let mut values = Vec::with_capacity(self.len());
        for index in 0..self.len() {
            values.push(self.get(index, meter)?);
        }
        Ok(values)
    }

    /// The first of `indices` at which the item equals `wanted`.
    pub(crate) fn find(
        &self,
        wanted: &Value<'a>,
        indices: impl Iterator<Item = usize>,
        meter: &mut Meter,
    ) -> Outcome<Option<usize>> {
        for index in indices {
            if wanted.equals(&self.get(index, meter)?, meter)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub(crate) fn contains(&self, wanted: &Value<'a>, meter: &mut Meter) -> Outcome<bool> {
        Ok(self.find(wanted, 0..self.len(), meter)?.is_some())
    }

    /// `self + other`. In a set or a map list, an item that is there already is replaced in its place.
    pub(crate) fn concatenate(&self, other: &Self, meter: &mut Meter) -> Outcome<Value<'a>> {
        let (kind, mut values, added) = (self.kind(), self.to_vec(meter)?, other.to_vec(meter)?);
        if matches!(kind, ListKind::Atomic) {
            values.extend(added);
            return Self::build(values, kind);
        }
        let mut places = places(&values, kind, meter)?;
        for item in added {
            match *places.entry(item.identity(kind, meter)?).or_insert(values.len()) {
                place if place < values.len() => values[place] = item,
                _ => values.push(item),
            }
        }
        Self::build(values, kind)
    }
}

/// Where each item of a set or a map list is.
pub(super) fn places(items: &[Value<'_>], kind: &ListKind, meter: &mut Meter) -> Outcome<HashMap<String, usize>> {
    items.iter().enumerate().map(|(place, item)| Ok((item.identity(kind, meter)?, place))).collect()
}

impl<'a> Map<'a> {
    pub(crate) fn with_empty_default(self) -> Self {
        if let Self::Built(entries, _) = self { Self::Built(entries, true) } else { self }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(fields, _) => fields.len(),
            Self::Built(built, _) => built.values.len(),
        }
    }

    pub(crate) fn get(&self, key: &Value<'a>, meter: &mut Meter) -> Outcome<Option<Value<'a>>> {
        meter.scan(key.as_str().map_or(0, str::len))?;
        let found = match (self, key.as_str()) {
            (Self::Built(built, defaults), _) => {
                let found = Key::new(key.clone()).ok().and_then(|key| built.values.get(&key).cloned());
                return Ok(found.or_else(|| defaults.then(|| Value::Map(Self::Built(Rc::default(), false)))));
            }
            (Self::Json(..), None) => None,
            (Self::Json(fields, shape), Some(name)) if shape.is_open() && shape.field(name).is_none() => {
                fields.get(name).map(|json| (json, &DYN))
            }
            // In an object, a field that is null counts as absent.
            (Self::Json(fields, shape @ Shape { form: Form::Object(_), .. }), Some(name)) => shape
                .field(name)
                .and_then(|field| Some((fields.get(&field.property).filter(|json| !json.is_null())?, &*field.shape))),
            (Self::Json(fields, shape), Some(key)) => fields.get(key).map(|json| (json, element(shape))),
        };
        found.map(|(json, shape)| Value::read(json, shape, meter)).transpose()
    }

    /// What is stored under `key`, which for an object is a JSON name, whether or not expressions can see it.
    pub(super) fn stored(&self, key: &Value<'a>, meter: &mut Meter) -> Outcome<Option<Value<'a>>> {
        match (self, key.as_str()) {
            (Self::Json(fields, shape), Some(name)) => {
                fields.get(name).map(|json| part(shape, name, json, meter)).transpose()
            }
            _ => self.get(key, meter),
        }
    }

    /// The keys and values, in the order of the keys.
    pub(crate) fn entries(&self, meter: &mut Meter) -> Outcome<Vec<(Value<'a>, Value<'a>)>> {
        meter.values(self.len())?;
        match self {
            Self::Json(fields, shape) => {
                fields.iter().map(|(name, json)| Ok((name.as_str().into(), part(shape, name, json, meter)?))).collect()
            }
            Self::Built(built, _) => {
                Ok(built.values.iter().map(|(key, value)| (key.0.clone(), value.clone())).collect())
            }
        }
    }
}

fn part<'a>(shape: &'a Shape, name: &str, json: &'a Json, meter: &mut Meter) -> Outcome<Value<'a>> {
    meter.scan(name.len())?;
    Value::read(json, shape.property(name).map_or(element(shape), |declared| declared), meter)
}

impl<'a> Entries<'a> {
    /// Returns whether the key is new.
    pub(crate) fn insert(&mut self, key: Value<'a>, value: Value<'a>, meter: &mut Meter) -> Outcome<bool> {
        // A map's first node has room for eleven entries.
        meter.values(if self.values.is_empty() { 22 } else { 4 })?;
        meter.scan(key.as_str().map_or(0, str::len))?;
        Ok(self.values.insert(Key::new(key)?, value).is_none())
    }

    pub(crate) fn finish(mut self) -> Outcome<Map<'a>> {
        self.depth = depth_around(self.values.values())?;
        Ok(Map::Built(self.into(), false))
    }
}

impl<'a> Key<'a> {
    fn new(value: Value<'a>) -> Outcome<Self> {
        if matches!(value, Value::Bytes(_)) || value.compare(&value).is_err() {
            return Err(EvalError::about("this type cannot be a map's key", value.type_name()));
        }
        Ok(Self(value))
    }
}

impl Ord for Key<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let family = |key: &Self| match key.0 {
            Value::Int(_) | Value::Uint(_) | Value::Double(_) => "number",
            _ => key.0.type_name(),
        };
        self.0.compare(&other.0).unwrap_or_else(|_| family(self).cmp(family(other)))
    }
}

impl PartialOrd for Key<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key<'_> {}
