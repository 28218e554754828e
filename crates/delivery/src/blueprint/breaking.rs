//! Changes to a kind's schema that would cost stored objects their values, or make them invalid.

use serde_json::Value;

/// What `new` takes away from `old`, both being definitions.
pub(super) fn changes(old: &Value, new: &Value) -> Vec<String> {
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let [old, new] = [old, new].map(|definition| definition.pointer(spec).unwrap_or(&Value::Null));
    let mut found = Vec::new();
    compare("spec", old, new, &mut found);
    found
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let keeps_all = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    if old.is_null() {
        return;
    } else if old["type"] != new["type"] && !new["type"].is_null() {
        return found.push(format!("{path} changes its type"));
    } else if keeps_all(old) && !keeps_all(new) {
        found.push(format!("{path} no longer keeps any field"));
    }
    if is_stricter(old, new) {
        found.push(format!("{path} allows fewer values"));
    }
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        match new["properties"].get(name).or(new.get("additionalProperties")) {
            Some(successor) => compare(&format!("{path}.{name}"), field, successor, found),
            None if keeps_all(new) => {}
            None => found.push(format!("{path}.{name} is removed")),
        }
    }
    let required = |schema: &Value| schema["required"].as_array().cloned().unwrap_or_default();
    for name in required(new).iter().filter(|name| !required(old).contains(name)).filter_map(Value::as_str) {
        if new["properties"][name]["default"].is_null() {
            found.push(format!("{path}.{name} becomes required"));
        }
    }
    for element in ["items", "additionalProperties"].into_iter().filter(|it| old[it].is_object() && !keeps_all(new)) {
        match new.get(element) {
            Some(successor) => compare(&format!("{path}[*]"), &old[element], successor, found),
            None => found.push(format!("{path} changes its type")),
        }
    }
}

fn is_stricter(old: &Value, new: &Value) -> bool {
    let is_tighter = |bound: &str, tighter: fn(&f64, &f64) -> bool| {
        new[bound].as_f64().is_some_and(|now| old[bound].as_f64().is_none_or(|before| tighter(&now, &before)))
    };
    let is_within = |some: &Value, all: &Value| {
        some.as_array().into_iter().flatten().all(|it| all.as_array().is_some_and(|all| all.contains(it)))
    };
    let is_new = |demand: &&str| !new[demand].is_null() && new[demand] != "atomic" && new[demand] != old[demand];
    ["minimum", "minLength", "minItems"].iter().any(|bound| is_tighter(bound, f64::gt))
        || ["maximum", "maxLength", "maxItems"].iter().any(|bound| is_tighter(bound, f64::lt))
        || ["pattern", "x-kubernetes-list-type", "x-kubernetes-list-map-keys"].iter().any(is_new)
        || (new["enum"].is_array() && (old["enum"].is_null() || !is_within(&old["enum"], &new["enum"])))
        || !is_within(&new["x-kubernetes-validations"], &old["x-kubernetes-validations"])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_takes_something_away_is_breaking() {
        let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
        let object = |properties: Value| json!({"type": "object", "properties": properties});
        let list = |item: &Value| json!({"type": "array", "items": item});
        let needing =
            |field: &Value| json!({"type": "object", "required": ["b"], "properties": {"a": text, "b": field}});
        let old = object(json!({"a": text}));
        for (old, new, expected) in [
            (&old, object(json!({"a": text, "b": text})), ""),
            (&old, needing(&json!({"type": "string", "default": "x"})), ""),
            (&old, json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}), ""),
            (&old, needing(&text), "spec.b becomes required"),
            (&old, object(json!({})), "spec.a is removed"),
            (&old, object(json!({"a": {"type": "string", "enum": ["x"]}})), "spec.a allows fewer values"),
            (&json!({"maximum": 5}), json!({"maximum": 6}), ""),
            (&json!({"maximum": 5}), json!({"maximum": 4}), "spec allows fewer values"),
            (&text, json!({"type": "string", "pattern": "a"}), "spec allows fewer values"),
            (&old, json!({"type": "object", "additionalProperties": number}), "spec.a changes its type"),
            (&list(&text), list(&number), "spec[*] changes its type"),
            (&json!({"type": "object", "additionalProperties": text}), old.clone(), "spec changes its type"),
        ] {
            let mut found = Vec::new();
            compare("spec", old, &new, &mut found);
            assert_eq!(found.join(", "), expected);
        }
    }
}
