//! Finds paths in a stack of layers, as a container will see them once overlayfs has merged it.
//!
//! Symbolic links are followed here, with the stack as the root, and never by the kernel.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, XattrFlags};
use rustix::io::Errno;

use super::archive::invalid;

/// The index of the layer that is being written.
pub(super) const TOP: usize = 0;
const OPAQUE: &str = "trusted.overlay.opaque";
const MOST_LINKS: usize = 40;
const DEEPEST: usize = 256;

/// Each layer's root, highest first.
pub(super) struct Stack(Vec<OwnedFd>);

/// A folder of the merged view, which need not exist yet.
#[derive(Clone)]
pub(super) struct Place {
    /// Relative, and with no link or `..` in it.
    pub(super) path: PathBuf,
    /// The layers whose folders merge here, highest first.
    pub(super) layers: Vec<usize>,
}

pub(super) enum Found {
    Nothing,
    /// A folder, in these layers.
    Folder(Vec<usize>),
    /// Anything else, in this layer.
    Leaf(usize, FileType),
}

impl Stack {
    /// `below` has the lowest layer first.
    pub(super) fn open(top: &Path, below: &[PathBuf]) -> io::Result<Self> {
        let folders = [top].into_iter().chain(below.iter().rev().map(PathBuf::as_path));
        let open = |folder| fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self(folders.map(open).collect::<Result<_, _>>()?))
    }

    /// Opens a folder of one layer. The kernel refuses if the path has a link in it, or leads outside.
    pub(super) fn folder(&self, layer: usize, path: &Path) -> io::Result<OwnedFd> {
        let (flags, resolve) = (OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        Ok(fs::openat2(&self.0[layer], Path::new(".").join(path), flags, Mode::empty(), resolve)?)
    }

    /// What the layers of `place` show under `name`.
    pub(super) fn look(&self, place: &Place, name: &OsStr) -> io::Result<Found> {
        let (path, mut merged) = (place.path.join(name), Vec::new());
        for &layer in &place.layers {
            let Some(status) = status(self.0[layer].as_fd(), path.as_os_str())? else { continue };
            match FileType::from_raw_mode(status.st_mode) {
                FileType::Directory => merged.push(layer),
                kind if merged.is_empty() && !is_whiteout(&status) => return Ok(Found::Leaf(layer, kind)),
                _ => break,
            }
            if is_opaque(self.folder(layer, &path)?.as_fd()) {
                break;
            }
        }
        Ok(if merged.is_empty() { Found::Nothing } else { Found::Folder(merged) })
    }

    /// The folders from the root down to where `path` leads. There is always the root.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<Vec<Place>> {
        let mut trail = vec![Place { path: PathBuf::new(), layers: (0..self.0.len()).collect() }];
        let (mut ahead, mut links) = (steps(path), 0);
        while let Some(name) = ahead.pop() {
            if name == "/" || name == ".." {
                trail.truncate(if name == "/" { 1 } else { (trail.len() - 1).max(1) });
                continue;
            }
            let here = &trail[trail.len() - 1];
            let path = here.path.join(&name);
            match self.look(here, &name)? {
                Found::Folder(layers) => trail.push(Place { path, layers }),
                Found::Leaf(layer, FileType::Symlink) => {
                    let target = fs::readlinkat(&self.0[layer], &path, Vec::new())?;
                    ahead.extend(steps(Path::new(&OsString::from_vec(target.into_bytes()))));
                    links += 1;
                }
                Found::Leaf(TOP, _) => return Err(Errno::NOTDIR.into()),
                Found::Leaf(..) | Found::Nothing => trail.push(Place { path, layers: Vec::new() }),
            }
            if links > MOST_LINKS {
                return Err(Errno::LOOP.into());
            }
            if trail.len() > DEEPEST {
                return Err(invalid(&format!("it is more than {DEEPEST} folders deep")));
            }
        }
        Ok(trail)
    }
}

impl Place {
    /// The same place without the top layer.
    pub(super) fn below(&self) -> Self {
        Self { path: self.path.clone(), layers: self.layers.iter().copied().filter(|layer| *layer != TOP).collect() }
    }
}

/// A path's parts, last first.
fn steps(path: &Path) -> Vec<OsString> {
    path.components().rev().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().to_owned()).collect()
}

pub(super) fn status(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<Option<Stat>> {
    match fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

fn is_whiteout(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::CharacterDevice && status.st_rdev == 0
}

fn is_opaque(folder: BorrowedFd<'_>) -> bool {
    let mut value = [0];
    fs::fgetxattr(folder, OPAQUE, &mut value).is_ok() && value == *b"y"
}

/// Hides what lower layers have in this folder.
pub(super) fn make_opaque(folder: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

/// Hides what lower layers have under this name.
pub(super) fn make_whiteout(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    Ok(fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?)
}
