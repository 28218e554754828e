//! Objects for the tests of ReplicaSets and of what is built on them.

use serde_json::{Value, json};
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_api::reflect::Reflect;
use setpoint_api::{Kind, Time, json};
use setpoint_reconcile::{Failure, Turn, Verb};

pub(crate) use crate::fixtures::at;

pub(crate) fn after_failure(verb: Verb, message: &str) -> Turn {
    Turn { failure: Some(Failure { verb, message: message.into() }), ..Turn::at(at(0)) }
}

/// `object` with the fields of `changes`, as a merge patch would leave it.
pub(crate) fn with<T: Reflect + Default>(object: &T, changes: &Value) -> T {
    fn merge(into: &mut Value, changes: &Value) {
        match changes.as_object() {
            Some(fields) => fields.iter().for_each(|(name, value)| merge(&mut into[name], value)),
            None => *into = changes.clone(),
        }
    }
    let mut value = json::to_value(object);
    merge(&mut value, changes);
    json::from_value(value).unwrap()
}

/// A ReplicaSet or Deployment `shop/web`, whose pods are labelled `app=web`.
pub(crate) fn workload<K: Kind>(replicas: i32) -> K {
    json::from_value(json!({
        "metadata": {"namespace": "shop", "name": "web", "uid": "web-uid", "generation": 1},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web"}},
                "spec": {"containers": [{"name": "main", "image": "app:1"}]},
            },
        },
    }))
    .unwrap()
}

/// A pod of `set` that has been running and ready for an hour.
pub(crate) fn pod(set: &ReplicaSet, name: &str) -> Pod {
    let mut pod: Pod = json::from_value(json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name, "resourceVersion": "7"},
        "spec": {"nodeName": "node"},
        "status": {"phase": "Running"},
    }))
    .unwrap();
    pod.metadata.creation_timestamp = at(-3600);
    pod.metadata.labels.clone_from(&set.spec.template.metadata.labels);
    pod.metadata.owner_references.push(set.controller_reference());
    pod.status.conditions.push(ready(at(-3600)));
    pod
}

pub(crate) fn ready(since: Time) -> PodCondition {
    PodCondition { type_: "Ready".into(), status: "True".into(), last_transition_time: since, ..Default::default() }
}
