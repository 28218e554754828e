//! Filling in the defaults of a definition's schema.

use serde_json::Value;
use setpoint_api::Untyped;

use crate::Schema;
use crate::schema::{Object, Shape};

/// Defaults add about this many bytes of JSON to one object at most, which is more than can be stored. A large default
/// for the items of a long list could otherwise take all memory.
const MAX_ADDED_BYTES: usize = 8 << 20;

impl Schema {
    /// Fills in each field that is missing, or null without being nullable, and has a default.
    pub fn apply_defaults(&self, object: &mut Untyped) {
        let Some(shape) = self.as_object() else { return };
        let mut filler = Filler { room: MAX_ADDED_BYTES };
        // An `Untyped` has these apart from its content.
        for (name, field) in shape.defaulted().filter(|(name, _)| !super::RESOURCE_FIELDS.contains(name)) {
            if !object.content.contains_key(name) {
                object.content.extend(filler.default_of(field).map(|default| (name.into(), default)));
            }
        }
        filler.visit_fields(shape, object.content.iter_mut());
    }
}

impl Object {
    fn defaulted(&self) -> impl Iterator<Item = (&str, &Schema)> {
        let metadata = self.declared_metadata.as_deref().map(|metadata| ("metadata", metadata));
        let fields = self.fields.iter().map(|(name, field)| (name.as_ref(), &**field));
        fields.chain(metadata).filter(|(_, field)| field.default.is_some())
    }
}

struct Filler {
    room: usize,
}

impl Filler {
    fn visit(&mut self, schema: &Schema, value: &mut Value) {
        if value.is_null() && schema.refuses_null {
            *value = self.default_of(schema).unwrap_or_default();
        }
        match (&schema.shape, value) {
            (Shape::Object(shape), Value::Object(fields)) => {
                for (name, field) in shape.defaulted() {
                    if !fields.contains_key(name) {
                        fields.extend(self.default_of(field).map(|default| (name.into(), default)));
                    }
                }
                self.visit_fields(shape, fields.iter_mut());
            }
            (Shape::List(item), Value::Array(items)) => items.iter_mut().for_each(|value| self.visit(item, value)),
            _ => {}
        }
    }

    fn visit_fields<'a>(&mut self, shape: &Object, fields: impl Iterator<Item = (&'a String, &'a mut Value)>) {
        for (name, value) in fields {
            if let Some(field) = shape.declared(name) {
                self.visit(field, value);
            }
        }
    }

    fn default_of(&mut self, schema: &Schema) -> Option<Value> {
        let default = schema.default.as_ref().filter(|_| self.room > 0)?;
        self.room = self.room.saturating_sub(least_length(default));
        Some(default.clone())
    }
}

/// Its JSON, with the comma after it, is no shorter than this.
fn least_length(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 3,
        Value::Array(items) => items.iter().map(least_length).sum::<usize>() + 2,
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| key.len() + 3 + least_length(value)).sum::<usize>() + 2
        }
        _ => 2,
    }
}
