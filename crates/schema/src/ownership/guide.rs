//! What a schema says about how a value divides among owners.

use serde_json::Value;
use setpoint_api::reflect::View;
use setpoint_api::table::Form;

use super::step::{Literal, Step};
use super::tree;
use crate::Schema;
use crate::schema::{ListType, MapType, Shape};

/// Whatever lies deeper is owned whole, so that a set of paths always fits into a raw JSON value.
const MAX_DEPTH: usize = 90;
/// A longer default does not stand in for a missing key, since it would be repeated for every item.
const MAX_DEFAULT_KEY_BYTES: usize = 256;

/// A place in a schema.
#[derive(Clone, Copy)]
pub(super) struct Guide<'a> {
    /// As the enclosing type declares it.
    declared: &'a Schema,
    /// The built-in type that it refers to, or else the same.
    pub(super) own: &'a Schema,
    depth: usize,
}

/// How a value divides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Division {
    /// It has one owner, or several who agree on all of it.
    Whole,
    Fields,
    Items,
}

/// A list's item that cannot be told from the others.
#[derive(Debug, thiserror::Error)]
pub(super) enum Nameless {
    #[error("an item of a list with keys must be an object that has at least one of them")]
    NoKeys,
    #[error("an item of a set must be a string, a number or a boolean")]
    NotScalar,
}

impl<'a> Guide<'a> {
    pub(super) fn new(schema: &'a Schema) -> Self {
        Self::at(schema, 0)
    }

    fn at(declared: &'a Schema, depth: usize) -> Self {
        let own = if let Shape::BuiltIn(facts) = declared.shape { Schema::of(facts) } else { declared };
        Self { declared, own, depth }
    }

    pub(super) fn field(self, name: &str) -> Self {
        Self::at(self.own.field(name), self.depth + 1)
    }

    pub(super) fn item(self) -> Self {
        Self::at(self.own.item(), self.depth + 1)
    }

    pub(super) fn under(self, step: &Step) -> Self {
        if let Step::Field(name) = step { self.field(name) } else { self.item() }
    }

    /// Whether `step` leads to a struct's field, and not to a map's entry or a list's item.
    pub(super) fn declares(self, step: &Step) -> bool {
        matches!((&self.own.shape, step), (Shape::Object(object), Step::Field(name)) if object.fields.contains_key(&**name))
    }

    /// Whether it is a time, a quantity or raw JSON: something that its type alone can read.
    pub(super) fn is_opaque(self) -> bool {
        matches!(self.declared.shape, Shape::BuiltIn(facts) if facts.form != Form::Object)
    }

    /// How the values that the schema expects divide.
    pub(super) fn division(self) -> Division {
        match (&self.own.shape, &self.declared.list_type, self.declared.map_type.or(self.own.map_type)) {
            _ if self.depth >= MAX_DEPTH || self.is_opaque() => Division::Whole,
            (Shape::List(_), Some(ListType::Set | ListType::Map(_)), _) => Division::Items,
            (Shape::List(_) | Shape::Scalar(_), ..) | (.., Some(MapType::Atomic)) => Division::Whole,
            _ => Division::Fields,
        }
    }

    /// How `value` divides. One that is not what the schema expects does not.
    pub(super) fn division_of(self, value: View) -> Division {
        match self.division() {
            Division::Fields if tree::is_object(value) => Division::Fields,
            Division::Items if tree::is_list(value) => Division::Items,
            _ => Division::Whole,
        }
    }

    /// The items of `list`, each with the step that leads to it.
    pub(super) fn items(self, list: View<'a>) -> Result<Vec<(Step<'a>, View<'a>)>, Nameless> {
        let of_item = self.item();
        tree::items(list).map(|item| Ok((self.identify(of_item, item)?, item))).collect()
    }

    pub(super) fn identify(self, of_item: Self, item: View<'a>) -> Result<Step<'a>, Nameless> {
        let Some(ListType::Map(names)) = &self.declared.list_type else {
            let is_scalar = !tree::is_container(item) && !matches!(item, View::Any(Value::Null));
            return if is_scalar { Ok(Step::Value(Literal::of(item))) } else { Err(Nameless::NotScalar) };
        };
        let default = |name| of_item.own.field(name).default.as_ref().filter(|it| is_short(it)).map(View::Any);
        let value = |name| tree::field(item, name).or_else(|| default(name)).map(Literal::of);
        let mut keys = Vec::with_capacity(names.len());
        keys.extend(names.iter().filter_map(|name| Some((name.as_ref().into(), value(name)?))));
        keys.sort_unstable();
        if keys.is_empty() || !tree::is_object(item) { Err(Nameless::NoKeys) } else { Ok(Step::Key(keys)) }
    }
}

fn is_short(default: &Value) -> bool {
    default.as_str().map_or(!tree::is_container(View::Any(default)), |text| text.len() <= MAX_DEFAULT_KEY_BYTES)
}
