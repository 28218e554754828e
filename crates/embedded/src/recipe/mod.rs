//! All that a container's process needs to confine itself, decided by the agent from the spec and the image.

mod mounts;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use libcontainer::oci_spec::runtime::Mount;
pub(crate) use mounts::{CGROUPS, check_propagation};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use setpoint_image::{Config, Unpacked};
use setpoint_runtime::{AppArmor, ContainerSpec, Propagation, SandboxSpec, Security};

use crate::error::refusal;
use crate::process::Wanted;
use crate::records::SandboxFiles;
use crate::seccomp;
use crate::sys::Instruction;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The AppArmor profile that `RuntimeDefault` means. The node's owner loads it.
const DEFAULT_APP_ARMOR: &str = "setpoint-default";

/// What root may do in a container unless its pod says otherwise.
const CUSTOMARY: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// Supervisors of earlier releases read this too, so a new field that they must not ignore needs a new protocol version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) root: Root,
    pub(crate) process: Process,
    pub(crate) user: Wanted,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    /// The lowest comes first.
    pub(crate) layers: Vec<PathBuf>,
    pub(crate) mount_point: PathBuf,
    /// The system's file systems. The image's volumes follow them, and then the pod's.
    pub(crate) mounts: Vec<Mount>,
    pub(crate) image_volumes: Vec<PathBuf>,
    pub(crate) volumes: Vec<setpoint_runtime::Mount>,
    pub(crate) masked_paths: Vec<String>,
    pub(crate) read_only_paths: Vec<String>,
    pub(crate) read_only: bool,
    pub(crate) privileged: bool,
    /// Whether some mount propagates back to the host.
    pub(crate) propagates: bool,
}

/// What the main process and each exec have in common, and the former's arguments.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) working_dir: PathBuf,
    pub(crate) capabilities: u64,
    pub(crate) no_new_privileges: bool,
    pub(crate) seccomp: Vec<Instruction>,
    pub(crate) app_armor: Option<String>,
    pub(crate) oom_score_adj: i32,
}

/// The facts of the node that a recipe depends on.
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) has_app_armor: bool,
    /// On a cgroup v1 host, the container's folder in each hierarchy.
    pub(crate) v1_cgroups: Option<Vec<(&'static str, PathBuf)>>,
}

impl Recipe {
    pub(crate) fn new(
        pod: &SandboxSpec,
        spec: &ContainerSpec,
        image: &Unpacked,
        sandbox: &SandboxFiles,
        host: &Host,
    ) -> io::Result<Self> {
        let (security, config) = (&spec.security, &image.config);
        let unless_privileged = |paths: &[String]| if security.privileged { Vec::new() } else { paths.to_vec() };
        let (mounts, volumes) = (mounts::system(pod, spec, sandbox, host), mounts::volumes(spec));
        let image_volumes = config.volumes.iter().map(|path| Path::new("/").join(path));
        let covered = || mounts.iter().map(Mount::destination).chain(volumes.iter().map(|it| &it.container_path));
        let is_free = |path: &PathBuf| path.file_name().is_some() && !covered().any(|it| path.starts_with(it));
        let root = Root {
            layers: image.layers.clone(),
            mount_point: sandbox.root(),
            image_volumes: image_volumes.filter(is_free).collect(),
            mounts,
            volumes,
            masked_paths: unless_privileged(&security.masked_paths),
            read_only_paths: unless_privileged(&security.read_only_paths),
            read_only: security.read_only_root,
            privileged: security.privileged,
            propagates: spec.mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional),
        };
        let capabilities = capabilities(security)?;
        let hostname = if pod.hostname.is_empty() { &host.name } else { &pod.hostname };
        let working_dir = if spec.working_dir.is_empty() { &config.working_dir } else { &spec.working_dir };
        let process = Process {
            arguments: arguments(spec, config)?,
            environment: environment(spec, config, hostname),
            working_dir: Path::new("/").join(working_dir),
            capabilities: capabilities.bits(),
            no_new_privileges: security.no_new_privileges,
            seccomp: if security.privileged { Vec::new() } else { seccomp::compile(&security.seccomp, capabilities)? },
            app_armor: app_armor(security, host)?,
            oom_score_adj: spec.oom_score_adj,
        };
        let user = Wanted {
            image: config.user.clone(),
            user: security.user,
            group: security.group,
            supplemental_groups: security.supplemental_groups.clone(),
            strict_groups: security.strict_groups,
        };
        Ok(Self { root, process, user })
    }
}

