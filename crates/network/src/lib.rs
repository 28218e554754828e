//! Pod addresses, routes, Services, cluster DNS and NetworkPolicy on a node.
//!
//! - `links` gives each pod an interface and an address, and routes to the other nodes' pods.
//! - `rules` keeps the one nftables table: outbound NAT, host ports, Services and NetworkPolicy.
//! - `dns` answers for the cluster's names, and forwards the rest.
//!
//! What they set up in the kernel outlives the process, so traffic flows while the agent restarts.

#![cfg(target_os = "linux")]

mod dns;
mod links;
mod rules;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;

use setpoint_reconcile::{Caches, CancellationToken};
use setpoint_runtime::{PodNetwork, PodRules};

/// The source of the network's Events.
const COMPONENT: &str = "setpoint-network";

/// Where pods find the DNS server of their own node.
pub const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 20, 10);

/// Where pods find the DNS server of a node with these `addresses`: [`DNS_ADDRESS`], unless the first is IPv6.
pub fn dns_address(addresses: &[IpAddr]) -> IpAddr {
    match addresses.first() {
        Some(IpAddr::V6(_)) => Ipv6Addr::new(0xfd53, 0x169, 0x254, 0x20, 0, 0, 0, 0x10).into(),
        _ => DNS_ADDRESS.into(),
    }
}

/// The network's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The Node's name.
    pub node: String,
    /// The node's addresses, one for each IP family.
    pub addresses: Vec<IpAddr>,
    /// A folder that only the network uses.
    pub folder: PathBuf,
    pub parts: Parts,
    /// Whether the runtime calls CNI plugins itself, as a CRI runtime does.
    pub runtime_calls_cni: bool,
    pub cni_config_folder: PathBuf,
    pub cni_program_folders: Vec<PathBuf>,
    pub cluster_domain: String,
    /// The file that names the servers for all other names.
    pub resolv_conf: PathBuf,
}

/// The parts that are turned on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    /// Pods' interfaces and addresses. Without it, the CNI plugins that are configured do that.
    pub pods: bool,
    /// Routes to other nodes' pods.
    pub routes: bool,
    /// Outbound NAT.
    pub nat: bool,
    pub host_ports: bool,
    pub services: bool,
    pub dns: bool,
    pub policy: bool,
}

/// Why the network cannot start, or be removed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Links(#[from] links::Error),
    #[error(transparent)]
    Rules(#[from] rules::Error),
    #[error(transparent)]
    Dns(#[from] dns::Error),
}

/// A node's network.
pub struct Network {
    links: Arc<links::Links>,
    rules: Arc<rules::Rules>,
    dns: Option<dns::Server>,
}

impl Network {
    /// Checks that the host has what the parts need. `caches` read as the node. It waits for no API server.
    pub async fn new(config: Config, caches: Caches) -> Result<Self, Error> {
        let parts = async {
            let rules = Arc::new(rules::Rules::new(&config, &caches).await?);
            let links = Arc::new(links::Links::new(&config, &caches).await?);
            let dns = if config.parts.dns { Some(dns::Server::new(&config, &caches).await?) } else { None };
            Ok(Self { links, rules, dns })
        };
        parts.await.map_err(Error)
    }

    /// For the embedded runtime.
    pub fn pod_network(&self) -> Arc<dyn PodNetwork> {
        self.links.clone()
    }

    /// For the agent.
    pub fn pod_rules(&self) -> Arc<dyn PodRules> {
        self.rules.clone()
    }

    /// Follows the cluster until `shutdown`.
    pub async fn run(self, shutdown: CancellationToken) {
        let dns = async {
            if let Some(dns) = self.dns {
                dns.run().await;
            }
        };
        shutdown.run_until_cancelled(async { tokio::join!(self.links.run(), self.rules.run(), dns) }).await;
    }
}

/// Removes the table, links, routes and CNI configuration that a node with this [`Config::folder`] made, and nothing
/// else. Returns a line for each thing that was there.
pub async fn reset(folder: &std::path::Path) -> Result<Vec<String>, Error> {
    let removed = async { Ok([rules::reset().await?, links::reset(folder).await?].concat()) };
    removed.await.map_err(Error)
}
