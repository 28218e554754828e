//! The room that a pod takes on disk.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::ops::Add;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, fstat, openat, statat};
use setpoint_api::core::v1::{Pod, Volume};

use super::{Machine, blocking, runs};
use crate::agent::context::id_of;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// How many files with several names one walk remembers. Further ones count once for each name.
const MOST_LINKED: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size {
    pub(super) bytes: u64,
    pub(super) inodes: u64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), inodes: self.inodes.saturating_add(other.inodes) }
    }
}

/// A pod's ephemeral storage.
#[derive(Clone, Debug, Default)]
pub(super) struct Storage {
    pub(super) containers: Vec<ContainerStorage>,
    /// By name.
    pub(super) volumes: Vec<(String, Size)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ContainerStorage {
    pub(super) name: String,
    /// The bytes in its writable layer.
    pub(super) written: u64,
    pub(super) logs: Size,
}

impl Storage {
    /// Volumes and logs.
    pub(super) fn on_node_disk(&self) -> Size {
        let logs = self.containers.iter().map(|container| container.logs);
        logs.chain(self.volumes.iter().map(|(_, size)| *size)).fold(Size::default(), Size::add)
    }

    /// Writable layers, whose inodes no runtime reports.
    pub(super) fn on_image_disk(&self) -> Size {
        Size {
            bytes: self.containers.iter().map(|container| container.written).fold(0, u64::saturating_add),
            inodes: 0,
        }
    }

    pub(super) fn total(&self) -> Size {
        self.on_node_disk() + self.on_image_disk()
    }
}

impl Machine {
    /// Walks the pod's folders. What cannot be measured counts as empty.
    pub(super) async fn storage_of(&self, pod: &Pod) -> Storage {
        let context = &self.0.context;
        let mut storage = Storage::default();
        for (id, status) in runs(pod) {
            let written = context.runtime.written_bytes(id).await.unwrap_or_default();
            let folder = context.log_folder(&id_of(pod)).join(&status.name);
            let logs = blocking(move || size_of(&folder)).await;
            storage.containers.push(ContainerStorage { name: status.name.clone(), written, logs });
        }
        for volume in pod.spec.volumes.iter().filter(|volume| is_ephemeral(volume)) {
            let folder = context.pods_folder().join(&pod.metadata.uid).join("volumes").join(&volume.name);
            storage.volumes.push((volume.name.clone(), blocking(move || size_of(&folder)).await));
        }
        storage
    }
}

/// Whether it takes room on the node's disk for as long as its pod lives.
pub(super) fn is_ephemeral(volume: &Volume) -> bool {
    let source = &volume.volume_source;
    source.config_map.is_some() || source.empty_dir.as_ref().is_some_and(|folder| folder.medium.is_empty())
}

/// What is below `top`, without following links or mounts.
///
/// A pod shapes the tree, and may change it meanwhile. So the walk holds one folder open at any depth, and climbs
/// back by `..`; if that leads elsewhere, it stops with what it has counted.
fn size_of(top: &Path) -> Size {
    let Ok(mut folder) = rustix::fs::open(top, FOLDER, Mode::empty()) else {
        return Size::default();
    };
    let mut tally = Tally::default();
    let mut path = Vec::from_iter(tally.read(&folder));
    while let Some(visit) = path.last_mut() {
        if let Some(name) = visit.folders.pop() {
            if let Some(below) = open(&folder, &name)
                && let Some(visit) = tally.read(&below).filter(|visit| !visit.folders.is_empty())
            {
                folder = below;
                path.push(visit);
            }
            continue;
        }
        path.pop();
        let is_parent = |above: &OwnedFd| {
            let (Some(parent), Ok(found)) = (path.last(), fstat(above)) else {
                return false;
            };
            (found.st_dev, found.st_ino) == (parent.stat.st_dev, parent.stat.st_ino)
        };
        let Some(above) = open(&folder, c"..").filter(is_parent) else {
            break;
        };
        folder = above;
    }
    tally.size
}

fn open(folder: &OwnedFd, name: &CStr) -> Option<OwnedFd> {
    openat(folder, name, FOLDER, Mode::empty()).ok()
}

/// A folder on the way down, with those in it that are yet to be read.
struct Visit {
    stat: Stat,
    folders: Vec<CString>,
}

#[derive(Default)]
struct Tally {
    size: Size,
    linked: HashSet<u64>,
}

impl Tally {
    /// Counts what is directly in `folder`.
    fn read(&mut self, folder: &OwnedFd) -> Option<Visit> {
        let mut visit = Visit { stat: fstat(folder).ok()?, folders: Vec::new() };
        for entry in Dir::read_from(folder.as_fd()).ok()?.map_while(Result::ok) {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let Ok(stat) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                continue;
            };
            if stat.st_dev != visit.stat.st_dev || self.linked.contains(&stat.st_ino) {
                continue;
            }
            if FileType::from_raw_mode(stat.st_mode).is_dir() {
                visit.folders.push(name.into());
            } else if stat.st_nlink > 1 && self.linked.len() < MOST_LINKED {
                self.linked.insert(stat.st_ino);
            }
            let bytes = u64::try_from(stat.st_blocks).unwrap_or_default().saturating_mul(512);
            self.size = self.size + Size { bytes, inodes: 1 };
        }
        Some(visit)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_file_counts_once_and_no_link_is_followed() {
        let (top, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let at = |path: &str| top.path().join(path);
        for folder in ["a/b/c", "a/d/e", "f"] {
            fs::create_dir_all(at(folder)).unwrap();
            fs::write(at(folder).join("file"), "x").unwrap();
        }
        fs::hard_link(at("f/file"), at("a/again")).unwrap();
        fs::write(elsewhere.path().join("file"), "x").unwrap();
        symlink(elsewhere.path(), at("link")).unwrap();
        assert_eq!(size_of(top.path()).inodes, 6 + 3 + 1);
        assert_eq!(size_of(&at("link")), Size::default());
    }

    #[test]
    fn a_hole_takes_no_room() {
        let top = tempfile::tempdir().unwrap();
        fs::File::create(top.path().join("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert!(size_of(top.path()).bytes < 1 << 20);
    }

    #[test]
    fn nothing_hides_below_the_longest_path() {
        let top = tempfile::tempdir().unwrap();
        let name = CString::new("n".repeat(200)).unwrap();
        let mut folder = rustix::fs::open(top.path(), FOLDER, Mode::empty()).unwrap();
        for _ in 0..100 {
            rustix::fs::mkdirat(&folder, &name, Mode::RWXU).unwrap();
            folder = open(&folder, &name).unwrap();
        }
        assert_eq!(size_of(top.path()).inodes, 100);
    }
}
