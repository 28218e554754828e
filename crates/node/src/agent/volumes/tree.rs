//! Work on whole trees that containers have written. It follows no link, enters no mount, and takes any depth.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags, UnmountFlags};

/// What the group may do in a folder of a volume with an `fsGroup`. New files there inherit the group.
const GROUP_FOLDER: u32 = 0o2770;
const GROUP_FILE: u32 = 0o660;

/// Deletes `path` and all below it. What is mounted there is unmounted, and its content stays.
pub(in crate::agent) fn remove(path: &Path) -> io::Result<()> {
    let Some((parent, name)) = split(path)? else { return Ok(()) };
    let unlink = |folder: &OwnedFd, name: &CStr| {
        let mut unlinked = fs::unlinkat(folder, name, AtFlags::empty());
        if matches!(unlinked, Err(Errno::ISDIR | Errno::BUSY)) && detach(folder, name)? {
            unlinked = fs::unlinkat(folder, name, AtFlags::empty());
        }
        match unlinked {
            Ok(()) | Err(Errno::NOENT) => Ok(false),
            Err(Errno::ISDIR) => Ok(true),
            Err(error) => Err(error.into()),
        }
    };
    let remove_folder = |folder: &OwnedFd, name: &CStr| match fs::unlinkat(folder, name, AtFlags::REMOVEDIR) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    };
    if unlink(&parent, &name)? {
        walk(enter(&parent, &name)?, unlink, remove_folder)?;
        remove_folder(&parent, &name)?;
    }
    Ok(())
}

/// Lets `group` read and write all of a tree. The top comes last, so a top that is right means that all was done.
pub(super) fn share(path: &Path, group: u32, trust_top: bool) -> io::Result<()> {
    let top = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let stat = fs::fstat(&top)?;
    if trust_top && stat.st_gid == group && stat.st_mode & GROUP_FOLDER == GROUP_FOLDER {
        return Ok(());
    }
    if FileType::from_raw_mode(stat.st_mode).is_dir() {
        let visit = |folder: &OwnedFd, name: &CStr| match pin(folder, name) {
            Ok(file) => share_one(&file, group),
            Err(Errno::XDEV | Errno::NOENT) => Ok(false),
            Err(error) => Err(error.into()),
        };
        walk(top.try_clone()?, visit, |_, _| Ok(()))?;
    }
    share_one(&top, group).map(drop)
}

/// Returns whether it is a folder.
fn share_one(file: &OwnedFd, group: u32) -> io::Result<bool> {
    let stat = fs::fstat(file)?;
    let kind = FileType::from_raw_mode(stat.st_mode);
    let mode = stat.st_mode | if kind.is_dir() { GROUP_FOLDER } else { GROUP_FILE };
    if stat.st_gid != group {
        fs::chownat(file, c"", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)?;
    }
    if !kind.is_symlink() && (stat.st_gid != group || stat.st_mode != mode) {
        fs::chmod(path_of(file), Mode::from_raw_mode(mode))?;
    }
    Ok(kind.is_dir())
}

pub(super) fn is_mount_point(path: &Path) -> io::Result<bool> {
    Ok(split(path)?.is_some_and(|(parent, name)| matches!(pin(&parent, &name), Err(Errno::XDEV))))
}

/// A path that leads to this very file, whatever is renamed meanwhile.
pub(super) fn path_of(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Unmounts all that is stacked on `name`, and returns whether there was anything.
fn detach(folder: &OwnedFd, name: &CStr) -> io::Result<bool> {
    let mut found = false;
    while matches!(pin(folder, name), Err(Errno::XDEV)) {
        let path = path_of(folder).join(OsStr::from_bytes(name.to_bytes()));
        // Otherwise the mounts below it would take their twins on the host with them.
        mount::mount_change(&path, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount::unmount(&path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
        found = true;
    }
    Ok(found)
}

/// The open parent of `path`, if it exists, and the name in it.
fn split(path: &Path) -> io::Result<Option<(OwnedFd, CString)>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    match fs::open(parent, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOENT) => Ok(None),
        parent => Ok(Some((parent?, CString::new(name.as_bytes())?))),
    }
}

/// Holds an entry itself, without opening it. A mount point gives `XDEV`.
fn pin(folder: &OwnedFd, name: &CStr) -> Result<OwnedFd, Errno> {
    fs::openat2(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_XDEV)
}

fn enter(folder: &OwnedFd, name: &CStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(folder, name, flags, Mode::empty(), ResolveFlags::NO_XDEV)
}

/// A folder on the way down.
struct Level {
    name: CString,
    inode: u64,
    waiting: Vec<CString>,
}

/// Calls `visit` for each entry, enters those for which it returns true, and calls `leave` after each of these.
///
/// It holds one descriptor and does not recurse, so depth exhausts neither descriptors nor the stack.
fn walk(
    top: OwnedFd,
    visit: impl Fn(&OwnedFd, &CStr) -> io::Result<bool>,
    leave: impl Fn(&OwnedFd, &CStr) -> io::Result<()>,
) -> io::Result<()> {
    let read = |folder: &OwnedFd, name: CString| -> io::Result<Level> {
        let mut waiting = Vec::new();
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") && visit(folder, entry.file_name())? {
                waiting.push(entry.file_name().to_owned());
            }
        }
        Ok(Level { name, inode: fs::fstat(folder)?.st_ino, waiting })
    };
    let (mut level, mut above, mut here) = (read(&top, CString::default())?, Vec::new(), top);
    loop {
        if let Some(name) = level.waiting.pop() {
            here = match enter(&here, &name) {
                Err(Errno::NOENT) => continue,
                entered => entered?,
            };
            above.push(std::mem::replace(&mut level, read(&here, name)?));
        } else if let Some(parent) = above.pop() {
            here = enter(&here, c"..")?;
            if fs::fstat(&here)?.st_ino != parent.inode {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            leave(&here, &std::mem::replace(&mut level, parent).name)?;
        } else {
            return Ok(());
        }
    }
}
