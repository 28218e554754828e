//! `why` and `plan` on a running cluster. Each forecast is held against what the change then really does.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, PODS, SECRETS, deployment, widget, widget_definition};
use crate::backup::DEFINITIONS;
use crate::process::{Home, eventually};

/// The exit status, and the standard output and error.
pub(crate) async fn ask(home: &Home, line: &str) -> (i32, String) {
    let mut process = home.spawn(&format!("{line} --kubeconfig=data/kubeconfig"));
    (process.exit().await.code().unwrap(), process.stdout() + &process.stderr())
}

pub(crate) async fn ask_for_json(home: &Home, line: &str) -> Value {
    let (code, said) = ask(home, &format!("{line} -o json")).await;
    let answer: Value = serde_json::from_str(&said).unwrap_or_else(|_| panic!("{said}"));
    assert_eq!(answer["converged"], code == 0, "{said}");
    answer
}

async fn plan(home: &Home, objects: &[Value]) -> Value {
    home.write("change.json", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    ask_for_json(home, "plan -f change.json").await
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').skip(1).fold(&mut object, |at, step| if step == "0" { &mut at[0] } else { &mut at[step] }) =
        value;
    object
}

fn web(replicas: u32, pod_field: &str, value: Value) -> Value {
    with(deployment("web", replicas), &format!("/spec/template/spec/{pod_field}"), value)
}

fn service(app: &str) -> Value {
    object("v1", "Service", "web", json!({"selector": {"app": app}, "ports": [{"port": 80}]}))
}

fn of_kind(kind: &str, workload: Value) -> Value {
    let mut workload = with(workload, "/kind", json!(kind));
    workload["spec"].as_object_mut().unwrap().retain(|field, _| kind == "StatefulSet" || field != "replicas");
    workload
}

/// By server-side apply, which shares no code with `plan`'s. False if it is refused.
async fn apply(api: &Api, object: &Value) -> bool {
    let [version, kind, name] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
    let resource = api.0.discover().await.unwrap().find(version, kind).unwrap().resource.clone();
    let path = resource.url("default", &[name], &[("fieldManager", "test"), ("force", "true")]).unwrap();
    api.0.send(Method::PATCH, &path, Some(("application/apply-patch+yaml", object.to_string().into()))).await.is_ok()
}

/// The uids of all pods, and the number of ready endpoints.
async fn census(api: &Api) -> (BTreeSet<String>, i64) {
    let (pods, slices) =
        (api.get(PODS).await, api.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices").await);
    let endpoints = slices["items"].as_array().unwrap().iter().flat_map(|it| it["endpoints"].as_array()).flatten();
    let uids = pods["items"].as_array().unwrap().iter().map(|pod| pod["metadata"]["uid"].to_string());
    (uids.collect(), endpoints.filter(|it| it["conditions"]["ready"] == true).count() as i64)
}

/// Each reason with the kind that it holds back.
fn causes(answer: &Value) -> BTreeSet<String> {
    let each = |it: &Value| format!("{} {}", it["chain"][0]["kind"].as_str().unwrap(), it["reason"].as_str().unwrap());
    answer["causes"].as_array().unwrap().iter().map(each).collect()
}

/// `expected` is the pods that come, the pods that go, the change in endpoints, and the causes.
async fn compare(before: Vec<Value>, change: Vec<Value>, expected: (i64, i64, i64, &[&str])) {
    let home = Home::new();
    let (_process, api) = home.up("--nodes=2").await;
    api.wait_for_items("/api/v1/nodes", 2).await;
    for object in &before {
        assert!(apply(&api, object).await, "{object}");
    }
    eventually("it to converge", async || (ask(&home, "why -A").await.0 == 0).then_some(())).await;
    let wanted = before.iter().find(|it| it["kind"] == "Service").map_or(0, |_| 2);
    let (pods, endpoints) =
        eventually("endpoints", async || Some(census(&api).await).filter(|it| it.1 == wanted)).await;

    let forecast = plan(&home, &change).await;
    assert_eq!(census(&api).await, (pods.clone(), endpoints));
    let sum = |field: &str| {
        forecast["consequences"].as_array().unwrap().iter().filter_map(|it| it[field].as_i64()).sum::<i64>()
    };
    let foreseen = (
        sum("replaced") + sum("added"),
        sum("replaced") + sum("removed"),
        sum("after") - sum("before"),
        causes(&forecast),
    );
    assert_eq!(
        foreseen,
        (expected.0, expected.1, expected.2, expected.3.iter().map(ToString::to_string).collect()),
        "{forecast:#}"
    );

    let mut rejected = BTreeSet::new();
    for object in &change {
        if !apply(&api, object).await {
            rejected.insert(format!("{} Rejected", object["kind"].as_str().unwrap()));
        }
    }
    eventually(&format!("{foreseen:?}"), async || {
        let (now, listed) = census(&api).await;
        let (came, went) = (now.difference(&pods).count() as i64, pods.difference(&now).count() as i64);
        let real = (came, went, listed - endpoints, &causes(&ask_for_json(&home, "why -A").await) | &rejected);
        (real == foreseen).then_some(())
    })
    .await;
}

macro_rules! forecasts {
    ($($name:ident: [$($before:expr),*] => [$($change:expr),*] => $expected:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            compare(vec![$($before),*], vec![$($change),*], $expected).await;
        }
    )*};
}

fn plain(replicas: u32) -> Value {
    deployment("web", replicas)
}

fn new_image(replicas: u32) -> Value {
    web(replicas, "containers/0/image", json!("shop/web:2"))
}

/// A simulated node has 32.
fn with_cpu(replicas: u32, cpu: &str) -> Value {
    web(replicas, "containers/0/resources", json!({"requests": {"cpu": cpu}}))
}

fn tainted(number: u8) -> Value {
    object("v1", "Node", &format!("simulated-{number}"), json!({"taints": [{"key": "repair", "effect": "NoExecute"}]}))
}

fn on_first(replicas: u32) -> Value {
    web(replicas, "nodeSelector", json!({"kubernetes.io/hostname": "simulated-1"}))
}

fn namespace(level: &str) -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": labels}})
}

