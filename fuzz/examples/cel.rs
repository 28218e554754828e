//! Any text, as a rule over an object with a field of each type. Compiling it, pricing it and running it all end.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::json;
use setpoint_cel::{Bindings, Budget, Environment, Form, ListKind, Shape, Value};

/// Low, so that more inputs are tried.
const COST: u64 = 20_000;

static SUBJECT: LazyLock<(Arc<Shape>, serde_json::Value)> = LazyLock::new(|| {
    let shape = |form| Shape::sized(form, 16);
    let item = Shape::object([("k", shape(Form::String))]);
    let fields = [
        ("i", Form::Int, json!(i64::MIN)),
        ("d", Form::Double, json!(1.5)),
        ("s", Form::String, json!("añ,b")),
        ("b", Form::Bytes, json!("/wA=")),
        ("p", Form::Duration, json!("1h")),
        ("t", Form::DateTime, json!("2024-02-29T01:02:03Z")),
        ("l", Form::List(shape(Form::Int), ListKind::Set), json!([3, 1, 2])),
        ("o", Form::List(item, ListKind::Map(vec!["k".into()])), json!([{"k": "a"}, {}])),
        ("m", Form::Map(shape(Form::String)), json!({"a": "b"})),
        ("x", Form::Dyn, json!({"a": [null, 1, "b"]})),
    ];
    let object = fields.iter().map(|(name, _, value)| (*name, value.clone())).collect();
    (Shape::object(fields.map(|(name, form, _)| (name, shape(form)))), object)
});

libfuzzer_sys::fuzz_target!(|source: &str| {
    let (shape, object) = &*SUBJECT;
    let Ok(program) = Environment::default().stored().with("self", shape).compile(source) else { return };
    program.estimated_cost(shape);
    let mut bindings = Bindings::default().with("self", Value::from_json(object, shape).unwrap());
    let _ = program.evaluate(&mut bindings, &mut Budget::new(COST));
});
