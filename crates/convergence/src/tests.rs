use serde_json::{Value, json};

use super::State::*;
use super::*;

fn with(conditions: &[(&str, &str, &str)], mut status: Value) -> Value {
    let each = |(type_, status, reason): &(_, _, _)| json!({"type": type_, "status": status, "reason": reason});
    status["conditions"] = conditions.iter().map(each).collect();
    status
}

fn only(type_: &str, status: &str, reason: &str) -> Value {
    with(&[(type_, status, reason)], json!({}))
}

/// Each is at generation 2.
fn cases() -> Vec<(&'static str, Value, Value, State)> {
    let counts = |replicas: u8, updated: u8, available: u8| json!({"observedGeneration": 2, "replicas": replicas, "updatedReplicas": updated, "availableReplicas": available});
    let daemons = |updated: u8| {
        json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
            "updatedNumberScheduled": updated, "numberAvailable": 2})
    };
    let waiting = |reason| json!({"startTime": "t", "containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
    let (none, three) = (|| json!({}), || json!({"replicas": 3}));
    let canary = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let balanced = || json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    vec![
        ("Deployment", three(), json!({"observedGeneration": 1}), Unseen),
        ("Deployment", three(), counts(3, 3, 3), Converged),
        ("Deployment", three(), counts(3, 0, 3), Progressing),
        ("Deployment", three(), counts(4, 3, 3), Progressing),
        ("Deployment", three(), counts(3, 3, 2), Progressing),
        ("Deployment", three(), with(&[("Progressing", "False", "")], counts(4, 1, 3)), Failing),
        ("ReplicaSet", three(), counts(3, 0, 3), Converged),
        ("ReplicationController", three(), with(&[("ReplicaFailure", "True", "")], counts(0, 0, 0)), Failing),
        ("StatefulSet", canary, counts(3, 1, 3), Converged),
        ("StatefulSet", three(), counts(3, 1, 3), Progressing),
        ("DaemonSet", none(), daemons(2), Converged),
        ("DaemonSet", none(), daemons(1), Progressing),
        ("Pod", none(), json!({"phase": "Pending"}), Unseen),
        ("Pod", none(), only("PodScheduled", "False", "Unschedulable"), Failing),
        ("Pod", none(), only("PodScheduled", "False", "SchedulingGated"), Progressing),
        ("Pod", none(), waiting("ContainerCreating"), Progressing),
        ("Pod", none(), waiting("CrashLoopBackOff"), Failing),
        ("Pod", none(), json!({"startTime": "t", "containerStatuses": [{"state": {"running": {}}}]}), Progressing),
        ("Pod", none(), only("Ready", "True", ""), Converged),
        ("Pod", none(), json!({"phase": "Succeeded"}), Converged),
        ("Pod", none(), json!({"phase": "Failed"}), Failed),
        ("Job", none(), none(), Unseen),
        ("Job", json!({"suspend": true}), none(), Converged),
        ("Job", none(), json!({"startTime": "t"}), Progressing),
        ("Job", none(), only("Failed", "True", ""), Failed),
        ("CronJob", none(), json!({"active": [{}]}), Converged),
        ("Node", none(), only("Ready", "Unknown", ""), Failing),
        ("HorizontalPodAutoscaler", none(), json!({"currentMetrics": null}), Unseen),
        ("HorizontalPodAutoscaler", none(), only("ScalingActive", "False", "ScalingDisabled"), Converged),
        ("HorizontalPodAutoscaler", none(), only("AbleToScale", "False", "FailedGetScale"), Failing),
        ("PodDisruptionBudget", none(), json!({"observedGeneration": 2, "conditions": null}), Converged),
        ("ResourceQuota", json!({"hard": {"pods": "2"}}), json!({"hard": {"pods": "1"}}), Unseen),
        ("ResourceQuota", json!({"hard": {"pods": "2"}}), json!({"hard": {"pods": "2"}}), Converged),
        ("Service", json!({"type": "ClusterIP"}), none(), Converged),
        ("Service", json!({"type": "LoadBalancer"}), json!({"loadBalancer": {}}), Progressing),
        ("Ingress", none(), balanced(), Converged),
        ("PersistentVolumeClaim", none(), json!({"phase": "Pending"}), Progressing),
        ("PersistentVolumeClaim", none(), with(&[("Resizing", "True", "")], json!({"phase": "Bound"})), Progressing),
        ("Pod", none(), with(&[("Ready", "True", ""), ("PodResizePending", "True", "")], none()), Progressing),
        ("PersistentVolume", none(), json!({"phase": "Available"}), Converged),
        ("CertificateSigningRequest", none(), json!({"certificate": "eA=="}), Converged),
        ("CertificateSigningRequest", none(), only("Denied", "True", ""), Failed),
        ("CustomResourceDefinition", none(), only("NamesAccepted", "False", ""), Failing),
        ("Widget", none(), Value::Null, Unseen),
        ("Widget", json!(7), json!("fine"), Converged),
        ("Widget", none(), json!({"url": "x", "conditions": "none", "phase": 3}), Converged),
        ("Widget", none(), json!({"conditions": [7, {"type": "Ready", "status": "False"}]}), Failing),
        ("Widget", none(), with(&[("Ready", "True", "")], json!({"observedGeneration": 1})), Unseen),
        (
            "Widget",
            none(),
            json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
            Unseen,
        ),
        ("Widget", none(), only("Ready", "True", ""), Converged),
        ("Widget", none(), only("Ready", "Unknown", ""), Progressing),
        ("Widget", none(), only("Ready", "False", "WaitingForPods"), Progressing),
        ("Widget", none(), only("Ready", "False", "ProvisioningFailed"), Failing),
        ("Widget", none(), with(&[("Ready", "False", "New"), ("Reconciling", "True", "")], none()), Progressing),
        ("Widget", none(), with(&[("Ready", "True", ""), ("Degraded", "True", "")], none()), Failing),
        ("Widget", none(), json!({"phase": "Pending"}), Progressing),
        ("Widget", none(), json!({"phase": "Failed"}), Failing),
    ]
}

fn rule(kind: &str) -> Rule {
    Rule::of(table::resources().find(|it| it.kind == kind).map_or("example.com", |it| it.group), kind).unwrap()
}

#[test]
fn each_kind_is_judged_by_its_own_status() {
    for (kind, spec, status, expected) in cases() {
        let mut object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        let state = |object: &Value| rule(kind).read(object.to_string().as_bytes()).map(|it| it.state);
        assert_eq!(state(&object), Some(expected), "{kind} {object}");
        object["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(state(&object), Some(Deleting), "{kind} {object}");
    }
}

#[test]
fn exactly_the_built_in_kinds_with_a_status_have_a_rule() {
    for resource in table::resources() {
        let has_status = resource.subresources.iter().any(|part| part.name == "status");
        assert_eq!(Rule::of(resource.group, resource.kind).is_some(), has_status, "{}", resource.kind);
    }
}

#[test]
fn a_custom_kind_may_have_a_built_in_kinds_name() {
    let knative = br#"{"metadata": {}, "status": {"conditions": [{"type": "Ready", "status": "False"}]}}"#;
    assert_eq!(Rule::of("serving.knative.dev", "Service").unwrap().read(knative).unwrap().state, Failing);
}

#[test]
fn an_edit_shows_in_a_kind_that_counts_no_generations() {
    for (kind, field, values) in [
        ("Service", "type", [json!("ClusterIP"), json!("LoadBalancer")]),
        ("ResourceQuota", "hard", [json!({"pods": "1"}), json!({"pods": "2"})]),
    ] {
        let read = |value| rule(kind).read(json!({"spec": {field: value}}).to_string().as_bytes()).unwrap().generation;
        assert_ne!(read(&values[0]), read(&values[1]));
    }
}

#[test]
fn without_the_subresource_a_status_is_one_generation_behind() {
    for (generation, subresource, expected) in [(2, "", Converged), (3, "", Unseen), (2, "status", Unseen)] {
        let writer = json!({"fieldsV1": {"f:status": {}}, "subresource": subresource});
        let object = json!({"metadata": {"generation": generation, "managedFields": [writer]}, "status": {"observedGeneration": 1}});
        assert_eq!(Rule::CUSTOM.read(object.to_string().as_bytes()).unwrap().state, expected);
    }
}

#[test]
fn damaged_json_is_no_reading_and_no_panic() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for (kind, spec, status, _) in cases().iter().cycle().take(5000) {
        let mut text = json!({"metadata": {"generation": 2}, "spec": spec, "status": status}).to_string().into_bytes();
        let at = random.usize(..text.len());
        text[at] = random.choice(*br#"{}[]",:9-e\"#).unwrap();
        let reading = rule(kind).read(&text);
        if serde_json::from_slice::<Value>(&text).is_err() && !text.contains(&b'\\') {
            assert_eq!(reading, None, "{}", text.escape_ascii());
            refused += 1;
        }
    }
    assert!(refused > 1000);
}

#[test]
fn an_object_has_stood_since_its_last_write() {
    let object = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z",
        "managedFields": [{"time": "2026-03-01T00:00:00Z"}, {}, {"time": "2026-02-01T00:00:00Z"}]}});
    assert_eq!(last_written(object.to_string().as_bytes()), "2026-03-01T00:00:00Z".parse().ok());
}
