//! The chain of authorizers, and webhooks in it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_apiserver::{Authorization, AuthorizationWebhook, Config};
use setpoint_store::Store;

use crate::audit::Log;
use crate::harness::*;
use crate::remote::{Remote, answer};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const HOUR: Duration = Duration::from_secs(3600);

/// It does what the user's name says.
async fn judge() -> Remote {
    Remote::start(async |called| match called.body["spec"]["user"].as_str().unwrap() {
        "allow" => answer(200, json!({"status": {"allowed": true}})),
        "deny" => answer(200, json!({"status": {"denied": true, "reason": "not today"}})),
        "fail" => answer(418, NONE),
        _ => answer(200, json!({"status": {"reason": "unheard of"}})),
    })
    .await
}

async fn serve(authorization: Authorization) -> Api {
    let api = Api::on(Store::in_memory(), Config { authorization, ..config() }).await;
    let subjects = [json!({"kind": "Group", "name": "bound"})];
    let grant = json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": subjects});
    api.create("bindings", with(named("bound"), grant)).await;
    api
}

async fn with_modes(modes: &[&str], remote: &Remote, unauthorized_ttl: Duration) -> Api {
    let config_file = remote.kubeconfig("/");
    let webhook = AuthorizationWebhook { config_file, version: "v1".into(), authorized_ttl: HOUR, unauthorized_ttl };
    serve(Authorization::from_modes(modes, modes.contains(&"Webhook").then_some(&webhook)).unwrap()).await
}

/// Writes a chain of webhooks with these settings, and then RBAC.
fn write_chain(remote: &Remote, webhooks: &[Value]) -> std::path::PathBuf {
    let usual = json!({
        "timeout": "30s",
        "failurePolicy": "Deny",
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": remote.kubeconfig("/")},
    });
    let entry = |(at, settings): (usize, &Value)| {
        let webhook = with(usual.clone(), settings.clone());
        json!({"type": "Webhook", "name": format!("hook-{at}"), "webhook": webhook})
    };
    let chain = Vec::from_iter(webhooks.iter().enumerate().map(entry).chain([json!({"type": "RBAC", "name": "rbac"})]));
    let header = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthorizationConfiguration"});
    let text = with(header, json!({"authorizers": chain}));
    std::fs::write(remote.file("chain"), text.to_string()).unwrap();
    remote.file("chain")
}

async fn code(api: &Api, user: &str, groups: &[&str]) -> u16 {
    api.acting_as(user, groups).send("GET cm", NONE).await.code
}

