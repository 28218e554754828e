use serde_json::{Value, json};
use setpoint_blueprint::{Readiness, Want};

use crate::{config, graph, instance, objects, yaml};

const DATABASE: &str = "- {id: db, template: {apiVersion: v1, kind: Database, metadata: {name: db}}, \
                        readyWhen: ['${size(db.status.hosts) > 0}']}\n";

/// What the first resource wants.
fn first(schema: &str, resources: &str, spec: Value) -> Want {
    graph(schema, resources).evaluate(&instance(spec)).want(0)
}

#[test]
fn a_template_is_filled_in() {
    let resources = r#"
- id: web
  template:
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: ${schema.metadata.name}-web
      labels: '${{"a": "1"}.merge(schema.spec.labels)}'
      annotations: {script: 'echo ${"${HOME}"} $USER ${string(schema.spec.count)}', unset: '${schema.spec.?note}'}
      finalizers: ['${omit()}', kept]
    spec: {replicas: '${schema.spec.count}', paused: '${schema.spec.count > 2 ? true : omit()}'}"#;
    let expected = "
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-web
  namespace: team
  labels: {a: '1', b: '2'}
  annotations: {script: 'echo ${HOME} $USER 2'}
  finalizers: [kept]
spec: {replicas: 2}";
    let schema = "spec: {count: integer, note: string, labels: 'map[string]string'}";
    assert_eq!(
        first(schema, resources, json!({"count": 2, "labels": {"b": "2"}})),
        Want::Objects(vec![yaml(expected)])
    );
}

#[test]
fn what_refers_to_a_resource_waits_until_it_is_ready() {
    let graph = graph("", &format!("{DATABASE}{}", config("app", "host: '${db.status.hosts[1]}'", "")));
    let instance = instance(json!({}));
    let mut evaluation = graph.evaluate(&instance);
    assert_eq!(evaluation.want(1), Want::Blocked);
    let waiting = |why| Readiness::Waiting(format!("resources[db].readyWhen[0]: ${{size(db.status.hosts) > 0}} {why}"));
    assert_eq!(evaluation.observe(0, vec![json!({})]), waiting("waits for the field status"));
    assert_eq!(evaluation.observe(0, vec![json!({"status": {"hosts": []}})]), waiting("is false"));
    assert_eq!(evaluation.want(1), Want::Blocked);
    assert_eq!(evaluation.observe(0, vec![json!({"status": {"hosts": ["a"]}})]), Readiness::Ready);
    let pending = "resources[app].template.data.host: ${db.status.hosts[1]} waits for an item or a key";
    assert_eq!(evaluation.want(1), Want::Pending(pending.into()));
    evaluation.observe(0, vec![json!({"status": {"hosts": ["a", "b"]}})]);
    assert_eq!(objects(&mut evaluation, 1)[0]["data"]["host"], "b");
}

#[test]
fn a_field_that_the_instance_lacks_is_not_waited_for() {
    let (graph, instance) =
        (graph("spec: {tag: string}", &config("a", "x: '${schema.spec.tag}'", "")), instance(json!({})));
    let words =
        "resources[a].template.data.x: ${schema.spec.tag} needs the field tag, which this instance does not have";
    assert_eq!(graph.evaluate(&instance).want(0), Want::Unset(words.into()));
}

#[test]
fn a_field_that_an_item_of_the_instance_lacks_is_not_waited_for() {
    let resources = "- {id: a, forEach: [{it: '${schema.spec.all}'}], template: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${it.name}'}}}";
    let (graph, instance) = (graph("spec: {all: '[]map[string]string'}", resources), instance(json!({"all": [{}]})));
    assert!(matches!(graph.evaluate(&instance).want(0), Want::Unset(_)));
}

