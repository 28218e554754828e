//! Which writes a webhook is asked about, and what it is shown.

use super::*;
use crate::conversion::Converter;
use crate::custom::{widget, widgets};

/// The one request that each of `m` and `v` has had since the last look.
fn both(hooks: &Hooks) -> [Value; 2] {
    let (names, requests): (Vec<_>, Vec<_>) = hooks.asked().into_iter().unzip();
    assert_eq!(names, ["m", "v"]);
    requests.try_into().unwrap()
}

#[tokio::test]
async fn a_review_has_exactly_these_fields() {
    let (hooks, api) = Hooks::around_every_write().await;
    let sent = json!({"metadata": {"generateName": "a-", "uid": "mine", "selfLink": "/mine"}});
    let created = api.create("cm?dryRun=All&fieldValidation=Strict", sent).await;
    let [mutating, validating] = both(&hooks);
    let kind = json!({"group": "", "version": "v1", "kind": "ConfigMap"});
    let resource = json!({"group": "", "version": "v1", "resource": "configmaps"});
    let metadata = with(created["metadata"].clone(), json!({"name": null, "uid": null, "creationTimestamp": null}));
    let expected = json!({
        "uid": mutating["uid"], "operation": "CREATE", "namespace": "default", "dryRun": true,
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "userInfo": {"username": "admin", "groups": ["system:masters", "system:authenticated"]},
        "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}, "oldObject": null,
        "options": {
            "apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions", "dryRun": ["All"], "fieldValidation": "Strict",
        },
    });
    assert_eq!(mutating, expected);
    assert_eq!((&validating["name"], &validating["object"]), (&created["metadata"]["name"], &created));
    assert_ne!(validating["uid"], mutating["uid"]);
    assert_eq!(hooks.remote.calls()[0].query, "timeout=10s");
}

#[tokio::test]
async fn every_sort_of_write_is_shown_as_its_url_shows_it() {
    let (hooks, api) = Hooks::around_every_write().await;
    let reviews = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";
    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
    for (line, body, expected) in [
        ("APPLY cm/a?fieldManager=me", applied, "CREATE configmaps/ default/a ConfigMap - CreateOptions"),
        ("MERGE cm/a", json!({}), "UPDATE configmaps/ default/a ConfigMap ConfigMap UpdateOptions"),
        ("DELETE cm?fieldSelector=metadata.name=a", NONE, "DELETE configmaps/ default/a - ConfigMap DeleteOptions"),
        ("POST ns", named("n"), "CREATE namespaces/ n/n Namespace - CreateOptions"),
        ("POST deploy", deployment("d"), "CREATE deployments/ default/d Deployment - CreateOptions"),
        ("MERGE deploy/d/scale", json!({}), "UPDATE deployments/scale default/d Scale Scale UpdateOptions"),
        ("POST po", pod("p"), "CREATE pods/ default/p Pod - CreateOptions"),
        ("MERGE po/p/status", json!({}), "UPDATE pods/status default/p Pod Pod UpdateOptions"),
        (
            "POST po/p/binding",
            with(named("p"), json!({"target": {"name": "n"}})),
            "CREATE pods/binding default/p Binding - CreateOptions",
        ),
        ("GET po/p/exec", NONE, "CONNECT pods/exec default/p PodExecOptions - -"),
        ("GET po/p/attach", NONE, "CONNECT pods/attach default/p PodAttachOptions - -"),
        ("GET po/p/portforward", NONE, "CONNECT pods/portforward default/p PodPortForwardOptions - -"),
        ("GET svc/s/proxy", NONE, "CONNECT services/proxy default/s ServiceProxyOptions - -"),
        ("GET /api/v1/nodes/n/proxy", NONE, "CONNECT nodes/proxy -/n NodeProxyOptions - -"),
        ("POST po/p/eviction", named("p"), "CREATE pods/eviction default/p Eviction - CreateOptions"),
        (reviews, json!({}), "CREATE selfsubjectreviews/ -/- SelfSubjectReview - CreateOptions"),
    ] {
        api.send(line, body).await;
        for asked in both(&hooks) {
            let text = |path| asked.pointer(path).and_then(Value::as_str).unwrap_or("-");
            let (resource, part) = (text("/resource/resource"), text("/subResource").trim_matches('-'));
            let kinds = ["/object/kind", "/oldObject/kind", "/options/kind"].map(text).join(" ");
            let shown =
                format!("{} {resource}/{part} {}/{} {kinds}", text("/operation"), text("/namespace"), text("/name"));
            assert_eq!(shown, expected, "{line}");
        }
    }
}

