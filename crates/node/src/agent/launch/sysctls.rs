//! Which kernel settings a pod may change.

use std::collections::BTreeMap;
use std::str::FromStr;

use setpoint_api::core::v1::Pod;

/// Those that cannot affect another pod or the node.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// A sysctl's name, or with `*` at its end the start of some. All that it matches are confined to a namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SysctlPattern(String);

enum Namespace {
    Network,
    Ipc,
}

impl FromStr for SysctlPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = dotted(text);
        let start = pattern.strip_suffix('*').unwrap_or(&pattern);
        if start.contains('*') || namespace_of(start).is_none() {
            return Err("only net.*, kernel.shm*, kernel.msg*, kernel.sem and fs.mqueue.* stay inside a pod".into());
        }
        Ok(Self(pattern))
    }
}

impl SysctlPattern {
    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |start| name.starts_with(start))
    }
}

/// The pod's settings by their dotted names, or why one is forbidden.
pub(super) fn of(pod: &Pod, allowed: &[SysctlPattern]) -> Result<BTreeMap<String, String>, String> {
    let mut settings = BTreeMap::new();
    for sysctl in pod.spec.security_context.iter().flat_map(|context| &context.sysctls) {
        let name = dotted(&sysctl.name);
        let is_allowed = SAFE.contains(&name.as_str()) || allowed.iter().any(|pattern| pattern.matches(&name));
        let objection = match namespace_of(&name) {
            None => "would change the whole node",
            Some(Namespace::Network) if pod.spec.host_network => "is not allowed with hostNetwork",
            Some(Namespace::Ipc) if pod.spec.host_ipc => "is not allowed with hostIPC",
            Some(_) if !is_allowed => "is not in the node's --allowed-unsafe-sysctls",
            Some(_) => {
                settings.insert(name, sysctl.value.clone());
                continue;
            }
        };
        return Err(format!("forbidden sysctl: {name:?} {objection}"));
    }
    Ok(settings)
}

fn namespace_of(name: &str) -> Option<Namespace> {
    let is_ipc =
        name == "kernel.sem" || ["kernel.shm", "kernel.msg", "fs.mqueue."].iter().any(|it| name.starts_with(it));
    if is_ipc { Some(Namespace::Ipc) } else { name.starts_with("net.").then_some(Namespace::Network) }
}

/// A name may be written as a path. The two signs then trade places, as in `net/ipv4/conf/eth0.1/rp_filter`.
fn dotted(name: &str) -> String {
    let is_path = name.chars().find(|sign| matches!(sign, '.' | '/')) == Some('/');
    let trade = |sign| match sign {
        '.' if is_path => '/',
        '/' if is_path => '.',
        other => other,
    };
    name.chars().map(trade).collect()
}