async fn let_pass(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn the_first_opinion_stands_and_masters_need_none() {
    let remote = judge().await;
    // For the users allow, deny, fail and other; first without a binding, then with one.
    let cases: [(&[&str], _, _); 5] = [
        (&["Webhook", "RBAC"], [200, 403, 500, 403], [200, 403, 200, 200]),
        (&["RBAC", "Webhook"], [200, 403, 500, 403], [200; 4]),
        (&["AlwaysDeny"], [403; 4], [403; 4]),
        (&["AlwaysDeny", "RBAC"], [403; 4], [200; 4]),
        (&["AlwaysAllow"], [200; 4], [200; 4]),
    ];
    for (modes, unbound, bound) in cases {
        let api = with_modes(modes, &remote, HOUR).await;
        for (at, user) in ["allow", "deny", "fail", "other"].into_iter().enumerate() {
            let codes = [code(&api, user, &[]).await, code(&api, user, &["bound"]).await];
            assert_eq!(codes, [unbound[at], bound[at]], "{modes:?} {user}");
        }
        assert_eq!(code(&api, "deny", &["system:masters"]).await, 200);
    }
}

#[tokio::test]
async fn refusals_and_reviews_carry_what_the_webhook_said() {
    let remote = judge().await;
    let api = with_modes(&["RBAC", "Webhook"], &remote, HOUR).await;
    let refusal = api.acting_as("other", &[]).expect(403, "GET cm?labelSelector=a", NONE).await;
    assert!(refusal["message"].as_str().unwrap().ends_with(r#"in the namespace "default": unheard of"#), "{refusal}");
    let attributes = remote.calls()[0].body["spec"]["resourceAttributes"].take();
    let selector = json!({"requirements": [{"key": "a", "operator": "Exists"}]});
    assert_eq!((&attributes["version"], &attributes["labelSelector"]), (&json!("v1"), &selector));

    let attributes = json!({"verb": "list", "version": "v2", "resource": "pods", "labelSelector": selector});
    let spec = json!({"user": "deny", "uid": "7", "extra": {"scope": ["a"]}, "resourceAttributes": attributes});
    let review = api.create(REVIEWS, json!({"spec": spec})).await;
    assert_eq!(review["status"], json!({"allowed": false, "denied": true, "reason": "not today"}));
    assert_eq!(remote.calls()[1].body["spec"], spec);
    let review = api.create(REVIEWS, json!({"spec": with(spec, json!({"user": "fail"}))})).await;
    assert!(review["status"]["evaluationError"].as_str().unwrap().contains("418"), "{review}");

    let question = json!({"spec": {"namespace": "default"}});
    let rules = api.create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", question).await;
    assert_eq!(rules["status"]["incomplete"], true);
}

#[tokio::test]
async fn answers_are_remembered_each_for_its_own_time_and_failures_not_at_all() {
    let remote = judge().await;
    let api = with_modes(&["Webhook"], &remote, HOUR / 4).await;
    for (later, expected) in [(0, "allow deny fail"), (0, "fail"), (1, "deny fail"), (4, "allow deny fail")] {
        let_pass(HOUR / 4 * later).await;
        let before = remote.calls().len();
        for user in ["allow", "deny", "fail"] {
            code(&api, user, &[]).await;
        }
        let calls = remote.calls().split_off(before);
        assert_eq!(
            Vec::from_iter(calls.iter().map(|it| it.body["spec"]["user"].as_str().unwrap())).join(" "),
            expected
        );
    }
}

#[tokio::test]
async fn a_webhook_in_passing_trouble_is_asked_again() {
    let calls = AtomicUsize::new(0);
    let remote = Remote::start(move |_| {
        let code = if calls.fetch_add(1, Ordering::Relaxed) == 0 { 500 } else { 200 };
        std::future::ready(answer(code, json!({"status": {"allowed": true}})))
    })
    .await;
    assert_eq!(code(&with_modes(&["Webhook"], &remote, HOUR).await, "ann", &[]).await, 200);
    assert_eq!(remote.calls().len(), 2);
}

#[tokio::test]
async fn the_failure_policy_says_whether_a_silent_webhook_ends_the_chain() {
    let remote = Remote::start(|_| std::future::pending()).await;
    for (policy, expected) in [("Deny", 500), ("NoOpinion", 200)] {
        let file = write_chain(&remote, &[json!({"timeout": "10ms", "failurePolicy": policy})]);
        let api = serve(Authorization::from_file(&file).unwrap()).await;
        assert_eq!(code(&api, "ann", &["bound"]).await, expected);
    }
}

#[tokio::test]
async fn a_changed_file_takes_over_and_a_broken_one_does_not() {
    let remote = judge().await;
    let file = write_chain(&remote, &[]);
    let api = serve(Authorization::from_file(&file).unwrap()).await;
    let codes = async || [code(&api, "allow", &["blue"]).await, code(&api, "allow", &["red"]).await];
    assert_eq!(codes().await, [403, 403]);

    write_chain(&remote, &[json!({"matchConditions": [{"expression": "'blue' in request.groups"}]})]);
    let_pass(Duration::from_secs(1)).await;
    assert_eq!(codes().await, [200, 403]);
    assert_eq!(remote.calls().len(), 1);

    std::fs::write(&file, "authorizers: [").unwrap();
    let_pass(Duration::from_secs(1)).await;
    assert_eq!(codes().await, [200, 403]);
}

#[tokio::test]
async fn a_refusal_names_a_role_that_is_bound_and_missing() {
    let api = Api::start().await;
    let grant = json!({"roleRef": {"kind": "Role", "name": "typo"}, "subjects": [{"kind": "User", "name": "ann"}]});
    api.create("bindings", with(named("a"), grant)).await;
    let refusal = api.acting_as("ann", &[]).expect(403, "GET cm", NONE).await;
    assert!(refusal["message"].as_str().unwrap().ends_with(r#"role.rbac.authorization.k8s.io "typo" not found"#));
}

#[tokio::test]
async fn the_audit_log_has_each_decision_with_its_reason() {
    let (log, remote) = (Log::at("Metadata"), judge().await);
    let authorization = Authorization::from_file(&write_chain(&remote, &[json!({})])).unwrap();
    let api = Api::on(Store::in_memory(), Config { authorization, ..log.config() }).await;
    let binding = r#"ClusterRoleBinding "system:discovery" of ClusterRole "system:discovery""#;
    let by_role = format!(r#"RBAC: allowed by {binding} to Group "system:authenticated""#);
    for (user, decision, reason) in
        [("other", Some("allow"), &*by_role), ("deny", Some("forbid"), "not today"), ("fail", None, "internal error")]
    {
        api.acting_as(user, &[]).send("GET /api", NONE).await;
        let event = log.events().pop().unwrap();
        let noted = |key: &str| event["annotations"][format!("authorization.k8s.io/{key}")].as_str();
        assert_eq!((noted("decision"), noted("reason")), (decision, Some(reason)));
    }
}
