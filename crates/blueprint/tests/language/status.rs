use serde_json::{Value, json};
use setpoint_api::meta::v1::Condition;

use crate::{graph, instance, yaml};

const DATABASE: &str =
    "- {id: db, template: {apiVersion: v1, kind: Database, metadata: {name: db}}, readyWhen: ['${false}']}";
const STATUS: &str = "status: {
    size: '${db.spec.?size}', url: 'sql://${db.status.hosts[0]}', since: '${db.status.since}', state: '${1}',
    hosts: ['${db.status.hosts[0]}', '${db.status.hosts[1]}'], more: {tuning: '${db.spec.tuning}', protocol: TCP},
    any: '${db.spec.tuning.other}'}";

#[test]
fn the_types_of_a_status_follow_from_its_expressions() {
    let graph = graph(STATUS, DATABASE);
    let status = &graph.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    let expected = yaml(
        "
size: {type: integer}
url: {type: string}
state: {type: string}
any: {x-kubernetes-preserve-unknown-fields: true}
hosts: {type: array, items: {type: string}}
more:
  type: object
  properties:
    protocol: {type: string}
    tuning: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {ratio: {type: number}}}",
    );
    for (name, schema) in expected.as_object().unwrap() {
        assert_eq!(&status["properties"][name], schema, "{name}");
    }
    assert_eq!(status["default"], json!({"observedGeneration": 0}));
}

#[test]
fn a_status_has_what_can_be_known_so_far() {
    let (graph, instance) = (graph(STATUS, DATABASE), instance(json!({})));
    let mut evaluation = graph.evaluate(&instance);
    assert_eq!(Value::from(evaluation.status().fields), json!({"more": {"protocol": "TCP"}}));
    let since = "2030-01-02T03:04:05Z";
    evaluation.observe(0, vec![json!({"spec": {"size": 3}, "status": {"hosts": ["a"], "since": since}})]);
    let expected = json!({"size": 3, "url": "sql://a", "since": since, "hosts": ["a"], "more": {"protocol": "TCP"}});
    assert_eq!(Value::from(evaluation.status().fields), expected);
}

#[test]
fn a_status_expression_that_fails_is_named_and_spares_the_others() {
    let status = "status: {share: '${10 / schema.spec.of}', tag: '${schema.spec.tag}', of: '${schema.spec.of}'}";
    let graph = graph(&format!("spec: {{of: integer, tag: string}}, {status}"), DATABASE);
    let status = |of: i32| graph.evaluate(&instance(json!({"of": of}))).status();
    assert_eq!((Value::from(status(2).fields), status(2).error), (json!({"share": 5, "of": 2}), None));
    assert_eq!(Value::from(status(0).fields), json!({"of": 0}));
    assert_eq!(status(0).error.unwrap(), "schema.status.share: ${10 / schema.spec.of}: division by zero");
}

#[test]
fn a_blueprint_may_have_conditions_of_its_own() {
    let status = r#"status: {conditions: [
        '${runtime.newCondition({type: "Ready", status: runtime.condition(schema, "ResourcesReady").status})}',
        '${db.status.hosts.map(host,
            runtime.newCondition({type: host, status: runtime.condition(db, "Up").status}))}']}"#;
    let (with, without, instance) = (graph(status, DATABASE), graph("", DATABASE), instance(json!({})));
    let ready = Condition { status: "False".into(), ..Condition::default() };
    assert_eq!(without.evaluate(&instance).conditions(&ready), None);
    let mut evaluation = with.evaluate(&instance);
    let mut after = |observed: Option<Value>| {
        evaluation.observe(0, observed.into_iter().collect());
        let conditions = evaluation.conditions(&ready).unwrap();
        let found: Vec<_> = conditions.found.iter().map(|each| format!("{}={}", each.type_, each.status)).collect();
        (found.join(" "), conditions.is_partial, conditions.error.is_some())
    };
    let database = |hosts, up| Some(json!({"status": {"hosts": hosts, "conditions": [{"type": "Up", "status": up}]}}));
    assert_eq!(after(None), ("Ready=False".into(), true, false));
    assert_eq!(after(database(["a", "b"], "True")), ("Ready=False a=True b=True".into(), false, false));
    assert_eq!(after(database(["a", "a"], "True")), ("Ready=False a=True".into(), true, true));
    assert_eq!(after(database(["a", "b"], "maybe")), ("Ready=False".into(), true, true));
}
