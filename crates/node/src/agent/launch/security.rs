//! A pod's and a container's security contexts, merged. The container's wins.

use std::path::{Component, Path};

use setpoint_api::core::v1::{AppArmorProfile, Container, Pod, PodSecurityContext, SeccompProfile, SecurityContext};
use setpoint_runtime::{AppArmor, Seccomp, Security};

use super::Error;
use crate::agent::volumes::id;

/// What tells of the host, or of other containers.
const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
/// What would change the host.
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// `profiles` is the folder of the node's seccomp profiles.
pub(super) fn merge(pod: &Pod, container: &Container, image_user: &str, profiles: &Path) -> Result<Security, Error> {
    let defaults = (PodSecurityContext::default(), SecurityContext::default());
    let shared = pod.spec.security_context.as_deref().unwrap_or(&defaults.0);
    let own = container.security_context.as_deref().unwrap_or(&defaults.1);
    let number = |it: i64| id(it).ok_or_else(|| Error::Invalid(format!("{it} is no user's or group's number")));
    let user = own.run_as_user.or(shared.run_as_user).map(number).transpose()?;
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        is_not_root(user, image_user).map_err(|why| Error::Invalid(format!("container has runAsNonRoot and {why}")))?;
    }
    let groups = shared.fs_group.iter().chain(&shared.supplemental_groups);
    let privileged = own.privileged == Some(true);
    let is_masked = !privileged && own.proc_mount.as_deref() != Some("Unmasked");
    let paths = |paths: &[&str]| paths.iter().filter(|_| is_masked).map(|path| (*path).to_owned()).collect();
    let capabilities = own.capabilities.as_deref().cloned().unwrap_or_default();
    Ok(Security {
        user,
        group: own.run_as_group.or(shared.run_as_group).map(number).transpose()?,
        supplemental_groups: groups.copied().map(number).collect::<Result<_, _>>()?,
        strict_groups: shared.supplemental_groups_policy.as_deref() == Some("Strict"),
        privileged,
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        read_only_root: own.read_only_root_filesystem == Some(true),
        add_capabilities: capabilities.add,
        drop_capabilities: capabilities.drop,
        masked_paths: paths(&MASKED),
        read_only_paths: paths(&READ_ONLY),
        seccomp: seccomp(own.seccomp_profile.as_deref().or(shared.seccomp_profile.as_deref()), profiles)?,
        app_armor: app_armor(own.app_armor_profile.as_deref().or(shared.app_armor_profile.as_deref()))?,
    })
}

/// Whether SELinux labels are asked for, which are not applied.
pub(super) fn asks_for_selinux(pod: &Pod, container: &Container) -> bool {
    let own = container.security_context.as_ref().and_then(|own| own.se_linux_options.as_deref());
    let options = own.or_else(|| pod.spec.security_context.as_ref()?.se_linux_options.as_deref());
    options.is_some_and(|options| *options != Default::default())
}

fn is_not_root(user: Option<u32>, image_user: &str) -> Result<(), String> {
    match (user, image_user, image_user.parse::<u32>()) {
        (Some(0), ..) => Err("runAsUser 0".into()),
        (Some(_), ..) | (None, _, Ok(1..)) => Ok(()),
        (None, "", _) | (None, _, Ok(0)) => Err("image will run as root".into()),
        (None, name, Err(_)) => Err(format!("image has non-numeric user ({name}), which may be root; set runAsUser")),
    }
}

fn seccomp(profile: Option<&SeccompProfile>, profiles: &Path) -> Result<Seccomp, Error> {
    let Some(profile) = profile else { return Ok(Seccomp::Unconfined) };
    let file = Path::new(profile.localhost_profile.as_deref().unwrap_or_default());
    let is_below = file.file_name().is_some()
        && file.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    match profile.type_.as_str() {
        "Unconfined" => Ok(Seccomp::Unconfined),
        "RuntimeDefault" => Ok(Seccomp::RuntimeDefault),
        "Localhost" if is_below => Ok(Seccomp::File(profiles.join(file))),
        "Localhost" => {
            Err(Error::Invalid(format!("the seccomp profile {file:?} is not a file below {}", profiles.display())))
        }
        other => Err(Error::Unsupported(format!("the seccomp profile type {other:?}"))),
    }
}

fn app_armor(profile: Option<&AppArmorProfile>) -> Result<AppArmor, Error> {
    let Some(profile) = profile else { return Ok(AppArmor::Unset) };
    match (profile.type_.as_str(), &profile.localhost_profile) {
        ("Unconfined", _) => Ok(AppArmor::Unconfined),
        ("RuntimeDefault", _) => Ok(AppArmor::RuntimeDefault),
        ("Localhost", Some(name)) => Ok(AppArmor::Named(name.clone())),
        (other, _) => Err(Error::Unsupported(format!("the AppArmor profile type {other:?}"))),
    }
}
