//! Lists, and lists as sets.

use std::cmp::Ordering;

use super::{index, operators};
use crate::Type;
use crate::Value::{self, Bool, Int};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::List;

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let (list, rest) = match arguments {
        [Int(count)] if name == "lists.range" => {
            meter.values(usize::try_from(*count).unwrap_or(0))?;
            return Value::list((0..*count).map(Int).collect());
        }
        [Value::List(list), rest @ ..] => (list, rest),
        _ => return Err(EvalError::NoOverload),
    };
    match (name, rest) {
        ("indexOf", [item]) => list.find(item, 0..list.len(), meter).map(index),
        ("lastIndexOf", [item]) => list.find(item, (0..list.len()).rev(), meter).map(index),
        ("sets.contains", [Value::List(other)]) => Ok(Bool(!has_any(list, other, false, meter)?)),
        ("sets.intersects", [Value::List(other)]) => has_any(list, other, true, meter).map(Bool),
        ("sets.equivalent", [Value::List(other)]) => {
            Ok(Bool(!has_any(list, other, false, meter)? && !has_any(other, list, false, meter)?))
        }
        ("slice", &[Int(start), Int(end)]) => {
            let range = usize::try_from(start).ok().zip(usize::try_from(end).ok());
            let items = list.to_vec(meter)?;
            let slice = range.and_then(|(start, end)| items.get(start..end));
            Value::list(slice.ok_or_else(|| EvalError::new("the slice is out of range"))?.to_vec())
        }
        ("flatten", []) => flatten(list, 1, meter).and_then(Value::list),
        ("flatten", &[Int(levels @ 0..)]) => flatten(list, levels, meter).and_then(Value::list),
        ("flatten", [Int(_)]) => Err(EvalError::new("the number of levels is negative")),
        (_, []) => over_items(name, list.to_vec(meter)?, meter),
        _ => Err(EvalError::NoOverload),
    }
}

fn over_items<'a>(name: &str, items: Vec<Value<'a>>, meter: &mut Meter) -> Outcome<Value<'a>> {
    meter.scan(items.iter().map(Value::weight).sum())?;
    match name {
        "reverse" => Value::list(items.into_iter().rev().collect()),
        "sort" => sort_by_key(items.into_iter().map(|item| (item.clone(), item)).collect(), meter),
        "isSorted" => {
            let mut orders = items.iter().zip(items.iter().skip(1)).map(|(left, right)| left.compare(right));
            orders.try_fold(true, |sorted, order| Ok(sorted && order?.is_le())).map(Bool)
        }
        "sum" => {
            let mut items = items.into_iter();
            let first = items.next().unwrap_or(Int(0));
            items.try_fold(first, |sum, item| operators::arithmetic("+", &sum, &item))
        }
        "min" | "max" => {
            let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let mut items = items.into_iter();
            let first = items.next().ok_or_else(|| EvalError::Failed(format!("an empty list has no {name}")))?;
            items.try_fold(first, |best, item| Ok(if item.compare(&best)? == better { item } else { best }))
        }
        "distinct" => {
            let mut kept = Vec::new();
            'items: for item in items {
                for earlier in &kept {
                    if item.equals(earlier, meter)? {
                        continue 'items;
                    }
                }
                kept.push(item);
            }
            Value::list(kept)
        }
        _ => Err(EvalError::NoOverload),
    }
}

/// The sum of nothing, whose type only the checker knows.
pub(super) fn empty_sum<'a>(list: &Type) -> Value<'a> {
    match list {
        Type::List(item) if **item == Type::Uint => Value::Uint(0),
        Type::List(item) if **item == Type::Double => Value::Double(0.0),
        Type::List(item) if **item == Type::Duration => Value::Duration(0),
        _ => Int(0),
    }
}

/// Whether any item of `other` is in `list`, or if `inside` is not set, whether any is outside it.
fn has_any<'a>(list: &List<'a>, other: &List<'a>, inside: bool, meter: &mut Meter) -> Outcome<bool> {
    for index in 0..other.len() {
        if list.contains(&other.get(index, meter)?, meter)? == inside {
            return Ok(true);
        }
    }
    Ok(false)
}

fn flatten<'a>(list: &List<'a>, levels: i64, meter: &mut Meter) -> Outcome<Vec<Value<'a>>> {
    let mut flat = Vec::new();
    for item in list.to_vec(meter)? {
        match item {
            Value::List(inner) if levels > 0 => flat.extend(flatten(&inner, levels - 1, meter)?),
            item => flat.push(item),
        }
    }
    Ok(flat)
}

/// A list of the first of each pair, in the order of the second.
pub(crate) fn sort_by_key<'a>(mut pairs: Vec<(Value<'a>, Value<'a>)>, meter: &mut Meter) -> Outcome<Value<'a>> {
    for (_, key) in &pairs {
        meter.scan((8 + key.weight()).saturating_mul(pairs.len().ilog2() as usize))?;
        // Keys that all compare with one of them have a total order, which sorting relies on.
        key.compare(&pairs[0].1)?;
    }
    pairs.sort_by(|(_, left), (_, right)| left.compare(right).unwrap_or(Ordering::Equal));
    Value::list(pairs.into_iter().map(|(item, _)| item).collect())
}
