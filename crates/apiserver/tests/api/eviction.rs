use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Ready pods `p0`, `p1` and so on, under one budget.
async fn guarded(pods: usize, allowed: usize) -> Api {
    let api = Api::start().await;
    for name in (0..pods).map(|number| format!("p{number}")) {
        api.create("po", with(pod(&name), json!({"spec": {"nodeName": "one"}}))).await;
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        api.expect(200, &format!("MERGE po/{name}/status"), json!({"status": status})).await;
    }
    api.create(BUDGETS, with(named("all"), json!({"spec": {"selector": {}}}))).await;
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed});
    api.expect(200, &format!("MERGE {BUDGETS}/all/status"), json!({"status": status})).await;
    api
}

async fn evict(api: &Api, name: &str, options: Value) -> u16 {
    api.send(&format!("POST po/{name}/eviction"), with(named(name), json!({"deleteOptions": options}))).await.code
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_evictions_spend_exactly_the_budget() {
    let (api, all) = (guarded(60, 45).await, Vec::from_iter((0..60).map(|number| format!("p{number}"))));
    let codes = join_all(all.iter().map(|name| evict(&api, name, NONE))).await;
    assert_eq!([201, 429].map(|code| codes.iter().filter(|it| **it == code).count()), [45, 15]);
    let status = &api.get(&format!("{BUDGETS}/all")).await["status"];
    assert_eq!((&status["disruptionsAllowed"], &status["conditions"][0]["status"]), (&json!(0), &json!("False")));
    for (name, code) in all.iter().zip(codes) {
        let pod = api.get(&format!("po/{name}")).await;
        let marks =
            [&pod["metadata"]["deletionTimestamp"], &pod["status"]["conditions"][1], &status["disruptedPods"][name]];
        assert_eq!(marks.map(|mark| !mark.is_null()), [code == 201; 3], "{name}");
    }
}

#[tokio::test]
async fn an_eviction_that_does_not_happen_costs_nothing() {
    let api = guarded(1, 1).await;
    let before = version(&api.get("po").await);
    assert_eq!(evict(&api, "p0", json!({"dryRun": ["All"]})).await, 201);
    api.create("po/p0/eviction?dryRun=All", named("p0")).await;
    assert_eq!(evict(&api, "p0", json!({"preconditions": {"uid": "other"}})).await, 409);
    assert_eq!(evict(&api, "p0", json!({"propagationPolicy": "Odd"})).await, 422);
    assert_eq!(evict(&api, "absent", NONE).await, 404);
    api.expect(400, "POST po/p0/eviction", named("other")).await;
    assert_eq!(version(&api.get("po").await), before);
}

#[tokio::test]
async fn watchers_see_why_an_evicted_pod_went() {
    let api = guarded(1, 1).await;
    let mut watch = api.watch("po?watch=1").await;
    assert_eq!(evict(&api, "p0", json!({"gracePeriodSeconds": 0})).await, 201);
    let seen = watch.expect(&["ADDED p0", "MODIFIED p0", "DELETED p0"]).await;
    assert_eq!(seen[2]["status"]["conditions"][1]["reason"], "EvictionByEvictionAPI");
}

#[tokio::test]
async fn a_closed_namespace_refuses_evictions_tokens_and_bindings_but_not_reviews() {
    let api = Api::start().await;
    api.create("/api/v1/namespaces", named("closing")).await;
    api.create("ns/closing/serviceaccounts", named("default")).await;
    api.create("ns/closing/pods", pod("a")).await;
    api.expect(200, "DELETE /api/v1/namespaces/closing", NONE).await;
    for (namespace, code, phrase) in [("closing", 403, "being terminated"), ("absent", 404, "namespaces \"absent\"")] {
        for (path, body) in [
            ("pods/a/eviction", named("a")),
            ("pods/a/binding", with(named("a"), json!({"target": {"name": "one"}}))),
            ("serviceaccounts/default/token", json!({})),
        ] {
            let status = api.expect(code, &format!("POST ns/{namespace}/{path}"), body).await;
            assert!(status["message"].as_str().unwrap().contains(phrase), "{status}");
        }
        let reviews = format!("/apis/authorization.k8s.io/v1/namespaces/{namespace}/localsubjectaccessreviews");
        api.create(&reviews, json!({"spec": {"user": "ann", "resourceAttributes": {"namespace": namespace}}})).await;
    }
}
