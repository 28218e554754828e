//! The checks of the `baseline` level.

use super::Check;
use super::faults::{Faults, Place};
use super::subject::{Subject, wherever_set};

pub(super) const CAPABILITIES: &str = "non-default capabilities";
pub(super) const HOST_PATHS: &str = "hostPath volumes";
pub(super) const SECCOMP: &str = "seccompProfile";

pub(super) const CHECKS: [Check; 12] = [
    ("forbidden AppArmor profile", 0, app_armor),
    (CAPABILITIES, 0, capabilities),
    ("host namespaces", 0, host_namespaces),
    (HOST_PATHS, 0, host_paths),
    ("hostPort", 0, host_ports),
    ("probe or lifecycle host", 34, probe_hosts),
    ("privileged", 0, privileged),
    ("procMount", 0, proc_mount),
    ("seLinuxOptions", 0, se_linux),
    (SECCOMP, 0, seccomp),
    ("forbidden sysctls", 0, sysctls),
    ("hostProcess", 0, host_process),
];

const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Each with the minor version that first allowed it, as are the next.
const SAFE_SYSCTLS: [(&str, u64); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
const SE_LINUX_TYPES: [(&str, u64); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
/// Before this version, seccomp profiles were chosen by annotations.
const SECCOMP_FIELDS_SINCE: u64 = 19;

fn app_armor<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, profile) in wherever_set!(pod, app_armor_profile).filter(|(_, it)| !confines(&it.type_)) {
        faults.value(place, "securityContext.appArmorProfile.type", &profile.type_);
    }
    for (key, profile) in pod.annotations {
        let is_fine = matches!(&**profile, "" | "runtime/default") || profile.starts_with("localhost/");
        if let Some(name) = key.strip_prefix("container.apparmor.security.beta.kubernetes.io/").filter(|_| !is_fine) {
            faults.value(Place::Container(name), "the AppArmor annotation", profile);
        }
    }
}

fn capabilities<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    added_capabilities(pod, &DEFAULT_CAPABILITIES, faults);
}

pub(super) fn added_capabilities<'a>(pod: &Subject<'a>, allowed: &[&str], faults: &mut Faults<'a>) {
    for (place, capabilities) in pod.in_containers(|context| context.capabilities.as_ref()) {
        for name in capabilities.add.iter().filter(|name| !allowed.contains(&name.as_str())) {
            faults.value(place, "securityContext.capabilities.add", name);
        }
    }
}

fn host_namespaces<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    let shared =
        [("hostNetwork", pod.spec.host_network), ("hostPID", pod.spec.host_pid), ("hostIPC", pod.spec.host_ipc)];
    for (field, _) in shared.into_iter().filter(|(_, is_set)| *is_set) {
        faults.add(Place::Pod, format_args!("{field}=true"));
    }
}

fn host_paths<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for volume in pod.spec.volumes.iter().filter(|volume| volume.volume_source.host_path.is_some()) {
        faults.add(Place::Volume(&volume.name), "hostPath");
    }
}

fn host_ports<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for container in &pod.containers {
        for port in container.ports.iter().filter(|port| port.host_port != 0) {
            faults.add(container.place(), format_args!("hostPort {}", port.host_port));
        }
    }
}

/// The node sends these requests, so a host of the pod's choosing would reach what only the node can.
fn probe_hosts<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for container in &pod.containers {
        let probes = container.probes.iter().flatten().map(|probe| &probe.probe_handler);
        let hooks = container.lifecycle.iter().flat_map(|it| it.post_start.iter().chain(&it.pre_stop));
        let probes = probes.map(|probe| (&probe.http_get, &probe.tcp_socket));
        for (http, tcp) in probes.chain(hooks.map(|hook| (&hook.http_get, &hook.tcp_socket))) {
            let hosts = http.iter().map(|it| &it.host).chain(tcp.iter().map(|it| &it.host));
            hosts.filter(|host| !host.is_empty()).for_each(|host| faults.value(container.place(), "host", host));
        }
    }
}

fn privileged<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for place in pod.in_containers(|context| context.privileged).filter_map(|(place, is)| is.then_some(place)) {
        faults.add(place, "securityContext.privileged=true");
    }
}

fn proc_mount<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, mount) in pod.in_containers(|context| context.proc_mount.as_deref()).filter(|(_, it)| *it != "Default")
    {
        faults.value(place, "securityContext.procMount", mount);
    }
}

fn se_linux<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, options) in wherever_set!(pod, se_linux_options) {
        for (field, value, is_fine) in [
            ("type", &options.type_, is_among(&SE_LINUX_TYPES, &options.type_, pod)),
            ("user", &options.user, options.user.is_empty()),
            ("role", &options.role, options.role.is_empty()),
        ] {
            if !is_fine {
                faults.value(place, &format!("securityContext.seLinuxOptions.{field}"), value);
            }
        }
    }
}

pub(super) fn seccomp<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    if pod.minor >= SECCOMP_FIELDS_SINCE {
        for (place, profile) in wherever_set!(pod, seccomp_profile).filter(|(_, it)| !confines(&it.type_)) {
            faults.value(place, "securityContext.seccompProfile.type", &profile.type_);
        }
        return;
    }
    let key_of = |name| format!("container.seccomp.security.alpha.kubernetes.io/{name}");
    let keys = pod.containers.iter().map(|container| (container.place(), key_of(container.name)));
    for (place, key) in keys.chain([(Place::Pod, "seccomp.security.alpha.kubernetes.io/pod".into())]) {
        let is_fine = |it: &str| matches!(it, "runtime/default" | "docker/default") || it.starts_with("localhost/");
        if let Some(profile) = pod.annotations.get(&key).filter(|profile| !is_fine(profile)) {
            faults.value(place, "the seccomp annotation", profile);
        }
    }
}

fn sysctls<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    let all = pod.spec.security_context.iter().flat_map(|context| &context.sysctls);
    for sysctl in all.filter(|sysctl| !is_among(&SAFE_SYSCTLS, &sysctl.name, pod)) {
        faults.value(Place::Pod, "securityContext.sysctls", &sysctl.name);
    }
}

fn host_process<'a>(pod: &Subject<'a>, faults: &mut Faults<'a>) {
    for (place, _) in wherever_set!(pod, windows_options).filter(|(_, it)| it.host_process == Some(true)) {
        faults.add(place, "securityContext.windowsOptions.hostProcess=true");
    }
}

fn confines(profile_type: &str) -> bool {
    matches!(profile_type, "RuntimeDefault" | "Localhost")
}

fn is_among(allowed: &[(&str, u64)], value: &str, pod: &Subject) -> bool {
    allowed.iter().any(|(known, since)| *known == value && *since <= pod.minor)
}
