//! The kinds that CustomResourceDefinitions add. Their schemas are OpenAPI already, and are published nearly as given.

use serde_json::{Map, Value, json};
use setpoint_api::table;

use super::paths::{Body, Collection, Target};
use super::schemas::Components;
use super::{Builder, Dialect, Part, Style, encode, group_version_kind, swagger};

const OBJECT_META: &str = "meta/v1.ObjectMeta";
const LIST_META: &str = "meta/v1.ListMeta";
pub(super) const COMMON_TYPES: [&str; 5] =
    [OBJECT_META, LIST_META, "meta/v1.Status", "meta/v1.DeleteOptions", "meta/v1.Patch"];
pub(super) const SCALE: &str = "autoscaling/v1.Scale";

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update"];
const SUBRESOURCE_VERBS: &[&str] = &["get", "patch", "update"];
const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// Describes a stored definition under its accepted names: each served version, or `only` that one.
pub fn custom(definition: &[u8], only: Option<&str>, style: Style<'_>) -> Result<Part, serde_json::Error> {
    let mut definition: Map<String, Value> = serde_json::from_slice(definition)?;
    let [mut spec, status] = ["spec", "status"].map(|key| definition.remove(key).unwrap_or_default());
    let mut versions = spec.get_mut("versions").map(Value::take).unwrap_or_default();
    let [plural, kind, list_kind] = ["plural", "kind", "listKind"].map(|key| text(&status["acceptedNames"][key]));
    let group = text(&spec["group"]);

    let (mut builder, mut schemas) = (Builder::new(style), Map::new());
    for version in versions.as_array_mut().into_iter().flatten() {
        let given = version.pointer_mut("/schema/openAPIV3Schema").map(Value::take).unwrap_or_default();
        let name = text(&version["name"]);
        if version["served"] != true || only.is_some_and(|only| only != name) {
            continue;
        }
        let api_version = format!("{group}/{name}");
        let package = Vec::from_iter(group.rsplit('.').chain([name])).join(".");
        let [object, list] = [kind, list_kind].map(|kind| format!("{package}.{kind}"));
        let own =
            Target { subresource: "", api_version: &api_version, kind, body: Body::Custom(&object), verbs: VERBS };
        builder.add_collection(&Collection {
            plural,
            namespaced: spec["scope"] != "Cluster",
            own,
            list: Body::Custom(&list),
            deleted: Body::named("meta/v1.Status"),
            subresources: subresources(own, &version["subresources"]),
        });
        let components = &mut builder.components;
        let described = [components.custom_object(given), components.custom_list(kind, &object)];
        for ((name, kind), mut schema) in [(object, kind), (list, list_kind)].into_iter().zip(described) {
            schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(&api_version, kind)]);
            if let Some(fields) = version["selectableFields"].as_array().filter(|fields| !fields.is_empty()) {
                let describe = |field: &Value| json!({"fieldPath": text(&field["jsonPath"]).trim_start_matches('.')});
                schema["x-kubernetes-selectable-fields"] = fields.iter().map(describe).collect();
            }
            // A group can be named so that its kinds would take the place of built-in types.
            if table::types().iter().all(|facts| facts.openapi_name != Some(&name)) {
                schemas.insert(name, schema);
            }
        }
    }
    Ok(encode(style.format, builder.paths, schemas))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn subresources<'a>(own: Target<'a>, declared: &Value) -> Vec<Target<'a>> {
    let status = Target { subresource: "status", verbs: SUBRESOURCE_VERBS, ..own };
    let scale = Target {
        subresource: "scale",
        api_version: "autoscaling/v1",
        kind: "Scale",
        body: Body::named(SCALE),
        ..status
    };
    [status, scale].into_iter().filter(|target| declared[target.subresource].is_object()).collect()
}

impl Components<'_> {
    fn custom_object(&mut self, given: Value) -> Value {
        match given {
            Value::Object(mut schema) if self.dialect() == Dialect::V3 || !is_set(&schema, KEEPS_UNKNOWN) => {
                self.publish(&mut schema);
                self.add_standard_fields(&mut schema, OBJECT_META);
                schema.into()
            }
            // In v2, to list any field is to forbid the others.
            _ => json!({"type": "object"}),
        }
    }

    fn custom_list(&mut self, kind: &str, object: &str) -> Value {
        let items = json!({"type": "array", "description": "The objects.", "items": self.reference_to(object)});
        let mut schema = json!({"type": "object", "required": ["items"], "properties": {"items": items}});
        schema["description"] = format!("A list of {kind} objects.").into();
        schema.as_object_mut().into_iter().for_each(|schema| self.add_standard_fields(schema, LIST_META));
        schema
    }

    /// Rewrites a schema, and those within it, to what is published.
    fn publish(&mut self, schema: &mut Map<String, Value>) {
        schema.retain(|key, _| !matches!(key.as_str(), "example" | "externalDocs"));
        match self.dialect() {
            Dialect::V2 => swagger::loosen(schema),
            Dialect::V3 => spell_out_int_or_string(schema),
        }
        for (key, value) in schema.iter_mut() {
            let children = match (key.as_str(), value) {
                ("properties", Value::Object(fields)) => Vec::from_iter(fields.values_mut()),
                ("items" | "additionalProperties", child) => vec![child],
                _ => continue,
            };
            children.into_iter().filter_map(Value::as_object_mut).for_each(|child| self.publish(child));
        }
        if is_set(schema, "x-kubernetes-embedded-resource") && schema.contains_key("type") {
            self.add_standard_fields(schema, OBJECT_META);
            if let Value::Array(required) = schema.entry("required").or_insert(json!([])) {
                for name in ["kind", "apiVersion"].map(Value::from) {
                    required.extend((!required.contains(&name)).then_some(name));
                }
            }
        }
    }

    fn add_standard_fields(&mut self, schema: &mut Map<String, Value>, metadata: &str) {
        let Value::Object(fields) = schema.entry("properties").or_insert(json!({})) else { return };
        for name in ["apiVersion", "kind"] {
            fields.insert(name.into(), self.with_facts(json!({"type": "string"}), self.standard_description(name)));
        }
        if let Some(facts) = table::type_named(metadata) {
            let reference = self.reference(facts);
            fields.insert("metadata".into(), self.with_facts(reference, self.standard_description("metadata")));
        }
    }
}

fn is_set(schema: &Map<String, Value>, flag: &str) -> bool {
    schema.get(flag).is_some_and(|value| *value == true)
}

/// For readers that do not know Kubernetes' extension.
fn spell_out_int_or_string(schema: &mut Map<String, Value>) {
    if !is_set(schema, "x-kubernetes-int-or-string") {
        return;
    }
    let either = json!([{"type": "integer"}, {"type": "string"}]);
    if *schema.entry("anyOf").or_insert_with(|| either.clone()) != either
        && let Value::Array(all) = schema.entry("allOf").or_insert(json!([]))
        && all.first().is_none_or(|first| first["anyOf"] != either)
    {
        all.insert(0, json!({"anyOf": either}));
    }
}
