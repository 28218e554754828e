//! What does run, or did.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::PodId;

/// A runtime's account of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The scheme of container IDs in a pod's status, such as `containerd`.
    pub name: String,
    pub version: String,
    /// Why it cannot start containers, if so.
    pub trouble: Option<String>,
    /// Why it cannot connect pods, if so. Pods on the host's network still start.
    pub network_trouble: Option<String>,
    /// A folder on the file system that holds images and writable layers.
    pub storage: PathBuf,
    /// Whether it passes over [`crate::Mount::recursively_read_only`] where that is optional.
    pub lacks_recursive_read_only: bool,
}

/// All that a runtime holds of one pod. Each list has the newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodState {
    pub pod: PodId,
    pub sandboxes: Vec<Sandbox>,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    pub created: SystemTime,
    /// Whether containers can start in it. One that is not ready never is again.
    pub ready: bool,
    /// Empty on the host's network, and once it is stopped.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    /// The ID of its sandbox.
    pub sandbox: String,
    pub name: String,
    pub attempt: u32,
    pub created: SystemTime,
    /// The ID of its image.
    pub image: String,
    /// The image's name with a digest, for `imageID` in the pod's status.
    pub image_digest: String,
    pub state: State,
    /// As in [`crate::ContainerSpec::notes`].
    pub notes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It was never started, because the agent died first. It can only be removed.
    Created,
    Running {
        since: SystemTime,
    },
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// 128 plus the signal's number, if a signal ended it.
    pub code: i32,
    /// `Completed`, `Error`, `OOMKilled`, `StartError` or `Unknown`.
    pub reason: String,
    pub message: String,
    pub started: SystemTime,
    pub finished: SystemTime,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerUsage {
    pub id: String,
    /// The UID of its pod.
    pub pod: String,
    pub name: String,
    /// Processor time since it started.
    pub cpu_nanos: u64,
    /// Memory in use, less the files' pages that are not active.
    pub working_set_bytes: u64,
}