#[test]
fn exclusion_spreads_and_does_not_wait_for_dependencies() {
    let resources = [
        DATABASE.into(),
        config("a", "x: '${db.metadata.name}'", "includeWhen: ['${schema.spec.unset}', '${schema.spec.wanted}']"),
        config("b", "x: '${a.metadata.name}${db.metadata.name}'", ""),
        config("c", "", "includeWhen: ['${db.spec.size > 1}']"),
    ];
    let graph = graph("spec: {wanted: boolean, unset: boolean}", &resources.concat());
    let instance = instance(json!({"wanted": false}));
    let mut evaluation = graph.evaluate(&instance);
    assert_eq!([1, 2, 3].map(|node| evaluation.want(node)), [Want::Excluded, Want::Excluded, Want::Blocked]);
    evaluation.observe(0, vec![json!({"status": {"hosts": ["a"]}})]);
    assert!(matches!(evaluation.want(3), Want::Pending(_)));
    evaluation.observe(0, vec![json!({"spec": {"size": 1}, "status": {"hosts": ["a"]}})]);
    assert_eq!(evaluation.want(3), Want::Excluded);
}

const ZONES: &str = "spec: {zones: '[]string', count: integer}";
const PODS: &str = "
- id: pods
  forEach: [{zone: '${schema.spec.zones}'}, {number: '${lists.range(schema.spec.count)}'}]
  readyWhen: ['${each.status.phase == \"Running\"}']
  template: {apiVersion: v1, kind: Pod, metadata: {name: '${zone}-${string(number)}'}}
";

#[test]
fn a_collection_has_every_combination_and_is_ready_when_each_is() {
    let summary = config("summary", "all: '${pods.map(pod, pod.metadata.name).join(\" \")}'", "");
    let graph = graph(ZONES, &format!("{PODS}{summary}"));
    let full = instance(json!({"zones": ["a", "b"], "count": 2}));
    let mut evaluation = graph.evaluate(&full);
    let mut pods = objects(&mut evaluation, 0);
    pods.iter_mut().for_each(|pod| pod["status"] = json!({"phase": "Running"}));
    assert_eq!(
        evaluation.observe(0, pods[..3].to_vec()),
        Readiness::Waiting("resources[pods]: 3 of 4 objects exist".into())
    );
    assert_eq!(evaluation.observe(0, pods.clone()), Readiness::Ready);
    assert_eq!(objects(&mut evaluation, 1)[0]["data"]["all"], "a-0 a-1 b-0 b-1");
    pods[2]["status"]["phase"] = "Failed".into();
    assert!(matches!(evaluation.observe(0, pods), Readiness::Waiting(why) if why.ends_with("is false, in b-0")));

    let empty = instance(json!({"zones": [], "count": 2}));
    let mut evaluation = graph.evaluate(&empty);
    assert_eq!((evaluation.want(0), evaluation.observe(0, Vec::new())), (Want::Objects(Vec::new()), Readiness::Ready));
}

#[test]
fn a_collection_has_limits_and_distinct_names() {
    let heavy = PODS.replace("}}\n", "}, spec: {hostname: '${zone}${schema.spec.zones[0]}'}}\n");
    for (resources, spec, expected) in [
        (PODS, json!({"zones": ["a", "b"], "count": 501}), "gives more than 1000 objects"),
        (PODS, json!({"zones": ["a", "a"], "count": 1}), "item 1 has the same name"),
        (PODS, json!({"zones": ["../secrets/a"], "count": 1}), "resources[pods].template.metadata.name: "),
        (PODS, json!({"zones": ["a"], "count": 1_i64 << 40}), "cost limit exceeded"),
        (&heavy, json!({"zones": ["a".repeat(100_000)], "count": 1000}), "larger than the limit"),
    ] {
        let want = first(ZONES, resources, spec);
        assert!(matches!(&want, Want::Invalid(why) if why.contains(expected)), "{:.300}", format!("{want:?}"));
    }
    assert!(
        matches!(first(ZONES, PODS, json!({"zones": ["a"], "count": 1000})), Want::Objects(all) if all.len() == 1000)
    );
}

#[test]
fn two_resources_cannot_make_one_object() {
    let graph = graph("", &(config("a", "", "") + &config("b", "", "").replace("name: b", "name: a")));
    let instance = instance(json!({}));
    let mut evaluation = graph.evaluate(&instance);
    assert_eq!(evaluation.want(0), evaluation.want(0));
    let expected = "resources[b].template.metadata.name: resources[a] makes the same object";
    assert_eq!(evaluation.want(1), Want::Invalid(expected.into()));
}

