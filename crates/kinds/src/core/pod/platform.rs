//! What depends on the pod's operating system, and on its having users of its own.

use setpoint_api::core::v1::{PodSecurityContext, PodSpec, SecurityContext, WindowsSecurityContextOptions};
use setpoint_api::names;

use super::checks::is_lower_word;
use super::spec::Scope;
use super::walk;
use crate::Problems;

const MAX_CREDENTIAL_SPEC: usize = 64 * 1024;
const MAX_WINDOWS_DOMAIN: usize = 255;
const MAX_WINDOWS_USER: usize = 104;

pub(super) fn is_windows(spec: &PodSpec) -> bool {
    spec.os.as_ref().is_some_and(|os| os.name == "windows")
}

pub(super) fn validate(scope: &Scope, at: &Problems) {
    let spec = scope.spec;
    match spec.os.as_ref().map(|os| os.name.as_str()) {
        None => {}
        Some("") => at.at("os.name").required(""),
        Some("linux") => forbid(spec, windows_only_in_pod, windows_only, "cannot be set for a Linux pod", at),
        Some("windows") => {
            let why = "cannot be set for a Windows pod";
            forbid(spec, linux_only_in_pod, linux_only, why, at);
            at.none_set(&[("hostPID", spec.host_pid), ("hostIPC", spec.host_ipc)], why);
            let sharing = spec.share_process_namespace.is_some();
            at.none_set(&[("hostUsers", spec.host_users.is_some()), ("shareProcessNamespace", sharing)], why);
        }
        Some(other) => at.at("os").unsupported(other, &["linux", "windows"]),
    }
    if spec.host_users == Some(false) {
        let why = "cannot be set when hostUsers is false";
        // Kubernetes spells two of these paths with a capital.
        at.none_set(&[("hostNetwork", spec.host_network), ("HostPID", spec.host_pid), ("HostIPC", spec.host_ipc)], why);
        walk::visit(spec, at, |container, at| {
            at.none_set(&[("volumeDevices", !container.volume_devices.is_empty())], why)
        });
    }
    validate_host_process(scope, at);
}

