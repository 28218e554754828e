//! Control groups, version 1 and 2, through their file system.
//!
//! ```text
//! /kubepods ─┬─ pod<uid>                Guaranteed
//!            ├─ burstable/pod<uid>
//!            └─ besteffort/pod<uid> ── <container>
//! ```
//!
//! Every call here blocks, for microseconds as a rule.

mod group;
mod limits;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use group::{Cgroup, Usage};
pub use limits::{CPU_PERIOD_MICROS, cpu_quota_micros, cpu_shares};

use crate::{Qos, Resources};

/// Where hosts mount their cgroups.
const MOUNT: &str = "/sys/fs/cgroup";
/// The cgroup that holds all pods.
pub const PODS: &str = "/kubepods";

/// A hybrid host counts as version 1, which is where its controllers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Version {
    V1,
    V2,
}

/// The host's cgroups.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cgroups {
    mount: PathBuf,
    version: Version,
}

/// The path of a pod's cgroup, as a CRI runtime with the `cgroupfs` driver takes it.
pub fn pod_path(qos: Qos, uid: &str) -> String {
    format!("{}/pod{}", class_path(qos), uid.replace('/', "_"))
}

fn class_path(qos: Qos) -> String {
    match qos {
        Qos::Guaranteed => PODS.to_owned(),
        Qos::Burstable => format!("{PODS}/burstable"),
        Qos::BestEffort => format!("{PODS}/besteffort"),
    }
}

impl Cgroups {
    /// Finds what is mounted at `/sys/fs/cgroup`.
    pub fn detect() -> io::Result<Self> {
        Self::mounted_at(Path::new(MOUNT))
    }

    pub fn mounted_at(mount: &Path) -> io::Result<Self> {
        let version = if mount.join("cgroup.controllers").exists() {
            Version::V2
        } else if mount.join("cpu/cgroup.procs").exists() {
            Version::V1
        } else {
            return Err(io::Error::other(format!("no cgroups are mounted at {}", mount.display())));
        };
        Ok(Self { mount: mount.to_owned(), version })
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn mount(&self) -> &Path {
        &self.mount
    }

    /// Whether the host has a controller, such as `memory`.
    pub fn has(&self, controller: &str) -> bool {
        match self.version {
            Version::V1 => self.mount.join(controller).join("cgroup.procs").exists(),
            Version::V2 => fs::read_to_string(self.mount.join("cgroup.controllers"))
                .is_ok_and(|all| all.split_whitespace().any(|name| name == controller)),
        }
    }

    /// The cgroup at `path`, which need not exist. `/` is the whole machine.
    pub fn at(&self, path: &str) -> Cgroup {
        Cgroup::new(self.clone(), path)
    }

    /// Makes a pod's cgroup if it is missing, and sets its limits.
    pub fn set_pod(&self, qos: Qos, uid: &str, resources: &Resources) -> io::Result<Cgroup> {
        let pod = self.at(&pod_path(qos, uid));
        let first_of_class = !self.at(&class_path(qos)).exists();
        pod.create()?;
        pod.limit(resources)?;
        if first_of_class {
            let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
            self.at(PODS).set_cpu_request(cores * 1000)?;
            if qos == Qos::BestEffort {
                self.at(&class_path(qos)).set_cpu_request(0)?;
            }
        }
        if qos == Qos::Burstable {
            self.at(&class_path(qos)).weigh_as_its_children()?;
        }
        Ok(pod)
    }

    /// Removes a pod's cgroup, whatever its class, with those below it. It fails while a process is in one.
    pub fn remove_pod(&self, uid: &str) -> io::Result<()> {
        for qos in [Qos::BestEffort, Qos::Burstable, Qos::Guaranteed] {
            let pod = self.at(&pod_path(qos, uid));
            let was_weighed = qos == Qos::Burstable && pod.exists();
            pod.remove()?;
            if was_weighed {
                self.at(&class_path(qos)).weigh_as_its_children()?;
            }
        }
        Ok(())
    }

    /// Removes the pods' cgroups that hold neither a process nor a container's cgroup, and then empty ones above them.
    pub fn remove_unused(&self) {
        for class in [Qos::BestEffort, Qos::Burstable, Qos::Guaranteed].map(class_path) {
            for name in self.at(&class).names_below().filter(|name| name.starts_with("pod")) {
                self.at(&format!("{class}/{name}")).remove_if_unused();
            }
        }
        self.remove_classes();
    }

    /// Removes the cgroups above the pods', unless a pod is left in them.
    pub fn remove_classes(&self) {
        for qos in [Qos::BestEffort, Qos::Burstable, Qos::Guaranteed] {
            self.at(&class_path(qos)).remove_if_unused();
        }
    }
}
