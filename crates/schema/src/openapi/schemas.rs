//! Compiled schemas as OpenAPI's schema objects.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use setpoint_api::table::{self, Type, Union};

use super::group_version_kind;
use crate::Schema;
use crate::schema::{ListType, MapType, Object, Shape};

/// The types that a document refers to.
#[derive(Default)]
pub(super) struct Components {
    described: BTreeMap<&'static str, Value>,
    pending: Vec<(&'static str, &'static Type)>,
}

impl Components {
    /// A reference to the type, which will be among the components. A type with no name there is any value.
    pub(super) fn reference(&mut self, facts: &'static Type) -> Value {
        let Some(name) = facts.openapi_name else { return json!({}) };
        self.pending.push((name, facts));
        json!({"$ref": format!("#/components/schemas/{name}")})
    }

    /// Describes each type that was referred to, and those that they refer to.
    pub(super) fn finish(mut self) -> Value {
        while let Some((name, facts)) = self.pending.pop() {
            if !self.described.contains_key(name) {
                let mut described = self.describe(Schema::of(facts));
                if let Some(kinds) = kinds(facts) {
                    described["x-kubernetes-group-version-kind"] = kinds;
                }
                self.described.insert(name, described);
            }
        }
        self.described.into_iter().collect()
    }

    fn describe(&mut self, schema: &Schema) -> Value {
        let facts = facts_of(schema);
        let mut described = match &schema.shape {
            Shape::Any => json!({}),
            Shape::Scalar([only]) => json!({"type": only}),
            Shape::Scalar(types) => json!({"oneOf": types.iter().map(|name| json!({"type": name})).collect::<Value>()}),
            Shape::List(item) => json!({"type": "array", "items": self.describe(item)}),
            Shape::Object(object) => self.describe_object(object),
            Shape::BuiltIn(target) if facts.is_empty() => self.reference(target),
            // Readers ignore whatever stands beside a `$ref`.
            Shape::BuiltIn(target) => json!({"allOf": [self.reference(target)]}),
        };
        facts.into_iter().for_each(|(key, value)| described[key] = value);
        described
    }

    fn describe_object(&mut self, object: &Object) -> Value {
        let mut described = json!({"type": "object"});
        if !object.fields.is_empty() {
            described["properties"] =
                object.fields.iter().map(|(name, field)| (name.as_ref(), self.describe(field))).collect();
        }
        if !object.required.is_empty() {
            described["required"] = json!(object.required);
        }
        if let Some(others) = object.others.as_deref().filter(|others| !matches!(others.shape, Shape::Any)) {
            described["additionalProperties"] = self.describe(others);
        }
        if !object.unions.is_empty() {
            described["x-kubernetes-unions"] = object.unions.iter().map(describe_union).collect();
        }
        described
    }
}

/// All that a schema says besides its shape.
fn facts_of(schema: &Schema) -> Vec<(&'static str, Value)> {
    let strategy = &schema.strategy;
    let strategies =
        [(strategy.merges, "merge"), (strategy.replaces, "replace"), (strategy.retains_keys, "retainKeys")];
    let strategies: Vec<_> = strategies.into_iter().filter_map(|(applies, name)| applies.then_some(name)).collect();
    let (list_type, list_keys) = match &schema.list_type {
        None => (None, None),
        Some(ListType::Atomic) => (Some("atomic"), None),
        Some(ListType::Set) => (Some("set"), None),
        Some(ListType::Map(keys)) => (Some("map"), Some(json!(keys))),
    };
    let map_type = schema.map_type.map(|map_type| match map_type {
        MapType::Atomic => "atomic",
        MapType::Granular => "granular",
    });
    let facts = [
        ("format", schema.format.as_deref().map(Value::from)),
        ("default", schema.default.clone()),
        ("enum", (!schema.values.is_empty()).then(|| json!(schema.values))),
        ("x-kubernetes-list-type", list_type.map(Value::from)),
        ("x-kubernetes-list-map-keys", list_keys),
        ("x-kubernetes-map-type", map_type.map(Value::from)),
        ("x-kubernetes-patch-strategy", (!strategies.is_empty()).then(|| strategies.join(",").into())),
        ("x-kubernetes-patch-merge-key", strategy.merge_key.as_deref().map(Value::from)),
    ];
    facts.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn describe_union(union: &Union) -> Value {
    let members: Map<_, _> = union.members.iter().map(|(field, value)| (field.to_string(), json!(value))).collect();
    let mut described = json!({"fields-to-discriminateBy": members});
    if let Some(discriminator) = union.discriminator {
        described["discriminator"] = discriminator.into();
    }
    described
}

/// The names under which a type is a kind.
fn kinds(facts: &Type) -> Option<Value> {
    let mut api_versions = vec![facts.api_version?];
    if api_versions == ["*"] {
        api_versions = table::group_versions().iter().map(|version| version.api_version).collect();
    }
    Some(api_versions.into_iter().map(|api_version| group_version_kind(api_version, facts.kind())).collect())
}
