//! What Blueprints add to the language, and that nothing else sees it.

use serde_json::{Value as Json, json};
use setpoint_cel::{Bindings, Budget, Environment, EvalError, Form, Shape, Value};

fn run(source: &str) -> Result<Option<Json>, EvalError> {
    let shape = Shape::whole_object(&[("key", Shape::new(Form::Bytes)), ("gone", Shape::new(Form::Int))], true);
    let program = Environment::for_templates().with("it", &shape).compile(source);
    let program = program.map_err(|error| EvalError::Failed(error.to_string()))?;
    let it = json!({"key": "aGk=", "word": "hunter2", "items": []});
    let mut bindings = Bindings::default().with("it", Value::from_json(&it, &shape)?);
    program.evaluate(&mut bindings, &mut Budget::default())?.to_json(&mut 100_000)
}

fn additions() -> Vec<(&'static str, Json)> {
    vec![
        ("'añb'.reverse()", json!("bña")),
        ("{'a': 1, 'b': 2}.merge({'b': 3})", json!({"a": 1, "b": 3})),
        ("lists.setAtIndex([1, 2], 1, 5)", json!([1, 5])),
        ("lists.insertAtIndex([1, 2], 2, 5)", json!([1, 2, 5])),
        ("lists.removeAtIndex([1, 2], 0)", json!([2])),
        ("base64.encode(b'hi')", json!("aGk=")),
        ("string(base64.decode('aGk=') + base64.decode('aGk'))", json!("hihi")),
        ("json.marshal({'b': [1.0, 1.5, null], 'a': '<'})", json!(r#"{"a":"\u003c","b":[1,1.5,null]}"#)),
        (r#"json.unmarshal('{"a": [1, "x"]}').a[0] + 0.5"#, json!(1.5)),
        ("'%x'.format([hash.fnv64a('a')])", json!("af63dc4c8601ec8c")),
        ("'%x'.format([hash.md5('')])", json!("d41d8cd98f00b204e9800998ecf8427e")),
        (
            "'%x'.format([hash.md5(lists.range(8).map(i, '1234567890').join())])",
            json!("57edf4a22be3c955ac49da2e2107b67a"),
        ),
        ("'%x'.format([hash.sha256('abc')]).substring(0, 16)", json!("ba7816bf8f01cfea")),
        ("random.seededString(10, 'abc')", json!("r6qfjs5dr6")),
        ("random.seededInt(100, 200, 'abc')", json!(100 + 0xba78_16bf_8f01_cfea_u64 % 100)),
        ("{'a': 1, 'b': true ? omit() : 2, 'c': [omit(), 3]}", json!({"a": 1, "c": [3]})),
        ("runtime.newCondition({type: 'A', status: 'True'}).status", json!("True")),
        ("runtime.condition(dyn(it), 'Absent').status", json!("")),
        ("[1, 'a']", json!([1, "a"])),
        ("cel.bind(x, 2, x * x)", json!(4)),
    ]
}

#[test]
fn the_additions_work_in_templates_and_nowhere_else() {
    for (source, expected) in additions() {
        assert_eq!(run(source), Ok(Some(expected)), "{source}");
        assert!(Environment::default().stored().compile(source).is_err(), "{source}");
    }
}

#[test]
fn values_are_written_as_kubernetes_has_them() {
    let durations = "['90m', '61s', '1.5ms', '0s', '-2us'].map(text, duration(text))";
    assert_eq!(run(durations), Ok(Some(json!(["1h30m0s", "1m1s", "1.5ms", "0s", "-2µs"]))));
    assert_eq!(run("[it.key, string(it.key), it.word, it.?gone]"), Ok(Some(json!(["aGk=", "hi", "hunter2"]))));
    assert_eq!(run("timestamp(0)"), Ok(Some(json!("1970-01-01T00:00:00Z"))));
    assert_eq!(run("it.?gone"), Ok(None));
}

#[test]
fn errors_can_be_told_without_the_values() {
    for (source, expected) in [
        ("it.gone", "no such key: gone"),
        ("{'a': 1}[it.word]", "no such key"),
        ("it.items[0]", "index out of bounds"),
        ("int(it.word)", "cannot convert to int"),
        ("json.unmarshal(it.word)", "the text is not JSON"),
        ("base64.decode(it.word + '!')", "the text is not base64"),
        ("lists.removeAtIndex([1], 1)", "the index is out of range"),
        ("random.seededInt(1, 1, 'a')", "the minimum is not below the maximum"),
        ("{1: 2}", "the keys of a JSON object are strings"),
        ("0.0 / 0.0", "JSON cannot hold this double"),
    ] {
        assert_eq!(run(source).unwrap_err().without_values(), expected, "{source}");
    }
}

#[test]
fn the_additions_have_limits() {
    for source in ["random.seededString(9223372036854775807, 'a')", "lists.range(10000).map(i, it)"] {
        assert_eq!(run(source), Err(EvalError::TooCostly), "{source}");
    }
    assert!(run("random.seededInt(-9223372036854775808, 9223372036854775807, 'a')").is_ok());
}
