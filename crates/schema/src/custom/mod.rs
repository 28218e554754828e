//! The schema that a CustomResourceDefinition gives its objects, and what it does to them: pruning and defaults.

mod defaults;
mod prune;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

pub use prune::{Malformed, normalize_numbers};
use setpoint_api::RawJson;
use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::reflect::Struct;

use crate::Schema;
use crate::schema::{ListType, MapType, Name, Object, Shape};

/// The fields that every API object has, whatever its schema says.
pub const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

impl Schema {
    /// The schema of a custom resource, from the `openAPIV3Schema` of its version.
    pub fn of_custom_resource(source: &JSONSchemaProps) -> Self {
        compile(source, true, false)
    }

    /// The schema of a value within a custom resource.
    pub fn of_custom_value(source: &JSONSchemaProps) -> Self {
        compile(source, source.x_kubernetes_embedded_resource, false)
    }
}

/// A `default` or an `enum` entry as objects hold it; `None` for null.
pub fn value_of(raw: &RawJson) -> Option<serde_json::Value> {
    let mut value = serde_json::from_str(raw.as_str()).ok().filter(|_| !raw.is_null())?;
    normalize_numbers(&mut value);
    Some(value)
}

/// Field ownership, unlike pruning, takes unknown fields everywhere below a node that preserves them: `is_open`.
fn compile(source: &JSONSchemaProps, is_resource: bool, is_open: bool) -> Schema {
    let preserves = source.x_kubernetes_preserve_unknown_fields == Some(true);
    let is_open = is_open || preserves;
    let child = |source: &JSONSchemaProps| compile(source, source.x_kubernetes_embedded_resource, is_open);
    let item = source.items.as_ref().and_then(|items| items.schema.as_deref());
    let has_fields = !source.properties.is_empty() || source.additional_properties.is_some();
    let shape = match source.type_.as_str() {
        "string" => Shape::Scalar(&["string"]),
        "integer" => Shape::Scalar(&["integer"]),
        "number" => Shape::Scalar(&["number"]),
        "boolean" => Shape::Scalar(&["boolean"]),
        name if name == "object" || is_resource || (name.is_empty() && has_fields) => {
            Shape::Object(compile_object(source, is_resource, is_open, child))
        }
        name if name == "array" || item.is_some() => Shape::List(Box::new(item.map(child).unwrap_or_default())),
        _ => Shape::Any,
    };
    Schema {
        format: (!source.format.is_empty()).then(|| source.format.clone().into()),
        default: source.default.as_ref().and_then(value_of),
        list_type: source.x_kubernetes_list_type.as_deref().map(|name| match name {
            "map" => ListType::Map(source.x_kubernetes_list_map_keys.iter().cloned().map(Name::from).collect()),
            "set" => ListType::Set,
            _ => ListType::Atomic,
        }),
        map_type: (source.x_kubernetes_map_type.as_deref() == Some("atomic")).then_some(MapType::Atomic),
        refuses_null: !source.nullable,
        preserves,
        ..shape.into()
    }
}

fn compile_object(
    source: &JSONSchemaProps,
    is_resource: bool,
    is_open: bool,
    child: impl Fn(&JSONSchemaProps) -> Schema,
) -> Object {
    let fields = source.properties.iter().map(|(name, field)| (Name::from(name.clone()), share(child(field))));
    let mut object = Object { fields: fields.collect(), ..Object::default() };
    if is_resource {
        let typed = Shape::BuiltIn(ObjectMeta::default().facts());
        object.declared_metadata =
            Some(object.fields.insert("metadata".into(), Arc::new(typed.into())).unwrap_or_default());
        for name in ["apiVersion", "kind"] {
            object.fields.entry(name.into()).or_insert_with(|| Arc::new(Shape::Scalar(&["string"]).into()));
        }
    }
    object.is_map = source.additional_properties.is_some();
    object.others = match &source.additional_properties {
        Some(others) => others.schema.as_deref().map(child).or_else(|| others.allows.then(Schema::default)),
        None => (is_open || object.fields.is_empty()).then(Schema::default),
    }
    .map(Box::new);
    object
}

/// A scalar that says nothing but its type is held once for all definitions.
fn share(schema: Schema) -> Arc<Schema> {
    static TYPES: [&[&str]; 4] = [&["string"], &["integer"], &["number"], &["boolean"]];
    static BARE: LazyLock<[Arc<Schema>; 4]> =
        LazyLock::new(|| TYPES.map(|types| Arc::new(Schema { refuses_null: true, ..Shape::Scalar(types).into() })));
    let is_bare = schema.refuses_null && !schema.preserves && schema.default.is_none() && schema.format.is_none();
    let is_its_type = |types: &&[&str]| is_bare && matches!(schema.shape, Shape::Scalar(own) if own == *types);
    match TYPES.iter().position(is_its_type) {
        Some(index) => BARE[index].clone(),
        None => Arc::new(schema),
    }
}

impl Object {
    /// What the definition itself says about the value under `key`.
    fn declared(&self, key: &str) -> Option<&Schema> {
        static UNDESCRIBED: LazyLock<Schema> = LazyLock::new(Schema::default);
        match &self.declared_metadata {
            Some(metadata) if key == "metadata" => Some(metadata),
            _ => self
                .fields
                .get(key)
                .map(Arc::as_ref)
                .or_else(|| self.is_map.then(|| self.others.as_deref().unwrap_or(&UNDESCRIBED))),
        }
    }
}
