//! Compiled schemas as OpenAPI's schema objects.

use serde_json::{Map, Value, json};
use setpoint_api::table::{self, Type, Union};

use super::{Dialect, Style, group_version_kind};
use crate::Schema;
use crate::schema::{ListType, MapType, Object, Shape};

/// A kind whose descriptions of `apiVersion`, `kind` and `metadata` hold for any other. Custom kinds need no more.
pub const ORDINARY_KIND: &str = "io.k8s.api.core.v1.ConfigMap";

/// What stands beside a schema's shape.
type Facts = Vec<(&'static str, Value)>;

/// The types that a document refers to.
pub(super) struct Components<'a> {
    style: Style<'a>,
    pending: Vec<(&'static str, &'static Type)>,
}

impl<'a> Components<'a> {
    pub(super) fn new(style: Style<'a>) -> Self {
        Self { style, pending: Vec::new() }
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.style.format.dialect
    }

    /// A reference to the type, which will be among the components. A type with no name there is any value.
    pub(super) fn reference(&mut self, facts: &'static Type) -> Value {
        let Some(name) = facts.openapi_name else { return json!({}) };
        self.pending.push((name, facts));
        self.reference_to(name)
    }

    pub(super) fn reference_to(&self, name: &str) -> Value {
        let section = if self.dialect() == Dialect::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{section}/{name}")})
    }

    /// Describes each type that was referred to, and those that they refer to.
    pub(super) fn finish(mut self) -> Map<String, Value> {
        let mut described = Map::new();
        while let Some((name, facts)) = self.pending.pop() {
            if !described.contains_key(name) {
                let mut schema = self.describe(Schema::of(facts), name);
                if let Some(kinds) = kinds(facts) {
                    schema["x-kubernetes-group-version-kind"] = kinds;
                }
                described.insert(name.into(), schema);
            }
        }
        described
    }

    pub(super) fn with_facts(&self, mut schema: Value, facts: Facts) -> Value {
        // Readers of v3 ignore whatever stands beside a `$ref`.
        if self.dialect() == Dialect::V3 && !facts.is_empty() && schema.get("$ref").is_some() {
            schema = json!({"allOf": [schema]});
        }
        facts.into_iter().for_each(|(key, value)| schema[key] = value);
        schema
    }

    /// What a field that every kind has means.
    pub(super) fn standard_description(&self, field: &str) -> Facts {
        self.description(&format!("{ORDINARY_KIND}/{field}"))
    }

    fn description(&self, key: &str) -> Facts {
        Vec::from_iter(self.style.descriptions.get(key).map(|text| ("description", Value::from(*text))))
    }

    /// `key` names its description.
    fn describe(&mut self, schema: &Schema, key: &str) -> Value {
        let is_v2 = self.dialect() == Dialect::V2;
        let described = match &schema.shape {
            Shape::Any => json!({}),
            Shape::Scalar([only]) => json!({"type": only}),
            Shape::Scalar(_) if is_v2 => json!({"type": "string"}),
            Shape::Scalar(types) => json!({"oneOf": types.iter().map(|name| json!({"type": name})).collect::<Value>()}),
            Shape::List(item) => json!({"type": "array", "items": self.describe(item, "")}),
            Shape::Object(object) => self.describe_object(object, key),
            Shape::BuiltIn(target) => self.reference(target),
        };
        let mut facts = [facts_of(schema), self.description(key)].concat();
        facts.retain(|(name, _)| !is_v2 || *name != "default");
        self.with_facts(described, facts)
    }

    fn describe_object(&mut self, object: &Object, key: &str) -> Value {
        let mut described = json!({"type": "object"});
        for (name, field) in &object.fields {
            described["properties"][name.as_ref()] = self.describe(field, &format!("{key}/{name}"));
        }
        if !object.required.is_empty() {
            described["required"] = json!(object.required);
        }
        if let Some(others) = object.others.as_deref().filter(|others| !matches!(others.shape, Shape::Any)) {
            described["additionalProperties"] = self.describe(others, "");
        }
        if !object.unions.is_empty() {
            described["x-kubernetes-unions"] = object.unions.iter().map(describe_union).collect();
        }
        described
    }
}

/// All that a schema says besides its shape.
fn facts_of(schema: &Schema) -> Facts {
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
