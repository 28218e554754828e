//! Dropping what a definition's schema does not know.

use serde_json::{Number, Value};
use setpoint_api::json::{self, Stray, StrayKind};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::reflect::{self, Room};
use setpoint_api::{Map, Untyped};

use super::RESOURCE_FIELDS;
use crate::Schema;
use crate::schema::{Object, Shape};

/// At most this many unknown fields are reported.
const MAX_STRAYS: usize = 100;

/// An embedded object's `apiVersion`, `kind` or `metadata` has the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct Malformed {
    path: String,
    cause: String,
}

impl Schema {
    /// Drops unknown fields, and nulls that are neither allowed nor have a default. Gives the first 100 unknown fields.
    ///
    /// Pruning is complete even after an error, which drops the malformed field.
    pub fn prune(&self, object: &mut Untyped) -> Result<Vec<Stray>, Malformed> {
        let (mut pruner, content): (_, &mut Map<Value>) = (Pruner::default(), &mut object.content);
        content.values_mut().for_each(normalize_numbers);
        content.retain(|key, value| pruner.keeps(self.as_object(), self.preserves, key, value, None));
        pruner.finish()
    }

    /// [`Self::prune`] for a part of an object.
    pub fn prune_value(&self, value: &mut Value) -> Result<Vec<Stray>, Malformed> {
        let mut pruner = Pruner::default();
        pruner.visit(self, false, value, None);
        pruner.finish()
    }

    pub(super) fn as_object(&self) -> Option<&Object> {
        if let Shape::Object(object) = &self.shape { Some(object) } else { None }
    }
}

/// Makes each number what Go writes after reading it: `1.0` is `1`, and beyond 64 signed bits there are only doubles.
pub fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => {
            let Some(double) = number.as_f64().filter(|double| double.fract() == 0.0 && double.abs() < 1e20) else {
                return;
            };
            let digits = double.to_string();
            let whole = digits.parse::<i64>().map(Number::from).or_else(|_| digits.parse::<u64>().map(Number::from));
            *value = whole.map_or_else(|_| double.into(), Value::Number);
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

/// The way to a value, which is spelled out only for a report.
struct Path<'a> {
    parent: Option<&'a Path<'a>>,
    step: Step<'a>,
}

enum Step<'a> {
    Field(&'a str),
    Index(usize),
}

impl std::fmt::Display for Path<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.parent.map_or(Ok(()), |parent| parent.fmt(formatter))?;
        match self.step {
            Step::Field(name) if self.parent.is_none() => formatter.write_str(name),
            Step::Field(name) => write!(formatter, ".{name}"),
            Step::Index(index) => write!(formatter, "[{index}]"),
        }
    }
}

#[derive(Default)]
struct Pruner {
    strays: Vec<Stray>,
    malformed: Option<Malformed>,
}

impl Pruner {
    fn finish(self) -> Result<Vec<Stray>, Malformed> {
        self.malformed.map_or(Ok(self.strays), Err)
    }

    /// A list that preserves unknown fields does so for its items: `inherited`.
    fn visit(&mut self, schema: &Schema, inherited: bool, value: &mut Value, path: Option<&Path>) {
        let preserves = inherited || schema.preserves;
        match value {
            _ if preserves && matches!(schema.shape, Shape::Any) => {}
            Value::Object(fields) => {
                fields.retain(|key, value| self.keeps(schema.as_object(), preserves, key, value, path))
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.visit(schema.item(), preserves, item, Some(&Path { parent: path, step: Step::Index(index) }));
                }
            }
            _ => {}
        }
    }

    /// Prunes one field of an object, and tells whether the field itself stays.
    fn keeps(
        &mut self,
        object: Option<&Object>,
        preserves: bool,
        key: &str,
        value: &mut Value,
        parent: Option<&Path>,
    ) -> bool {
        let path = Path { parent, step: Step::Field(key) };
        let Some(schema) = object.and_then(|object| object.declared(key)) else {
            if !preserves {
                self.report(|| path.to_string());
            }
            return preserves;
        };
        if value.is_null() && schema.refuses_null {
            return schema.default.is_some();
        }
        if object.is_some_and(|object| object.declared_metadata.is_some()) && RESOURCE_FIELDS.contains(&key) {
            let Err(cause) = self.coerce(key, value, &path) else { return true };
            self.malformed.get_or_insert_with(|| Malformed { path: path.to_string(), cause });
            return false;
        }
        self.visit(schema, false, value, Some(&path));
        true
    }

    /// Gives a field that all API objects have the form that it has in built-in ones.
    fn coerce(&mut self, key: &str, value: &mut Value, path: &Path) -> Result<(), String> {
        if key != "metadata" {
            return if value.is_string() { Ok(()) } else { Err("must be a string".into()) };
        }
        let mut metadata = ObjectMeta::default();
        for stray in json::decode_value(value, &mut metadata, Room::REQUEST).map_err(|cause| cause.to_string())? {
            self.report(|| format!("{path}.{}", stray.path));
        }
        reflect::normalize(&mut metadata);
        *value = json::to_value(&metadata);
        Ok(())
    }

    fn report(&mut self, path: impl FnOnce() -> String) {
        if self.strays.len() < MAX_STRAYS {
            self.strays.push(Stray { kind: StrayKind::Unknown, path: path() });
        }
    }
}
