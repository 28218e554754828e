use serde_json::json;
use setpoint_api::table;
use setpoint_blueprint::{Draft, Evaluation, Graph};

use crate::{compile, config, graph, spec, yaml};

const FIELDS: &str =
    "spec: {name: string, count: integer, names: '[]string', free: object, port: {port: integer, extra: string}}";

fn assert_refused(schema: &str, resources: &str, expected: &str) {
    let problems = compile(&spec(schema, resources)).map(drop).expect_err(expected);
    assert!(problems.iter().any(|problem| problem.contains(expected)), "{expected}: {problems:#?}");
}

fn template(kind: &str, rest: &str) -> String {
    let api_version = if kind == "Deployment" { "apps/v1" } else { "v1" };
    format!("- {{id: it, template: {{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}, {rest}}}}}")
}

#[test]
fn references_come_first_and_the_rest_stays_as_written() {
    let resources = [
        config("a", "x: '${c.metadata.uid}'", ""),
        config("b", "x: '${[1].map(d, string(d))[0]}'", ""),
        config("c", "", "includeWhen: ['${has(d.data)}']"),
        config("d", "", ""),
    ];
    let graph = graph("", &resources.concat());
    let nodes: Vec<_> = graph.nodes().iter().map(|node| (node.id.as_str(), node.needs.as_slice())).collect();
    assert_eq!(nodes, [("b", &[][..]), ("d", &[]), ("c", &[1]), ("a", &[2])]);
    let draft = Draft::parse(&spec("", &resources.concat())).unwrap();
    assert_eq!(draft.kinds(), [("v1".into(), "ConfigMap".into())]);
}

#[test]
fn a_cycle_is_spelt_out_beside_every_other_problem() {
    let resources = config("a", "x: '${b.data.x}'", "") + &config("b", "x: '${a.data.x}', z: 1", "");
    assert_eq!(
        compile(&spec("", &resources)).unwrap_err(),
        [
            "resources[b].template.data.z: expected string, found a number",
            "resources: the references form a cycle: a -> b -> a"
        ]
    );
}

#[test]
fn templates_are_checked_against_their_kinds() {
    for (kind, rest, expected) in [
        ("Deployment", "spec: {replica: 1}", "resources[it].template.spec.replica: unknown field"),
        ("Deployment", "spec: {replicas: '1'}", "spec.replicas: expected int, found a string"),
        ("Deployment", "spec: {replicas: 1.5}", "expected int, found a number"),
        ("Deployment", "spec: {replicas: '${schema.spec.name}'}", "${schema.spec.name}: expected int, found string"),
        ("Deployment", "spec: {replicas: '${true ? schema.spec.name : omit()}'}", "expected int, found string"),
        ("Deployment", "spec: {replicas: '1${schema.spec.name}'}", "expected int, found a string"),
        ("Deployment", "spec: {replicas: '${schema.spec.cont}'}", "undefined field 'cont'"),
        ("Deployment", "spec: {replicas: '${schema.status.count}'}", "undefined field 'status'"),
        ("Deployment", "spec: {replicas: '${nobody.count}'}", "undeclared reference to 'nobody'"),
        ("Deployment", "spec: {template: {spec: {containers: [{imag: a}]}}}", "containers[0].imag: unknown field"),
        ("Deployment", "spec: {template: {spec: {containers: {name: a}}}}", "expected list(object), found a map"),
        ("Service", "spec: {ports: ['${schema.spec.port}']}", "the field \"extra\", which is unknown"),
        ("Service", "spec: {ports: ['${{\"prot\": 80}}']}", "the field \"prot\", which is unknown"),
        ("ConfigMap", "data: '${schema.spec.port}'", "in the field port: expected string, found int"),
        ("ConfigMap", "data: {a: 'n${schema.spec.count}'}", "convert it with string()"),
        ("ConfigMap", "data: {a: 'n${omit()}'}", "omit() can only stand for"),
        ("ConfigMap", "data: {a: '${a + ${b}}'}", "cannot hold another"),
        ("ConfigMap", "data: {a: '${runtime.condition(schema, \"Ready\").status}'}", "runtime is only for"),
        ("Database", "spec: {size: big}", "spec.size: expected int"),
        ("Database", "spec: {tuning: {ratio: '${true}'}}", "expected double, found bool"),
        ("Database", "spec: {tuning: {other: '${quantity(\"1\")}'}}", "JSON cannot hold a value of type Quantity"),
        ("Missing", "", "resources[it].template: the cluster does not serve Missing in v1"),
        ("'${schema.spec.name}'", "", "template.kind: must be written out"),
    ] {
        assert_refused(FIELDS, &template(kind, rest), expected);
    }
}

