use serde_json::json;
use setpoint_api::table;

use super::*;
use crate::{MAX_DEPTH, Schema, yaml};

type Outcome = Result<Vec<Stray>, PatchError>;

fn schema(name: &str) -> &'static Schema {
    Schema::of(table::type_named(name).unwrap())
}

/// The status and the message.
fn refusal(outcome: Outcome) -> String {
    match outcome {
        Ok(_) => "accepted".into(),
        Err(PatchError::Malformed(text)) => format!("400 {text}"),
        Err(PatchError::TooLarge(text)) => format!("413 {text}"),
        Err(PatchError::Inapplicable(text)) => format!("422 {text}"),
        Err(PatchError::Unmergeable(text)) => format!("500 {text}"),
    }
}

/// Runs the cases of a file. `apply` also gets the document that a case is in.
fn run(file: &str, apply: fn(&mut Value, &[u8], &Value) -> Outcome) {
    let documents = yaml::documents(file.as_bytes()).unwrap();
    assert!(!documents.is_empty());
    for document in documents {
        for (title, case) in document["cases"].as_object().unwrap() {
            let mut target = document["target"].clone();
            let outcome = refusal(apply(&mut target, case["patch"].to_string().as_bytes(), &document));
            match case["error"].as_str() {
                Some(expected) => assert!(outcome.starts_with(expected), "{title}: {outcome}"),
                None => assert_eq!((outcome.as_str(), &target), ("accepted", &case["result"]), "{title}"),
            }
        }
    }
}

#[test]
fn json_patch_cases() {
    run(include_str!("cases/json.yaml"), |target, patch, _| json(target, patch));
}

#[test]
fn merge_patch_cases() {
    run(include_str!("cases/merge.yaml"), |target, patch, _| merge(target, patch));
}

#[test]
fn strategic_merge_cases() {
    run(include_str!("cases/strategic.yaml"), |target, patch, document| {
        strategic(target, patch, schema(document["type"].as_str().unwrap()))
    });
}

#[test]
fn repeated_keys_and_unknown_members_are_reported() {
    let reported = |outcome: Outcome| outcome.unwrap().iter().map(Stray::to_string).collect::<Vec<_>>();
    let mut target = json!({});
    assert_eq!(reported(merge(&mut target, br#"{"a":[{"b":1,"b":2}]}"#)), [r#"duplicate field "a[0].b""#]);
    assert_eq!(target, json!({"a": [{"b": 2}]}));
    assert_eq!(
        reported(json(&mut target, br#"[{"op":"add","op":"remove","path":"/a","valu":1}]"#)),
        [r#"duplicate field "[0].op""#, r#"unknown field "[0].valu""#]
    );
    let repeats = format!(r#"{{{}"a":1}}"#, r#""a":1,"#.repeat(500));
    assert_eq!(reported(merge(&mut target, repeats.as_bytes())).len(), 100);
}

#[test]
fn broken_and_deep_json_is_malformed_in_every_format() {
    for patch in ["", "{", "{} {}", &r#"{"a":"#.repeat(100_000)].map(str::as_bytes) {
        let (target, pod) = (&mut json!({}), schema("core/v1.Pod"));
        for outcome in [json(target, patch), merge(target, patch), strategic(target, patch, pod)] {
            assert!(refusal(outcome).starts_with("400 the patch is not valid JSON"));
        }
    }
}

fn json_patch(mut target: Value, operations: impl IntoIterator<Item = Value>) -> String {
    refusal(json(&mut target, Value::from_iter(operations).to_string().as_bytes()))
}

#[test]
fn a_json_patch_has_at_most_ten_thousand_operations() {
    let tests = |count| json_patch(json!({}), vec![json!({"op": "test", "path": "/a"}); count]);
    assert_eq!(tests(10_000), "accepted");
    assert_eq!(tests(10_001), "413 a JSON patch may have 10000 operations, not 10001");
}

#[test]
fn copies_cannot_amplify_a_json_patch() {
    let double = json!({"op": "copy", "from": "/a", "path": "/a/-"});
    let doublings = |count| json_patch(json!({"a": ["x".repeat(1000)]}), vec![double.clone(); count]);
    assert_eq!(doublings(11), "accepted");
    assert_eq!(doublings(60), r#"422 operation 11: copy "/a/-": copies may add at most 3145728 bytes"#);
}

#[test]
fn a_json_patch_cannot_move_much_data_over_and_over() {
    let shuffle = json!({"op": "move", "from": "/a", "path": "/a"});
    let outcome = json_patch(json!({"a": "x".repeat(1 << 20)}), vec![shuffle; 200]);
    assert_eq!(outcome, r#"413 operation 95: move "/a": the patch moves too much data"#);
}

#[test]
fn a_json_patch_cannot_nest_deeper_than_json_can_be_read() {
    let deepen = |depth| json!({"op": "add", "path": "/a".repeat(depth), "value": {}});
    let mut target = json!({});
    json(&mut target, Value::from_iter((1..MAX_DEPTH).map(deepen)).to_string().as_bytes()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&target.to_string()).unwrap(), target);
    for operation in [deepen(MAX_DEPTH), json!({"op": "copy", "from": "/a", "path": "/a/b"})] {
        assert!(json_patch(target.clone(), [operation]).ends_with("the result would be nested more than 127 deep"));
    }
}

#[test]
fn a_strategic_patch_cannot_visit_one_list_over_and_over() {
    let mut target = json!({"containers": [{"name": "c", "args": ["x".repeat(64_000)]}]});
    let patch = json!({"containers": vec![json!({"name": "c", "$deleteFromPrimitiveList/args": []}); 6000]});
    let outcome = strategic(&mut target, patch.to_string().as_bytes(), schema("core/v1.PodSpec"));
    assert_eq!(refusal(outcome), "413 containers: args: a patch may visit at most 1000000 list items");
}
