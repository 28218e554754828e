//! Quota admission. No controller runs here, so each test writes the quota's first status itself.

use futures_util::future::join_all;
use serde_json::{Value, json};
use setpoint_apiserver::{Admission, Config};
use setpoint_store::Store;

use crate::admission::configured;
use crate::custom::{DEFINITIONS, definition, version_of, widget, widgets};
use crate::harness::*;
use crate::remote::Remote;

const QUOTAS: &str = "ns/default/resourcequotas";
const CLAIMS: &str = "ns/default/persistentvolumeclaims";

/// A quota of which nothing is used yet.
async fn limit(api: &Api, name: &str, spec: Value) {
    let unused = spec["hard"].as_object().unwrap().keys().map(|name| (name.clone(), json!("0")));
    let status = json!({"status": {"hard": spec["hard"], "used": Value::from_iter(unused)}});
    api.create(QUOTAS, with(named(name), json!({"spec": spec}))).await;
    api.expect(200, &format!("MERGE {QUOTAS}/{name}/status"), status).await;
}

async fn used(api: &Api, quota: &str) -> Value {
    api.get(&format!("{QUOTAS}/{quota}")).await["status"]["used"].take()
}

async fn assert_refused(api: &Api, line: &str, body: Value, phrase: &str) {
    let status = api.expect(403, line, body).await;
    assert!(status["message"].as_str().unwrap().contains(phrase), "{status}");
}

fn asking(name: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    with(named(name), json!({"spec": {"containers": [container]}}))
}

