//! Empty folders, on disk and in memory.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use super::folder::make_parents;
use super::{During, Error, tree};

/// Makes a folder in which any user may write. One that exists stays as containers have left it.
pub(super) fn on_disk(path: &Path, group: Option<u32>) -> Result<(), Error> {
    if path.try_exists().during("look at", path)? {
        return Ok(());
    }
    make_parents(path)?;
    // It gets its name last, so that a crash leaves no folder with the wrong mode.
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    let draft = path.with_file_name(name);
    fs::create_dir_all(&draft)
        .and_then(|()| chown(&draft, None, group))
        .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o777 | inherited(group))))
        .and_then(|()| fs::rename(&draft, path))
        .during("make", path)
}

/// Mounts a tmpfs, unless one is there.
pub(super) fn in_memory(path: &Path, group: Option<u32>, bytes: Option<u64>) -> Result<(), Error> {
    if tree::is_mount_point(path).during("look at", path)? {
        return Ok(());
    }
    make_parents(path)?;
    fs::create_dir_all(path).during("make", path)?;
    let mut options = format!("mode={:o}", 0o1777 | inherited(group));
    options.extend(group.map(|group| format!(",gid={group}")));
    options.extend(bytes.map(|bytes| format!(",size={bytes}")));
    let with = |more: &str| {
        let options = CString::new(format!("{options}{more}")).map_err(|_| Errno::INVAL)?;
        mount("tmpfs", path, "tmpfs", MountFlags::empty(), options.as_c_str())
    };
    // Secrets stay out of swap from Linux 6.4 on. Older kernels refuse the option.
    with(",noswap").or_else(|_| with("")).during("mount a tmpfs at", path)
}

/// The bit by which new files get a folder's group.
pub(super) fn inherited(group: Option<u32>) -> u32 {
    if group.is_some() { 0o2000 } else { 0 }
}