#[test]
fn an_external_reference_has_a_name_or_a_selector() {
    let want = |kind: &str, metadata: &str, free: Value| {
        let resources =
            format!("- {{id: it, externalRef: {{apiVersion: v1, kind: {kind}, metadata: {{{metadata}}}}}}}");
        first("spec: {free: object}", &resources, json!({"free": free}))
    };
    let named = |namespace: &str| Want::Named { namespace: namespace.into(), name: "shop".into() };
    let selected = |namespace: &str| Want::Selected { namespace: namespace.into(), selector: "a=b".parse().unwrap() };
    assert_eq!(want("Secret", "name: '${schema.metadata.name}'", json!({})), named("team"));
    assert_eq!(want("Secret", "name: shop, namespace: other", json!({})), named("other"));
    assert_eq!(want("Node", "name: shop", json!({})), named(""));
    assert_eq!(want("Pod", "selector: {matchLabels: '${schema.spec.free}'}", json!({"a": "b"})), selected(""));
    assert_eq!(
        want("Pod", "namespace: x, selector: '${schema.spec.free}'", json!({"matchLabels": {"a": "b"}})),
        selected("x")
    );
    for (metadata, free) in [
        ("selector: '${schema.spec.free}'", json!({"a": "b"})),
        ("selector: {matchLabels: '${schema.spec.free}'}", json!({"a": "b,c"})),
        ("selector: '${schema.spec.free.?absent}'", json!({})),
        ("name: a, namespace: '${schema.spec.free.a}'", json!({"a": "x/y"})),
        ("name: '${schema.spec.free.a}'", json!({"a": 1})),
    ] {
        assert!(matches!(want("Pod", metadata, free), Want::Invalid(_)), "{metadata}");
    }
}

#[test]
fn selected_objects_are_sorted_and_limited() {
    let resources = "- {id: all, externalRef: {apiVersion: v1, kind: Pod, metadata: {selector: {}}}}";
    let (graph, instance) =
        (graph("status: {names: '${all.map(it, it.metadata.name)}'}", resources), instance(json!({})));
    let (mut evaluation, pod) = (graph.evaluate(&instance), |name| json!({"metadata": {"name": name}}));
    assert_eq!(evaluation.observe(0, vec![pod("b"), pod("a")]), Readiness::Ready);
    assert_eq!(evaluation.status().fields["names"], json!(["a", "b"]));
    assert!(matches!(evaluation.observe(0, vec![pod("a"); 1001]), Readiness::Invalid(_)));
}

#[test]
fn values_are_only_data_and_stay_out_of_messages() {
    let want = |expression: &str| {
        let secret = "- {id: secret, externalRef: {apiVersion: v1, kind: Secret, metadata: {name: a}}}\n";
        let graph =
            graph("spec: {text: string}", &format!("{secret}{}", config("out", &format!("x: '{expression}'"), "")));
        let instance = instance(json!({"text": "${secret.data.word}"}));
        let mut evaluation = graph.evaluate(&instance);
        evaluation.observe(0, vec![json!({"data": {"word": "aHVudGVyMg==", "code": "JHsxfQ=="}})]);
        evaluation.want(1)
    };
    let filled = want("${schema.spec.text} ${string(secret.data.code)}");
    assert!(matches!(filled, Want::Objects(all) if all[0]["data"]["x"] == "${secret.data.word} ${1}"));
    for failing in [
        "string(int(W))",
        "{\"a\": \"b\"}[W]",
        "string(duration(W))",
        "url(W).getHost()",
        "W.find(W + \"(\")",
        "string(ip(W))",
        "(\"%\" + W).format([])",
    ] {
        let told = format!("{:?}", want(&format!("${{{}}}", failing.replace('W', "string(secret.data.word)"))));
        assert!(told.contains("resources[out].template.data.x") && !told.contains("hunter2"), "{told}");
    }
}
