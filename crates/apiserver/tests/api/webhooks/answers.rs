//! Refusals, failures and warnings.

use tokio::sync::Barrier;

use super::*;
use crate::https::Listening;
use crate::remote::answer;

#[tokio::test]
async fn a_refusal_is_the_webhooks_own_but_never_a_success() {
    let (hooks, api) = Hooks::around_every_write().await;
    for (status, code, ending) in [
        (NONE, 400, " without explanation"),
        (json!({"status": "Success", "code": 200, "reason": "Frozen"}), 400, ": Frozen"),
        (json!({"code": 422, "reason": "Invalid", "message": "no"}), 422, ": no"),
        (json!({"code": 70000}), 500, " without explanation"),
    ] {
        hooks.respond("v", json!({"allowed": false, "status": status, "warnings": ["mind\r\nthe gap"]}));
        let reply = api.send("POST cm", named("a")).await;
        let refusal = reply.json();
        assert_eq!((reply.code, &refusal["status"], &refusal["reason"]), (code, &json!("Failure"), &status["reason"]));
        assert_eq!(message(&refusal), format!(r#"admission webhook "v.example.com" denied the request{ending}"#));
        assert_eq!(reply.headers["warning"], r#"299 - "mind  the gap""#);
    }
    api.expect(404, "GET cm/a", NONE).await;
}

#[tokio::test]
async fn a_failure_refuses_the_write_unless_it_is_to_be_ignored() {
    let api = Api::start().await;
    let remote = Remote::start(async |called| match &*called.path {
        "/slow" => std::future::pending().await,
        "/broken" => answer(503, called.body),
        "/garbled" => answer(200, json!([1])),
        "/mute" => answer(200, json!({})),
        _ => answer(200, reply_to(&called.body, json!({"uid": "other"}))),
    })
    .await;
    let faults = [
        ("slow", "within 1s"),
        ("broken", "answered 503"),
        ("garbled", "no AdmissionReview"),
        ("mute", "no response"),
        ("confused", "uid"),
    ];
    for ((name, cause), kind) in faults.into_iter().zip([MUTATING, VALIDATING].into_iter().cycle()) {
        let seconds = if name == "slow" { 1 } else { 30 };
        let hook = |policy| hook_at(&remote, name, json!({"failurePolicy": policy, "timeoutSeconds": seconds}));
        register(&api, kind, [hook("Fail")]).await;
        let refusal = api.expect(500, "POST cm", named(name)).await;
        let expected = format!(r#"failed calling webhook "{name}.example.com""#);
        assert!(message(&refusal).contains(&expected) && message(&refusal).contains(cause), "{refusal}");
        register(&api, kind, [hook("Ignore")]).await;
        api.create("cm", named(name)).await;
        api.expect(200, &format!("DELETE {kind}/all"), NONE).await;
    }
}

#[tokio::test]
async fn an_error_does_not_repeat_a_secret_that_a_webhook_echoes() {
    let api = Api::start().await;
    let remote = Remote::start(async |called| answer(400, called.body["request"]["object"]["data"].clone())).await;
    register(&api, VALIDATING, [hook_at(&remote, "echo", json!({}))]).await;
    for (line, is_repeated) in [("POST cm", true), ("POST ns/default/secrets", false)] {
        let refusal = api.expect(500, line, with(named("a"), json!({"data": {"key": "aHVudGVy"}}))).await;
        assert_eq!(refusal.to_string().contains("aHVudGVy"), is_repeated, "{refusal}");
    }
}

#[tokio::test]
async fn validating_webhooks_are_asked_side_by_side() {
    let (api, meeting) = (Api::start().await, Arc::new(Barrier::new(3)));
    let remote = Remote::start(move |called| {
        let meeting = meeting.clone();
        async move {
            meeting.wait().await;
            answer(200, reply_to(&called.body, json!({"allowed": called.path == "/a"})))
        }
    })
    .await;
    register(&api, VALIDATING, ["a", "b", "c"].map(|name| hook_at(&remote, name, json!({})))).await;
    assert!(message(&api.expect(400, "POST cm", named("a")).await).contains("b.example.com"));
}

#[tokio::test]
async fn the_first_review_version_that_is_known_is_used() {
    let (hooks, api) = (Hooks::start().await, Api::start().await);
    register(&api, MUTATING, [hooks.hook("m", json!({"admissionReviewVersions": ["v9", "v1beta1", "v1"]}))]).await;
    hooks.respond("m", with(setting("/data", json!({"a": "b"})), json!({"uid": null, "patchType": null})));
    assert_eq!(api.create("cm", named("a")).await["data"]["a"], "b");
    assert_eq!(hooks.remote.calls()[0].body["apiVersion"], "admission.k8s.io/v1beta1");
}

#[tokio::test]
async fn a_change_to_the_namespace_asks_again_only_if_it_is_another_one() {
    const SHOP: &str = "/api/v1/namespaces/shop";
    let (edit, delete) =
        ((format!("MERGE {SHOP}"), json!({"metadata": {"labels": {"a": "b"}}})), format!("DELETE {SHOP}"));
    let replace = vec![
        (delete.clone(), NONE),
        (format!("PUT {SHOP}/finalize"), named("shop")),
        ("POST /api/v1/namespaces".into(), named("shop")),
    ];
    for (meanwhile, code, calls) in [(vec![edit], 201, 1), (vec![(delete, NONE)], 403, 1), (replace, 201, 2)] {
        let api = Api::start().await;
        api.create("/api/v1/namespaces", named("shop")).await;
        let (rival, meanwhile) = (api.clone(), Mutex::new(meanwhile));
        let remote = Remote::start(move |called| {
            let (rival, steps) = (rival.clone(), std::mem::take(&mut *meanwhile.lock()));
            async move {
                for (line, body) in steps {
                    rival.send(&line, body).await;
                }
                answer(200, reply_to(&called.body, json!({})))
            }
        })
        .await;
        register(&api, VALIDATING, [hook_at(&remote, "v", rule("", "v1", "configmaps"))]).await;
        api.expect(code, "POST ns/shop/configmaps", named("a")).await;
        assert_eq!(remote.calls().len(), calls, "{code}");
    }
}

#[tokio::test]
async fn large_writes_that_wait_on_a_webhook_hold_up_none_of_their_users_others() {
    const WRITES: usize = 12;
    let (api, all_here) = (Api::start().await, Arc::new(Barrier::new(WRITES)));
    let remote = Remote::start(move |called| {
        let all_here = all_here.clone();
        async move {
            all_here.wait().await;
            answer(200, reply_to(&called.body, json!({})))
        }
    });
    let (remote, server) = (remote.await, Listening::on(api.server.clone()).await);
    let (role, user) =
        (json!({"kind": "ClusterRole", "name": "cluster-admin"}), json!({"kind": "User", "name": "ann"}));
    api.create("bindings", with(named("ann"), json!({"roleRef": role, "subjects": [user]}))).await;
    register(&api, VALIDATING, [hook_at(&remote, "v", json!({"timeoutSeconds": 30}))]).await;
    let body = &*json!({"metadata": {"generateName": "a"}, "data": {"a": "a".repeat(300_000)}}).to_string().leak();
    let writes = (0..WRITES).map(|_| {
        let request = http::Request::post("https://localhost/api/v1/namespaces/default/configmaps");
        server.send_with("h2", Some(server.authority.issue("ann", "dev")), request, body)
    });
    for reply in futures_util::future::join_all(writes).await {
        assert_eq!(reply.unwrap().status(), 201);
    }
}