fn ranked(replicas: u32) -> Value {
    let mut vip = with(deployment("vip", replicas), "/spec/template/spec/priorityClassName", json!("vip"));
    vip["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "20"}});
    vip
}

fn node_port(name: &str) -> Value {
    object(
        "v1",
        "Service",
        name,
        json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80, "nodePort": 30080}]}),
    )
}

forecasts! {
    nothing_new: [plain(2), service("web")] => [plain(2), service("web")] => (0, 0, 0, &[]);
    a_new_application: [] => [plain(3), service("web")] => (3, 0, 3, &[]);
    more_replicas: [plain(2), service("web")] => [plain(5)] => (3, 0, 3, &[]);
    fewer_replicas: [plain(2), service("web")] => [plain(1)] => (0, 1, -1, &[]);
    no_replicas: [plain(2), service("web")] => [plain(0)] => (0, 2, -2, &["Service NoPodsWanted"]);
    a_new_image: [plain(4)] => [new_image(4)] => (4, 4, 0, &[]);
    a_new_image_while_paused: [plain(2)] => [with(new_image(2), "/spec/paused", json!(true))] => (0, 0, 0, &["Deployment Paused"]);
    more_pods_than_fit: [with_cpu(2, "20")] => [with_cpu(3, "20")] => (1, 0, 0, &["Deployment Unschedulable"]);
    no_room_to_surge: [with_cpu(2, "20")] => [with_cpu(2, "21")] => (1, 0, 0, &["Deployment Unschedulable"]);
    room_by_recreating: [with_cpu(2, "20")] => [with(with_cpu(2, "21"), "/spec/strategy", json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}))] => (2, 2, 0, &[]);
    a_pod_larger_than_any_node: [plain(2)] => [with_cpu(2, "40")] => (1, 0, 0, &["Deployment TooLarge"]);
    a_slip_in_a_selector: [plain(2), service("web")] => [service("wbe")] => (0, 0, -2, &["Service SelectorMiss"]);
    a_quota: [object("v1", "ResourceQuota", "few", json!({"hard": {"pods": "3"}})), plain(2)] => [plain(5)] => (1, 0, 0, &["Deployment QuotaExceeded"]);
    a_lower_quota: [plain(2)] => [object("v1", "ResourceQuota", "few", json!({"hard": {"pods": "1"}}))] => (0, 0, 0, &["ResourceQuota OverQuota"]);
    a_missing_claim: [plain(2)] => [web(2, "volumes", json!([{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]))] => (1, 0, 0, &["Deployment Missing"]);
    pod_security: [plain(2)] => [namespace("restricted"), new_image(2)] => (0, 0, 0, &["Deployment Refused"]);
    a_stateful_sets_new_image: [of_kind("StatefulSet", plain(3))] => [of_kind("StatefulSet", new_image(3))] => (3, 3, 0, &[]);
    a_daemon_set: [] => [of_kind("DaemonSet", plain(0))] => (2, 0, 0, &[]);
    a_job: [] => [object("batch/v1", "Job", "once", json!({"completions": 2, "parallelism": 2, "template": web(0, "restartPolicy", json!("Never"))["spec"]["template"]}))] => (2, 0, 0, &[]);
    a_taint_that_evicts: [on_first(2)] => [tainted(1)] => (2, 2, 0, &["Deployment Unschedulable"]);
    preemption: [json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "vip"}, "value": 9}), with_cpu(2, "20")] => [ranked(1)] => (2, 1, 0, &["Deployment Unschedulable"]);
    an_immutable_field: [plain(2)] => [with(deployment("other", 2), "/metadata/name", json!("web"))] => (0, 0, 0, &["Deployment Rejected"]);
    a_port_that_is_taken: [plain(2), node_port("first")] => [node_port("second")] => (0, 0, 0, &["Service Rejected"]);
}

