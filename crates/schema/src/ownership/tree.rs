//! Typed and untyped values, both seen as the JSON that they stand for.

use std::cmp::Ordering;
use std::convert::Infallible;

use serde_json::Value;
use setpoint_api::Object;
use setpoint_api::reflect::{Struct, View};
use setpoint_api::table::{Container, Field, Form};

use super::step::Number;

/// One field in two states of an object, in either of which it may be absent.
pub(super) type Pair<'a> = (Option<View<'a>>, Option<View<'a>>);

type Visit<'a, 'v, E> = &'v mut dyn FnMut(&'a str, Pair<'a>) -> Result<(), E>;

pub(super) fn is_object(view: View) -> bool {
    match view {
        View::Struct(value) => value.facts().form == Form::Object,
        _ => matches!(view, View::Map(_) | View::Any(Value::Object(_))),
    }
}

pub(super) fn is_list(view: View) -> bool {
    matches!(view, View::List(_) | View::Any(Value::Array(_)))
}

pub(super) fn is_container(view: View) -> bool {
    is_object(view) || is_list(view)
}

pub(super) fn is_null(view: View) -> bool {
    matches!(view, View::Nil | View::Any(Value::Null))
}

/// None for what is no list.
pub(super) fn items(list: View<'_>) -> impl Iterator<Item = View<'_>> {
    (0..).map_while(move |index| match list {
        View::List(list) if index < list.len() => Some(list.item(index).view()),
        View::Any(Value::Array(items)) => items.get(index).map(View::Any),
        _ => None,
    })
}

pub(super) fn field<'a>(object: View<'a>, name: &str) -> Option<View<'a>> {
    match object {
        View::Struct(value) => {
            value.facts().fields.iter().enumerate().find_map(|(index, facts)| match facts.container {
                Container::Inline => field(value.field(index).view(), name),
                _ => (facts.name == name).then(|| written(value, index, facts))?,
            })
        }
        View::Map(map) => map.value(name).map(|value| value.view()),
        View::Any(value) => value.get(name).map(View::Any),
        _ => None,
    }
}

/// A struct's field, unless JSON leaves it out.
fn written<'a>(of: &'a dyn Struct, index: usize, facts: &Field) -> Option<View<'a>> {
    let view = of.field(index).view();
    let is_omitted = match view {
        View::Nil => facts.omit_empty || facts.omit_zero,
        _ if facts.container == Container::Pointer => false,
        View::Time(time) => facts.omit_zero && time.is_unset(),
        View::Bool(false) | View::Int32(0) | View::Int64(0) | View::String("") | View::Bytes([]) => facts.omit_empty,
        View::List(list) => facts.omit_empty && list.is_empty(),
        View::Map(map) => facts.omit_empty && map.is_empty(),
        _ => false,
    };
    (!is_omitted).then_some(view)
}

/// Visits each field that either object has. Both must be of one type, or both untyped.
pub(super) fn each_field<'a, E>(objects: Pair<'a>, visit: Visit<'a, '_, E>) -> Result<(), E> {
    let as_struct = |view| if let Some(View::Struct(value)) = view { Some(value) } else { None };
    let (old, new) = (as_struct(objects.0), as_struct(objects.1));
    let Some(facts) = old.or(new).map(|value| value.facts()) else { return each_entry(objects, visit) };
    let filled = |side: Option<&dyn Struct>| side.map(Struct::filled).unwrap_or_default();
    for (index, facts) in (filled(old) | filled(new)).map(|index| (index, &facts.fields[index])) {
        if facts.container == Container::Inline {
            let inner = |value: &'a dyn Struct| value.field(index).view();
            each_field((old.map(inner), new.map(inner)), visit)?;
            continue;
        }
        match (old.and_then(|it| written(it, index, facts)), new.and_then(|it| written(it, index, facts))) {
            (None, None) => {}
            pair => visit(facts.name, pair)?,
        }
    }
    Ok(())
}

