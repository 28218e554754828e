//! Expressions, with what kube-apiserver 1.34 makes of each as a validation rule.

use std::sync::Arc;

use serde_json::json;
use setpoint_cel::{Bindings, Budget, Environment, Form, ListKind, Shape, Type, Value};

/// Fails with each line of `cases` whose first word is not what `judge` says of the rest.
fn agree(cases: &str, judge: impl Fn(&str) -> (String, String)) {
    let mut differences = Vec::new();
    for (expected, source) in
        cases.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
    {
        let (found, detail) = judge(source.trim());
        if found != expected {
            differences.push(format!("{found}, not {expected}: {} {detail}", source.trim()));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn expressions_have_upstreams_values() {
    let (shape, object) = (Shape::object([]), json!({}));
    agree(include_str!("cases/values.txt"), |source| {
        let program = match Environment::default().with("self", &shape).compile_as(source, &Type::Bool) {
            Ok(program) => program,
            Err(error) => return ("invalid".into(), error.to_string()),
        };
        if program.estimated_cost(&shape) > 10_000_000 {
            return ("costly".into(), String::new());
        }
        let mut bindings = Bindings::default().with("self", Value::from_json(&object, &shape).unwrap());
        match program.evaluate(&mut bindings, &mut Budget::default()) {
            Ok(value) => ((value.as_bool() == Some(true)).to_string(), String::new()),
            Err(error) => ("error".into(), error.to_string()),
        }
    });
}

#[test]
fn estimates_are_upstreams_to_the_unit() {
    let (string, int) = (|size| Shape::sized(Form::String, size), Shape::new(Form::Int));
    let list = |size, item: Arc<Shape>| Shape::sized(Form::List(item, ListKind::Atomic), size);
    let whole_request = 3 * 1024 * 1024 - 2;
    let shape = Shape::object([
        ("count", int.clone()),
        ("ratio", Shape::new(Form::Double)),
        ("name", string(40)),
        ("text", string(400)),
        ("unbounded", string(whole_request)),
        ("names", list(5, string(80))),
        ("numbers", list(8, int.clone())),
        ("labels", Shape::sized(Form::Map(string(120)), 6)),
        ("ports", list(4, Shape::object([("name", string(60)), ("port", int)]))),
        ("share", Shape::sized(Form::Dyn, whole_request)),
    ]);
    agree(include_str!("cases/costs.txt"), |source| {
        match Environment::default().with("self", &shape).compile(source).map(|program| program.estimated_cost(&shape))
        {
            Ok(1_000_000_000..) => ("huge".into(), String::new()),
            Ok(cost) => (cost.to_string(), String::new()),
            Err(error) => ("invalid".into(), error.to_string()),
        }
    });
}
