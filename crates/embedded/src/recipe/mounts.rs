//! What is mounted in a container.

use std::path::{Path, PathBuf};
use std::{fs, io};

use libcontainer::oci_spec::runtime::Mount;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use setpoint_runtime::{ContainerSpec, Propagation, SandboxSpec};

use super::Host;
use crate::error::{Context, refusal};
use crate::records::SandboxFiles;

pub(crate) const CGROUPS: &str = "/sys/fs/cgroup";

fn mount(kind: &str, source: impl Into<PathBuf>, destination: impl Into<PathBuf>, options: &[&str]) -> Mount {
    let mut mount = Mount::default();
    mount.set_typ(Some(kind.to_owned())).set_source(Some(source.into())).set_destination(destination.into());
    mount.set_options(Some(options.iter().map(|option| (*option).to_owned()).collect()));
    mount
}

fn bind(source: impl Into<PathBuf>, destination: impl Into<PathBuf>, options: &[&str]) -> Mount {
    mount("bind", source, destination, options)
}

/// The system's mounts, less those that a volume covers.
pub(super) fn system(pod: &SandboxSpec, spec: &ContainerSpec, sandbox: &SandboxFiles, host: &Host) -> Vec<Mount> {
    let access = if spec.security.privileged { "rw" } else { "ro" };
    let special = |kind: &str, destination: &str, options: &[&str]| {
        mount(kind, kind, destination, &[&["nosuid", "noexec", "nodev"], options].concat())
    };
    let shared_memory = if pod.namespaces.host_ipc { "/dev/shm".into() } else { sandbox.shared_memory() };
    let mut mounts = vec![
        special("proc", "/proc", &[]),
        mount("tmpfs", "tmpfs", "/dev", &["nosuid", "strictatime", "mode=755", "size=65536k"]),
        mount(
            "devpts",
            "devpts",
            "/dev/pts",
            &["nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"],
        ),
        special("mqueue", "/dev/mqueue", &[]),
        bind(shared_memory, "/dev/shm", &["bind", "rprivate"]),
        special("sysfs", "/sys", &[access]),
    ];
    match &host.v1_cgroups {
        // Outside a cgroup namespace, a new mount would reset the options of the host's.
        None if spec.security.privileged => mounts.push(bind(CGROUPS, CGROUPS, &["bind", "rprivate"])),
        None => mounts.push(special("cgroup2", CGROUPS, &[access])),
        Some(folders) => {
            mounts.push(special("tmpfs", CGROUPS, &["mode=755", "size=64k"]));
            let shown =
                |(name, folder): &(&str, PathBuf)| bind(folder, Path::new(CGROUPS).join(name), &["bind", access]);
            mounts.extend(folders.iter().map(shown));
        }
    }
    let volumes = volumes(spec);
    mounts.retain(|own| !volumes.iter().any(|volume| own.destination().starts_with(&volume.container_path)));
    mounts
}

/// The container's volumes, each before those that lie in it.
pub(super) fn volumes(spec: &ContainerSpec) -> Vec<setpoint_runtime::Mount> {
    let mut volumes = spec.mounts.clone();
    volumes.iter_mut().for_each(|volume| volume.container_path = Path::new("/").join(&volume.container_path));
    volumes.sort_by_key(|volume| volume.container_path.components().count());
    volumes
}

/// Refuses propagation that the host's mount would silently not carry out.
pub(crate) fn check_propagation(given: &setpoint_runtime::Mount) -> io::Result<()> {
    let enough: &[&str] = match given.propagation {
        Propagation::None => return Ok(()),
        Propagation::HostToContainer => &["shared:", "master:"],
        Propagation::Bidirectional => &["shared:"],
    };
    let path = given.host_path.display();
    let facts = rustix::fs::statx(CWD, &given.host_path, AtFlags::empty(), StatxFlags::MNT_ID);
    let id = format!("{} ", facts.cannot(format_args!("mount {path}"))?.stx_mnt_id);
    let table = fs::read("/proc/self/mountinfo")?;
    let table = String::from_utf8_lossy(&table);
    let line = table.lines().find(|line| line.starts_with(&id)).unwrap_or_default();
    let mut tags = line.split(' ').skip(6).take_while(|field| *field != "-");
    if tags.any(|tag| enough.iter().any(|start| tag.starts_with(start))) {
        return Ok(());
    }
    Err(refusal(format!("mountPropagation needs {path} to be on a shared mount: see `mount --make-rshared`")))
}
