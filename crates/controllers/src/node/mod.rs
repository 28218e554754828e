//! The life cycle of nodes, as a chain of small controllers that meet only in the objects.
//!
//! | Module | From | To |
//! | --- | --- | --- |
//! | [`heartbeat`] | a node's silence | its conditions turn `Unknown` |
//! | [`readiness`] | a node that is not ready | its pods are not ready |
//! | [`taints`] | its conditions | its taints, the evicting ones at the pace that [`zones`] allows |
//! | [`eviction`] | its `NoExecute` taints | pods that do not tolerate them, or no longer, are deleted |
//! | [`stranded`] | a node that no longer exists, or is out of service | its pods, or its terminating ones, are removed |
//!
//! Every period counts from when this process saw its start, so a restart only ever delays these steps.

mod disruption;
pub(crate) mod eviction;
pub(crate) mod heartbeat;
pub(crate) mod readiness;
pub(crate) mod stranded;
pub(crate) mod taints;
mod zones;

use std::sync::Arc;

use setpoint_api::core::v1::{Node, Pod};

const ACCOUNT: &str = "node-controller";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NO_EXECUTE: &str = "NoExecute";

/// What a node's `Ready` condition says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    /// It has no such condition.
    Unreported,
    Ready,
    NotReady,
    Unreachable,
}

impl Health {
    fn of(node: &Node) -> Self {
        match node.condition("Ready").map(|ready| ready.status.as_str()) {
            Some("True") => Self::Ready,
            Some("False") => Self::NotReady,
            Some("Unknown") => Self::Unreachable,
            _ => Self::Unreported,
        }
    }

    /// The key of the taints that stand for it.
    fn taint(self) -> Option<&'static str> {
        match self {
            Self::NotReady => Some(NOT_READY),
            Self::Unreachable => Some(UNREACHABLE),
            Self::Unreported | Self::Ready => None,
        }
    }

    fn is_failing(self) -> bool {
        self.taint().is_some()
    }
}

/// The name of the node that a pod is bound to.
fn node_of(pod: Option<&Arc<Pod>>) -> Option<&str> {
    pod.map(|pod| pod.spec.node_name.as_str()).filter(|name| !name.is_empty())
}

/// A node whose `Ready` condition has this status, or that has none if it is empty.
#[cfg(test)]
fn sample(name: &str, ready: &str) -> Node {
    use serde_json::json;

    let conditions = if ready.is_empty() { json!([]) } else { json!([{"type": "Ready", "status": ready}]) };
    let metadata = json!({"name": name, "resourceVersion": "7"});
    crate::fixtures::object(json!({"metadata": metadata, "status": {"conditions": conditions}}))
}
