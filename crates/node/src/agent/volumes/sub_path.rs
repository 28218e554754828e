//! Mounts a part of a volume, though a container may be changing that volume's links at the same moment.
//!
//! The kernel resolves the path beneath the volume, and the very file that it found is bound to a place that no
//! container can reach. The runtime is given that place.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::folder::{downwards, make_parents};
use super::{During, Error, tree};

/// The kernel gives up a lookup that a rename or a mount anywhere has disturbed.
const LOOKUPS: usize = 64;

/// Binds `part` of `volume` at `target`, in the place of whatever was bound there. A missing part is made a folder.
pub(in crate::agent) fn bind(volume: &Path, part: &str, target: &Path) -> Result<(), Error> {
    let source = find_or_make(volume, part)?;
    tree::remove(target).during("remove", target)?;
    make_parents(target)?;
    let is_folder = FileType::from_raw_mode(fs::fstat(&source).during("look at", volume)?.st_mode).is_dir();
    let made = if is_folder { std::fs::create_dir(target) } else { std::fs::File::create_new(target).map(drop) };
    made.during("make", target)?;
    rustix::mount::mount_bind(tree::path_of(&source), target).during("bind a subPath at", target)
}

pub(super) fn find_or_make(volume: &Path, part: &str) -> Result<OwnedFd, Error> {
    let invalid = |why| Error::Invalid(format!("the subPath {part:?} {why}"));
    let path = downwards(part).ok_or_else(|| invalid("must be relative, and have no \"..\""))?;
    let top = fs::open(volume, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).during("open", volume)?;
    let found = match make_folders(&top, &path) {
        Err(Errno::XDEV) => without_links(volume, &path).ok_or(Errno::XDEV).and_then(|it| make_folders(&top, &it)),
        found => found,
    };
    match found {
        Err(Errno::XDEV) => Err(invalid("leads out of its volume through a symbolic link")),
        found => found.during("open", &volume.join(path)),
    }
}

/// Where `path` leads on the host, if that is in `volume`. The kernel refuses each absolute link, even one that comes
/// back, as `var/run` does in a volume of `/`. The links may change meanwhile, so the result is only a path to try.
fn without_links(volume: &Path, path: &Path) -> Option<PathBuf> {
    let volume = volume.canonicalize().ok()?;
    let (start, real) = path.ancestors().find_map(|start| Some((start, volume.join(start).canonicalize().ok()?)))?;
    Some(real.strip_prefix(&volume).ok()?.join(path.strip_prefix(start).ok()?))
}

/// Makes the place at which something is to be mounted inside a volume that the runtime sees read-only.
pub(in crate::agent) fn make_mount_point(volume: &Path, path: &Path, is_folder: bool) -> Result<(), Error> {
    let make = || -> io::Result<()> {
        let top = fs::open(volume, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) if !is_folder && find(&top, path).is_err() => {
                let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                fs::openat(make_folders(&top, parent)?, name, flags, Mode::RUSR)?
            }
            _ => make_folders(&top, path)?,
        };
        Ok(())
    };
    make().during("make a mount point at", &volume.join(path))
}

/// Finds `path`, and makes what is missing of it with the mode of `top`.
fn make_folders(top: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let mode = Mode::from_raw_mode(fs::fstat(top)?.st_mode);
    let (mut so_far, mut here) = (PathBuf::new(), rustix::io::fcntl_dupfd_cloexec(top, 0)?);
    for name in path {
        so_far.push(name);
        here = match find(top, &so_far) {
            Err(Errno::NOENT) => match fs::mkdirat(&here, name, mode) {
                Ok(()) => {
                    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                    let made = fs::openat(&here, name, flags, Mode::empty())?;
                    fs::fchmod(&made, mode)?;
                    made
                }
                Err(Errno::EXIST) => find(top, &so_far)?,
                Err(error) => return Err(error),
            },
            found => found?,
        };
    }
    Ok(here)
}

fn find(top: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let mut tries =
        (0..LOOKUPS).map(|_| fs::openat2(top, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), beneath));
    tries.find(|found| !matches!(found, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}