#[tokio::test]
async fn what_a_url_or_a_kind_implies_is_spelled_out() {
    let (hooks, api) = Hooks::around_every_write().await;
    let placed = with(pod("p"), json!({"spec": {"nodeName": "n"}}));
    let template = with(deployment("j")["spec"]["template"].clone(), json!({"spec": {"restartPolicy": "Never"}}));
    let job = with(named("j"), json!({"spec": {"template": template}}));
    for (line, body, path, expected) in [
        ("POST po?fieldManager=me", placed, "/options/fieldManager", json!("me")),
        ("DELETE po/p", NONE, "/options/gracePeriodSeconds", json!(30)),
        ("POST po/p/exec?command=ls&command=-l", NONE, "/object/command", json!(["ls", "-l"])),
        ("POST po/p/portforward?ports=80,81", NONE, "/object/ports", json!([80, 81])),
        ("GET po/proxy/proxy/proxy/a%20b/", NONE, "/object/path", json!("/proxy/a b/")),
        ("POST /apis/batch/v1/namespaces/default/jobs", job, "/object/metadata/generation", NONE),
    ] {
        api.send(line, body).await;
        assert_eq!(both(&hooks)[0].pointer(path).unwrap_or(&NONE), &expected, "{line}");
    }
}

#[tokio::test]
async fn selectors_and_conditions_decide_who_is_asked() {
    let (hooks, api) = (Hooks::start().await, Api::start().await);
    let (on, labels) = (json!({"matchLabels": {"on": ""}}), |on| json!({"metadata": {"labels": {"on": on}}}));
    let conditions = json!([{"name": "named", "expression": "request.name == 'b'"}]);
    let all = [
        hooks.hook("space", json!({"namespaceSelector": on})),
        hooks.hook("object", json!({"objectSelector": on})),
        hooks.hook("condition", json!({"matchConditions": conditions})),
    ];
    register(&api, MUTATING, all).await;
    for (line, body, expected) in [
        ("POST cm", named("a"), ""),
        ("POST cm", named("b"), "condition"),
        ("MERGE cm/a", labels(json!("")), "object"),
        ("MERGE cm/a", labels(NONE), "object"),
        ("POST deploy", with(deployment("d"), labels(json!(""))), "object"),
        ("MERGE deploy/d/scale", json!({}), ""),
        ("POST /api/v1/nodes", named("n"), "space"),
        ("MERGE ns/default", labels(json!("")), "space object"),
        ("DELETE cm/a", NONE, "space"),
        ("MERGE ns/default", labels(NONE), "object"),
    ] {
        assert!(api.send(line, body).await.code < 300, "{line}");
        assert_eq!(hooks.order(), expected, "{line}");
    }
}

#[tokio::test]
async fn a_condition_that_fails_follows_the_failure_policy() {
    let (hooks, api) = (Hooks::start().await, Api::start().await);
    for (policy, code) in [("Fail", 403), ("Ignore", 201)] {
        let conditions = json!([{"name": "odd", "expression": "object.missing == 1"}]);
        register(&api, VALIDATING, [hooks.hook("v", json!({"matchConditions": conditions, "failurePolicy": policy}))])
            .await;
        api.expect(code, "POST cm", named("a")).await;
    }
    assert_eq!(hooks.order(), "");
}

#[tokio::test]
async fn a_built_in_kind_is_shown_and_patched_in_the_version_of_the_rule() {
    let (hooks, api) = (Hooks::start().await, Api::start().await);
    let scalers = rule("autoscaling", "v1", "horizontalpodautoscalers");
    let exact = hooks.hook("exact", with(scalers.clone(), json!({"matchPolicy": "Exact"})));
    register(&api, MUTATING, [hooks.hook("m", scalers), exact, hooks.hook("e", rule("events.k8s.io", "v1", "events"))])
        .await;

    hooks.respond("m", setting("/spec/targetCPUUtilizationPercentage", json!(33)));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"});
    let scaler = with(named("a"), json!({"spec": {"maxReplicas": 2, "scaleTargetRef": target}}));
    let created = api.create("/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers", scaler).await;
    assert_eq!(created["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 33);
    let [(_, asked)] = hooks.asked().try_into().unwrap();
    assert_eq!([&asked["kind"]["version"], &asked["requestKind"]["version"]], ["v1", "v2"]);

    hooks.respond("e", setting("/note", json!("noted")));
    assert_eq!(api.create("ns/default/events", named("a")).await["message"], "noted");
}

#[tokio::test]
async fn a_custom_object_is_converted_there_and_back() {
    let (hooks, (_converter, api)) = (Hooks::start().await, Converter::installed().await);
    register(&api, MUTATING, [hooks.hook("m", rule("example.com", "v2", "widgets"))]).await;
    register(&api, VALIDATING, [hooks.hook("v", rule("example.com", "v2", "widgets"))]).await;
    hooks.respond("m", setting("/spec", json!({"count": 2, "stray": true})));
    let created = api.create(&widgets("v1", ""), widget("v1", "a", json!({"size": 1}))).await;
    assert_eq!(created["spec"], json!({"size": 2}));
    assert_eq!(both(&hooks).map(|mut it| it["object"]["spec"].take()), [json!({"count": 1}), json!({"count": 2})]);

    hooks.respond("m", json!({}));
    api.expect(200, &format!("DELETE {}", widgets("v2", "/a")), NONE).await;
    assert_eq!(both(&hooks)[1]["oldObject"]["spec"], json!({"count": 2}));
}
