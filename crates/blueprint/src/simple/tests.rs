use setpoint_api::apiextensions::v1::JSONSchemaProps;

use super::*;

fn convert(spec: &Value, types: &Value) -> Result<Value, String> {
    let mut problems = Problems::default();
    let schema = to_openapi(spec.as_object().unwrap(), types.as_object().unwrap(), &mut problems);
    problems.or(schema).map_err(|problems| problems[0].to_string())
}

fn field(declaration: &str) -> Result<Value, String> {
    let types = json!({"Port": {"name": "string | required=true"}, "Small": "integer | maximum=9"});
    convert(&json!({"it": declaration}), &types).map(|mut schema| schema["properties"]["it"].take())
}

#[test]
fn types_and_markers_become_openapi() {
    let port = json!({"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}});
    let rules = json!([
        {"rule": "self == oldSelf", "message": "field is immutable"},
        {"rule": "self || false", "message": "validation failed"},
    ]);
    for (declaration, expected) in [
        ("float|minimum=0.5 default=1", json!({"type": "number", "minimum": 0.5, "default": 1})),
        ("integer | enum=\"1, 2\" default=\"2\"", json!({"type": "integer", "enum": [1, 2], "default": 2})),
        ("string | enum=a,b default=\"\"", json!({"type": "string", "enum": ["a", "b"], "default": ""})),
        (r#"string | default="a\nb" maxLength=3"#, json!({"type": "string", "default": "a\nb", "maxLength": 3})),
        (r#"string | description="a \"b\" = c""#, json!({"type": "string", "description": "a \"b\" = c"})),
        (r#"string | pattern="^\d|\\w$""#, json!({"type": "string", "pattern": r"^\d|\w$"})),
        (
            "boolean | immutable=true validation=\"self || false\"",
            json!({"type": "boolean", "x-kubernetes-validations": rules}),
        ),
        (
            r#"object | default={"a": [1, 2]}"#,
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "default": {"a": [1, 2]}}),
        ),
        (
            "[]string | uniqueItems=true minItems=1",
            json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set", "minItems": 1}),
        ),
        (
            "[]Port | listType=map listMapKey=name",
            json!({
                "type": "array",
                "items": port,
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["name"],
            }),
        ),
        ("map[string][]Port", json!({"type": "object", "additionalProperties": {"type": "array", "items": port}})),
        ("Small | minimum=1", json!({"type": "integer", "minimum": 1, "maximum": 9})),
    ] {
        assert_eq!(field(declaration), Ok(expected), "{declaration}");
    }
}

#[test]
fn mistakes_are_named() {
    for (declaration, expected) in [
        ("int", "\"int\" is not string, integer"),
        ("map[integer]string", "the keys of a map are strings"),
        ("string | required", "expected a marker"),
        ("string | requird=true", "no marker called \"requird\""),
        ("string | required=yes", "takes true or false"),
        ("string | minimum=1", "does not apply"),
        ("string | default=\"open", "do not match"),
        ("string | pattern=\"(\"", "not a regular expression"),
        ("string | enum=\"a,,b\"", "not empty"),
        ("integer | default=1.5", "takes an integer"),
        ("[]string | default={}", "takes a list"),
        ("[]Port | listMapKey=name", "need each other"),
        ("[]string | uniqueItems=true listType=atomic", "disagree"),
        (&"[]".repeat(100_000), "nest at most 32 deep"),
    ] {
        let problem = field(declaration).unwrap_err();
        assert!(problem.starts_with("schema.spec.it: ") && problem.contains(expected), "{problem}");
    }
}

#[test]
fn an_object_is_there_by_default_if_it_has_defaults_and_requires_nothing() {
    let with_default = "integer | default=1";
    let spec = json!({"a": {"b": {"c": with_default}}, "d": {"e": with_default, "f": "Id"}, "g": {"h": "string"}});
    let fields = &convert(&spec, &json!({"Id": "string | required=true"})).unwrap()["properties"];
    assert_eq!(["a", "d", "g"].map(|name| fields[name].get("default")), [Some(&json!({})), None, None]);
    assert_eq!(fields["d"]["required"], json!(["f"]));
}

#[test]
fn types_may_neither_loop_nor_explode() {
    let looping = convert(&json!({}), &json!({"A": {"b": "B"}, "B": {"a": "[]A"}}));
    assert_eq!(looping.unwrap_err(), "schema.types.B.a: the type A contains itself");
    let chain = |length: usize, link: fn(String) -> Value| {
        let links = (0..length).map(|level| (format!("T{level}"), link(format!("T{}", level + 1))));
        convert(&json!({"it": "T0"}), &links.chain([(format!("T{length}"), json!("string"))]).collect()).unwrap_err()
    };
    assert!(chain(30, |next| json!({"a": next, "b": next})).contains("more than 10000 fields"));
    assert!(chain(5000, Value::from).contains("nest at most"));
}

#[test]
fn any_declaration_is_refused_or_gives_openapi() {
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(3), 0);
    let types = ["string", "integer", "float", "[]Port", "map[string]Small", "object", "[]", "é"];
    let words: Vec<_> = r#" default=; enum=; minimum=; maxItems=; description=; required=;1;true;";\;[;];{;};é;,;="#
        .split(';')
        .collect();
    for _ in 0..10_000 {
        let markers: String = (0..random.usize(..6)).map(|_| words[random.usize(..words.len())]).collect();
        let declaration = format!("{} |{markers}", types[random.usize(..types.len())]);
        let Ok(schema) = field(&declaration) else { continue };
        accepted += 1;
        assert!(setpoint_api::json::from_value::<JSONSchemaProps>(schema).is_ok(), "{declaration}");
    }
    assert!(accepted > 1000, "{accepted}");
}

#[test]
fn any_text_survives_quoting() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..5000 {
        let text: String =
            (0..random.usize(..8)).filter_map(|_| random.choice(['"', '\\', ' ', ']', '=', 'é'])).collect();
        let quoted = format!("a=\"{}\" b=1", text.replace('\\', r"\\").replace('"', "\\\""));
        assert_eq!(markers::parse(&quoted), Ok(vec![("a", text), ("b", "1".into())]));
    }
}
