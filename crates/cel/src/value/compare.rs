//! Equality and order.

use std::cmp::Ordering;

use super::collections::places;
use super::{List, Map, Opaque, Value};
use crate::ListKind;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

impl<'a> Value<'a> {
    /// The order of two scalars. Numbers compare across their types, exactly.
    pub(crate) fn compare(&self, other: &Self) -> Outcome<Ordering> {
        let order = match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.partial_cmp(right),
            (Self::String(left), Self::String(right)) => (**left).partial_cmp(&**right),
            (Self::Bytes(left), Self::Bytes(right)) => left.partial_cmp(right),
            (Self::Duration(left), Self::Duration(right)) => left.partial_cmp(right),
            (Self::Timestamp(left), Self::Timestamp(right)) => left.utc.partial_cmp(&right.utc),
            _ => self.number()?.partial_cmp(&other.number()?),
        };
        order.ok_or_else(|| EvalError::new("NaN has no order"))
    }

    /// The nearest double, and then the exact integer to settle a tie.
    fn number(&self) -> Outcome<(f64, i128)> {
        match *self {
            Self::Int(value) => Ok((value as f64, value.into())),
            Self::Uint(value) => Ok((value as f64, value.into())),
            Self::Double(value) => Ok((value, value as i128)),
            _ => Err(EvalError::NoOverload),
        }
    }

    /// The bytes that comparing it may have to read.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Opaque(opaque) => match &**opaque {
                Opaque::Url(url) => url.len(),
                Opaque::Semver(version) => version.len(),
                Opaque::Check(check) => check.len(),
                _ => 0,
            },
            _ => 0,
        }
    }

    /// Values of different types are unequal, apart from numbers.
    pub(crate) fn equals(&self, other: &Self, meter: &mut Meter) -> Outcome<bool> {
        meter.scan(self.weight().min(other.weight()))?;
        Ok(match (self, other) {
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Type(left), Self::Type(right)) => left == right,
            (Self::Opaque(left), Self::Opaque(right)) => left == right,
            (Self::Optional(Some(left)), Self::Optional(Some(right))) => left.equals(right, meter)?,
            (Self::List(left), Self::List(right)) => left.len() == right.len() && same_items(left, right, meter)?,
            (Self::Map(left), Self::Map(right)) => left.len() == right.len() && same_entries(left, right, meter)?,
            _ => self.compare(other) == Ok(Ordering::Equal),
        })
    }

    /// Text that is the same for two items just if a list of this kind takes them for one.
    pub(super) fn identity(&self, kind: &ListKind, meter: &mut Meter) -> Outcome<String> {
        let mut text = String::new();
        match (kind, self) {
            (ListKind::Map(keys), Self::Map(item)) => {
                for key in keys {
                    let key = Self::copy(key, meter)?;
                    item.stored(&key, meter)?.unwrap_or(Self::Null).spell(&mut text, meter)?;
                }
            }
            _ => self.spell(&mut text, meter)?,
        }
        Ok(text)
    }

    fn spell(&self, text: &mut String, meter: &mut Meter) -> Outcome<()> {
        meter.work(32 + 2 * self.weight())?;
        match self {
            Self::List(list) => {
                text.push('[');
                list.to_vec(meter)?.iter().try_for_each(|item| item.spell(text, meter))?;
            }
            Self::Map(map) => {
                text.push('{');
                for (key, value) in map.entries(meter)? {
                    key.spell(text, meter)?;
                    value.spell(text, meter)?;
                }
            }
            Self::Optional(Some(inner)) => {
                text.push('?');
                inner.spell(text, meter)?;
            }
            Self::String(content) => text.extend([&content.len().to_string(), "'", content]),
            Self::Timestamp(time) => text.push_str(&time.utc.to_string()),
            scalar => text.push_str(&format!("{scalar:?}")),
        }
        text.push(';');
        Ok(())
    }
}

fn same_items<'a>(left: &List<'a>, right: &List<'a>, meter: &mut Meter) -> Outcome<bool> {
    let kind = left.kind();
    let places = if matches!(kind, ListKind::Atomic) { None } else { Some(places(&left.to_vec(meter)?, kind, meter)?) };
    for index in 0..right.len() {
        let item = right.get(index, meter)?;
        let place = match &places {
            Some(places) => places.get(&item.identity(kind, meter)?).copied(),
            None => Some(index),
        };
        let Some(place) = place else { return Ok(false) };
        if !left.get(place, meter)?.equals(&item, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn same_entries<'a>(left: &Map<'a>, right: &Map<'a>, meter: &mut Meter) -> Outcome<bool> {
    for (key, value) in left.entries(meter)? {
        let Some(other) = right.stored(&key, meter)? else { return Ok(false) };
        if !value.equals(&other, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}