#[test]
fn values_fit_by_structure() {
    for (kind, rest) in [
        (
            "Service",
            "spec: {ports: [{port: 1, targetPort: http}, '${{\"port\": 2, \"name\": \"b\"}}'], selector: null}",
        ),
        ("Deployment", "spec: {replicas: '${schema.spec.?count}', template: '${schema.spec.free}'}"),
        ("Secret", "data: {a: '${base64.encode(b\"a\")}', b: '${bytes(schema.spec.name)}'}"),
        ("Database", "spec: {2fa: true, tuning: {ratio: '${schema.spec.count}', other: [1, a]}}"),
        ("Aggregated", "anything: '${schema.spec.free.a.b}'"),
    ] {
        assert_eq!(compile(&spec(FIELDS, &template(kind, rest))).err(), None, "{rest}");
    }
    let ranges = config("a", "", "forEach: [{range: '${schema.spec.names.map(it, cidr(it))}'}]");
    assert_eq!(compile(&spec(FIELDS, &ranges.replace("name: a", "name: '${string(range.ip())}'"))).err(), None);
}

#[test]
fn the_rules_of_a_resource_are_checked() {
    let external = |metadata: &str, rest: &str| {
        format!("- {{id: it, externalRef: {{apiVersion: v1, kind: Secret, metadata: {{{metadata}}}}}, {rest}}}")
    };
    for (resources, expected) in [
        (config("my-app", "", ""), "resources[my-app].id: must be up to 63 letters"),
        (config("status", "", ""), "status is a reserved word"),
        (config("a", "", "").repeat(2), "another resource has this id"),
        (config("a", "", "dependsOn: [b]"), "unknown field `dependsOn`"),
        ("- {id: a}".into(), "either a template or an externalRef"),
        (config("a", "", "readyWhen: ['true']"), "readyWhen[0]: must be one ${expression}"),
        (config("a", "", "readyWhen: ['${a.metadata.name}']"), "expected bool, found string"),
        (config("a", "", "readyWhen: ['${has(b.data)}']") + &config("b", "", ""), "may read only a and schema, not b"),
        (config("a", "", "includeWhen: ['${omit()}']"), "omit() can only"),
        (config("a", "x: '${a.metadata.uid}'", ""), "cycle: a -> a"),
        (config("a", "", "forEach: [{x: '${schema.spec.name}'}]"), "expected list(dyn), found string"),
        (config("a", "", "forEach: [{x: '${schema.spec.names}'}]"), "must use the iterator x"),
        (config("a", "", "forEach: [{x: '${[[1]]}'}, {z: '${x}'}]"), "undeclared reference to 'x'"),
        (config("a", "", "forEach: [{a: '${[1]}'}]"), "a resource or another iterator has this name"),
        (config("a", "", "forEach: [{x: '${[1]}', z: '${[1]}'}]"), "each with one name"),
        (external("name: a, selector: {}", ""), "either a name or a selector"),
        (external("name: '${omit()}'", ""), "omit() can only"),
        (external("name: a, labels: {}", ""), "metadata.labels: unknown field"),
        (external("selector: {matchExpressions: [{key: a, operator: Is}]}", ""), "selector: must have only"),
        (external("name: a", "forEach: [{x: '${[1]}'}]"), "does not go with externalRef"),
        (template("Node", "").replace("name: a", "name: a, namespace: b"), "a Node has no namespace"),
    ] {
        assert_refused(FIELDS, &resources, expected);
    }
}

#[test]
fn the_rules_of_a_schema_are_checked() {
    for (schema, expected) in [
        ("kind: app", "schema.kind: must be"),
        ("apiVersion: a.example/v1", "schema.apiVersion: must be"),
        ("group: apps", "schema.group: must be"),
        ("scope: Global", "schema.scope: unknown variant"),
        ("scope: Cluster", "metadata.namespace: is required"),
        ("shortNames: [A]", "schema.shortNames: "),
        ("status: {ready: boolean}", "schema.status.ready: takes an ${expression}"),
        ("status: {observedGeneration: '${1}'}", "the controller writes this field"),
        ("status: {a: {b: '${a.nothing}'}}", "schema.status.a.b: ${a.nothing}: undefined field"),
        ("status: {conditions: ['${1}']}", "must give a runtime.newCondition()"),
        ("status: {conditions: ['${runtime.newCondition({type: \"A\"})}']}", "a condition needs a status"),
        ("status: {conditions: ['${runtime.newCondition({type: \"A\", status: \"yes\"})}']}", "'True', 'False'"),
    ] {
        assert_refused(schema, &config("a", "", ""), expected);
    }
}

