//! PodSecurity's modes, exemptions and warnings. Its checks are tested where they are written.

use serde_json::{Value, json};
use setpoint_apiserver::{Admission, Config};
use setpoint_store::Store;

use crate::admission::configured;
use crate::audit::Log;
use crate::harness::*;

const SHARING: &str = r#"PodSecurity "baseline:latest": host namespaces (hostPID=true in the pod)"#;

fn risky(name: &str) -> Value {
    with(pod(name), json!({"spec": {"hostPID": true}}))
}

fn warnings(reply: &Reply) -> Vec<String> {
    let text = |value: &http::HeaderValue| serde_json::from_str(&value.to_str().unwrap()["299 - ".len()..]).unwrap();
    reply.headers.get_all("warning").iter().map(text).collect()
}

/// Gives the warnings.
async fn label(api: &Api, namespace: &str, setting: &str, value: &str) -> Vec<String> {
    let labels = json!({format!("pod-security.kubernetes.io/{setting}"): value});
    let reply = api.send(&format!("MERGE ns/{namespace}"), json!({"metadata": {"labels": labels}})).await;
    assert_eq!(reply.code, 200, "{}", reply.text());
    warnings(&reply)
}

fn with_settings(settings: Value) -> Result<Admission, String> {
    let header = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"});
    configured("PodSecurity", with(header, settings))
}

