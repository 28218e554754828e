//! An applied configuration: whether it fits its schema, and which fields it names.

use serde_json::Value;
use setpoint_api::json::Stray;
use setpoint_api::reflect::View;

use super::guide::{Division, Guide, Nameless};
use super::set::FieldSet;
use super::step::Step;
use crate::custom::normalize_numbers;
use crate::patch::parse::parse;
use crate::schema::Shape;
use crate::yaml;

/// Reads the body of an apply, and gives the first 100 keys that it repeats. JSON is tried first, since YAML 1.1 lacks
/// some of its escapes.
pub fn read_config(body: &[u8]) -> Result<(Value, Vec<Stray>), String> {
    let (mut config, repeats) = match parse(body) {
        Ok(parsed) => parsed,
        Err(_) => parse(&yaml::to_json(body).map_err(|cause| cause.to_string())?).map_err(|cause| cause.to_string())?,
    };
    normalize_numbers(&mut config);
    Ok((config, repeats))
}

/// The first place at which a configuration does not fit its schema.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {why}")]
pub(super) struct Misfit {
    path: String,
    why: String,
}

impl Misfit {
    fn new(why: impl ToString) -> Self {
        Self { path: String::new(), why: why.to_string() }
    }

    fn within(mut self, step: &Step) -> Self {
        self.path.insert_str(0, &step.to_string());
        self
    }
}

/// Null fits anywhere but in a list with keys or a set.
pub(super) fn check(value: &Value, guide: Guide) -> Result<(), Misfit> {
    let expected = |what: &str| Err(Misfit::new(format_args!("expected {what}, got {}", type_name(value))));
    match (&guide.own.shape, value) {
        (_, Value::Null) | (Shape::Any, _) => Ok(()),
        (Shape::Scalar(types), _) => {
            // Whether a number is whole, and what a string with a format holds, is for decoding to judge.
            let is_loose = types.len() > 1 || guide.own.format.as_ref().is_some_and(|format| format != "byte");
            let fits = |name: &&str| match *name {
                "string" if is_loose => !value.is_array() && !value.is_object(),
                "integer" => value.is_number(),
                _ => *name == type_name(value),
            };
            if types.iter().any(fits) { Ok(()) } else { expected(&types.join(" or ")) }
        }
        _ if guide.is_opaque() => Ok(()),
        (Shape::List(_), Value::Array(items)) => check_items(value, items, guide),
        (Shape::List(_), _) => expected("list"),
        (Shape::Object(object), Value::Object(entries)) => entries.iter().try_for_each(|(name, value)| {
            let is_known = object.others.is_some() || object.fields.is_empty() || object.fields.contains_key(&**name);
            // Clients match on this phrase.
            let checked = if is_known {
                check(value, guide.field(name))
            } else {
                Err(Misfit::new("field not declared in schema"))
            };
            checked.map_err(|misfit| misfit.within(&Step::field(name)))
        }),
        _ => expected("object"),
    }
}

fn check_items(list: &Value, items: &[Value], guide: Guide) -> Result<(), Misfit> {
    let of_item = guide.item();
    if guide.division() != Division::Items {
        let mut numbered = (0..).zip(items);
        return numbered.try_for_each(|(at, item)| check(item, of_item).map_err(|it| it.within(&Step::Index(at))));
    }
    let mut named = guide.items(View::Any(list)).map_err(Misfit::new)?;
    for ((step, _), item) in named.iter().zip(items) {
        check(item, of_item).map_err(|misfit| misfit.within(step))?;
    }
    named.sort_by(|first, second| first.0.cmp(&second.0));
    match named.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Misfit::new(format_args!("duplicate entries for key {}", pair[0].0))),
        None => Ok(()),
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "object",
    }
}

/// What whoever applies `value` owns. A struct's field that only leads to other fields is not among it.
pub(super) fn named_fields<'a>(value: &'a Value, guide: Guide<'a>) -> Result<FieldSet<'a>, Nameless> {
    let mut set = FieldSet::default();
    match (guide.division_of(View::Any(value)), value) {
        (Division::Fields, Value::Object(entries)) => {
            set.is_member = entries.is_empty();
            for (name, value) in entries {
                let (step, is_plain) = (Step::field(name), !value.is_object() && !value.is_array());
                let mut child = if is_plain { FieldSet::MEMBER } else { named_fields(value, guide.field(name))? };
                child.is_member = child.is_member || !guide.declares(&step);
                set.push(step, child);
            }
        }
        (Division::Items, Value::Array(items)) => {
            let of_item = guide.item();
            for item in items {
                let child = FieldSet { is_member: true, ..named_fields(item, of_item)? };
                set.push(guide.identify(of_item, View::Any(item))?, child);
            }
            set.tidy();
        }
        _ => set.is_member = true,
    }
    Ok(set)
}
