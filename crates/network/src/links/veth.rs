//! A pod's interface: one end of a veth pair, whose other end the node routes to.
//!
//! There is no bridge, so every packet between two pods passes the node's forwarding rules.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use ipnet::{IpNet, Ipv6Net};
use netlink_packet_route::address::AddressScope;
use parking_lot::{Mutex, RwLock};

use super::addresses::{Addresses, gateway};
use super::error::{Error, Step, if_present};
use super::netlink::{LOOPBACK, Link, Netlink, Route, Way};
use super::{POD_INTERFACE, POD_LINK_PREFIX, sysctl};

/// The kernel looks for an IPv6 neighbour only from a link-local address, and its own choice takes a second to ripen.
const LINK_LOCAL: IpNet = IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1), 64));
const HASH_DIGITS: usize = 12;

/// The pods' interfaces. Every method blocks.
pub(super) struct Veths {
    addresses: Mutex<Addresses>,
    /// Shared by those who connect a pod, so that a repair never meets one half done.
    connecting: RwLock<()>,
}

impl Veths {
    pub(super) fn new(addresses: Addresses) -> Self {
        Self { addresses: Mutex::new(addresses), connecting: RwLock::default() }
    }

    pub(super) fn connect(
        &self,
        sandbox: &str,
        namespace: &Path,
        ranges: &[IpNet],
        mtu: u32,
    ) -> Result<Vec<IpAddr>, Error> {
        let name = link_name(sandbox);
        // An earlier attempt may have been cut short.
        self.disconnect(sandbox)?;
        let _connecting = self.connecting.read();
        let taken = self.addresses.lock().take(&name, ranges);
        let connected = taken.and_then(|addresses| plug(&name, namespace, ranges, &addresses, mtu).map(|()| addresses));
        if connected.is_err()
            && let Err(error) = self.disconnect(sandbox)
        {
            tracing::warn!(sandbox, %error, "a pod's interface was left half made");
        }
        connected
    }

    pub(super) fn disconnect(&self, sandbox: &str) -> Result<(), Error> {
        let name = link_name(sandbox);
        let deleted = Netlink::open().and_then(|host| if_present(host.delete_link(&name)));
        deleted.step(format_args!("delete the link {name}"))?;
        self.addresses.lock().free(|holder| holder == name)
    }

    /// Puts back the routes to pods that something else has deleted.
    pub(super) fn repair(&self) -> Result<(), Error> {
        let host = Netlink::open().step("open a netlink socket")?;
        let _alone = self.connecting.write();
        let routed: HashSet<_> = host.routes().step("list the routes")?.iter().map(|route| route.to).collect();
        let held = self.addresses.lock().held();
        for (address, name) in held.into_iter().filter(|(address, _)| !routed.contains(&IpNet::from(*address))) {
            let add = |link: Link| host.add_route(Route { to: address.into(), way: Way::Link(link.index) });
            // The link goes with its pod, a moment before the address is freed.
            if let Err(error) = if_present(host.link(&name).and_then(add)) {
                tracing::warn!(%address, link = name, %error, "cannot put back the route to a pod");
            }
        }
        Ok(())
    }

    pub(super) fn retain(&self, sandboxes: &[String]) -> Result<(), Error> {
        let kept: HashSet<_> = sandboxes.iter().map(|sandbox| link_name(sandbox)).collect();
        delete_links(|name| !kept.contains(name))?;
        self.addresses.lock().free(|holder| !kept.contains(holder))
    }
}

/// Deletes those of the pods' links that are `doomed`, and counts them.
pub(super) fn delete_links(doomed: impl Fn(&str) -> bool) -> Result<usize, Error> {
    let host = Netlink::open().step("open a netlink socket")?;
    let mut links = host.links().step("list the links")?;
    links.retain(|link| is_pod_link(&link.name) && doomed(&link.name));
    for link in &links {
        if_present(host.delete_link(&link.name)).step(format_args!("delete the link {}", link.name))?;
    }
    Ok(links.len())
}

/// Opens a pod's network namespace, and brings its loopback up.
pub(super) fn enter(namespace: &Path) -> Result<(File, Netlink), Error> {
    let enter = || {
        let file = File::open(namespace)?;
        let pod = Netlink::open_in(&file)?;
        pod.set_up(LOOPBACK)?;
        io::Result::Ok((file, pod))
    };
    enter().step(format_args!("enter the network namespace {}", namespace.display()))
}

fn plug(name: &str, namespace: &Path, ranges: &[IpNet], addresses: &[IpAddr], mtu: u32) -> Result<(), Error> {
    let host = Netlink::open().step("open a netlink socket")?;
    let (namespace, pod) = enter(namespace)?;
    host.add_veth(name, POD_INTERFACE, &namespace, mtu).step(format_args!("make the veth link {name}"))?;

    // A pod may use only its own address, and is no router of the node's.
    let has_ipv6 = addresses.iter().any(IpAddr::is_ipv6);
    sysctl::set_for_link("ipv4", name, "rp_filter", "1")?;
    sysctl::set_for_link("ipv6", name, "accept_ra", "0")?;
    sysctl::set_for_link("ipv6", name, "disable_ipv6", if has_ipv6 { "0" } else { "1" })?;

    let configure = || {
        let (outer, inner) = (host.link(name)?.index, pod.link(POD_INTERFACE)?.index);
        host.set_up(outer)?;
        pod.set_up(inner)?;
        // The end that came up first drops packets until the kernel notices its carrier. Asking makes it look.
        host.link_at(outer)?;
        if has_ipv6 {
            host.add_address(outer, LINK_LOCAL, AddressScope::Link)?;
        }
        for (&range, &address) in ranges.iter().zip(addresses) {
            let gateway = gateway(range);
            let everywhere = IpNet::new_assert(address, 0).trunc();
            host.add_address(outer, gateway.into(), AddressScope::Universe)?;
            host.add_route(Route { to: address.into(), way: Way::Link(outer) })?;
            pod.add_address(inner, address.into(), AddressScope::Universe)?;
            pod.add_route(Route { to: gateway.into(), way: Way::Link(inner) })?;
            pod.add_route(Route { to: everywhere, way: Way::Gateway(gateway) })?;
        }
        Ok(())
    };
    configure().step(format_args!("set up the link {name} for {addresses:?}"))
}

/// The name of a sandbox's link on the node. Pods outlive an upgrade, so the hash (FNV-1a) must never change.
pub(super) fn link_name(sandbox: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = sandbox.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{POD_LINK_PREFIX}{:0HASH_DIGITS$x}", hash & ((1 << (4 * HASH_DIGITS)) - 1))
}

fn is_pod_link(name: &str) -> bool {
    let is_hash = |hash: &str| hash.len() == HASH_DIGITS && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    name.strip_prefix(POD_LINK_PREFIX).is_some_and(is_hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_links_name_is_fixed_and_tells_ours_from_others() {
        assert_eq!(link_name("a"), "sp-dc4c8601ec8c");
        assert!(is_pod_link(&link_name("../any text")));
        assert!(!is_pod_link("sp-uplink") && !is_pod_link("sp-0") && !is_pod_link("veth0123456789a"));
    }
}
