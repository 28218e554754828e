//! A container's file system. It is mounted in the container's own namespace, so it ends with the container.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use libcontainer::oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType, Spec};
use libcontainer::rootfs::RootFS;
use libcontainer::syscall::syscall::create_syscall;
use rustix::fs::{FileType, Mode, OFlags, major, minor};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags};

use super::inside::Inside;
use super::volumes;
use crate::error::{Context, with_sources};
use crate::recipe::{CGROUPS, Root};
use crate::records::ContainerFiles;

const MOST_ACCOUNT_BYTES: u64 = 16 << 20;
/// The parts of the host's `/dev` that a privileged container has its own of.
const OWN_DEVICES: [&str; 5] = ["/dev/pts", "/dev/ptmx", "/dev/shm", "/dev/mqueue", "/dev/console"];

/// Overlays the layers, and returns the result.
pub(super) fn mount_image(root: &Root, files: &ContainerFiles) -> io::Result<Inside> {
    let folders = [files.upper(), files.work()].into_iter().chain(root.layers.iter().rev().cloned());
    let open = |path: PathBuf| {
        rustix::fs::open(&path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .cannot(format_args!("open the layer {}", path.display()))
    };
    let folders = folders.map(open).collect::<io::Result<Vec<_>>>()?;
    // The options must fit a page, so each folder is named by its descriptor.
    let names: Vec<_> = folders.iter().map(|folder| folder.as_raw_fd().to_string()).collect();
    let [upper, work, lower @ ..] = names.as_slice() else { return Err(ErrorKind::InvalidInput.into()) };
    std::env::set_current_dir("/proc/self/fd")?;
    // Without `volatile`, the container's end would sync the host's whole disk, for a layer that is never used again.
    let options =
        CString::new(format!("upperdir={upper},workdir={work},lowerdir={},index=off,volatile", lower.join(":")))?;
    mount::mount("overlay", &root.mount_point, "overlay", MountFlags::empty(), options.as_c_str())
        .cannot(format_args!("overlay the image's layers in {}", files.kept.display()))?;
    std::env::set_current_dir("/")?;
    Ok(Inside::of(&root.mount_point)?)
}

/// The text of a file of the image, which is empty if there is none.
pub(super) fn read(image: &Inside, path: &str) -> io::Result<String> {
    let file = match image.open(Path::new(path), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(String::new()),
        opened => File::from(opened.cannot(format_args!("open the image's /{path}"))?),
    };
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > MOST_ACCOUNT_BYTES {
        return Err(io::Error::other(format!("the image's /{path} is not a plain file of at most 16 MiB")));
    }
    let mut bytes = Vec::new();
    (&file).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Mounts everything else, makes the devices, and leaves the host's file system behind.
pub(super) fn enter(root: &Root, image: Inside, working_dir: &Path) -> io::Result<()> {
    // libcontainer would follow this link on the host.
    if root.mount_point.join("dev").is_symlink() {
        return Err(io::Error::other("the image's /dev is a symbolic link"));
    }
    // If this fails, a volume may yet provide the folder.
    _ = image.make(working_dir, FileType::Directory);

    let mut linux = Linux::default();
    linux.set_rootfs_propagation(Some(if root.propagates { "rshared" } else { "rslave" }.to_owned()));
    linux.set_devices(root.privileged.then(|| host_devices(Path::new("/dev"))));
    let mut spec = Spec::default();
    spec.set_mounts(Some(root.mounts.clone())).set_linux(Some(linux.clone()));
    let builder = RootFS::new();
    // A volume may take the place of /dev.
    let mounted = if has_tmpfs(root, "/dev") {
        builder.prepare_rootfs(&spec, &root.mount_point, false, false)
    } else {
        builder.mount_to_rootfs(&linux, &spec, &root.mount_point, false)
    };
    mounted.map_err(with_sources).cannot("mount the container's file systems")?;
    // The root is now another mount than `image`.
    volumes::mount_all(root, &Inside::of(&root.mount_point)?)?;
    pivot(&root.mount_point)?;
    builder.adjust_root_mount_propagation(&linux).map_err(with_sources)
}

fn has_tmpfs(root: &Root, path: &str) -> bool {
    root.mounts.iter().any(|mount| mount.destination() == Path::new(path) && mount.typ().as_deref() == Some("tmpfs"))
}

/// A folder that lies in a volume is only made now.
pub(super) fn enter_folder(folder: &Path) -> io::Result<()> {
    let entered = Inside::of(Path::new("/"))?.make(folder, FileType::Directory).and_then(rustix::process::fchdir);
    entered.cannot(format_args!("enter the working folder {}", folder.display()))
}

fn pivot(mount_point: &Path) -> io::Result<()> {
    create_syscall().pivot_rootfs(mount_point).map_err(with_sources).cannot("enter the container's root")
}

/// Enters a root that has no files.
pub(super) fn enter_empty(mount_point: &Path) -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount::mount("tmpfs", mount_point, "tmpfs", MountFlags::RDONLY, None)?;
    pivot(mount_point)
}

fn host_devices(folder: &Path) -> Vec<LinuxDevice> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        let Some(facts) = entry.metadata().ok().filter(|_| !OWN_DEVICES.iter().any(|own| path == Path::new(own)))
        else {
            continue;
        };
        let kind = facts.file_type();
        if kind.is_dir() {
            devices.extend(host_devices(&path));
        } else if kind.is_char_device() || kind.is_block_device() {
            let mut device = LinuxDevice::default();
            device.set_path(path).set_typ(if kind.is_char_device() { LinuxDeviceType::C } else { LinuxDeviceType::B });
            device.set_major(major(facts.rdev()).into()).set_minor(minor(facts.rdev()).into());
            device.set_file_mode(Some(facts.mode() & 0o777)).set_uid(Some(facts.uid())).set_gid(Some(facts.gid()));
            devices.push(device);
        }
    }
    devices
}