fn each_entry<'a, E>((old, new): Pair<'a>, visit: Visit<'a, '_, E>) -> Result<(), E> {
    let (mut old, mut new) = (entries(old).peekable(), entries(new).peekable());
    loop {
        let (name, order) = match (old.peek(), new.peek()) {
            (Some((ours, _)), Some((theirs, _))) => (*ours.min(theirs), ours.cmp(theirs)),
            (Some((name, _)), None) => (*name, Ordering::Less),
            (None, Some((name, _))) => (*name, Ordering::Greater),
            (None, None) => return Ok(()),
        };
        let (old, new) = (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge()));
        visit(name, (old.map(|(_, value)| value), new.map(|(_, value)| value)))?;
    }
}

/// Sorted by key.
fn entries(map: Option<View<'_>>) -> impl Iterator<Item = (&str, View<'_>)> {
    let (typed, untyped) = match map {
        Some(View::Map(map)) => (Some(map.entries()), None),
        Some(View::Any(Value::Object(map))) => (None, Some(map)),
        _ => (None, None),
    };
    let untyped = untyped.into_iter().flatten().map(|(key, value)| (key.as_str(), View::Any(value)));
    typed.into_iter().flatten().map(|(key, value)| (key, value.view())).chain(untyped)
}

/// Whether two values of one type are the same in JSON.
pub(super) fn same(old: View, new: View) -> bool {
    match (old, new) {
        (View::Nil, View::Nil) => true,
        (View::Bool(old), View::Bool(new)) => old == new,
        (View::Int32(old), View::Int32(new)) => old == new,
        (View::Int64(old), View::Int64(new)) => old == new,
        (View::Double(old), View::Double(new)) => old == new,
        (View::String(old), View::String(new)) => old == new,
        (View::Bytes(old), View::Bytes(new)) => old == new,
        (View::Time(old), View::Time(new)) => old == new,
        (View::MicroTime(old), View::MicroTime(new)) => old == new,
        (View::Quantity(old), View::Quantity(new)) => old == new,
        (View::IntOrString(old), View::IntOrString(new)) => old == new,
        (View::Raw(old), View::Raw(new)) => old == new || same_text(old.as_str(), new.as_str()),
        (View::Any(old), View::Any(new)) => same_value(old, new),
        (View::List(ours), View::List(theirs)) => {
            ours.len() == theirs.len() && items(old).zip(items(new)).all(|(old, new)| same(old, new))
        }
        (View::Struct(_), View::Struct(_)) | (View::Map(_), View::Map(_)) => {
            each_field((Some(old), Some(new)), &mut |_, pair| same_pair(pair).then_some(()).ok_or(())).is_ok()
        }
        _ => false,
    }
}

pub(super) fn same_pair(pair: Pair) -> bool {
    matches!(pair, (Some(old), Some(new)) if same(old, new))
}

fn same_text(old: &str, new: &str) -> bool {
    matches!((serde_json::from_str(old), serde_json::from_str(new)), (Ok(old), Ok(new)) if same_value(&old, &new))
}

fn same_value(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Number(old), Value::Number(new)) => Number::of(old) == Number::of(new),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same_value(old, new))
        }
        (Value::Object(old), Value::Object(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| old.0 == new.0 && same_value(old.1, new.1))
        }
        _ => old == new,
    }
}

/// `object` as a tree. Its `managedFields` are most of its size, and take no part in a merge.
pub fn without_managed_fields(object: &dyn Object) -> Value {
    fn copy(object: View, in_metadata: bool) -> Value {
        let mut entries = serde_json::Map::new();
        let Ok(()) = each_field::<Infallible>((None, Some(object)), &mut |name, (_, value)| {
            let value = match (name, in_metadata, value) {
                ("managedFields", true, _) => return Ok(()),
                ("metadata", false, Some(metadata)) => copy(metadata, true),
                _ => serde_json::to_value(value).unwrap_or_default(),
            };
            entries.insert(name.into(), value);
            Ok(())
        });
        entries.into()
    }
    copy(object.view(), false)
}
