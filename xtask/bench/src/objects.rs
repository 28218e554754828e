//! Objects of the size that real ones have.

use bytes::Bytes;
use serde_json::{Map, Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_schema::protobuf::{Envelope, encode};

use crate::Result;
use crate::wire::Encoding;

/// The most pods that a node takes.
pub(crate) const NODE_PODS: usize = 110;
/// How many API groups the definitions are spread over.
pub(crate) const GROUPS: usize = 10;

fn pod_spec() -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 5});
    let variables = (0..8).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")}));
    json!({
        "containers": [{
            "name": "app",
            "image": "registry.example/shop/checkout:1.4.2",
            "args": ["--listen=:8080", "--log-format=json"],
            "ports": [{"name": "http", "containerPort": 8080}],
            "env": Vec::from_iter(variables),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
            "readinessProbe": probe,
            "livenessProbe": probe,
            "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        }],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    })
}

pub(crate) fn pod(name: &str) -> Value {
    let labels = json!({"app": "checkout", "tier": "web", "instance": name});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": pod_spec()})
}

/// A pod as the body of a request.
pub(crate) fn encode_pod(encoding: Encoding, pod: &Value) -> Result<Bytes> {
    let (mut message, mut body) = (Vec::new(), Vec::new());
    let typed: Pod = setpoint_api::json::from_value(pod.clone())?;
    match encoding {
        Encoding::Json => setpoint_api::json::write(&typed, &mut body),
        Encoding::Protobuf => {
            encode(&typed, &mut message);
            Envelope { api_version: "v1", kind: "Pod", message: &message }.write(&mut body);
        }
    }
    Ok(body.into())
}

pub(crate) fn deployment(name: &str, replicas: usize) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec()},
        },
    })
}

pub(crate) fn daemon_set(name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": deployment(name, 0)["spec"]["template"]});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn replica_set(name: &str, replicas: usize) -> Value {
    let mut set = deployment(name, replicas);
    set["kind"] = "ReplicaSet".into();
    set
}

/// A pod as the stored ReplicaSet `owner` would make it.
pub(crate) fn replica(name: &str, owner: &Value) -> Value {
    let (about, mut pod) = (&owner["metadata"], pod(name));
    pod["metadata"]["labels"]["app"] = about["name"].clone();
    pod["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": about["name"], "uid": about["uid"], "controller": true}
    ]);
    pod
}

/// For the pods of the Deployment with the same name.
pub(crate) fn service(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": "http"}]}})
}

/// A ready node with nothing behind it.
pub(crate) fn node(name: &str) -> Value {
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": NODE_PODS.to_string()});
    let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady"});
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    })
}

/// All that a namespace or a ServiceAccount needs.
pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// The names of a custom kind.
pub(crate) struct Custom {
    pub(crate) group: String,
    pub(crate) plural: String,
    pub(crate) kind: String,
}

impl Custom {
    pub(crate) fn new(number: usize) -> Self {
        let group = format!("cloud{}.example.com", number % GROUPS);
        Self { group, plural: format!("thing{number}s"), kind: format!("Thing{number}") }
    }

    pub(crate) fn name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    /// About 300 fields, like a cloud provider's resource.
    pub(crate) fn definition(&self) -> Value {
        let object = |properties: Map<String, Value>| json!({"type": "object", "properties": properties});
        let field = |n| json!({"type": "string", "description": format!("Setting {n} of {}. ", self.kind).repeat(4)});
        let block = object((0..15).map(|n| (format!("field{n}"), field(n))).collect());
        let spec = object((0..20).map(|n| (format!("block{n}"), block.clone())).collect());
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": {
                "group": self.group,
                "scope": "Namespaced",
                "names": {"plural": self.plural, "kind": self.kind},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
    }
}
