//! ValidatingAdmissionPolicy.

use serde_json::{Value, json};
use setpoint_apiserver::{Authorization, AuthorizationWebhook, Config};
use setpoint_store::Store;

use crate::audit::Log;
use crate::conversion::Converter;
use crate::custom::{widget, widgets};
use crate::harness::*;
use crate::remote::Remote;

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

fn rule(resources: &str) -> Value {
    json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": [resources]})
}

fn on(rule: Value) -> Value {
    json!({"matchConstraints": {"resourceRules": [rule]}})
}

fn demanding(expressions: &[&str]) -> Value {
    json!({"validations": Vec::from_iter(expressions.iter().map(|it| json!({"expression": it})))})
}

/// It refuses every ConfigMap, unless `spec` says otherwise.
fn policy(spec: Value) -> Value {
    with(named("p"), json!({"spec": with(with(on(rule("configmaps")), demanding(&["false"])), spec)}))
}

fn binding(spec: Value) -> Value {
    with(named("b"), json!({"spec": with(json!({"policyName": "p", "validationActions": ["Deny"]}), spec)}))
}

/// Replaces the one policy and its one binding.
async fn enforce(api: &Api, policy_spec: Value, binding_spec: Value) {
    for (path, object) in [(POLICIES, policy(policy_spec)), (BINDINGS, binding(binding_spec))] {
        api.expect(200, &format!("DELETE {path}"), NONE).await;
        api.create(path, object).await;
    }
}

/// What a labelled ConfigMap is refused with, or nothing.
async fn refusal(api: &Api) -> String {
    let reply = api.send("POST cm?dryRun=All", with(named("a"), json!({"metadata": {"labels": {"k": "v"}}}))).await;
    let message = reply.json()["message"].as_str().unwrap_or_default().to_owned();
    assert_eq!(reply.code, if message.is_empty() { 201 } else { 422 }, "{message}");
    message.split_once(" denied request: ").map_or(&*message, |(_, why)| why).into()
}

#[track_caller]
fn assert_refusal(found: &str, expected: &str) {
    assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found:?} for {expected:?}");
}

#[tokio::test]
async fn a_policy_counts_while_it_is_bound_and_cannot_lock_itself_in() {
    let api = Api::start().await;
    api.create(POLICIES, policy(on(rule("*/*")))).await;
    api.create("cm", named("old")).await;
    api.create(BINDINGS, binding(json!({}))).await;
    let status = api.expect(422, "POST cm", named("a")).await;
    let why = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: failed expression: false";
    assert_eq!(status["message"], format!("configmaps \"a\" is forbidden: {why}"));
    assert_eq!(status["details"], json!({"name": "a", "kind": "configmaps", "causes": [{"message": why}]}));
    api.expect(422, "DELETE cm/old", NONE).await;
    api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await;

    let forbidding = json!({"spec": {"validations": [{"expression": "false", "reason": "Forbidden"}]}});
    api.expect(200, &format!("MERGE {POLICIES}/p"), forbidding).await;
    assert_eq!(api.expect(403, "POST cm", named("a")).await["reason"], "Forbidden");
    api.expect(200, &format!("DELETE {BINDINGS}/b"), NONE).await;
    api.create("cm", named("a")).await;
}

#[tokio::test]
async fn both_the_policy_and_its_binding_narrow_what_is_judged() {
    let api = Api::start().await;
    let only = |name: &str| [with(rule("*"), json!({"resourceNames": [name]}))];
    for (narrowing, is_judged) in [
        (json!({"resourceRules": only("a")}), true),
        (json!({"resourceRules": only("b")}), false),
        (json!({"excludeResourceRules": only("a")}), false),
        (json!({"excludeResourceRules": only("b")}), true),
        (json!({"objectSelector": {"matchLabels": {"k": "v"}}}), true),
        (json!({"objectSelector": {"matchLabels": {"k": "w"}}}), false),
        (json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}}), false),
    ] {
        for [policy, binding] in
            [[json!({"matchConstraints": narrowing}), json!({})], [json!({}), json!({"matchResources": narrowing})]]
        {
            enforce(&api, policy, binding).await;
            assert_eq!(!refusal(&api).await.is_empty(), is_judged, "{narrowing}");
        }
    }
}

