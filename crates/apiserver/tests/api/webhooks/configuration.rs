//! Where webhooks are, how the server is set up for them, and what it records of them.

use setpoint_apiserver::{Admission, Config};
use setpoint_store::Store;

use super::*;
use crate::audit::Log;

#[tokio::test]
async fn a_webhook_counts_at_once_and_cannot_block_its_own_removal_or_a_start() {
    let (hooks, folder) = (Hooks::start().await, tempfile::tempdir().unwrap());
    let store = Store::open(folder.path()).unwrap();
    let api = Api::on(store.clone(), config()).await;
    api.create("cm", named("before")).await;
    api.expect(200, "DELETE /apis/rbac.authorization.k8s.io/v1/clusterroles/view", NONE).await;
    hooks.respond("v", json!({"allowed": false}));
    register(&api, VALIDATING, [hooks.hook("v", json!({}))]).await;
    api.expect(400, "POST cm", named("after")).await;
    store.close().await;

    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/view").await;
    api.expect(400, "POST cm", named("after")).await;
    api.expect(200, &format!("DELETE {VALIDATING}/all"), NONE).await;
    api.create("cm", named("after")).await;
}

#[tokio::test]
async fn a_webhook_behind_a_service_is_called_with_the_credentials_for_its_name() {
    let hooks = Hooks::start().await;
    let (port, file) = (hooks.remote.port, hooks.remote.file("admission.json"));
    let user = json!({"token": "for-services", "client-certificate": "client.crt", "client-key": "client.key"});
    let users = json!({"users": [{"name": format!("*.default.svc:{port}"), "user": user}]});
    std::fs::write(hooks.remote.file("users.json"), users.to_string()).unwrap();
    let typed = |kind, rest| with(json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": kind}), rest);
    let section = typed("WebhookAdmissionConfiguration", json!({"kubeConfigFile": "users.json"}));
    let plugins = json!({"plugins": [{"name": "ValidatingAdmissionWebhook", "configuration": section}]});
    std::fs::write(&file, typed("AdmissionConfiguration", plugins).to_string()).unwrap();
    let admission = Admission::new(&[], &[], Some(&file)).unwrap();
    let api = Api::on(Store::in_memory(), Config { admission, ..config() }).await;

    api.create("svc", with(named("hook"), json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})))
        .await;
    let service = json!({"namespace": "default", "name": "hook", "port": port, "path": "/check"});
    for kind in [MUTATING, VALIDATING] {
        register(&api, kind, [hooks.hook("it", json!({"clientConfig": {"url": null, "service": service}}))]).await;
    }
    api.create("cm", named("a")).await;
    let [mutating, validating] = hooks.remote.calls().try_into().unwrap();
    assert!(!mutating.has_certificate && !mutating.headers.contains_key("authorization"));
    assert!(validating.has_certificate && validating.path == "/check");
    assert_eq!(validating.headers["authorization"], "Bearer for-services");
}

#[tokio::test]
async fn a_webhook_behind_a_service_follows_its_ready_endpoints() {
    let (hooks, mut config) = (Hooks::start().await, config());
    config.aggregation.routes_to_endpoints = true;
    let api = Api::on(Store::in_memory(), config).await;
    let target =
        json!({"clientConfig": {"url": null, "service": {"namespace": "default", "name": "hook", "path": "/v"}}});
    register(&api, VALIDATING, [hooks.hook("v", with(target, rule("", "v1", "secrets")))]).await;
    let assert_fails = async |cause| {
        let status = api.expect(500, "POST ns/default/secrets", named("a")).await;
        assert!(message(&status).contains(cause), "{status}");
    };
    assert_fails("there is no Service").await;
    api.create("svc", with(named("hook"), json!({"spec": {"ports": [{"port": 443}]}}))).await;
    // Only as a name may an endpoint be on loopback.
    let endpoints = |ready| json!([{"addresses": ["127.0.0.1"], "conditions": {"ready": ready}}]);
    let slice = json!({
        "metadata": {"name": "a", "labels": {"kubernetes.io/service-name": "hook"}}, "addressType": "FQDN",
        "ports": [{"port": hooks.remote.port}], "endpoints": endpoints(false),
    });
    let slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
    api.create(slices, slice).await;
    assert_fails("no endpoints available").await;

    // A simulated pod is not called, nor is a pod whose node is gone.
    let of_pod = json!([{"addresses": ["127.0.0.1"], "nodeName": "one", "targetRef": {"kind": "Pod", "name": "a"}}]);
    api.expect(200, &format!("MERGE {slices}/a"), json!({"endpoints": of_pod})).await;
    assert_fails("no endpoints available").await;
    let simulated = |value| json!({"metadata": {"name": "one", "labels": {"simulate.setpoint.dev/node": value}}});
    api.create("/api/v1/nodes", simulated("true")).await;
    assert_fails("its pods are on simulated nodes").await;
    api.expect(200, "MERGE /api/v1/nodes/one", simulated("false")).await;
    api.create("ns/default/secrets", named("a")).await;
    assert_eq!(hooks.order(), "v");
}

#[tokio::test]
async fn a_plugin_that_is_turned_off_asks_nobody() {
    let admission = Admission::new(&[], &["MutatingAdmissionWebhook".into()], None).unwrap();
    let (hooks, api) = (Hooks::start().await, Api::on(Store::in_memory(), Config { admission, ..config() }).await);
    register(&api, MUTATING, [hooks.hook("m", json!({}))]).await;
    register(&api, VALIDATING, [hooks.hook("v", json!({}))]).await;
    api.create("po", pod("a")).await;
    api.send("POST po/a/exec", NONE).await;
    assert_eq!(hooks.order(), "v v");
}

#[tokio::test]
async fn the_audit_log_has_each_call_and_a_patch_only_where_it_has_bodies() {
    let hooks = Hooks::start().await;
    let of = |level, resource| json!({"level": level, "users": ["admin"], "resources": [{"resources": [resource]}]});
    let rules = [of("Request", "configmaps"), of("Metadata", "secrets")];
    let log = Log::new(json!({"omitStages": ["RequestReceived"], "rules": rules}));
    let api = Api::on(Store::in_memory(), log.config()).await;

    let ignored = || hooks.hook("lost", json!({"failurePolicy": "Ignore"}));
    register(&api, MUTATING, [ignored(), hooks.hook("m", json!({}))]).await;
    register(&api, VALIDATING, [ignored()]).await;
    hooks.respond("lost", json!({"uid": "other"}));
    let annotations = json!({"auditAnnotations": {"why": "because", "no/key": ""}});
    hooks.respond("m", with(setting("/data", json!({"key": "aHVudGVy"})), annotations));
    for path in ["cm", "ns/default/secrets"] {
        api.create(path, named("a")).await;
    }

    let [full, brief] = log.events().try_into().unwrap();
    let noted = |topic, index| &full["annotations"][format!("{topic}.webhook.admission.k8s.io/round_0_index_{index}")];
    let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    assert_eq!([noted("failed-open.mutation", 0), noted("failed-open.validating", 0)], ["lost.example.com"; 2]);
    assert_eq!(
        parsed(noted("mutation", 1)),
        json!({"configuration": "all", "webhook": "m.example.com", "mutated": true})
    );
    assert_eq!(parsed(noted("patch", 1))["patch"][0]["value"]["key"], "aHVudGVy");
    assert_eq!(brief["annotations"]["m.example.com/why"], "because");
    assert!(["aHVudGVy", "no/key"].iter().all(|text| !brief.to_string().contains(text)), "{brief}");
}