#[test]
fn a_spec_has_limits() {
    let many: String = (0..501).map(|number| config(&format!("c{number}"), "", "")).collect();
    assert_refused("", &many, "more than 500 items");
    assert_refused("", &config("a", &format!("a: '{}'", "${\"\"}".repeat(10_001)), ""), "more than 10000 expressions");
    let mut deep = spec("", &template("Aggregated", ""));
    deep["resources"][0]["template"]["spec"] = (0..70).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(compile(&deep).unwrap_err(), ["spec: nests more than 64 deep"]);
}

#[test]
fn every_built_in_kind_can_be_made_and_reported() {
    for resource in table::resources().filter(|resource| resource.verbs.contains(&"watch")) {
        let template = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": "a"}});
        let schema = json!({"apiVersion": "v1", "kind": "App", "status": {"all": "${it}"}});
        let graph = compile(&json!({"schema": schema, "resources": [{"id": "it", "template": template}]})).unwrap();
        let definition = graph.definition().to_string();
        let read = setpoint_api::json::from_slice::<setpoint_api::apiextensions::v1::CustomResourceDefinition>;
        assert!(read(definition.as_bytes()).is_ok() && definition.len() < 200_000, "{}", resource.kind);
    }
}

#[test]
fn the_definition_has_the_names_and_the_spec() {
    let schema = "kind: Policy, group: a.example, scope: Cluster, shortNames: [pol], metadata: {labels: {a: b}}, \
                  spec: {name: string | required=true}";
    let graph = graph(schema, "");
    let definition = graph.definition();
    assert_eq!(definition["metadata"], yaml("{name: policies.a.example, labels: {a: b}}"));
    let names = yaml("{kind: Policy, listKind: PolicyList, singular: policy, plural: policies, shortNames: [pol]}");
    assert_eq!((&definition["spec"]["names"], &definition["spec"]["scope"]), (&names, &json!("Cluster")));
    let version = &definition["spec"]["versions"][0];
    assert_eq!(version["additionalPrinterColumns"][0]["jsonPath"], ".status.state");
    assert_eq!(version["schema"]["openAPIV3Schema"]["required"], json!(["spec"]));
}

#[test]
fn a_spec_with_any_value_replaced_is_refused_or_evaluated() {
    fn replace(value: &mut serde_json::Value, random: &mut fastrand::Rng) {
        let mut parts: Vec<_> = match value {
            serde_json::Value::Array(items) => items.iter_mut().collect(),
            serde_json::Value::Object(fields) => fields.values_mut().collect(),
            _ => Vec::new(),
        };
        if !parts.is_empty() && random.u8(..6) > 0 {
            return replace(parts.swap_remove(random.usize(..parts.len())), random);
        }
        let others =
            json!([null, 1, "", "a", [], {}, [{}], "${a}", "${schema}", "${dyn(1)}", "${dyn([1])}", "${omit()}"]);
        *value = others[random.usize(..12)].clone();
    }
    let resources = config("a", "x: 'n${schema.spec.name}'", "readyWhen: ['${has(a.data)}']")
        + "- {id: b, forEach: [{x: '${[\"p\"]}'}], template: {apiVersion: v1, kind: Pod, metadata: {name: '${x}'}}}\n"
        + "- {id: c, externalRef: {apiVersion: v1, kind: Pod, metadata: {namespace: a, selector: {}}}}";
    let whole = spec("spec: {name: string}, status: {a: ['${a.data}']}", &resources);
    let (mut random, mut compiled) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..1000 {
        let (mut spec, mut instance) = (whole.clone(), crate::instance(json!({"name": "a"})));
        replace(&mut spec, &mut random);
        replace(&mut instance, &mut random);
        let Ok(graph) = compile(&spec) else { continue };
        compiled += 1;
        let mut evaluation = graph.evaluate(&instance);
        for node in 0..graph.nodes().len() {
            if let setpoint_blueprint::Want::Objects(objects) = evaluation.want(node) {
                assert!(objects.iter().all(|object| object["metadata"]["name"].is_string()), "{spec}");
                evaluation.observe(node, objects);
            }
        }
        assert!(evaluation.status().fields.values().all(|value| !value.is_null()), "{spec}");
    }
    assert!(compiled > 50, "{compiled}");
}

/// A controller shares a graph between tasks, and holds an evaluation across its requests.
const _: fn() = || {
    fn is_shared<Shared: Send + Sync, Held: Send>() {}
    is_shared::<Graph, Evaluation<'_>>();
};