#[tokio::test]
async fn a_plan_shows_fields_and_no_secret_and_calls_no_webhook() {
    let (home, listener) = (Home::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (_process, api) = home.up("").await;
    let secret = |word: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "type": "a/b", "stringData": {"a": word}});
    let map = |theme: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flags"}, "data": {"theme": theme}});
    api.create(SECRETS, secret("tangerine")).await;
    api.create(CONFIG_MAPS, map("light")).await;
    api.create(DEFINITIONS, widget_definition()).await;
    api.create(crate::api::WIDGETS, widget(json!({"size": 1}))).await;

    let client = json!({"url": format!("https://{}", listener.local_addr().unwrap())});
    let rules = json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}]);
    let hook = json!({"name": "a.example.com", "clientConfig": client, "rules": rules, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "a"}, "webhooks": [hook]});
    let conversion =
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    let lacking = web(
        1,
        "volumes",
        json!([{"name": "a", "secret": {"secretName": "key"}}, {"name": "b", "configMap": {"name": "flag"}}]),
    );
    let definition = with(widget_definition(), "/spec/conversion", conversion);
    let forecast =
        plan(&home, &[secret("clementine"), map("dark"), widget(json!({"size": 2})), hooks, definition, lacking]).await;

    let changes = forecast["changes"].as_array().unwrap().iter();
    let fields = BTreeMap::from_iter(changes.map(|it| (it["object"]["kind"].as_str().unwrap(), &it["fields"])));
    assert_eq!(fields["ConfigMap"], &json!([{"path": "data.theme", "before": "light", "after": "dark"}]));
    assert_eq!(fields["Widget"], &json!([{"path": "spec.size", "before": 1, "after": 2}]));
    assert_eq!(forecast["causes"][0]["details"], json!({"kind": "ConfigMap", "name": "flag", "similar": "flags"}));
    let said = forecast.to_string() + &ask(&home, "plan -f change.json").await.1;
    assert!(
        !["tangerine", "clementine", "dGFuZ2VyaW5l", "Y2xlbWVudGluZQ"].iter().any(|word| said.contains(word)),
        "{said}"
    );
    assert!(said.contains("the conversion webhook of widgets.example.com") && !said.contains("refused"), "{said}");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn questions_take_kubectls_words_and_the_callers_rights_and_end_with_two_on_error() {
    let home = Home::new();
    let (_process, api) = home.up("").await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    api.wait_for_rollout("web").await;
    home.write("web.yaml", format!("\u{feff}---\r\n{}\r\n---\r\n", deployment("web", 2)));
    let cases = [
        ("why deploy/web", 0, "deployment/web has converged"),
        ("why Deployments.v1.apps web -n=default --context=setpoint", 0, "has converged"),
        ("why ns/default", 0, "has converged"),
        ("why", 0, "Everything in the namespace default"),
        ("why deploy/web -n other", 2, "deployment/web in the namespace other was not found"),
        ("why deploy", 2, "names no object"),
        ("why gadget/a", 2, "no kind \"gadget\""),
        ("why --context=other", 2, "no context \"other\""),
        ("why deploy/web --as=visitor", 2, "forbidden"),
        ("why --as=visitor", 2, "forbidden"),
        ("why deploy/web --as=visitor --as-group=system:masters", 0, "has converged"),
        ("plan -f web.yaml", 0, "spec.replicas: 1 → 2"),
        ("plan -f web.yaml -n nowhere", 1, "will be refused"),
        ("plan -f web.yaml --as=visitor", 2, "forbidden"),
        ("plan -f absent.yaml", 2, "cannot read absent.yaml"),
    ];
    for ((line, code, words), (ended, said)) in
        cases.iter().zip(join_all(cases.map(|(line, ..)| ask(&home, line))).await)
    {
        assert!(ended == *code && said.contains(words) && !said.contains('\x1b'), "{line}: {ended} {said}");
    }
    assert!(home.run("completion bash").await.contains("--all-namespaces"));
}

