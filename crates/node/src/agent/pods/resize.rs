//! Resizing in place. A container's resources are asked for in the spec, then granted by the node, then applied.

use std::sync::Arc;

use setpoint_api::Map;
use setpoint_api::core::v1::{Container, Pod, PodStatus, ResourceRequirements};
use setpoint_runtime::Resources;

/// Resources by the container's name. A container that is not listed has those in its spec.
pub(super) type Sizes = Map<ResourceRequirements>;

/// Why a resize has not been granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pending {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.init_containers.iter().chain(pod.spec.containers())
}

pub(super) fn asked(pod: &Pod) -> Sizes {
    containers(pod).map(|container| (container.name.clone(), container.resources.clone())).collect()
}

/// What an earlier run of the agent had applied.
pub(super) fn reported(status: &PodStatus) -> Sizes {
    let statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
    statuses.filter_map(|status| Some((status.name.clone(), status.resources.as_deref()?.clone()))).collect()
}

pub(super) fn differs(pod: &Pod, sizes: &Sizes) -> bool {
    containers(pod).any(|container| sizes.get(&container.name).is_some_and(|size| *size != container.resources))
}

/// The pod as if its spec had these sizes.
pub(super) fn with(pod: &Arc<Pod>, sizes: &Sizes) -> Arc<Pod> {
    if !differs(pod, sizes) {
        return Arc::clone(pod);
    }
    let mut pod = Pod::clone(pod);
    for container in pod.spec.init_containers.iter_mut().chain(pod.spec.containers.iter_mut().flatten()) {
        if let Some(size) = sizes.get(&container.name) {
            container.resources = size.clone();
        }
    }
    Arc::new(pod)
}

/// Whether the `resizePolicy` has a container restart to get from `applied` to its spec.
pub(super) fn needs_restart(container: &Container, applied: &ResourceRequirements) -> bool {
    container.resize_policy.iter().filter(|policy| policy.restart_policy == "RestartContainer").any(|policy| {
        let (name, wanted) = (&policy.resource_name, &container.resources);
        wanted.requests.get(name) != applied.requests.get(name) || wanted.limits.get(name) != applied.limits.get(name)
    })
}

/// Limits on a pod that leave room for its containers both before and after a resize.
pub(super) fn envelope(before: &Resources, after: &Resources) -> Resources {
    let higher = |one: Option<u64>, other: Option<u64>| Some(one?.max(other?));
    Resources {
        cpu_request_millis: before.cpu_request_millis.max(after.cpu_request_millis),
        cpu_limit_millis: higher(before.cpu_limit_millis, after.cpu_limit_millis),
        memory_limit_bytes: higher(before.memory_limit_bytes, after.memory_limit_bytes),
    }
}
