//! What the runtime and the agent ask of the node's network.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, PodId, SandboxSpec, async_trait};

/// Gives a sandbox its interface. The embedded runtime calls this; a CRI runtime calls CNI plugins instead.
#[async_trait]
pub trait PodNetwork: Send + Sync + 'static {
    /// Why pods cannot be connected now, if so.
    fn trouble(&self) -> Option<String>;

    /// Connects the network namespace at `namespace`, with its loopback up, and returns its addresses.
    async fn connect(&self, sandbox: &str, spec: &SandboxSpec, namespace: &Path) -> Result<Vec<IpAddr>, Error>;

    /// Undoes `connect`, or whatever part of it was done. The namespace may be gone.
    async fn disconnect(&self, sandbox: &str, pod: &PodId, namespace: &Path) -> Result<(), Error>;

    /// Frees whatever is held for sandboxes other than these. Called once, before the first `connect`.
    async fn retain(&self, sandboxes: &[String]) -> Result<(), Error>;
}

/// The packet rules that belong to single pods: host ports and NetworkPolicy. The agent calls this.
#[async_trait]
pub trait PodRules: Send + Sync + 'static {
    /// Why the node's network does not work now, if so.
    fn trouble(&self) -> Option<String>;

    /// Returns once the pod's rules hold, so that no container starts unguarded. Repeating it costs little.
    async fn admit(&self, pod: &PodId, addresses: &[IpAddr], ports: &[HostPort]) -> Result<(), Error>;

    /// Drops the rules of the pod with this UID, before its addresses are freed.
    async fn release(&self, uid: &str);
}

/// A port of the node that leads to a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPort {
    pub protocol: Protocol,
    /// `None` means every address of the node.
    pub host_address: Option<IpAddr>,
    pub host_port: u16,
    pub container_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    /// The protocol that the API calls `name`, which it has validated. TCP is the default.
    pub fn named(name: &str) -> Self {
        match name {
            "UDP" => Self::Udp,
            "SCTP" => Self::Sctp,
            _ => Self::Tcp,
        }
    }
}
