//! What the node itself needs: forwarding, the DNS server's link, and routes. Everything here blocks.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use netlink_packet_route::address::AddressScope;
use setpoint_api::core::v1::Node;

use super::error::{Error, Step, if_present};
use super::netlink::{LOOPBACK, Link, Netlink, Route, Way};
use super::peers::{self, Plan};
use super::{cni_config, sysctl};
use crate::{Config, dns_address};

/// A bridge with no ports, which only holds an address. Not every kernel has dummy links.
pub(super) const DNS_LINK: &str = "setpoint0";
const USUAL_MTU: u32 = 1500;

/// What a look at the host found.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Facts {
    /// For pods' interfaces.
    pub(super) mtu: u32,
    /// The links whose changes call for another look.
    pub(super) watched: Vec<u32>,
}

/// Makes all that needs no more than the node's own pod `ranges`, which are empty while they are not known.
pub(super) fn prepare(config: &Config, ranges: &[IpNet]) -> Result<Facts, Error> {
    let host = Netlink::open().step("open a netlink socket")?;
    let addresses = host.addresses().step("list the host's addresses")?;
    let uplinks = uplinks(&host, &addresses, &config.addresses).step("look up the node's link")?;
    let mtu = uplinks.iter().map(|(_, link)| link.mtu).min().unwrap_or(USUAL_MTU);
    let mut watched: Vec<_> = uplinks.iter().map(|(_, link)| link.index).collect();

    if config.parts.pods || config.parts.routes {
        let primary = config.addresses.first().filter(|first| first.is_ipv4()).copied();
        for ipv6 in ranges.iter().map(IpNet::addr).chain(primary).map(|address| address.is_ipv6()) {
            let uplink = uplinks.iter().find(|(address, _)| address.is_ipv6() == ipv6);
            sysctl::forward(ipv6, uplink.map(|(_, link)| link.name.as_str()))?;
        }
    }
    if config.parts.dns {
        let address = dns_address(&config.addresses);
        let link = hold(&host, address, &addresses).step(format_args!("put {address} on the link {DNS_LINK}"))?;
        watched.push(link);
    } else if if_present(host.link(DNS_LINK)).step("look for the DNS server's link")?.is_some() {
        host.delete_link(DNS_LINK).step(format_args!("delete the link {DNS_LINK}"))?;
    }
    if !(config.parts.pods && config.runtime_calls_cni) {
        cni_config::remove(&config.folder)?;
    } else if !ranges.is_empty() {
        cni_config::write(&config.folder, &config.cni_config_folder, ranges, mtu)?;
    }
    Ok(Facts { mtu, watched })
}

/// Each of the node's `own` addresses that is on a real link, with that link.
fn uplinks(host: &Netlink, all: &[(u32, IpAddr)], own: &[IpAddr]) -> io::Result<Vec<(IpAddr, Link)>> {
    let own = all.iter().filter(|(link, address)| *link != LOOPBACK && own.contains(address));
    own.map(|&(link, address)| Ok((address, host.link_at(link)?))).collect()
}

/// Whether packets to `source` stay among this host's containers, rather than leave by a link of the node's `own`
/// addresses.
pub(super) fn is_inside(source: IpAddr, own: &[IpAddr]) -> io::Result<bool> {
    let host = Netlink::open()?;
    let link = host.link_towards(source)?;
    Ok(uplinks(&host, &host.addresses()?, own)?.iter().all(|(_, uplink)| uplink.index != link))
}

fn hold(host: &Netlink, address: IpAddr, present: &[(u32, IpAddr)]) -> io::Result<u32> {
    let link = match if_present(host.link(DNS_LINK))? {
        Some(link) => link,
        None => host.add_bridge(DNS_LINK).and_then(|()| host.link(DNS_LINK))?,
    };
    if !link.up {
        host.set_up(link.index)?;
    }
    if !present.contains(&(link.index, address)) {
        // With this scope the kernel never picks it as the source of a packet that leaves the host.
        host.add_address(link.index, address.into(), AddressScope::Host)?;
    }
    Ok(link.index)
}

/// The routes for `nodes`, among which is this one with its pod `ranges`.
pub(super) fn plan(config: &Config, ranges: &[IpNet], nodes: &[Arc<Node>]) -> Plan {
    let mut plan =
        if config.parts.routes { peers::plan(&config.node, &config.addresses, nodes) } else { Plan::default() };
    if config.parts.pods {
        // Else a packet for a pod that is gone would take the default route, and might come back.
        plan.routes.extend(ranges.iter().map(|&to| (Route { to, way: Way::Unreachable }, config.node.clone())));
    }
    plan
}

/// Makes our routes, but for those to single pods, equal to the plan's. Returns every reason why one is missing.
pub(super) fn route(Plan { routes, mut problems }: Plan) -> Result<Vec<String>, Error> {
    let host = Netlink::open().step("open a netlink socket")?;
    let present = host.routes().step("list the routes")?;
    let present: BTreeSet<_> = present.into_iter().filter(|route| !matches!(route.way, Way::Link(_))).collect();
    for stale in present.iter().filter(|route| !routes.contains_key(route)) {
        if_present(host.delete_route(*stale)).step(format_args!("delete the route to {}", stale.to))?;
    }
    for (route, node) in routes.iter().filter(|(route, _)| !present.contains(route)) {
        let Err(error) = host.add_route(*route) else { continue };
        let reason = match (error.raw_os_error(), route.way) {
            // Someone else routes that range, and their word stands.
            (Some(libc::EEXIST), _) => continue,
            (Some(libc::ENETUNREACH | libc::EHOSTUNREACH), Way::Gateway(gateway)) => format!(
                "its address {gateway} is not on a link of this node. Have the network route {} there, or use a CNI \
                 plugin with an overlay",
                route.to
            ),
            _ => format!("the kernel refused one to {}: {error}", route.to),
        };
        problems.push(format!("no route to the pods of node {node}: {reason}"));
    }
    Ok(problems)
}
