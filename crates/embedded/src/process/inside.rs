//! Paths in a container's root, whose links an image or a volume chose. None of them leads out of that root.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// The kernel's own limit on the links in one path.
const MOST_LINKS: usize = 40;

pub(super) struct Inside(OwnedFd);

impl Inside {
    pub(super) fn of(root: &Path) -> Result<Self> {
        rustix::fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    /// Follows no link of `/proc`, which could lead to the host.
    pub(super) fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve);
        // A mount or a rename anywhere on the host makes the kernel ask for another try.
        let mut tries = std::iter::repeat_with(open).take(128);
        tries.find(|tried| !matches!(tried, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }

    /// Where a path leads. Its links may point to what does not exist, as an image's `/etc/localtime` often does.
    pub(super) fn follow(&self, path: &Path) -> Result<PathBuf> {
        let last_first = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
        let (mut reached, mut ahead, mut links) = (PathBuf::from("/"), last_first(path), 0);
        while let Some(name) = ahead.pop() {
            if name == ".." {
                reached.pop();
            } else if name != "." {
                reached.push(name);
                let link = self.open(&reached, OFlags::PATH | OFlags::NOFOLLOW);
                let Ok(target) = link.and_then(|link| rustix::fs::readlinkat(link, "", Vec::new())) else { continue };
                links += 1;
                if links > MOST_LINKS {
                    return Err(Errno::LOOP);
                }
                reached.pop();
                ahead.extend(last_first(Path::new(OsStr::from_bytes(target.as_bytes()))));
            }
        }
        Ok(reached)
    }

    /// Opens what a path leads to. If nothing is there, it makes a folder or an empty file first.
    pub(super) fn make(&self, path: &Path, kind: FileType) -> Result<OwnedFd> {
        match self.open(path, OFlags::PATH) {
            Err(Errno::NOENT) => self.make_followed(&self.follow(path)?, kind),
            opened => opened,
        }
    }

    fn make_followed(&self, path: &Path, kind: FileType) -> Result<OwnedFd> {
        let (mut reached, mut opened) = (PathBuf::new(), self.open(Path::new("/"), OFlags::PATH)?);
        for name in path {
            reached.push(name);
            if matches!(self.open(&reached, OFlags::PATH), Err(Errno::NOENT)) {
                let made = if reached == path && kind != FileType::Directory {
                    rustix::fs::mknodat(&opened, name, FileType::RegularFile, 0o644.into(), 0)
                } else {
                    rustix::fs::mkdirat(&opened, name, 0o755.into())
                };
                // In a volume, another container may have been quicker.
                made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
            }
            opened = self.open(&reached, OFlags::PATH)?;
        }
        Ok(opened)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn what_a_link_points_to_is_made_inside_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        fs::create_dir_all(root.join("etc")).unwrap();
        for (link, target) in [("etc/time", "../zones/./UTC"), ("run", "/var/run"), ("up", "../.."), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        let inside = Inside::of(&root).unwrap();
        inside.make(Path::new("/etc/time"), FileType::RegularFile).unwrap();
        inside.make(Path::new("/run/secrets/"), FileType::Directory).unwrap();
        inside.make(Path::new("/up/new"), FileType::Directory).unwrap();
        assert!(root.join("zones/UTC").is_file() && root.join("var/run/secrets").is_dir() && root.join("new").is_dir());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
        assert_eq!(inside.follow(Path::new("/etc/../up")).unwrap(), Path::new("/"));
        assert_eq!(inside.follow(Path::new("/loop/a")), Err(Errno::LOOP));
    }
}