/// The container's `/dev/null`, once it is seen to be that.
pub(super) fn null_device() -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let null = File::from(rustix::fs::open("/dev/null", flags, Mode::empty()).cannot("open /dev/null")?);
    let facts = null.metadata()?;
    if !facts.file_type().is_char_device() || facts.rdev() != rustix::fs::makedev(1, 3) {
        return Err(io::Error::other("the container's /dev/null is not the null device"));
    }
    rustix::io::ioctl_fionbio(&null, false)?;
    Ok(null.into())
}

/// Shows standard input as `/dev/console`, unless `/dev` is a volume.
pub(super) fn show_console(root: &Root) -> io::Result<()> {
    if !has_tmpfs(root, "/dev") {
        return Ok(());
    }
    volumes::mount_open(rustix::stdio::stdin(), &Inside::of(Path::new("/"))?, Path::new("/dev/console"))
        .cannot("mount /dev/console")
}

/// Hides some paths, and makes others read-only.
pub(super) fn protect(root: &Root) -> io::Result<()> {
    let locked = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    for path in &root.read_only_paths {
        match mount::mount_bind_recursive(path, path).and_then(|()| mount::mount_remount(path, locked, "")) {
            Err(Errno::NOENT) => {}
            outcome => outcome.cannot(format_args!("make {path} read-only"))?,
        }
    }
    let system = create_syscall();
    for path in &root.masked_paths {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Ok(facts) if facts.is_dir() => {
                mount::mount("tmpfs", path, "tmpfs", MountFlags::RDONLY, None).map_err(Into::into)
            }
            _ => system.mount_from_fd(&null_device()?, Path::new(path)).map_err(with_sources),
        }
        .cannot(format_args!("hide {path}"))?;
    }
    if !root.privileged && has_tmpfs(root, CGROUPS) {
        mount::mount_remount(CGROUPS, locked, "").cannot("make the cgroups read-only")?;
    }
    if root.read_only {
        mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY, "").cannot("make the root read-only")?;
    }
    Ok(())
}