fn claim(name: &str, class: &str) -> Value {
    let size = json!({"requests": {"storage": "1Gi"}});
    with(named(name), json!({"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": size}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_creates_fill_every_quota_exactly_and_pass_admission_once() {
    let api = Api::start().await;
    limit(&api, "cpu", json!({"hard": {"cpu": "4"}})).await;
    limit(&api, "pods", json!({"hard": {"pods": "100"}})).await;
    let remote = Remote::answering(|called| {
        let response = json!({"uid": called.body["request"]["uid"], "allowed": true});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    });
    let remote = remote.await;
    let hook = json!({
        "name": "count.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
        "clientConfig": {"url": remote.url("/"), "caBundle": remote.ca_bundle()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    api.create(hooks, with(named("count"), json!({"webhooks": [hook]}))).await;

    let rival = api.clone();
    let rival = tokio::spawn(async move {
        for round in 0.. {
            let label = json!({"metadata": {"labels": {"round": round.to_string()}}});
            rival.expect(200, &format!("MERGE {QUOTAS}/cpu"), label).await;
            if used(&rival, "cpu").await["cpu"] == "4" {
                break;
            }
        }
    });
    let creates = (0..60).map(|number| {
        let api = api.clone();
        tokio::spawn(async move { api.send("POST po", asking(&format!("p{number}"), "100m")).await.code })
    });
    let mut codes = Vec::from_iter(join_all(creates).await.into_iter().map(Result::unwrap));
    codes.sort_unstable();
    assert_eq!(codes, [[201; 40].as_slice(), &[403; 20]].concat());
    rival.await.unwrap();
    assert_eq!((used(&api, "pods").await, names(&api.get("po").await).len()), (json!({"pods": "40"}), 40));
    assert_eq!(remote.calls().len(), 60);
}

/// On one thread, all of them are in line before the first is charged.
#[tokio::test]
async fn writes_that_are_charged_together_keep_their_own_versions_and_fates() {
    let api = Api::start().await;
    limit(&api, "maps", json!({"hard": {"configmaps": "4"}})).await;
    let sent = ["a", "b", "a", "c", "b", "d", "e"];
    let replies = join_all(sent.map(|name| api.send("POST cm", named(name)))).await;
    let codes = Vec::from_iter(replies.iter().map(|reply| reply.code));
    let winners = sent.iter().zip(&codes).filter(|(_, code)| **code == 201).map(|(name, _)| *name);
    assert_eq!(Vec::from_iter(winners), ["a", "b", "c", "d"], "{codes:?}");
    assert!(codes.iter().all(|code| [201, 403, 409].contains(code)), "{codes:?}");

    let mut versions = Vec::new();
    for path in ["cm/a", "cm/b", "cm/c", "cm/d", &format!("{QUOTAS}/maps")] {
        versions.push(api.get(path).await["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap());
    }
    assert!(versions[..4].is_sorted_by(|a, b| a < b) && versions[3] == versions[4], "{versions:?}");
    assert_eq!(used(&api, "maps").await, json!({"configmaps": "4"}));
}

#[tokio::test]
async fn racing_new_quotas_are_charged_to_another_once_each() {
    let api = Api::start().await;
    limit(&api, "count", json!({"hard": {"resourcequotas": "9"}})).await;
    let replies = join_all(["a", "a", "b"].map(|name| api.send("POST ns/default/resourcequotas", named(name)))).await;
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.code)), [201, 409, 201]);
    assert_eq!(used(&api, "count").await, json!({"resourcequotas": "2"}));
}

#[tokio::test]
async fn only_a_write_that_is_stored_is_charged() {
    let api = Api::start().await;
    limit(&api, "team", json!({"hard": {"configmaps": "2"}})).await;
    api.create("cm?dryRun=All", named("trial")).await;
    let twins = join_all([(); 4].map(|()| api.send("POST cm", named("twin")))).await;
    assert_eq!(twins.iter().filter(|reply| reply.code == 201).count(), 1);
    assert_eq!(used(&api, "team").await, json!({"configmaps": "1"}));

    let applied = with(named("last"), json!({"apiVersion": "v1", "kind": "ConfigMap"}));
    let last = api.expect(201, "APPLY cm/last?fieldManager=test", applied).await;
    let quota = api.get(&format!("{QUOTAS}/team")).await;
    assert_eq!(version(&quota), version(&last), "one commit");
    let owners = quota["metadata"]["managedFields"].as_array().unwrap();
    assert!(owners.iter().any(|it| it["manager"] == "kube-apiserver" && it["subresource"] == "status"), "{quota}");
    let full = "exceeded quota: team, requested: configmaps=1, used: configmaps=2, limited: configmaps=2";
    assert_refused(&api, "POST cm?dryRun=All", named("more"), full).await;
    api.expect(200, "MERGE cm/last", json!({"data": {"a": "b"}})).await;
    api.create("ns/kube-public/configmaps", named("elsewhere")).await;
}

#[tokio::test]
async fn what_cannot_be_measured_is_refused() {
    let api = Api::start().await;
    limit(&api, "team", json!({"hard": {"requests.cpu": "1", "secrets": "1"}})).await;
    assert_refused(&api, "POST po", pod("a"), "failed quota: team: must specify requests.cpu for: main").await;
    api.expect(200, &format!("MERGE {QUOTAS}/team/status"), json!({"status": {"used": {"secrets": null}}})).await;
    assert_refused(&api, "POST ns/default/secrets", named("a"), "status unknown for quota: team").await;
    api.create("po", asking("a", "1")).await;
}

#[tokio::test]
async fn an_update_is_charged_for_what_it_adds() {
    let api = Api::start().await;
    limit(&api, "team", json!({"hard": {"cpu": "3", "services.nodeports": "1", "requests.storage": "2Gi"}})).await;
    limit(&api, "jobs", json!({"hard": {"cpu": "2"}, "scopes": ["Terminating"]})).await;
    api.create("po", asking("a", "1")).await;
    api.expect(200, "STRATEGIC po/a/resize", asking("a", "3")).await;
    assert_refused(&api, "STRATEGIC po/a/resize", asking("a", "4"), "team, requested: cpu=1,").await;
    let deadline = json!({"spec": {"activeDeadlineSeconds": 60}});
    assert_refused(&api, "MERGE po/a", deadline.clone(), "jobs, requested: cpu=3,").await;
    api.expect(200, "STRATEGIC po/a/resize", asking("a", "2")).await;
    api.expect(200, "MERGE po/a", deadline).await;
    assert_eq!(used(&api, "jobs").await, json!({"cpu": "2"}));

    for (name, code) in [("a", 200), ("b", 403)] {
        api.create("svc", with(named(name), json!({"spec": {"ports": [{"port": 80}]}}))).await;
        api.expect(code, &format!("MERGE svc/{name}"), json!({"spec": {"type": "NodePort"}})).await;
    }
    api.create(CLAIMS, claim("a", "fast")).await;
    let grown = json!({"status": {"allocatedResources": {"storage": "5Gi"}}});
    api.expect(200, &format!("MERGE {CLAIMS}/a/status"), grown).await;
    assert_eq!(used(&api, "team").await, json!({"cpu": "3", "services.nodeports": "1", "requests.storage": "5Gi"}));
}

#[tokio::test]
async fn any_resource_can_be_counted_apart_from_events() {
    let api = Api::start().await;
    api.create(DEFINITIONS, definition("widgets", "Widget", json!([version_of("v1", true, json!({}))]))).await;
    let hard = json!({"count/widgets.example.com": "1", "resourcequotas": "1", "count/events": "0"});
    limit(&api, "team", json!({"hard": hard})).await;
    for (name, code) in [("a", 201), ("b", 403)] {
        api.expect(code, &format!("POST {}", widgets("v1", "")), widget("v1", name, json!({}))).await;
        api.expect(code, &format!("POST {QUOTAS}"), named(name)).await;
    }
    api.create("ns/default/events", with(named("a"), json!({"involvedObject": {"namespace": "default"}}))).await;
}

#[tokio::test]
async fn too_many_quotas_for_one_commit_are_refused_by_name() {
    let api = Api::start().await;
    for number in 0..100 {
        limit(&api, &format!("q{number}"), json!({"hard": {"configmaps": "9"}})).await;
    }
    api.create("cm", named("a")).await;
    limit(&api, "last", json!({"hard": {"configmaps": "9"}})).await;
    assert_refused(&api, "POST cm", named("b"), "over 100 quotas count it").await;
}

#[tokio::test]
async fn the_plugin_can_be_turned_off() {
    let admission = Admission::new(&[], &["ResourceQuota".into()], None).unwrap();
    let api = Api::on(Store::in_memory(), Config { admission, ..config() }).await;
    limit(&api, "team", json!({"hard": {"configmaps": "0"}})).await;
    api.create("cm", named("a")).await;
}

fn limiting(rules: Value) -> Result<Admission, String> {
    let header = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration"});
    configured("ResourceQuota", with(header, json!({"limitedResources": rules})))
}

#[tokio::test]
async fn a_limited_resource_needs_a_quota_that_covers_it() {
    let critical = json!([{"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}]);
    let admission = limiting(json!([
        {"resource": "persistentvolumeclaims", "matchContains": ["gold.storageclass.storage.k8s.io/requests"]},
        {"resource": "pods", "matchScopes": critical},
    ]));
    let api = Api::on(Store::in_memory(), Config { admission: admission.unwrap(), ..config() }).await;
    let urgent = with(pod("urgent"), json!({"spec": {"priorityClassName": "system-node-critical"}}));
    api.create("po", pod("plain")).await;
    api.create(CLAIMS, claim("plain", "tin")).await;
    assert_refused(&api, &format!("POST {CLAIMS}"), claim("a", "gold"), "insufficient quota to consume: gold.").await;
    assert!(api.send("POST po", urgent.clone()).await.text().contains("insufficient quota to match these scopes"));

    limit(&api, "gold", json!({"hard": {"gold.storageclass.storage.k8s.io/requests.storage": "1Gi"}})).await;
    limit(&api, "critical", json!({"hard": {"pods": "1"}, "scopeSelector": {"matchExpressions": critical}})).await;
    api.create(CLAIMS, claim("a", "gold")).await;
    api.create("po", urgent).await;
    api.expect(200, &format!("DELETE {QUOTAS}/gold"), NONE).await;
    api.expect(200, &format!("MERGE {CLAIMS}/a"), json!({"metadata": {"labels": {"a": "b"}}})).await;
}

#[test]
fn a_mistake_in_a_rule_is_named() {
    let scoped =
        |name, operator| json!({"resource": "pods", "matchScopes": [{"scopeName": name, "operator": operator}]});
    for (rule, expected) in [
        (json!({"matchContains": ["cpu"]}), "limitedResources[0].resource is required"),
        (json!({"resource": "pods", "contains": ["cpu"]}), "unknown field `contains`"),
        (scoped("Priority", "Exists"), r#"matchScopes has no scope "Priority""#),
        (scoped("PriorityClass", "In"), "matchScopes takes In or NotIn with values"),
    ] {
        let message = limiting(json!([rule])).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
