//! A pod's own name, and its `/etc/hosts`.

use std::net::IpAddr;

use setpoint_api::core::v1::Pod;

use super::Error;

const LONGEST_LABEL: usize = 63;
/// What Linux takes as a host's name.
const LONGEST_NAME: usize = 64;
const LOOPBACK: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n\
                        fe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

/// What `hostname` prints in the pod; empty on the host's network.
pub(super) fn hostname(pod: &Pod, domain: &str) -> Result<String, Error> {
    match full_name(pod, domain).filter(|_| pod.spec.set_hostname_as_fqdn == Some(true)) {
        _ if pod.spec.host_network => Ok(String::new()),
        Some(name) if name.len() > LONGEST_NAME => Err(Error::Invalid(format!(
            "setHostnameAsFQDN gives {name}, which has {} characters; a host's name has at most {LONGEST_NAME}",
            name.len()
        ))),
        name => Ok(name.unwrap_or_else(|| short_name(pod).into())),
    }
}

/// The file for a pod with a network of its own.
pub(super) fn own(pod: &Pod, domain: &str, addresses: &[IpAddr]) -> String {
    let full = full_name(pod, domain).map(|name| name + "\t").unwrap_or_default();
    let lines: String = addresses.iter().map(|address| format!("{address}\t{full}{}\n", short_name(pod))).collect();
    format!("# Kubernetes-managed hosts file.\n{LOOPBACK}{lines}{}", aliases(pod))
}

/// The file for a pod on the host's network.
pub(super) fn shared(pod: &Pod, hosts_file: &str) -> String {
    format!("# Kubernetes-managed hosts file (host network).\n{hosts_file}{}", aliases(pod))
}

fn aliases(pod: &Pod) -> String {
    let lines = pod.spec.host_aliases.iter().map(|alias| format!("{}\t{}\n", alias.ip, alias.hostnames.join("\t")));
    let lines: String = lines.collect();
    if lines.is_empty() { lines } else { format!("\n# Entries added by HostAliases.\n{lines}") }
}

fn short_name(pod: &Pod) -> &str {
    let name = if pod.spec.hostname.is_empty() { &pod.metadata.name } else { &pod.spec.hostname };
    name.get(..LONGEST_LABEL).unwrap_or(name).trim_end_matches(['-', '.'])
}

fn full_name(pod: &Pod, domain: &str) -> Option<String> {
    let (subdomain, namespace) = (&pod.spec.subdomain, &pod.metadata.namespace);
    (!subdomain.is_empty()).then(|| format!("{}.{subdomain}.{namespace}.svc.{domain}", short_name(pod)))
}
