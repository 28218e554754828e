//! What is to be done on the host for one volume.

use std::collections::BTreeSet;
use std::path::PathBuf;

use setpoint_api::core::v1::{
    EmptyDirVolumeSource, HostPathVolumeSource, Node, Pod, SecurityContext, Volume, VolumeMount,
};

use super::claim::Claimed;
use super::swap::{self, Files};
use super::{During, Error, Folder, host_path, scratch};
use crate::agent::launch::resources;

pub(super) enum Plan {
    /// With an error, the files that are there stay.
    Fill(Result<Files, Error>),
    Disk,
    Memory {
        bytes: Option<u64>,
    },
    Host(HostPathVolumeSource),
    Claim {
        claimed: Claimed,
        read_only: bool,
    },
}

/// A volume that containers can mount.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::agent) struct Ready {
    pub(in crate::agent) path: PathBuf,
    pub(in crate::agent) read_only: bool,
    /// Whether its files come from the API.
    pub(in crate::agent) is_projected: bool,
    /// Whether it need not exist until a container mounts it, since an earlier container may put a file there.
    pub(in crate::agent) may_be_missing: bool,
}

/// Whose a pod's files are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ownership {
    /// The user of all its containers, if they name the same one.
    pub(super) user: Option<u32>,
    pub(super) group: Option<u32>,
    /// Whether a volume whose top has the group is taken to have it throughout.
    pub(super) trusts_top: bool,
}

impl Ownership {
    pub(super) fn of(pod: &Pod) -> Self {
        let shared = pod.spec.security_context.as_deref();
        let user_of = |own: Option<&SecurityContext>| own.and_then(|it| it.run_as_user).or(shared?.run_as_user);
        let containers = pod.spec.containers().iter().chain(&pod.spec.init_containers);
        let mut users = containers.map(|container| user_of(container.security_context.as_deref()));
        let first = users.next().flatten();
        Self {
            user: first.filter(|_| users.all(|user| user == first)).and_then(id),
            group: shared.and_then(|it| it.fs_group).and_then(id),
            trusts_top: shared.is_some_and(|it| it.fs_group_change_policy.as_deref() == Some("OnRootMismatch")),
        }
    }
}

/// A user's or group's number, if it is in the range that the API allows.
pub(in crate::agent) fn id(number: i64) -> Option<u32> {
    i32::try_from(number).ok()?.try_into().ok()
}

/// The volumes that some container mounts. No other is set up.
pub(super) fn in_use(pod: &Pod) -> Vec<&Volume> {
    let spec = &pod.spec;
    let lasting = spec.containers().iter().chain(&spec.init_containers).flat_map(|it| &it.volume_mounts);
    let ephemeral = spec.ephemeral_containers.iter().flat_map(|it| &it.ephemeral_container_common.volume_mounts);
    let names: BTreeSet<&str> = lasting.chain(ephemeral).map(|mount: &VolumeMount| mount.name.as_str()).collect();
    spec.volumes.iter().filter(|volume| names.contains(volume.name.as_str())).collect()
}

impl Plan {
    pub(super) fn empty_dir(source: &EmptyDirVolumeSource, pod: &Pod, node: Option<&Node>) -> Result<Self, Error> {
        match source.medium.as_str() {
            "" => Ok(Self::Disk),
            "Memory" => {
                let limits = [source.size_limit.as_ref(), node.and_then(|node| node.status.allocatable.get("memory"))];
                let limits = limits.into_iter().flatten().filter_map(|limit| u64::try_from(limit.units()).ok());
                let limits = limits.chain(resources::of_pod(pod).memory_limit_bytes);
                Ok(Self::Memory { bytes: limits.filter(|bytes| *bytes > 0).min() })
            }
            medium => Err(Error::Unsupported(format!("the emptyDir medium {medium}"))),
        }
    }

    /// Blocks. A volume that is ready but out of date comes with the reason.
    pub(super) fn carry_out(
        self,
        folder: &Folder,
        name: &str,
        ownership: Ownership,
    ) -> Result<(Ready, Option<Error>), Error> {
        let mut ready = Ready { path: folder.volume(name), ..Ready::default() };
        let (path, group) = (&ready.path, ownership.group);
        match self {
            Self::Fill(files) => {
                let filled = files.and_then(|files| {
                    scratch::in_memory(path, group, None)?;
                    swap::publish(path, &files, group).during("write", path)
                });
                return match filled {
                    Err(error) if !swap::is_filled(path) => Err(error),
                    filled => Ok((Ready { read_only: true, is_projected: true, ..ready }, filled.err())),
                };
            }
            Self::Disk => scratch::on_disk(path, group)?,
            Self::Memory { bytes } => scratch::in_memory(path, group, bytes)?,
            Self::Host(source) if source.type_.as_deref().is_none_or(str::is_empty) => {
                ready = Ready { path: host_path::absolute(&source.path)?, may_be_missing: true, ..ready };
            }
            Self::Host(source) => ready.path = host_path::check(&source)?,
            Self::Claim { claimed, read_only } => {
                let ownership = Ownership { group: group.filter(|_| !read_only), ..ownership };
                ready = Ready { path: claimed.take(folder, name, ownership)?, read_only, ..ready };
            }
        }
        Ok((ready, None))
    }
}
