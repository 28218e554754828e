//! Owners, modes, times and extended attributes, on disk.

use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::archive::Attributes;

/// The kernel's limit on an attribute's value, and on a list of names.
const LARGEST: usize = 64 << 10;

impl Attributes {
    /// Those of a folder that no layer describes.
    pub(super) fn plain_folder() -> Self {
        Self { mode: 0o755, ..Self::default() }
    }

    pub(super) fn of(file: BorrowedFd<'_>) -> io::Result<Self> {
        let status = fs::fstat(file)?;
        let (mut names, mut value, mut extended) = (vec![0; LARGEST], vec![0; LARGEST], Vec::new());
        let length = fs::flistxattr(file, &mut names[..]).unwrap_or(0);
        for name in names[..length].split(|byte| *byte == 0).filter(|name| is_kept(name)) {
            let length = fs::fgetxattr(file, name, &mut value[..])?;
            extended.push((name.to_vec(), value[..length].to_vec()));
        }
        let (user, group) = (status.st_uid, status.st_gid);
        Ok(Self { mode: status.st_mode & 0o7777, user, group, modified: modified(&status), extended })
    }

    /// The owner comes first, since changing it clears set-user-ID bits and capabilities.
    pub(super) fn apply(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        if_allowed(fs::fchown(file, Some(Uid::from_raw(self.user)), Some(Gid::from_raw(self.group))))?;
        fs::fchmod(file, Mode::from_raw_mode(self.mode))?;
        for (name, value) in self.extended.iter().filter(|(name, _)| is_kept(name)) {
            match fs::fsetxattr(file, name.as_slice(), value, XattrFlags::empty()) {
                Err(Errno::NOTSUP) => {}
                outcome => if_allowed(outcome)?,
            }
        }
        Ok(fs::futimens(file, &times(self.modified))?)
    }

    /// For what cannot be opened: a symbolic link, a device or a FIFO. The mode is left as it is.
    pub(super) fn apply_at(&self, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
        if_allowed(fs::chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(fs::utimensat(folder, name, &times(self.modified), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Whether an image may set this extended attribute. The others steer overlayfs or the host's security modules.
fn is_kept(name: &[u8]) -> bool {
    name == b"security.capability"
        || name.starts_with(b"system.posix_acl_")
        || (name.starts_with(b"user.") && !name.starts_with(b"user.overlay."))
}

/// A user who is not root cannot give files away, and so gets a layer of their own files.
fn if_allowed(outcome: Result<(), Errno>) -> io::Result<()> {
    match outcome {
        Err(Errno::PERM) if !rustix::process::geteuid().is_root() => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub(super) fn modified(status: &fs::Stat) -> Timespec {
    Timespec { tv_sec: status.st_mtime as _, tv_nsec: status.st_mtime_nsec as _ }
}

pub(super) fn times(modified: Timespec) -> Timestamps {
    Timestamps { last_access: modified, last_modification: modified }
}
