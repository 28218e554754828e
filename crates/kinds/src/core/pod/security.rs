//! The security contexts of a pod and of its containers.

use setpoint_api::core::v1::{AppArmorProfile, PodSpec, SeccompProfile, SecurityContext, Sysctl};

use super::checks::{Seen, is_lower_word};
use super::platform;
use super::spec::Scope;
use crate::Problems;

const PROFILE_TYPES: [&str; 3] = ["Localhost", "RuntimeDefault", "Unconfined"];
const MAX_APP_ARMOR_NAME: usize = 4095;
const MAX_SYSCTL_NAME: usize = 253;
/// The settings under `kernel.` that belong to an IPC namespace.
const IPC_SYSCTLS: [&str; 10] =
    ["msg", "msgmax", "msgmnb", "msgmni", "sem", "shm", "shm_rmid_forced", "shmall", "shmmax", "shmmni"];

pub(super) fn validate_pod(spec: &PodSpec, at: &Problems) {
    if spec.host_pid && spec.share_process_namespace == Some(true) {
        at.at("shareProcessNamespace").invalid(true, "cannot be combined with hostPID");
    }
    let Some(context) = &spec.security_context else { return };
    at.at("runAsUser").unix_id(context.run_as_user);
    at.at("runAsGroup").unix_id(context.run_as_group);
    at.at("fsGroup").unix_id(context.fs_group);
    at.at("supplementalGroups").each(&context.supplemental_groups).for_each(|(id, at)| at.unix_id(Some(*id)));
    at.at("fsGroupChangePolicy")
        .optional_choice(context.fs_group_change_policy.as_deref(), &["Always", "OnRootMismatch"]);
    at.at("supplementalGroupsPolicy")
        .optional_choice(context.supplemental_groups_policy.as_deref(), &["Merge", "Strict"]);
    at.at("seLinuxChangePolicy").optional_choice(context.se_linux_change_policy.as_deref(), &["Recursive"]);
    validate_sysctls(&context.sysctls, spec, &at.at("sysctls"));
    validate_profiles(context.seccomp_profile.as_deref(), context.app_armor_profile.as_deref(), at);
    platform::validate_windows_options(context.windows_options.as_deref(), at);
}

pub(super) fn validate_container(context: &SecurityContext, scope: &Scope, at: &Problems) {
    let privileged = context.privileged == Some(true);
    if privileged && !scope.allow_privileged {
        at.at("privileged").forbidden("this server runs with --allow-privileged=false");
    }
    at.at("runAsUser").unix_id(context.run_as_user);
    at.at("runAsGroup").unix_id(context.run_as_group);
    at.at("procMount").optional_choice(context.proc_mount.as_deref(), &["Default", "Unmasked"]);
    if context.proc_mount.as_deref() == Some("Unmasked") && scope.spec.host_users != Some(false) {
        at.at("procMount").invalid("Unmasked", "needs hostUsers to be false");
    }
    if context.allow_privilege_escalation == Some(false) {
        let mut added = context.capabilities.iter().flat_map(|capabilities| &capabilities.add);
        if privileged || added.any(|capability| capability == "CAP_SYS_ADMIN") {
            at.invalid(context, "allowPrivilegeEscalation cannot be false with privileged or CAP_SYS_ADMIN");
        }
    }
    validate_profiles(context.seccomp_profile.as_deref(), context.app_armor_profile.as_deref(), at);
    platform::validate_windows_options(context.windows_options.as_deref(), at);
}

fn validate_profiles(seccomp: Option<&SeccompProfile>, app_armor: Option<&AppArmorProfile>, at: &Problems) {
    let (needs_name, takes_none) = ("the type Localhost needs one", "applies only to the type Localhost");
    if let (Some(profile), at) = (seccomp, at.at("seccompProfile")) {
        at.at("type").required_choice(&profile.type_, &PROFILE_TYPES);
        let at = at.at("localhostProfile");
        match (profile.type_.as_str(), &profile.localhost_profile) {
            ("Localhost", None) => at.required(needs_name),
            ("Localhost", Some(path)) => at.descending_path(path),
            (_, Some(path)) => at.invalid(path, takes_none),
            (_, None) => {}
        }
    }
    if let (Some(profile), at) = (app_armor, at.at("appArmorProfile")) {
        at.at("type").required_choice(&profile.type_, &PROFILE_TYPES);
        let at = at.at("localhostProfile");
        match (profile.type_.as_str(), profile.localhost_profile.as_deref()) {
            ("Localhost", None | Some("")) => at.required(needs_name),
            ("Localhost", Some(name)) if name.trim() != name => at.invalid(name, "must not be padded with white space"),
            ("Localhost", Some(name)) if name.len() > MAX_APP_ARMOR_NAME => at.too_long(MAX_APP_ARMOR_NAME),
            ("RuntimeDefault" | "Unconfined", Some(name)) => at.invalid(name, takes_none),
            _ => {}
        }
    }
}

/// Whether [`validate_profiles`] would accept `name` for an AppArmor profile of the type `Localhost`.
pub(super) fn is_app_armor_name(name: &str) -> bool {
    (1..=MAX_APP_ARMOR_NAME).contains(&name.len()) && name.trim() == name
}

fn validate_sysctls(sysctls: &[Sysctl], spec: &PodSpec, list: &Problems) {
    let mut seen = Seen::new();
    for (Sysctl { name, .. }, at) in list.each(sysctls) {
        let at = at.at("name");
        if name.is_empty() {
            at.required("");
        } else if name.len() > MAX_SYSCTL_NAME || !name.split(['.', '/']).all(|part| is_lower_word(part, &['-', '_'])) {
            at.invalid(
                name,
                format_args!("must be a name like net.ipv4.tcp_syncookies, of at most {MAX_SYSCTL_NAME} bytes"),
            );
        } else if seen.repeats(name) {
            at.duplicate(name);
        }
        // Whichever of the two separators comes first divides the name.
        let Some(separator) = name.chars().find(|c| matches!(c, '.' | '/')) else { continue };
        let mut parts = name.split(separator);
        let is_shared_with_host = match (parts.next(), parts.next(), parts.next()) {
            (Some("net"), ..) => spec.host_network,
            (Some("fs"), Some("mqueue"), Some(_)) => spec.host_ipc,
            (Some("kernel"), Some(setting), None) => spec.host_ipc && IPC_SYSCTLS.contains(&setting),
            _ => false,
        };
        if is_shared_with_host {
            at.invalid(name, "would change the node, since the pod shares that namespace with it");
        }
    }
}
