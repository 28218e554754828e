//! What a pod asks of a node, worked out once and then held against many nodes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_placement::NodeChoice;

use crate::resources::Resources;
use crate::rules::{Domain, HostPort};

/// What a pod takes from its node for as long as it is there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub requests: Resources,
    pub ports: Vec<HostPort>,
    /// A hash of its controller's uid. It feeds only a score, so a collision does no harm.
    pub controller: Option<u64>,
}

impl Load {
    pub(crate) fn of(pod: &Pod) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self {
            requests: Resources::requested_by(pod),
            ports: HostPort::all_of(&pod.spec),
            controller: pod.metadata.controller().map(|owner| hasher.hash_one(&owner.uid)),
        }
    }
}

/// A pod, as the rules see it.
pub(crate) struct Demand {
    pub pod: Arc<Pod>,
    pub load: Load,
    pub choice: NodeChoice,
    /// Where pods that are already placed forbid it to go.
    pub barred: Vec<Domain>,
}

impl Demand {
    pub(crate) fn new(pod: Arc<Pod>, barred: Vec<Domain>) -> Self {
        Self { load: Load::of(&pod), choice: NodeChoice::of(&pod.spec), barred, pod }
    }
}
