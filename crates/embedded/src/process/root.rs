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
use rustix::fs::{Mode, OFlags, ResolveFlags, major, minor};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags};

use crate::error::{Context, with_sources};
use crate::recipe::{CGROUPS, Root, bind};
use crate::records::ContainerFiles;

const MOST_ACCOUNT_BYTES: u64 = 16 << 20;
/// The parts of the host's `/dev` that a privileged container has its own of.
const OWN_DEVICES: [&str; 5] = ["/dev/pts", "/dev/ptmx", "/dev/shm", "/dev/mqueue", "/dev/console"];

/// Overlays the layers, and returns the result's top folder.
pub(super) fn mount_image(root: &Root, files: &ContainerFiles) -> io::Result<OwnedFd> {
    let folders = [files.upper(), files.work()].into_iter().chain(root.layers.iter().rev().cloned());
    let open = |path: PathBuf| open_folder(&path).cannot(format_args!("open the layer {}", path.display()));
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
    open_folder(&root.mount_point)
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Opens a path as if `image` were the root, so that no link leads out of it.
fn open_inside(image: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let open = || rustix::fs::openat2(image, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve);
    // A mount or a rename anywhere on the host makes the kernel ask for another try.
    std::iter::repeat_with(open)
        .take(128)
        .find(|tried| !matches!(tried, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))
}

/// The text of a file of the image, which is empty if there is none.
pub(super) fn read(image: &OwnedFd, path: &str) -> io::Result<String> {
    let file = match open_inside(image, Path::new(path), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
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

fn make_inside(image: &OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let open = || open_inside(image, path, OFlags::PATH | OFlags::DIRECTORY);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            rustix::fs::mkdirat(make_inside(image, parent)?, name, 0o755.into()).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}

/// Mounts everything else, makes the devices, and leaves the host's file system behind.
pub(super) fn enter(root: &Root, image: OwnedFd, working_dir: &Path) -> io::Result<()> {
    // libcontainer would follow this link on the host.
    if root.mount_point.join("dev").is_symlink() {
        return Err(io::Error::other("the image's /dev is a symbolic link"));
    }
    // If this fails, a volume may yet provide the folder.
    _ = make_inside(&image, working_dir);
    // An image's volume is its own folder, mounted again so that it stays writable under a read-only root.
    let (mut mounts, mut sources) = (Vec::new(), Vec::new());
    for path in &root.image_volumes {
        let folder = make_inside(&image, path).cannot(format_args!("make the image's volume {}", path.display()))?;
        mounts.push(bind(format!("/proc/self/fd/{}", folder.as_raw_fd()), path, &["bind", "rw"]));
        sources.push(folder);
    }
    mounts.extend(root.mounts.iter().cloned());
    mounts.sort_by_key(|mount| mount.destination().components().count());

    let mut linux = Linux::default();
    linux.set_rootfs_propagation(Some(if root.propagates { "rshared" } else { "rslave" }.to_owned()));
    linux.set_devices(root.privileged.then(|| host_devices(Path::new("/dev"))));
    let mut spec = Spec::default();
    spec.set_mounts(Some(mounts)).set_linux(Some(linux.clone()));
    let builder = RootFS::new();
    // Devices and links must not be made in a volume, which may be the host's own /dev.
    let mounted = if has_mount(root, "bind", "/dev") {
        builder.mount_to_rootfs(&linux, &spec, &root.mount_point, false)
    } else {
        builder.prepare_rootfs(&spec, &root.mount_point, false, false)
    };
    mounted.map_err(with_sources).map_err(|error| blame_a_mount(root, &image, &error))?;
    pivot(&root.mount_point)?;
    builder.adjust_root_mount_propagation(&linux).map_err(with_sources)
}

fn has_mount(root: &Root, kind: &str, path: &str) -> bool {
    root.mounts.iter().any(|mount| mount.destination() == Path::new(path) && mount.typ().as_deref() == Some(kind))
}

/// Follows no link of `/proc`, which could lead to the host. A folder that lies in a volume is only made now.
pub(super) fn enter_folder(folder: &Path) -> io::Result<()> {
    let entered = make_inside(&open_folder(Path::new("/"))?, folder).and_then(rustix::process::fchdir);
    entered.cannot(format_args!("enter the working folder {}", folder.display()))
}

/// libcontainer's errors name no mount, so this looks for the usual causes.
fn blame_a_mount(root: &Root, image: &OwnedFd, error: &io::Error) -> io::Error {
    let mut binds = root.mounts.iter().filter(|mount| mount.typ().as_deref() == Some("bind"));
    let blame = binds.find_map(|mount| {
        let (from, to) = (mount.source().as_ref()?, mount.destination());
        let target = open_inside(image, to, OFlags::PATH).ok().and_then(|target| File::from(target).metadata().ok());
        let cause = match (from.metadata().map(|it| it.is_dir()), target.map(|it| it.is_dir())) {
            (Err(error), _) => error.to_string(),
            (Ok(true), Some(false)) => "a folder cannot cover a file".to_owned(),
            (Ok(false), Some(true)) => "a file cannot cover a folder".to_owned(),
            _ => return None,
        };
        Some(format!("cannot mount {} at {}: {cause}", from.display(), to.display()))
    });
    io::Error::other(blame.unwrap_or_else(|| format!("cannot mount the container's file systems: {error}")))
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
    if !root.privileged && has_mount(root, "tmpfs", CGROUPS) {
        mount::mount_remount(CGROUPS, locked, "").cannot("make the cgroups read-only")?;
    }
    if root.read_only {
        mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY, "").cannot("make the root read-only")?;
    }
    Ok(())
}