/// Some fields of a security context, and whether each is set.
type Marks<C, const N: usize> = fn(&C) -> [(&'static str, bool); N];

fn forbid<const P: usize, const C: usize>(
    spec: &PodSpec,
    in_pod: Marks<PodSecurityContext, P>,
    in_container: Marks<SecurityContext, C>,
    why: &str,
    at: &Problems,
) {
    spec.security_context.iter().for_each(|context| at.at("securityContext").none_set(&in_pod(context), why));
    walk::visit(spec, at, |container, at| {
        container.security_context.iter().for_each(|it| at.at("securityContext").none_set(&in_container(it), why));
    });
}

fn windows_only_in_pod(context: &PodSecurityContext) -> [(&'static str, bool); 1] {
    [("windowsOptions", context.windows_options.is_some())]
}

fn windows_only(context: &SecurityContext) -> [(&'static str, bool); 1] {
    [("windowsOptions", context.windows_options.is_some())]
}

fn linux_only_in_pod(context: &PodSecurityContext) -> [(&'static str, bool); 11] {
    [
        ("appArmorProfile", context.app_armor_profile.is_some()),
        ("fsGroup", context.fs_group.is_some()),
        ("fsGroupChangePolicy", context.fs_group_change_policy.is_some()),
        ("runAsGroup", context.run_as_group.is_some()),
        ("runAsUser", context.run_as_user.is_some()),
        ("seLinuxChangePolicy", context.se_linux_change_policy.is_some()),
        ("seLinuxOptions", context.se_linux_options.is_some()),
        ("seccompProfile", context.seccomp_profile.is_some()),
        ("supplementalGroups", !context.supplemental_groups.is_empty()),
        ("supplementalGroupsPolicy", context.supplemental_groups_policy.is_some()),
        ("sysctls", !context.sysctls.is_empty()),
    ]
}

fn linux_only(context: &SecurityContext) -> [(&'static str, bool); 10] {
    [
        ("allowPrivilegeEscalation", context.allow_privilege_escalation.is_some()),
        ("appArmorProfile", context.app_armor_profile.is_some()),
        ("capabilities", context.capabilities.is_some()),
        ("privileged", context.privileged.is_some()),
        ("procMount", context.proc_mount.is_some()),
        ("readOnlyRootFilesystem", context.read_only_root_filesystem.is_some()),
        ("runAsGroup", context.run_as_group.is_some()),
        ("runAsUser", context.run_as_user.is_some()),
        ("seLinuxOptions", context.se_linux_options.is_some()),
        ("seccompProfile", context.seccomp_profile.is_some()),
    ]
}

/// Windows' privileged containers: all of a pod's or none, and on the host's network.
fn validate_host_process(scope: &Scope, at: &Problems) {
    let spec = scope.spec;
    let for_pod = spec.security_context.as_ref().and_then(|context| context.windows_options.as_ref()?.host_process);
    let (mut any, mut all) = (false, true);
    walk::visit(spec, at, |container, at| {
        let own =
            container.security_context.as_ref().and_then(|context| context.windows_options.as_ref()?.host_process);
        if let Some((own, _)) = own.zip(for_pod).filter(|(own, for_pod)| own != for_pod) {
            at.at("securityContext.windowsOptions.hostProcess").invalid(own, "must agree with the pod's setting");
        }
        let is_host_process = own.or(for_pod) == Some(true);
        (any, all) = (any || is_host_process, all && is_host_process);
    });
    if any && !all {
        at.invalid("hostProcess", "must be set for all containers or for none");
    }
    if any && !spec.host_network {
        at.at("hostNetwork").invalid(false, "must be true for hostProcess containers");
    }
    if any && !scope.allow_privileged {
        at.forbidden("hostProcess is refused, since this server runs with --allow-privileged=false");
    }
}

/// `at` is the security context that holds them.
pub(super) fn validate_windows_options(options: Option<&WindowsSecurityContextOptions>, at: &Problems) {
    let (Some(options), at) = (options, at.at("windowsOptions")) else { return };
    if let Some(name) = &options.gmsa_credential_spec_name {
        at.at("gmsaCredentialSpecName").name(name, names::dns_subdomain);
    }
    if let Some(spec) =
        options.gmsa_credential_spec.as_ref().filter(|it| !(1..=MAX_CREDENTIAL_SPEC).contains(&it.len()))
    {
        at.at("gmsaCredentialSpec")
            .invalid(spec.len(), format_args!("must have from 1 to {MAX_CREDENTIAL_SPEC} bytes"));
    }
    if let Some(account) = options.run_as_user_name.as_ref().filter(|account| !is_windows_account(account)) {
        at.at("runAsUserName").invalid(account, r"must be a Windows account, as USER or DOMAIN\USER");
    }
}

fn is_windows_account(account: &str) -> bool {
    let (domain, user) = account.split_once('\\').map_or((None, account), |(domain, user)| (Some(domain), user));
    let is_netbios = |domain: &str| {
        (1..=15).contains(&domain.chars().count())
            && !domain.starts_with('.')
            && !domain.contains(|c| r#"/:*?"<>|"#.contains(c))
    };
    let is_dns = |domain: &str| {
        let is_label = |label: &str| label.len() <= 63 && is_lower_word(&label.to_ascii_lowercase(), &['-']);
        domain.len() <= MAX_WINDOWS_DOMAIN && domain.contains('.') && domain.split('.').all(is_label)
    };
    !account.contains(|c: char| c.is_ascii_control())
        && domain.is_none_or(|domain| is_netbios(domain) || is_dns(domain))
        && user.len() <= MAX_WINDOWS_USER
        && user.contains(|c| c != '.' && c != ' ')
        && !user.contains(|c| r#""/\:;|=,+*?<>@[]"#.contains(c))
}
