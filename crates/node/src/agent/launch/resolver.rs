//! A pod's `/etc/resolv.conf`.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use setpoint_api::core::v1::Pod;

use super::Settings;

/// What the C libraries read; they pass over the rest.
const MOST_SERVERS: usize = 3;
const MOST_SEARCHES: usize = 32;
const MOST_SEARCH_BYTES: usize = 2048;
/// Where systemd-resolved names the servers behind its stub on loopback.
const BEHIND_STUB: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Resolver {
    servers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
}

/// The reason and the message of an Event.
pub(super) type Warning = (&'static str, String);

impl Resolver {
    /// Passes over what it does not know, as the C libraries do.
    pub(super) fn parse(text: &str) -> Self {
        let mut parsed = Self::default();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
            match words.next() {
                Some("nameserver") => parsed.servers.extend(words.next().map(String::from)),
                Some("search" | "domain") => {
                    let names = words.map(|name| name.trim_end_matches('.')).filter(|name| !name.is_empty());
                    parsed.searches = names.map(String::from).collect();
                }
                Some("options") => words.for_each(|option| parsed.set_option(option.into())),
                _ => {}
            }
        }
        parsed
    }

    /// The host's settings, as far as the pod can use them. Blocks.
    pub(super) fn of_host(path: &Path, host_network: bool) -> std::io::Result<Self> {
        let read = |path: &Path| match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => Ok(Self::parse(&String::from_utf8_lossy(&bytes?))),
        };
        let host: Self = read(path)?;
        if host_network { Ok(host) } else { host.seen_from_pod(|| read(Path::new(BEHIND_STUB))) }
    }

    /// A pod's loopback is not the host's, so servers there are left out if there are others.
    pub(super) fn seen_from_pod<E>(mut self, behind_stub: impl FnOnce() -> Result<Self, E>) -> Result<Self, E> {
        if self.servers == ["127.0.0.53"] {
            self.servers = behind_stub()?.servers;
        }
        if self.has_outer_server() {
            self.servers.retain(|server| !is_loopback(server));
        }
        Ok(self)
    }

    fn has_outer_server(&self) -> bool {
        self.servers.iter().any(|server| !is_loopback(server))
    }

    /// Follows the pod's `dnsPolicy` and `dnsConfig`.
    pub(super) fn of_pod(pod: &Pod, settings: &Settings, host: Self) -> (Self, Vec<Warning>) {
        let (spec, mut warnings) = (&pod.spec, Vec::new());
        let mut resolver = match (spec.dns_policy.as_str(), spec.host_network) {
            ("None", _) => Self::default(),
            ("Default", _) | ("ClusterFirst" | "", true) => host,
            (policy, _) if settings.cluster_dns.is_empty() => {
                let message = format!("The node has no --cluster-dns, so the dnsPolicy {policy} works as Default does");
                warnings.push(("MissingClusterDNS", message));
                host
            }
            _ => {
                let (namespace, domain) = (&pod.metadata.namespace, &settings.cluster_domain);
                let own = [format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.clone()];
                Self {
                    servers: settings.cluster_dns.iter().map(IpAddr::to_string).collect(),
                    searches: own.into_iter().filter(|_| !domain.is_empty()).chain(host.searches).collect(),
                    options: vec!["ndots:5".into()],
                }
            }
        };
        if let Some(config) = &spec.dns_config {
            resolver.servers.extend_from_slice(&config.nameservers);
            resolver.searches.extend_from_slice(&config.searches);
            for option in &config.options {
                let value = option.value.iter().filter(|value| !value.is_empty());
                resolver.set_option(value.fold(option.name.clone(), |name, value| format!("{name}:{value}")));
            }
        }
        if spec.dns_policy == "Default" && !spec.host_network && !resolver.has_outer_server() {
            let file = settings.resolv_conf.display();
            let message = format!("{file} names no server that a pod can reach; give the node another --resolv-conf");
            warnings.push(("DNSConfigForming", message));
        }
        warnings.extend(resolver.fit().into_iter().map(|message| ("DNSConfigForming", message)));
        (resolver, warnings)
    }

    fn set_option(&mut self, option: String) {
        self.options.retain(|old| old.split(':').next() != option.split(':').next());
        self.options.push(option);
    }

    /// Drops repeats, what is not one word and what is past the limits. Returns what users must be told.
    fn fit(&mut self) -> Vec<String> {
        let mut complaints = Vec::new();
        for (what, list, most, mut room) in [
            ("name servers", &mut self.servers, MOST_SERVERS, usize::MAX),
            ("search domains", &mut self.searches, MOST_SEARCHES, MOST_SEARCH_BYTES + 1),
            ("options", &mut self.options, 64, usize::MAX),
        ] {
            let mut dropped = Vec::new();
            for item in std::mem::take(list) {
                let is_word = !item.contains(|sign: char| sign.is_whitespace() || sign.is_control());
                match room.checked_sub(item.len() + 1) {
                    _ if list.contains(&item) => {}
                    Some(left) if is_word && list.len() < most => {
                        room = left;
                        list.push(item);
                    }
                    _ => dropped.push(item),
                }
            }
            if !dropped.is_empty() {
                complaints.push(format!("These {what} do not fit in resolv.conf, and are left out: {dropped:?}"));
            }
        }
        complaints
    }
}

fn is_loopback(server: &str) -> bool {
    server.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
}

impl fmt::Display for Resolver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.searches.is_empty() {
            writeln!(formatter, "search {}", self.searches.join(" "))?;
        }
        self.servers.iter().try_for_each(|server| writeln!(formatter, "nameserver {server}"))?;
        if !self.options.is_empty() {
            writeln!(formatter, "options {}", self.options.join(" "))?;
        }
        Ok(())
    }
}