#[tokio::test]
async fn expressions_decide_and_errors_follow_the_failure_policy() {
    let api = Api::start().await;
    let (broken, asks) = ("object.absent == 1", "authorizer.requestResource.check('create').allowed()");
    let when = |sources: &[&str]| {
        let conditions = (0..).zip(sources).map(|(at, it)| json!({"name": format!("c{at}"), "expression": it}));
        json!({"matchConditions": Vec::from_iter(conditions)})
    };
    let says =
        |source| json!({"validations": [{"expression": "false", "message": "plain", "messageExpression": source}]});
    let variables = json!({"variables": [
        {"name": "unread", "expression": broken},
        {"name": "home", "expression": "namespaceObject.metadata.name"},
        {"name": "path", "expression": "variables.home + '/' + request.name"},
    ]});
    // Each with its refusal, and whether that stands when errors are ignored.
    for (spec, expected, stands) in [
        (demanding(&["oldObject == null && request.dryRun && request.userInfo.username == 'admin'", asks]), "", true),
        (demanding(&["authorizer.serviceAccount('default', 'a').path('/api').check('get').allowed()"]), "failed", true),
        (demanding(&["true", broken]), "resulted in error: no such key: absent", false),
        (demanding(&[asks; 29]), "cost budget", false),
        (when(&[broken, "false"]), "", true),
        (when(&["true", broken]), "no such key: absent", false),
        (when(&[asks; 7]), "failed expression: false", true),
        (when(&[asks; 8]), "cost budget", false),
        (with(says("' ' + variables.path"), variables), "default/a", true),
        (says("string(object.absent)"), "plain", true),
        (says("'two\\nlines'"), "plain", true),
        (
            json!({"validations": null, "auditAnnotations": [{"key": "k", "valueExpression": "string(object.x)"}]}),
            "x",
            false,
        ),
    ] {
        enforce(&api, spec.clone(), json!({})).await;
        assert_refusal(&refusal(&api).await, expected);
        enforce(&api, with(spec, json!({"failurePolicy": "Ignore"})), json!({})).await;
        assert_refusal(&refusal(&api).await, if stands { expected } else { "" });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_evaluation_ends_as_a_short_one_would() {
    let api = Api::start().await;
    let list = format!("{:?}", Vec::from_iter(0..60));
    let nested = |depth| (0..depth).fold("v0 >= 0".to_owned(), |inner, level| format!("{list}.all(v{level}, {inner})"));
    enforce(&api, demanding(&[&*nested(2); 8]), json!({})).await;
    assert_refusal(&refusal(&api).await, "");
    enforce(&api, demanding(&[&nested(4)]), json!({})).await;
    assert_refusal(&refusal(&api).await, "cost limit exceeded");
}

#[tokio::test]
async fn an_expression_waits_for_a_webhook_authorizer_and_asks_once() {
    let remote = Remote::answering(|called| {
        let path = called.body["spec"]["nonResourceAttributes"]["path"].as_str();
        let reason = if path == Some("/first") { "/second" } else { "" };
        json!({"status": {"allowed": path != Some("/third"), "reason": reason}})
    })
    .await;
    let (config_file, never) = (remote.kubeconfig("/"), std::time::Duration::ZERO);
    let webhook =
        AuthorizationWebhook { config_file, version: "v1".into(), authorized_ttl: never, unauthorized_ttl: never };
    let authorization = Authorization::from_modes(&["Webhook"], Some(&webhook)).unwrap();
    let api = Api::on(Store::in_memory(), Config { authorization, ..config() }).await;
    let chained = "authorizer.path(authorizer.path('/first').check('get').reason()).check('get').allowed()";
    enforce(&api, demanding(&[chained, chained, "authorizer.path('/third').check('get').allowed()"]), json!({})).await;
    assert_refusal(&refusal(&api.acting_as("ann", &[])).await, "failed expression: authorizer.path('/third')");
    let asked = remote.calls().into_iter().map(|called| called.body["spec"]["nonResourceAttributes"]["path"].clone());
    assert_eq!(Vec::from_iter(asked.filter(|path| !path.is_null())), ["/first", "/second", "/third"]);
}

fn with_params(api_version: &str, kind: &str, message: &str) -> Value {
    let validation = json!({"expression": "false", "messageExpression": format!("string({message})")});
    json!({"paramKind": {"apiVersion": api_version, "kind": kind}, "validations": [validation]})
}

fn referring(reference: Value) -> Value {
    json!({"paramRef": with(json!({"parameterNotFoundAction": "Deny"}), reference)})
}

#[tokio::test]
async fn parameters_are_found_by_name_or_selector_in_the_right_namespace() {
    let api = Api::start().await;
    for (namespace, name) in [("default", "near"), ("kube-system", "far")] {
        api.create(&format!("ns/{namespace}/secrets"), json!({"metadata": {"name": name, "labels": {"k": "v"}}})).await;
    }
    let selector = json!({"matchLabels": {"k": "v"}});
    for (kind, binding, expected) in [
        ("Secret", referring(json!({"name": "near"})), "Secret near"),
        ("Secret", referring(json!({"name": "far"})), "no params found"),
        ("Secret", referring(json!({"name": "far", "parameterNotFoundAction": "Allow"})), ""),
        ("Secret", referring(json!({"selector": selector})), "Secret near"),
        ("Secret", referring(json!({"selector": selector, "namespace": "kube-system"})), "Secret far"),
        ("Secret", referring(json!({"selector": {"matchLabels": {"k": "w"}}})), "no params found"),
        ("Secret", json!({}), "failed expression: false"),
        ("Namespace", referring(json!({"name": "kube-system"})), "Namespace kube-system"),
        ("Namespace", referring(json!({"name": "default", "namespace": "default"})), "must be empty"),
        ("Absent", json!({"validationActions": ["Warn"]}), "failed to configure policy"),
    ] {
        enforce(&api, with_params("v1", kind, "params.kind + ' ' + params.metadata.name"), binding).await;
        assert_refusal(&refusal(&api).await, expected);
    }
    let managers = with_params("v1", "Namespace", "'managed: ' + string(has(params.metadata.managedFields))");
    assert!(api.get("ns/default").await["metadata"]["managedFields"].is_array());
    enforce(&api, managers, referring(json!({"name": "default"}))).await;
    assert_refusal(&refusal(&api).await, "managed: false");
    enforce(&api, with(with_params("v1", "Secret", "1"), on(rule("namespaces"))), referring(json!({"name": "near"})))
        .await;
    assert!(api.send("POST ns", named("shop")).await.text().contains("no params found"));
}

#[tokio::test]
async fn custom_objects_and_parameters_come_in_the_version_that_is_named() {
    let (_converter, api) = Converter::installed().await;
    api.create(&widgets("v1", ""), widget("v1", "limit", json!({"size": 3}))).await;
    let in_v2 = on(with(rule("widgets"), json!({"apiVersions": ["v2"]})));
    let spec = with_params("example.com/v2", "Widget", "object.spec.count * params.spec.count");
    enforce(&api, with(spec, in_v2), referring(json!({"name": "limit"}))).await;
    let status = api.expect(422, &format!("POST {}", widgets("v1", "")), widget("v1", "a", json!({"size": 5}))).await;
    assert_refusal(status["message"].as_str().unwrap(), "denied request: 15");
}

#[tokio::test]
async fn failures_can_warn_and_be_audited_instead() {
    let log = Log::at("Metadata");
    let api = Api::on(Store::in_memory(), log.config()).await;
    for name in ["one", "two"] {
        api.create("ns/default/secrets", named(name)).await;
    }
    let annotations = json!({"auditAnnotations": [
        {"key": "seen", "valueExpression": "string(params.metadata.name)"},
        {"key": "nothing", "valueExpression": "null"},
    ]});
    let actions = json!({"validationActions": ["Warn", "Audit"]});
    let spec = with(with_params("v1", "Secret", "params.metadata.name"), annotations);
    enforce(&api, spec, with(referring(json!({"selector": {}})), actions)).await;
    let reply = api.send("POST cm", named("a")).await;
    let warning =
        |name| format!("299 - \"Validation failed for ValidatingAdmissionPolicy 'p' with binding 'b': {name}\"");
    assert_eq!(reply.code, 201);
    assert_eq!(Vec::from_iter(reply.headers.get_all("warning")), [&warning("one"), &warning("two")]);

    let noted = log.events().pop().unwrap()["annotations"].take();
    assert_eq!((&noted["p/seen"], &noted["p/nothing"]), (&json!("one, two"), &NONE));
    let failure =
        r#"[{"message":"one","policy":"p","binding":"b","expressionIndex":0,"validationActions":["Warn","Audit"]}]"#;
    assert_eq!(noted["validation.policy.admission.k8s.io/validation_failure"], failure);
}

#[tokio::test]
async fn an_author_must_be_able_to_read_the_parameters() {
    let api = Api::start().await;
    let ann = api
        .granting(json!([
            {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]},
            {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["own"]},
        ]))
        .await;
    for (kind, blame) in [("ConfigMap", None), ("Secret", Some("spec.paramKind")), ("Absent", Some("spec.paramKind"))] {
        let reply = ann.send(&format!("POST {POLICIES}?dryRun=All"), policy(with_params("v1", kind, "1"))).await;
        assert_eq!((reply.code != 201).then(|| blamed(&reply.json()).concat()).as_deref(), blame);
    }
    let own = binding(referring(json!({"name": "own"})));
    ann.expect(422, &format!("POST {BINDINGS}"), own.clone()).await;
    api.create(POLICIES, policy(with_params("v1", "Secret", "1"))).await;
    ann.create(BINDINGS, own).await;
    ann.expect(200, &format!("MERGE {POLICIES}/p"), json!({"spec": {"failurePolicy": "Ignore"}})).await;
    for change in [
        json!({"paramRef": {"name": "other"}}),
        json!({"paramRef": {"name": null, "selector": {}}}),
        json!({"policyName": "later"}),
    ] {
        let status = ann.expect(422, &format!("MERGE {BINDINGS}/b"), json!({"spec": change})).await;
        assert_eq!(blamed(&status), ["spec.paramRef"]);
    }
}
