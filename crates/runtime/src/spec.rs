//! What is to run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::HostPort;

/// Which pod something belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What a pod's containers share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxSpec {
    pub pod: PodId,
    /// How many sandboxes the pod had before this one.
    pub attempt: u32,
    /// Empty on the host's network.
    pub hostname: String,
    /// The folder that holds the containers' logs.
    pub log_folder: PathBuf,
    pub namespaces: Namespaces,
    pub qos: Qos,
    /// The limits on the pod as a whole.
    pub resources: Resources,
    pub sysctls: BTreeMap<String, String>,
    /// Whether any of its containers may be privileged.
    pub privileged: bool,
    /// For a third party's CNI plugins. Setpoint's own network hears of them through [`crate::PodRules`].
    pub host_ports: Vec<HostPort>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The RuntimeClass's handler. Empty means the default one.
    pub handler: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespaces {
    pub host_network: bool,
    pub host_ipc: bool,
    pub processes: Share,
}

/// Whose processes a container sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    #[default]
    Own,
    Pod,
    Host,
    /// Those of the container with this ID. Only for an ephemeral container.
    Container(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Qos {
    #[default]
    BestEffort,
    Burstable,
    Guaranteed,
}

/// One run of a container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerSpec {
    pub name: String,
    /// How many runs there were before this one.
    pub attempt: u32,
    /// The ID of an image that is present.
    pub image: String,
    /// The image's name in the pod.
    pub image_name: String,
    /// Replaces the image's entry point and its default arguments, unless empty.
    pub command: Vec<String>,
    /// Replaces the image's default arguments, unless empty.
    pub args: Vec<String>,
    /// Empty means the image's.
    pub working_dir: String,
    /// Added to the image's, and wins over it.
    pub env: Vec<(String, String)>,
    /// With `/etc/hosts`, `/etc/hostname`, `/etc/resolv.conf` and the file for the termination message.
    pub mounts: Vec<Mount>,
    /// Relative to the pod's log folder, and in a folder that exists. The format is CRI's.
    pub log_path: PathBuf,
    pub stdin: bool,
    /// Whether input ends when the first attached client's does.
    pub stdin_once: bool,
    pub tty: bool,
    pub processes: Share,
    pub resources: Resources,
    pub oom_score_adj: i32,
    pub security: Security,
    /// The agent's own notes, which come back in [`crate::Container::notes`].
    pub notes: BTreeMap<String, String>,
}

/// A file or folder of the host, seen in a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    pub read_only: bool,
    /// Whether mounts below it are read-only too.
    pub recursively_read_only: bool,
    /// Whether a runtime that cannot do that may mount it all the same.
    pub recursion_is_optional: bool,
    pub propagation: Propagation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

/// A cgroup's settings. `None` means no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// The share of the processors when they are busy, in thousandths of a core.
    pub cpu_request_millis: u64,
    pub cpu_limit_millis: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

/// The pod's and the container's security contexts, merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    /// `None` means the image's user.
    pub user: Option<u32>,
    /// `None` means the user's group in the image.
    pub group: Option<u32>,
    pub supplemental_groups: Vec<u32>,
    /// Whether the user's groups in the image's `/etc/group` are left out.
    pub strict_groups: bool,
    pub privileged: bool,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    /// As the pod has them: without `CAP_`, and perhaps `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub masked_paths: Vec<String>,
    pub read_only_paths: Vec<String>,
    pub seccomp: Seccomp,
    pub app_armor: AppArmor,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Seccomp {
    #[default]
    Unconfined,
    RuntimeDefault,
    /// A profile in the OCI runtime specification's form.
    File(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AppArmor {
    /// The pod says nothing.
    #[default]
    Unset,
    Unconfined,
    RuntimeDefault,
    /// A profile that is loaded on the node.
    Named(String),
}
