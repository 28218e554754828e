//! What rules may know besides the object.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use setpoint_api::Time;
use setpoint_api::authentication::v1::UserInfo;

/// The circumstances of one write.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// When it happens.
    pub now: Time,
    /// Whether nothing will be stored.
    pub dry_run: bool,
    /// The server's configuration.
    pub settings: &'a Settings,
    /// Whether some object, perhaps the one being written, holds a claim. The commit checks again.
    pub is_taken: &'a (dyn Fn(Claim) -> bool + Sync),
    /// The ranges of the ServiceCIDRs that users have added, and that are in service.
    pub added_ranges: &'a (dyn Fn() -> Vec<IpNet> + Sync),
    /// Who writes.
    pub user: &'a (dyn Fn() -> UserInfo + Sync),
    /// The value of a label of the object's namespace.
    pub namespace_label: &'a (dyn Fn(&str) -> Option<String> + Sync),
}

/// The part of the server's configuration that shapes objects.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where Services' addresses come from: one range, or one for each IP family with the default family first.
    pub service_ranges: Vec<IpNet>,
    /// Where node ports come from.
    pub node_ports: RangeInclusive<u16>,
    /// Whether a container may be privileged.
    pub allow_privileged: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let services = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
        let service_ranges = vec![services.into()];
        Self { service_ranges, node_ports: 30000..=32767, allow_privileged: true }
    }
}

/// Something that only one object in the cluster can hold. The server stores it in the commit of its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Claim {
    /// A Service's cluster address.
    Address(IpAddr),
    /// A port on every node, for all protocols.
    NodePort(u16),
}