#[tokio::test]
async fn a_pod_is_refused_and_the_author_of_any_template_is_warned() {
    let api = Api::start().await;
    label(&api, "default", "warn", "baseline").await;
    assert_eq!(warnings(&api.send("POST po", risky("early")).await), [format!("would violate {SHARING}")]);
    label(&api, "default", "enforce", "baseline").await;
    let refusal = api.expect(403, "POST po", risky("late")).await;
    assert_eq!(refusal["message"], format!(r#"pods "late" is forbidden: violates {SHARING}"#));

    let lasting = with(deployment("a"), json!({"spec": {"template": {"spec": {"hostPID": true}}}}));
    let once = json!({"template": with(risky(""), json!({"spec": {"restartPolicy": "Never"}}))});
    let template = json!({"template": lasting["spec"]["template"]});
    for (group, plural, fields) in [
        ("apis/apps", "deployments", lasting.clone()),
        ("apis/apps", "replicasets", lasting.clone()),
        ("apis/apps", "statefulsets", lasting.clone()),
        ("apis/apps", "daemonsets", lasting.clone()),
        ("apis/batch", "jobs", json!({"spec": once})),
        ("apis/batch", "cronjobs", json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": once}}})),
        ("api", "replicationcontrollers", json!({"spec": template})),
        ("api", "podtemplates", template.clone()),
    ] {
        let reply = api.send(&format!("POST /{group}/v1/namespaces/default/{plural}"), with(named("a"), fields)).await;
        assert_eq!((reply.code, warnings(&reply)), (201, vec![format!("would violate {SHARING}")]), "{plural}");
    }
}

#[tokio::test]
async fn an_older_pod_can_change_in_anything_but_what_it_runs() {
    let api = Api::start().await;
    api.create("po", risky("old")).await;
    api.create("po", pod("plain")).await;
    label(&api, "default", "enforce", "baseline").await;
    let debugger = |privileged: bool| {
        let container = json!({"name": "debug", "image": "sh", "securityContext": {"privileged": privileged}});
        json!({"spec": {"ephemeralContainers": [container]}})
    };
    for (code, line, patch) in [
        (200, "STRATEGIC po/old", json!({"metadata": {"labels": {"a": "b"}}})),
        (200, "STRATEGIC po/old/status", json!({"status": {"message": "hello"}})),
        (403, "STRATEGIC po/old", json!({"spec": {"containers": [{"name": "main", "image": "other"}]}})),
        (403, "STRATEGIC po/old/ephemeralcontainers", debugger(false)),
        (403, "STRATEGIC po/plain/ephemeralcontainers", debugger(true)),
        (200, "STRATEGIC po/plain/ephemeralcontainers", debugger(false)),
        (200, "DELETE po/old", NONE),
    ] {
        api.expect(code, line, patch).await;
    }
}

#[tokio::test]
async fn a_stricter_label_names_the_pods_that_fall_short() {
    let api = Api::start().await;
    let mounting = with(pod("disk"), json!({"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}}));
    for pod in [risky("web-1"), risky("web-2"), risky("web-3"), mounting, pod("plain")] {
        api.create("po", pod).await;
    }
    assert_eq!(
        label(&api, "default", "enforce", "baseline").await,
        [
            r#"existing pods in namespace "default" violate the new PodSecurity enforce level "baseline:latest""#,
            "disk: hostPath volumes",
            "web-1 (and 2 other pods): host namespaces",
        ]
    );
    for (setting, value, count) in [
        ("enforce", "restricted", 4),
        ("enforce", "baseline", 0),
        ("warn", "restricted", 0),
        ("enforce-version", "v1.9", 3),
    ] {
        assert_eq!(label(&api, "default", setting, value).await.len(), count, "{setting}={value}");
    }
}

#[tokio::test]
async fn defaults_and_exemptions_come_from_the_file_and_show_in_the_audit_log() {
    let exemptions = json!({"usernames": ["ops"], "namespaces": ["kube-public"], "runtimeClasses": ["kata"]});
    let defaults = json!({"enforce": "baseline", "audit": "restricted", "audit-version": "v1.0", "warn": ""});
    let (log, admission) =
        (Log::at("Metadata"), with_settings(json!({"defaults": defaults, "exemptions": exemptions})));
    let api = Api::on(Store::in_memory(), Config { admission: admission.unwrap(), ..log.config() }).await;
    api.create("/apis/node.k8s.io/v1/runtimeclasses", with(named("kata"), json!({"handler": "kata"}))).await;
    api.create("ns/kube-public/serviceaccounts", named("default")).await;
    let (ops, sandboxed) = (api.acting_as("ops", &["system:masters"]), json!({"spec": {"runtimeClassName": "kata"}}));
    for (sender, line, pod, code, key, value) in [
        (&api, "POST po", risky("a"), 403, "enforce-policy", "baseline:latest"),
        (
            &api,
            "POST po",
            pod("a"),
            201,
            "audit-violations",
            r#"would violate PodSecurity "restricted:v1.0": runAsNonRoot"#,
        ),
        (&ops, "POST po", risky("b"), 201, "exempt", "user"),
        (&api, "POST po", with(risky("c"), sandboxed), 201, "exempt", "runtimeClass"),
        (&api, "POST ns/kube-public/pods", risky("a"), 201, "exempt", "namespace"),
    ] {
        sender.expect(code, line, pod).await;
        let annotations = log.events().pop().unwrap()["annotations"].take();
        let found = annotations[format!("pod-security.kubernetes.io/{key}")].as_str();
        assert!(found.is_some_and(|found| found.starts_with(value)), "{annotations}");
    }
    assert!(label(&api, "kube-public", "enforce", "restricted").await[0].contains("is exempt from Pod Security"));
    label(&api, "default", "enforce", "privileged").await;
    api.create("po", risky("d")).await;
}

#[test]
fn a_mistake_in_the_settings_is_named() {
    for (settings, expected) in [
        (json!({"defaults": {"enforce": "strict"}}), "defaults.enforce must be privileged, baseline or restricted"),
        (json!({"defaults": {"warn-version": "1.30"}}), "defaults.warn-version must be latest"),
        (json!({"defaults": {"enforced": "baseline"}}), r#"unknown field "enforced""#),
        (json!({"exemptions": {"namespaces": ["kube-*"]}}), r#"exemptions.namespaces has "kube-*""#),
        (json!({"exemptions": {"groups": ["ops"]}}), "unknown field `groups`"),
    ] {
        let message = with_settings(settings).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
