//! The variables of admission policies and device selectors.

use std::cell::{Cell, RefCell};

use serde_json::json;
use setpoint_api::admissionregistration::v1::Variable;
use setpoint_cel::environments::{self, Admission};
use setpoint_cel::{AccessCheck, Bindings, Budget, Decision, EvalError, Type, Value};

#[test]
fn a_selector_sees_a_devices_attributes_by_domain() {
    let device = json!({
        "attributes": {"model": {"string": "a100"}, "other.example.com/firmware": {"version": "1.10.0"}},
        "capacity": {"memory": {"value": "40Gi"}},
    });
    let source = "cel.bind(gpu, device.attributes[device.driver], gpu.model == 'a100' && !has(gpu.firmware)) \
        && device.attributes['other.example.com'].firmware.isGreaterThan(semver('1.9.0')) \
        && device.attributes['unknown.example.com'].size() == 0 \
        && device.capacity['gpu.example.com'].memory == quantity('40Gi')";
    let program = environments::device_selector().compile(source).unwrap();
    assert!(program.estimated_cost(&environments::device()) < environments::MAX_DEVICE_SELECTOR_COST);
    let value = environments::device_value("gpu.example.com", &device).unwrap();
    let selected = program.evaluate(&mut Bindings::default().with("device", value), &mut Budget::default());
    assert_eq!(selected.unwrap().as_bool(), Some(true));
}

#[test]
fn a_policy_has_only_the_variables_that_are_switched_on() {
    let environment = Admission::default().environment();
    assert!(
        environment
            .compile_as(
                "object.a == oldObject.a && request.userInfo.groups[0] == namespaceObject.metadata.name",
                &Type::Bool
            )
            .is_ok()
    );
    for source in ["params.a", "authorizer.path('/')", "variables.a", "request.absent"] {
        assert!(environment.compile(source).is_err(), "{source}");
    }
}

#[test]
fn a_variable_is_evaluated_once_and_only_if_it_is_read() {
    let environment = Admission { authorizer: true, params: false }.environment();
    let allowed = environment.compile("authorizer.requestResource.name(object.name).check('get').allowed()").unwrap();
    let unread = environment.compile("authorizer.path('/healthz').check('get').allowed()").unwrap();
    let environment = environment.with_variables([("allowed", Type::Bool), ("unread", Type::Bool)]);
    let rule = environment.compile("variables.allowed && variables.allowed").unwrap();

    let (object, asked) = (json!({"name": "web"}), RefCell::new(Vec::new()));
    let authorize = |check: &AccessCheck| {
        asked.borrow_mut().push(format!("{} {}/{}", check.verb, check.resource, check.name));
        Decision { allowed: true, ..Decision::default() }
    };
    let mut bindings = Bindings::default()
        .with("object", Value::from(&object))
        .with_authorizer(&authorize, AccessCheck { resource: "pods".into(), ..AccessCheck::default() })
        .with_variables([("allowed", &allowed), ("unread", &unread)]);
    assert_eq!(rule.evaluate(&mut bindings, &mut Budget::default()).unwrap().as_bool(), Some(true));
    assert_eq!(*asked.borrow(), ["get pods/web"]);
}

#[test]
fn a_variable_has_its_own_cost_limit_and_only_a_plain_type() {
    let asks = "authorizer.path('/').check('get').allowed()";
    let sources = [("a", asks), ("b", asks), ("c", asks), ("kinds", "[request.kind]"), ("numbers", "[1]")];
    let variables = sources.map(|(name, source)| Variable { name: name.into(), expression: source.into() });
    let (environment, programs) =
        Admission { authorizer: true, params: false }.environment().compile_variables(&variables);
    assert!(environment.compile("variables.kinds[0].absent == 1").is_ok());
    assert!(environment.compile("variables.numbers[0] == 'text'").is_err());

    let authorize = |_: &AccessCheck| Decision { allowed: true, ..Decision::default() };
    let outcome = |source: &str, budget| {
        let program = environment.compile(source).unwrap();
        let mut bindings = Bindings::default()
            .with_authorizer(&authorize, AccessCheck::default())
            .with_variables(programs.iter().map(|(name, program)| (name.as_str(), program)));
        program.evaluate(&mut bindings, &mut Budget::new(budget)).map(|value| value.as_bool())
    };
    assert_eq!(outcome("variables.a && variables.b && variables.c", 2_000_000), Ok(Some(true)));
    assert_eq!(outcome("variables.a && variables.b && variables.c", 1_000_000), Err(EvalError::OutOfBudget));
    assert_eq!(outcome(&[asks; 3].join(" && "), 2_000_000), Err(EvalError::TooCostly));
}

#[test]
fn an_evaluation_gives_up_when_patience_runs_out() {
    let items = json!(vec![1; 1000]);
    let program = Admission::default().environment().compile("object.all(item, item == 1)").unwrap();
    for (steps, finishes) in [(1000, false), (1_000_000, true)] {
        let patience = Cell::new(steps);
        let mut bindings = Bindings::default().with("object", Value::from(&items)).with_patience(&patience);
        assert_eq!(program.evaluate(&mut bindings, &mut Budget::default()).is_ok(), finishes);
        assert_eq!(patience.get() > 0, finishes);
    }
}

#[test]
fn a_variable_that_reads_itself_ends() {
    let environment = Admission::default().environment().with_variables([("a", Type::Dyn)]);
    let program = environment.compile("[1].map(x, variables.a)").unwrap();
    let outcome = program.evaluate(&mut Bindings::default().with_variables([("a", &program)]), &mut Budget::default());
    assert_eq!(outcome.err(), Some(EvalError::Failed("the variables depend on each other too deeply".into())));
}
