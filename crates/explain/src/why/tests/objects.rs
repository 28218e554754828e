//! Objects with no more than the rules read.

use serde_json::{Value, json};
use setpoint_api::table;

pub(super) const HOME: &str = "shop";
pub(super) const NOW: &str = "2026-01-01T12:00:00Z";
pub(super) const LATELY: &str = "2026-01-01T11:59:58Z";
pub(super) const EARLIER: &str = "2026-01-01T11:50:00Z";

/// As by a merge patch.
pub(super) fn merged(mut object: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    for (name, value) in fields {
        object[&name] = merged(object[&name].take(), value);
    }
    object
}

pub(super) fn object(kind: &str, name: &str, rest: Value) -> Value {
    let is_namespaced = table::resources().find(|it| it.kind == kind).is_none_or(|it| it.namespaced);
    let namespace = if is_namespaced { HOME } else { "" };
    let metadata =
        json!({"name": name, "namespace": namespace, "uid": format!("{kind}-{name}"), "creationTimestamp": EARLIER});
    merged(json!({"kind": kind, "metadata": metadata}), rest)
}

pub(super) fn owned(owner: &str, kind: &str, object: Value) -> Value {
    let link = json!({"kind": kind, "name": owner, "uid": format!("{kind}-{owner}"), "controller": true});
    merged(object, json!({"metadata": {"ownerReferences": [link]}}))
}

pub(super) fn deleted(object: Value, finalizers: &[&str]) -> Value {
    merged(object, json!({"metadata": {"deletionTimestamp": EARLIER, "finalizers": finalizers}}))
}

pub(super) fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": EARLIER})
}

pub(super) fn warning(about: &str, reason: &str, message: &str) -> Value {
    let event = json!({"type": "Warning", "reason": reason, "message": message, "firstTimestamp": EARLIER});
    object("Event", about, merged(event, json!({"involvedObject": {"uid": about}})))
}

pub(super) fn node(name: &str, ready: &str) -> Value {
    let status = json!({"allocatable": {"cpu": "4"}, "conditions": [condition("Ready", ready, "", "Kubelet stopped posting node status.")]});
    object("Node", name, json!({"metadata": {"labels": {"disk": "ssd"}}, "status": status}))
}

pub(super) fn service(name: &str, app: &str) -> Value {
    object("Service", name, json!({"spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": 80}]}}))
}

pub(super) fn pod(name: &str, rest: Value) -> Value {
    let spec = json!({"nodeName": "n1", "schedulerName": "default-scheduler", "containers": [{"name": "app", "image": "shop/web:2"}]});
    merged(object("Pod", name, json!({"spec": spec})), rest)
}

/// With its ReplicaSet and its pods, each of which has the fields of `pods`.
pub(super) fn deployment(name: &str, replicas: u32, available: u32, pods: Value) -> Vec<Value> {
    let (set, labels) = (format!("{name}-7d4"), json!({"metadata": {"labels": {"app": name}}}));
    let status = json!({"replicas": replicas, "availableReplicas": available});
    let body = json!({"spec": {"replicas": replicas, "template": labels}, "status": status});
    let owners = [
        object("Deployment", name, merged(body.clone(), json!({"status": {"updatedReplicas": replicas}}))),
        owned(name, "Deployment", object("ReplicaSet", &set, body)),
    ];
    let each =
        |number| owned(&set, "ReplicaSet", pod(&format!("{set}-{number:02}"), merged(labels.clone(), pods.clone())));
    owners.into_iter().chain((0..replicas).map(each)).collect()
}

fn running(phase: &str, ready: bool, container: Value) -> Value {
    let (conditions, container) = (
        [condition("Ready", if ready { "True" } else { "False" }, "", "")],
        merged(json!({"name": "app", "ready": ready}), container),
    );
    json!({"status": {"phase": phase, "startTime": EARLIER, "conditions": conditions, "containerStatuses": [container]}})
}

pub(super) fn ready() -> Value {
    running("Running", true, json!({"state": {"running": {"startedAt": EARLIER}}}))
}

pub(super) fn unready() -> Value {
    running("Running", false, json!({"state": {"running": {"startedAt": EARLIER}}}))
}

pub(super) fn waiting(reason: &str, message: &str) -> Value {
    running("Pending", false, json!({"state": {"waiting": {"reason": reason, "message": message}}}))
}

pub(super) fn crashing(code: i32, reason: &str) -> Value {
    let last = json!({"terminated": {"exitCode": code, "reason": reason}});
    running("Running", false, json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}))
}

pub(super) fn failed(code: i32) -> Value {
    running("Failed", false, json!({"state": {"terminated": {"exitCode": code}}}))
}

/// With the scheduler's `message`, unless that is empty.
pub(super) fn pending(message: &str, spec: Value) -> Value {
    let conditions =
        Vec::from_iter((!message.is_empty()).then(|| condition("PodScheduled", "False", "Unschedulable", message)));
    json!({"spec": merged(json!({"nodeName": ""}), spec), "status": {"phase": "Pending", "conditions": conditions}})
}
