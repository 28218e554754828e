//! One way through a pod's three lists of containers, though ephemeral ones have a type of their own.

use std::mem;

use setpoint_api::core::v1::{
    Container, ContainerStatus, EphemeralContainer, EphemeralContainerCommon, PodSpec, PodStatus,
};

use crate::Problems;

/// Moves every field between the twin types `Container` and `EphemeralContainerCommon`.
macro_rules! recast {
    ($value:expr => $to:ident) => {
        recast!($value => $to: name image command args working_dir ports env_from env resources resize_policy
            restart_policy restart_policy_rules volume_mounts volume_devices liveness_probe readiness_probe
            startup_probe lifecycle termination_message_path termination_message_policy image_pull_policy
            security_context stdin stdin_once tty)
    };
    ($value:expr => $to:ident: $($field:ident)*) => {{
        let from = $value;
        $to { $($field: from.$field),* }
    }};
}

/// A copy as an ordinary container. Few pods have ephemeral ones, so the copy is off the hot path.
pub(super) fn as_container(ephemeral: &EphemeralContainer) -> Container {
    recast!(ephemeral.ephemeral_container_common.clone() => Container)
}

/// The containers that a pod is created with: its init containers, then the others.
pub(crate) fn planned(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().chain(spec.containers())
}

/// The two lists of [`planned`], with their fields.
pub(super) fn lists(spec: &PodSpec) -> [(&'static str, &[Container]); 2] {
    [("initContainers", &spec.init_containers), ("containers", spec.containers())]
}

/// [`planned`], to change.
pub(crate) fn planned_mut(spec: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    spec.init_containers.iter_mut().chain(spec.containers.iter_mut().flatten())
}

/// The name of every container.
pub(super) fn names(spec: &PodSpec) -> impl Iterator<Item = &str> {
    let ephemeral = spec.ephemeral_containers.iter().map(|it| it.ephemeral_container_common.name.as_str());
    planned(spec).map(|container| container.name.as_str()).chain(ephemeral)
}

/// Visits every container with its place, given the place of the spec.
pub(super) fn visit(spec: &PodSpec, at: &Problems, mut each: impl FnMut(&Container, &Problems)) {
    for (field, list) in lists(spec) {
        at.at(field).each(list).for_each(|(container, at)| each(container, &at));
    }
    let ephemeral = at.at("ephemeralContainers");
    ephemeral.each(&spec.ephemeral_containers).for_each(|(container, at)| each(&as_container(container), &at));
}

/// Changes every container.
pub(super) fn change(spec: &mut PodSpec, mut each: impl FnMut(&mut Container)) {
    planned_mut(spec).for_each(&mut each);
    for EphemeralContainer { ephemeral_container_common: common, .. } in &mut spec.ephemeral_containers {
        let mut container = recast!(mem::take(common) => Container);
        each(&mut container);
        *common = recast!(container => EphemeralContainerCommon);
    }
}

/// The status of every container, to change.
pub(super) fn statuses_mut(status: &mut PodStatus) -> impl Iterator<Item = &mut ContainerStatus> {
    [&mut status.init_container_statuses, &mut status.container_statuses, &mut status.ephemeral_container_statuses]
        .into_iter()
        .flatten()
}
