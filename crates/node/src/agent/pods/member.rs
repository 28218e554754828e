//! A pod's containers of all four sorts, in one form.

use std::sync::Arc;

use setpoint_api::core::v1::{Container, ContainerStatus, EphemeralContainerCommon, Pod, PodStatus};
use setpoint_reconcile::Note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

#[derive(Debug, PartialEq)]
pub(super) struct Member {
    pub(super) role: Role,
    pub(super) spec: Container,
    /// The container whose processes an ephemeral one sees. Otherwise empty.
    pub(super) target: String,
}

/// [`Note::normal`] or [`Note::warning`].
pub(super) type NoteKind = fn(&Pod, &'static str, String) -> Note;

impl Member {
    /// In the order in which they start.
    pub(super) fn all_of(pod: &Pod) -> Vec<Arc<Self>> {
        let plain = |role, spec: &Container| Self { role, spec: spec.clone(), target: String::new() };
        let inits = pod.spec.init_containers.iter();
        let inits = inits.map(|spec| plain(if spec.is_sidecar() { Role::Sidecar } else { Role::Init }, spec));
        let mains = pod.spec.containers().iter().map(|spec| plain(Role::Main, spec));
        let debuggers = pod.spec.ephemeral_containers.iter().map(|debugger| Self {
            role: Role::Ephemeral,
            spec: ordinary(debugger.ephemeral_container_common.clone()),
            target: debugger.target_container_name.clone(),
        });
        inits.chain(mains).chain(debuggers).map(Arc::new).collect()
    }

    pub(super) fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether it is one of `spec.initContainers`.
    pub(super) fn is_early(&self) -> bool {
        matches!(self.role, Role::Init | Role::Sidecar)
    }

    /// Whether it runs for as long as the pod does, and so is probed, replaced and resized.
    pub(super) fn is_lasting(&self) -> bool {
        matches!(self.role, Role::Sidecar | Role::Main)
    }

    /// Whether the restart policy starts it again after this exit code.
    pub(super) fn restarts_after(&self, code: i32, pod: &Pod) -> bool {
        match (self.role, pod.spec.restart_policy.as_str()) {
            (Role::Sidecar, _) => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            (Role::Init, _) | (_, "OnFailure") => code != 0,
            (Role::Main, _) => true,
        }
    }

    pub(super) fn status_in<'a>(&self, status: &'a PodStatus) -> Option<&'a ContainerStatus> {
        let statuses = match self.role {
            Role::Init | Role::Sidecar => &status.init_container_statuses,
            Role::Main => &status.container_statuses,
            Role::Ephemeral => &status.ephemeral_container_statuses,
        };
        statuses.iter().find(|status| status.name == self.spec.name)
    }

    /// An Event about this container.
    pub(super) fn note(&self, pod: &Pod, kind: NoteKind, reason: &'static str, message: String) -> Note {
        let list = match self.role {
            Role::Init | Role::Sidecar => "initContainers",
            Role::Main => "containers",
            Role::Ephemeral => "ephemeralContainers",
        };
        let mut note = kind(pod, reason, message);
        note.regarding.field_path = format!("spec.{list}{{{}}}", self.spec.name);
        note
    }
}

/// The rest of the fields are not allowed in an ephemeral container.
fn ordinary(common: EphemeralContainerCommon) -> Container {
    Container {
        name: common.name,
        image: common.image,
        command: common.command,
        args: common.args,
        working_dir: common.working_dir,
        env_from: common.env_from,
        env: common.env,
        volume_mounts: common.volume_mounts,
        volume_devices: common.volume_devices,
        termination_message_path: common.termination_message_path,
        termination_message_policy: common.termination_message_policy,
        image_pull_policy: common.image_pull_policy,
        security_context: common.security_context,
        stdin: common.stdin,
        stdin_once: common.stdin_once,
        tty: common.tty,
        ..Container::default()
    }
}
