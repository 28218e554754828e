use serde_json::{Value, json};
use setpoint_schema::yaml;

use crate::custom::{DEFINITIONS, definition, version_of, widget, widgets};
use crate::harness::*;

/// Each manager's paths, by its name, operation and subresource.
fn owners(object: &Value) -> Value {
    fn paths(set: &Value, prefix: &str) -> Vec<String> {
        let below = set.as_object().unwrap().iter().flat_map(|(step, rest)| match step.as_str() {
            "." => vec![prefix.into()],
            _ => paths(rest, format!("{prefix}.{}", &step[2..]).trim_start_matches('.')),
        });
        if *set == json!({}) { vec![prefix.into()] } else { below.collect() }
    }
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    Value::from_iter(entries.map(|entry| {
        let name = ["manager", "operation", "subresource"].map(|field| entry[field].as_str().unwrap_or_default());
        (name.join(" ").trim().to_owned(), paths(&entry["fieldsV1"], ""))
    }))
}

#[tokio::test]
async fn transcripts() {
    let document = yaml::documents(include_bytes!("cases/apply.yaml")).unwrap().remove(0);
    let api = Api::start().await;
    for (number, (title, steps)) in document["cases"].as_object().unwrap().iter().enumerate() {
        let (name, mut last) = (format!("case{number}"), NONE);
        for (index, step) in steps.as_array().unwrap().iter().enumerate() {
            let (line, at) = (step["do"].as_str().unwrap(), format!("{title}, step {index}"));
            let body = match &step["body"] {
                body if body.is_object() => with(body.clone(), named(&name)),
                other => other.clone(),
            };
            let reply = api.send(&line.replace("NAME", &name), body).await;
            let (object, code) = (reply.json(), step["code"].as_u64());
            assert!(code.map_or(reply.code < 300, |code| code == u64::from(reply.code)), "{at}: {object}");
            for (pointer, expected) in step["has"].as_object().into_iter().flatten() {
                assert_eq!(object.pointer(pointer).unwrap_or(&NONE), expected, "{at}: {pointer}");
            }
            for (manager, expected) in step["owners"].as_object().into_iter().flatten() {
                assert_eq!(&owners(&object)[manager], expected, "{at}: {manager}");
            }
            assert!(step["unchanged"].is_null() || object["metadata"] == last["metadata"], "{at}: {object}");
            if reply.code < 300 {
                last = object;
            }
        }
    }
}

#[tokio::test]
async fn a_manager_is_named_after_its_program() {
    let api = Api::start().await;
    let long = "x".repeat(200);
    for (name, agent, manager) in [("a", "tool/v1 (linux)", "tool"), ("b", "", "unknown"), ("c", &long, &long[..128])] {
        let made = api.with("user-agent", agent).create("cm", with(named(name), json!({"data": {"k": "v"}}))).await;
        assert_eq!(owners(&made), json!({format!("{manager} Update"): ["data", "data.k"]}));
    }
    assert_eq!(api.get("ns/default").await["metadata"]["managedFields"][0]["manager"], "kube-apiserver");
}

#[tokio::test]
async fn a_body_is_yaml_or_any_json() {
    let (api, line) = (Api::start().await, "APPLY cm/a?fieldManager=one");
    let json = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"\/\ud83d\ude00"}}"#;
    assert_eq!(api.send_bytes(line, json).await.json()["data"], json!({"k": "/😀"}));
    let yaml = "apiVersion: v1\nkind: ConfigMap\ndata: {j: a, j: b}";
    let reply = api.send_bytes(line, yaml).await;
    assert_eq!((&reply.json()["data"], reply.headers.contains_key("warning")), (&json!({"j": "b"}), true));
    assert_eq!(api.send_bytes(&format!("{line}&fieldValidation=Strict"), yaml).await.code, 400);
    for broken in ["", "[]", "{", "kind: ConfigMap"] {
        assert_eq!(api.send_bytes(line, broken).await.code, 400, "{broken}");
    }
}

#[tokio::test]
async fn creating_by_apply_needs_the_right_to_create() {
    let api = Api::start().await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"]}]});
    api.create("roles", with(named("patcher"), rules)).await;
    let grant = json!({"roleRef": {"kind": "Role", "name": "patcher"}, "subjects": [{"kind": "User", "name": "ann"}]});
    api.create("bindings", with(named("patcher"), grant)).await;
    let (ann, line) = (api.acting_as("ann", &[]), "APPLY cm/a?fieldManager=ann");
    let config = with(named("a"), json!({"apiVersion": "v1", "kind": "ConfigMap"}));
    ann.expect(403, line, config.clone()).await;
    api.create("cm", named("a")).await;
    ann.expect(200, line, config).await;
}

#[tokio::test]
async fn a_custom_kind_shares_its_replicas_with_scale_in_every_version() {
    let api = Api::start().await;
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let versions = ["v1", "v2"].map(|name| {
        with(
            version_of(name, name == "v1", json!({"size": {"type": "integer"}})),
            json!({"subresources": {"scale": scale}}),
        )
    });
    api.create(DEFINITIONS, definition("widgets", "Widget", json!(versions))).await;
    let (apply, config) =
        (format!("APPLY {}", widgets("v1", "/a?fieldManager=one")), widget("v1", "a", json!({"size": 1})));
    api.expect(201, &apply, config.clone()).await;
    let line = format!("MERGE {}", widgets("v2", "/a/scale?fieldManager=scaler"));
    api.expect(200, &line, json!({"spec": {"replicas": 2}})).await;
    assert_eq!(owners(&api.get(&widgets("v1", "/a")).await), json!({"scaler Update scale": ["spec.size"]}));
    assert_eq!(blamed(&api.expect(409, &apply, config).await), [".spec.size"]);
}

#[tokio::test]
async fn a_patch_keeps_the_other_managers_unless_it_names_them_in_any_spelling() {
    let api = Api::start().await;
    api.create("cm?fieldManager=first", with(named("a"), json!({"data": {"one": "1"}}))).await;
    let patched = api.expect(200, "MERGE cm/a?fieldManager=second", json!({"data": {"two": "2"}})).await;
    let entries = patched["metadata"]["managedFields"].as_array().unwrap();
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| &entry["manager"])), ["first", "second"]);
    let reset = api.send_bytes("MERGE cm/a", r#"{"metadata":{"\u006danagedFields":[{}]}}"#).await;
    assert_eq!((reset.code, &reset.json()["metadata"]["managedFields"]), (200, &NONE));
}
