//! What a pod asks of a node, worked out once and then held against many nodes.

use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_placement::NodeChoice;
use setpoint_reconcile::Key;

use crate::resources::{Amount, Resources};
use crate::rules::HostPort;

/// What a pod takes from its node for as long as it is there, and how firmly.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub requests: Resources,
    /// CPU and memory as scores count them: see [`Resources::presumed_of`].
    pub presumed: [Amount; 2],
    pub ports: Vec<HostPort>,
    pub priority: i32,
}

impl Load {
    pub(crate) fn of(pod: &Pod) -> Self {
        Self {
            requests: Resources::requested_by(pod),
            presumed: Resources::presumed_of(pod),
            ports: HostPort::all_of(&pod.spec),
            priority: pod.spec.priority.unwrap_or(0),
        }
    }
}

/// A pod, as the rules see it.
pub(crate) struct Demand {
    pub key: Key,
    pub pod: Arc<Pod>,
    pub load: Load,
    pub choice: NodeChoice,
    pub may_preempt: bool,
}

impl Demand {
    pub(crate) fn new(key: Key, pod: Arc<Pod>) -> Self {
        let may_preempt = pod.spec.preemption_policy.as_deref() != Some("Never");
        Self { key, load: Load::of(&pod), choice: NodeChoice::of(&pod.spec), may_preempt, pod }
    }
}
