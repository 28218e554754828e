//! The pods that the agent has admitted. Each has a file, so that its rules hold across a restart of the agent.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use setpoint_api::core::v1::Pod;
use setpoint_runtime::{HostPort, PodId};

use super::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Admitted {
    pub(super) id: PodId,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) ports: Vec<HostPort>,
}

pub(super) struct Entry {
    pub(super) admitted: Admitted,
    /// Whether the kernel has had its rules, and its file is written.
    pub(super) settled: bool,
    /// Whether only its file tells of it. Its sandbox may have gone while no agent ran.
    pub(super) restored: bool,
    /// The pod as last seen. A pod that is deleted by force still runs for a moment.
    pub(super) pod: Option<Arc<Pod>>,
}

/// By UID.
pub(super) type Entries = BTreeMap<String, Entry>;

/// The files. Its methods block. Nothing is synced, since no pod outlives the kernel.
#[derive(Clone)]
pub(super) struct Files(PathBuf);

impl Files {
    /// Opens the files of this boot, and deletes those of others.
    pub(super) fn open(folder: &Path, boot: &str) -> io::Result<(Self, Vec<Admitted>)> {
        let own = folder.join(file_name(boot));
        fs::create_dir_all(&own)?;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path != own && path.is_dir() {
                fs::remove_dir_all(path)?;
            }
        }
        let mut pods = Vec::new();
        for entry in fs::read_dir(&own)? {
            let path = entry?.path();
            match serde_json::from_slice(&fs::read(&path)?) {
                Ok(pod) => pods.push(pod),
                // The agent died while it wrote, and so admits the pod again.
                Err(_) => fs::remove_file(path)?,
            }
        }
        Ok((Self(own), pods))
    }

    pub(super) fn write(&self, pod: &Admitted) -> io::Result<()> {
        fs::write(self.0.join(file_name(&pod.id.uid)), serde_json::to_vec(pod)?)
    }

    pub(super) fn remove(&self, uid: &str) {
        match fs::remove_file(self.0.join(file_name(uid))) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(uid, %error, "cannot delete the record of a pod's packet rules");
            }
            _ => {}
        }
    }
}

fn file_name(id: &str) -> String {
    text::name("id", &[id]).replace('/', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_remembered_until_they_are_released_or_the_host_boots() {
        let folder = tempfile::tempdir().unwrap();
        let pod = |uid: &str| Admitted {
            id: PodId { uid: uid.into(), ..PodId::default() },
            addresses: vec![[10, 0, 0, 2].into()],
            ports: Vec::new(),
        };
        let (files, _) = Files::open(folder.path(), "first").unwrap();
        files.write(&pod("../../a")).unwrap();
        files.write(&pod("b")).unwrap();
        files.remove("b");
        fs::write(files.0.join("id-c"), "{\"id\":").unwrap();
        assert_eq!(Files::open(folder.path(), "first").unwrap().1, [pod("../../a")]);
        assert_eq!(Files::open(folder.path(), "second").unwrap().1, []);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
