//! The variables of admission policies and device selectors.

use std::cell::RefCell;

use serde_json::json;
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
fn a_variable_that_reads_itself_ends() {
    let environment = Admission::default().environment().with_variables([("a", Type::Dyn)]);
    let program = environment.compile("[1].map(x, variables.a)").unwrap();
    let outcome = program.evaluate(&mut Bindings::default().with_variables([("a", &program)]), &mut Budget::default());
    assert_eq!(outcome.err(), Some(EvalError::Failed("the variables depend on each other too deeply".into())));
}