fn arguments(spec: &ContainerSpec, image: &Config) -> io::Result<Vec<String>> {
    // An image clears its base's entry point by giving one empty word.
    let entrypoint = if image.entrypoint == [""] { &[] } else { image.entrypoint.as_slice() };
    let arguments = match (spec.command.as_slice(), spec.args.as_slice()) {
        ([], []) => [entrypoint, &image.cmd].concat(),
        ([], args) => [entrypoint, args].concat(),
        (command, args) => [command, args].concat(),
    };
    if arguments.is_empty() {
        return Err(refusal("no command specified: neither the container nor its image has one"));
    }
    Ok(arguments)
}

fn environment(spec: &ContainerSpec, image: &Config, hostname: &str) -> BTreeMap<String, String> {
    let defaults = [("PATH", DEFAULT_PATH)].into_iter();
    let images = image.env.iter().filter_map(|entry| entry.split_once('='));
    let own = spec.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let all = defaults.chain(images).chain([("HOSTNAME", hostname)]).chain(own);
    let mut environment = BTreeMap::new();
    environment.extend(all.map(|(name, value)| (name.to_owned(), value.to_owned())));
    environment
}

/// `ALL` counts first, so that single names can amend it. Among equals, dropping wins.
fn capabilities(security: &Security) -> io::Result<CapabilitySet> {
    if security.privileged {
        return Ok(CapabilitySet::all());
    }
    let read = |names: &[String]| {
        names.iter().try_fold((false, CapabilitySet::empty()), |(all, named), given| {
            match given.to_ascii_uppercase().trim_start_matches("CAP_") {
                "ALL" => Ok((true, named)),
                name => match CapabilitySet::from_name(name) {
                    Some(capability) => Ok((all, named | capability)),
                    None => Err(refusal(format!("{given:?} is not a capability"))),
                },
            }
        })
    };
    let ((add_all, added), (drop_all, dropped)) =
        (read(&security.add_capabilities)?, read(&security.drop_capabilities)?);
    let base = match (add_all, drop_all) {
        (_, true) => CapabilitySet::empty(),
        (true, false) => CapabilitySet::all(),
        (false, false) => CUSTOMARY,
    };
    Ok((base | added) - dropped)
}

fn app_armor(security: &Security, host: &Host) -> io::Result<Option<String>> {
    let profile = match &security.app_armor {
        AppArmor::Unset | AppArmor::Unconfined => return Ok(None),
        AppArmor::RuntimeDefault if security.privileged => return Ok(None),
        AppArmor::RuntimeDefault => DEFAULT_APP_ARMOR,
        AppArmor::Named(name) => name,
    };
    if !host.has_app_armor {
        return Err(refusal("the container asks for an AppArmor profile, but AppArmor is not enabled on this node"));
    }
    Ok(Some(profile.to_owned()))
}

/// The number of an image's stop signal, such as `SIGQUIT`, `3` or `SIGRTMIN+3`.
pub(crate) fn stop_signal(name: &str) -> io::Result<i32> {
    let upper = name.trim().to_ascii_uppercase();
    let bare = upper.trim_start_matches("SIG");
    let offset =
        |base: i32, text: &str| if text.is_empty() { Some(base) } else { base.checked_add(text.parse().ok()?) };
    let number = match (bare.strip_prefix("RTMIN"), bare.strip_prefix("RTMAX")) {
        _ if upper.is_empty() => Some(libc::SIGTERM),
        (Some(rest), _) => offset(34, rest),
        (_, Some(rest)) => offset(64, rest),
        _ => bare.parse().ok().or_else(|| named_signal(bare)),
    };
    number
        .filter(|number| (1..=64).contains(number))
        .ok_or_else(|| refusal(format!("the image's stop signal {name:?} is not a signal")))
}

fn named_signal(name: &str) -> Option<i32> {
    // In the order of their numbers, from 1.
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
        TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    NAMES.split_whitespace().zip(1..).find_map(|(known, number)| (known == name).then_some(number))
}

/// The file of a sysctl below `/proc/sys`, if it belongs to a namespace that the pod has to itself.
pub(crate) fn sysctl_file(pod: &SandboxSpec, name: &str) -> io::Result<PathBuf> {
    // The first separator says which of the two separates. The other then stands for a dot.
    let slashed = name.chars().find(|letter| "./".contains(*letter)) == Some('/');
    let swap = |letter| match letter {
        '.' if !slashed => '/',
        '/' if !slashed => '.',
        other => other,
    };
    let file: String = name.chars().map(swap).collect();
    let is_ipc = ["kernel/shm", "kernel/msg", "kernel/sem", "fs/mqueue/"].iter().any(|start| file.starts_with(start));
    let is_own = (is_ipc && !pod.namespaces.host_ipc) || (file.starts_with("net/") && !pod.namespaces.host_network);
    if !is_own || file.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(refusal(format!("the sysctl {name} is not in a namespace of the pod's own")));
    }
    Ok(file.into())
}
