//! A port of a node goes to one pod at a time.

use std::fmt;
use std::net::IpAddr;

use setpoint_api::core::v1::PodSpec;

use super::Exclusion;
use crate::demand::Demand;
use crate::site::Site;

/// A port that a pod opens on its node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostPort {
    number: i32,
    protocol: String,
    /// `None` for all of the node's addresses.
    address: Option<IpAddr>,
}

impl HostPort {
    /// Those that the pod holds while it runs. A plain init container has finished by then.
    pub(crate) fn all_of(spec: &PodSpec) -> Vec<Self> {
        let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(spec.containers()).flat_map(|container| &container.ports);
        ports
            .filter(|port| port.host_port > 0)
            .map(|port| Self {
                number: port.host_port,
                protocol: if port.protocol.is_empty() { "TCP".into() } else { port.protocol.clone() },
                address: port.host_ip.parse().ok().filter(|address: &IpAddr| !address.is_unspecified()),
            })
            .collect()
    }

    fn clashes_with(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && self.address.zip(other.address).is_none_or(|(mine, theirs)| mine == theirs)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

pub(super) fn filter<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
    let taken = pod.load.ports.iter().find(|wanted| site.used.ports.iter().any(|held| held.clashes_with(wanted)));
    reasons.extend(taken.map(Exclusion::PortTaken));
}
