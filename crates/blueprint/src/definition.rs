//! The CustomResourceDefinition of the new kind.

use serde_json::{Map, Value, json};

use crate::draft::Schema;
use crate::plural;

/// `spec` is the OpenAPI schema of the spec, and `status` has those of the Blueprint's own status fields.
pub(crate) fn of(schema: &Schema, spec: Value, status: Map<String, Value>) -> Value {
    let singular = schema.kind.to_ascii_lowercase();
    let plural = plural::of(&singular);
    let mut metadata = json!({
        "name": format!("{plural}.{}", schema.group()),
        "labels": schema.metadata.labels,
        "annotations": schema.metadata.annotations,
    });
    let mut names = json!({
        "kind": schema.kind,
        "listKind": format!("{}List", schema.kind),
        "singular": singular,
        "plural": plural,
        "shortNames": schema.short_names,
        "categories": schema.categories,
    });
    for fields in [&mut metadata, &mut names].into_iter().filter_map(Value::as_object_mut) {
        fields.retain(|_, field| *field != json!({}) && *field != json!([]));
    }
    let version = json!({
        "name": schema.api_version,
        "served": true,
        "storage": true,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns(schema),
        "schema": {"openAPIV3Schema": root(spec, status)},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {"group": schema.group(), "scope": schema.scope, "names": names, "versions": [version]},
    })
}

fn columns(schema: &Schema) -> Value {
    if !schema.additional_printer_columns.is_empty() {
        return json!(schema.additional_printer_columns);
    }
    json!([
        {"name": "State", "type": "string", "jsonPath": ".status.state"},
        {"name": "Ready", "type": "string", "jsonPath": r#".status.conditions[?(@.type=="Ready")].status"#},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ])
}

fn root(mut spec: Value, mut status: Map<String, Value>) -> Value {
    let (text, generation) = (json!({"type": "string"}), json!({"type": "integer", "format": "int64"}));
    let conditions = json!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status"],
            "properties": {
                "type": text,
                "status": text,
                "reason": text,
                "message": text,
                "lastTransitionTime": {"type": "string", "format": "date-time"},
                "observedGeneration": generation,
            },
        },
    });
    status.extend([
        ("state".into(), text),
        ("observedGeneration".into(), generation),
        ("conditions".into(), conditions),
    ]);
    let status = json!({"type": "object", "default": {"observedGeneration": 0}, "properties": status});
    // Either way every instance has a spec, so leaving it out escapes neither `required` nor the defaults.
    let mut root = json!({"type": "object"});
    if spec.get("required").is_some() {
        root["required"] = json!(["spec"]);
    } else {
        spec["default"] = json!({});
    }
    root["properties"] = json!({"spec": spec, "status": status});
    root
}
