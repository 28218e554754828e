//! Mounts volumes in a root that is otherwise complete, so that nothing of the system's is ever made in one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::mount::{MountPropagationFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use setpoint_runtime::{Mount, Propagation};

use super::inside::Inside;
use crate::error::Context;
use crate::recipe::Root;
use crate::sys;

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);

pub(super) fn mount_all(root: &Root, inside: &Inside) -> io::Result<()> {
    // An image's volume is its own folder, mounted again so that it stays writable under a read-only root.
    for path in &root.image_volumes {
        let again = || mount_open(inside.make(path, FileType::Directory)?, inside, path);
        again().cannot(format_args!("make the image's volume {}", path.display()))?;
    }
    root.volumes.iter().try_for_each(|volume| {
        let (from, to) = (volume.host_path.display(), volume.container_path.display());
        mount(volume, inside).cannot(format_args!("mount {from} at {to}"))
    })
}

/// Mounts one file or folder, without the mounts below it.
pub(super) fn mount_open(file: impl AsFd, inside: &Inside, path: &Path) -> io::Result<()> {
    attach(&open_tree(file, "", COPY | OpenTreeFlags::AT_EMPTY_PATH)?, inside, path)
}

fn mount(volume: &Mount, inside: &Inside) -> io::Result<()> {
    let tree = open_tree(CWD, &volume.host_path, COPY | OpenTreeFlags::AT_RECURSIVE)?;
    if volume.read_only {
        sys::make_mount_read_only(tree.as_fd(), volume.recursively_read_only)?;
    }
    attach(&tree, inside, &volume.container_path)?;
    let propagation = match volume.propagation {
        Propagation::None => MountPropagationFlags::PRIVATE,
        Propagation::HostToContainer => MountPropagationFlags::DOWNSTREAM,
        Propagation::Bidirectional => MountPropagationFlags::SHARED,
    };
    sys::set_propagation(tree.as_fd(), propagation)
}

fn attach(tree: &OwnedFd, inside: &Inside, path: &Path) -> io::Result<()> {
    if inside.follow(path)? == Path::new("/") {
        return Err(io::Error::other("a volume cannot cover the container's root"));
    }
    let kind_of = |file: &OwnedFd| rustix::fs::fstat(file).map(|facts| FileType::from_raw_mode(facts.st_mode));
    let kind = kind_of(tree)?;
    let target = inside.make(path, kind)?;
    let by_descriptors = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    match (kind.is_dir(), kind_of(&target)?.is_dir()) {
        (true, false) => Err(io::Error::other("a folder cannot cover a file")),
        (false, true) => Err(io::Error::other("a file cannot cover a folder")),
        _ => Ok(move_mount(tree, "", target, "", by_descriptors)?),
    }
}
