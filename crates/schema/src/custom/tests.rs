use serde_json::{Value, json};
use setpoint_api::{Untyped, json};

use crate::Schema;

/// The `spec` as it is after pruning and defaults, and what was reported.
fn conform(schema: Value, spec: Value) -> (Value, String) {
    let root = json::from_value(json!({"type": "object", "properties": {"spec": schema}})).unwrap();
    let schema = Schema::of_custom_resource(&root);
    let mut object: Untyped = json::from_value(json!({"spec": spec})).unwrap();
    let report = match schema.prune(&mut object) {
        Ok(strays) => Vec::from_iter(strays.into_iter().map(|stray| stray.path)).join(" "),
        Err(malformed) => malformed.to_string(),
    };
    schema.apply_defaults(&mut object);
    (object.content.remove("spec").unwrap_or_default(), report)
}

#[test]
fn unknown_fields_go_unless_their_own_object_preserves_them() {
    let known = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    let keep = "x-kubernetes-preserve-unknown-fields";
    for (schema, sent, kept, report) in [
        (json!({"type": "object"}), json!({"a": 1}), json!({}), "spec.a"),
        (json!({"type": "array", "items": known}), json!([{"a": "x", "b": 1}]), json!([{"a": "x"}]), "spec[0].b"),
        (json!({"type": "array", "items": known, keep: true}), json!([{"b": 1}]), json!([{"b": 1}]), ""),
        (json!({keep: true}), json!({"a": [{"b": null}]}), json!({"a": [{"b": null}]}), ""),
        (
            json!({keep: true, "properties": {"k": known}}),
            json!({"k": {"b": 1}, "c": 1}),
            json!({"k": {}, "c": 1}),
            "spec.k.b",
        ),
        (json!({"type": "object", "additionalProperties": true}), json!({"k": {"b": 1}}), json!({"k": {}}), "spec.k.b"),
    ] {
        assert_eq!(conform(schema.clone(), sent), (kept, report.into()), "{schema}");
    }
}

#[test]
fn an_embedded_object_has_typed_metadata() {
    let schema = json!({"type": "object", "x-kubernetes-embedded-resource": true});
    let sent = json!({"kind": "Pod", "metadata": {"name": "a", "labels": {}, "odd": 1}});
    assert_eq!(
        conform(schema.clone(), sent),
        (json!({"kind": "Pod", "metadata": {"name": "a"}}), "spec.metadata.odd".into())
    );
    assert_eq!(conform(schema, json!({"kind": 1})), (json!({}), "spec.kind: must be a string".into()));
}

#[test]
fn a_null_stays_only_where_it_is_allowed_and_defaults_nest() {
    let schema = json!({"type": "object", "properties": {
        "plain": {"type": "string"},
        "filled": {"type": "string", "default": "d"},
        "nullable": {"type": "string", "default": "d", "nullable": true},
        "inner": {"type": "object", "default": {}, "properties": {"n": {"type": "integer", "default": 1.0}}},
        "list": {"type": "array", "items": {"type": "integer", "default": 7}},
    }});
    let sent = json!({"plain": null, "filled": null, "nullable": null, "list": [1, null]});
    assert_eq!(conform(schema, sent).0, json!({"filled": "d", "nullable": null, "inner": {"n": 1}, "list": [1, 7]}));
}

#[test]
fn numbers_come_out_as_go_writes_them() {
    let mut numbers = serde_json::from_str("[1.0,1e3,-0.0,2.5,9007199254740993,9223372036854775809]").unwrap();
    super::normalize_numbers(&mut numbers);
    assert_eq!(numbers.to_string(), "[1,1000,0,2.5,9007199254740993,9223372036854776000]");
}

#[test]
fn defaults_cannot_multiply_without_bound() {
    let schema = json!({"type": "array", "items": {"type": "string", "default": "x".repeat(1 << 20)}});
    let (filled, _) = conform(schema, vec![Value::Null; 1000].into());
    assert_eq!(filled.as_array().unwrap().iter().filter(|item| item.is_string()).count(), 8);
}