#[tokio::test]
async fn a_plan_tells_trouble_that_spreads_ends_or_lies_in_wait_from_what_it_cannot_know() {
    let home = Home::new();
    let (_process, api) = home.up("--nodes=2").await;
    let map = |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flags"}, "data": data});
    let reading = |name: &str, key: &str| {
        let env = json!([{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "flags", "key": key}}}]);
        with(deployment(name, 1), "/spec/template/spec/containers/0/env", env)
    };
    let slow = json!({"simulate.setpoint.dev/start-delay": "1h"});
    let class =
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "vip"}, "value": 9});
    let waiting = with(reading("waiting", "font"), "/spec/template/metadata/annotations", slow);
    for object in [map(json!({"theme": "a"})), reading("reader", "theme"), waiting, class, with_cpu(3, "20")] {
        assert!(apply(&api, &object).await);
    }
    let stuck = BTreeSet::from(["Deployment MissingKey", "Deployment Unschedulable"].map(String::from));
    eventually("both", async || (causes(&ask_for_json(&home, "why").await) == stuck).then_some(())).await;
    api.wait_for_rollout("reader").await;

    let swapped = plan(&home, &[map(json!({"theme": null, "font": "b"}))]).await;
    assert_eq!(
        (&swapped["converged"], &swapped["consequences"][0]["lacks"]),
        (&json!(true), &json!("the key theme of the ConfigMap flags"))
    );
    assert_eq!(plan(&home, &[ranked(1)]).await["causes"][0]["chain"][2]["count"], 2);
    plan(&home, &[with(deployment("other", 1), "/spec/template/spec/schedulerName", json!("volcano"))]).await;
    let (code, said) = ask(&home, "plan -f change.json").await;
    assert!(code == 1 && said.contains("cannot be told") && said.contains("the scheduler volcano"), "{said}");
}
