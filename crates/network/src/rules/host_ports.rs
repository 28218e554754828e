//! Ports of the node that lead to single pods.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use setpoint_runtime::HostPort;

use super::admitted::Admitted;
use super::base::{Front, hairpin};
use super::services::dnat;
use super::table::{Piece, Rank};
use super::text::{self, Family, MARK, keyword};

pub(super) fn piece(pods: &[Admitted]) -> Piece {
    let mut piece = Piece::default();
    for pod in pods {
        for (address, port) in pod.addresses.iter().flat_map(|address| pod.ports.iter().map(|port| (*address, port))) {
            let fronts = fronts(port, Family::of(address));
            if fronts.is_empty() {
                continue;
            }
            let target = SocketAddr::new(address, port.container_port);
            let name = text::name("host-port", &[&pod.id.uid, keyword(port.protocol), &target.port().to_string()]);
            let name = Family::of(address).own(&name);
            // An address that is not the node's is not the pod's to take.
            let send = format!("fib daddr type local {}", dnat(port.protocol, target));
            piece.chain(&name, vec![format!("ip saddr 127.0.0.0/8 {MARK}"), send]);
            hairpin(&mut piece, address);
            for front in fronts {
                front.lead(&mut piece, port.protocol, Rank::HostPort, &format!("goto {name}"), &[target]);
            }
        }
    }
    piece
}

fn fronts(port: &HostPort, family: Family) -> Vec<Front> {
    let at = |address| Front::Address(SocketAddr::new(address, port.host_port));
    let everywhere = Front::Port(family, port.host_port);
    match port.host_address {
        Some(address) if !family.has(address) => vec![],
        Some(address) if !address.is_unspecified() => vec![at(address)],
        _ if family == Family::V4 => vec![everywhere, at(Ipv4Addr::LOCALHOST.into())],
        _ => vec![everywhere],
    }
}

/// Why a port cannot be had, if so.
pub(super) fn objection(port: &HostPort) -> Option<String> {
    let address = port.host_address.filter(|address| address.is_ipv6() && address.is_loopback())?;
    Some(format!("host port {} cannot have the hostIP {address}: Linux routes nothing from there", port.host_port))
}

/// Lets the pod's link carry connections that were made to a loopback address. This blocks.
pub(super) fn open_to_loopback(pod: &Admitted) -> io::Result<()> {
    let on_loopback = |front: &Front| matches!(front, Front::Address(at) if at.ip().is_loopback());
    if !pod.ports.iter().any(|port| fronts(port, Family::V4).iter().any(on_loopback)) {
        return Ok(());
    }
    let routes = std::fs::read_to_string("/proc/thread-self/net/route")?;
    for address in &pod.addresses {
        if let IpAddr::V4(address) = address
            && let Some(link) = link_to(*address, &routes)
        {
            std::fs::write(format!("/proc/sys/net/ipv4/conf/{link}/route_localnet"), "1")?;
        }
    }
    Ok(())
}

/// The link of the narrowest route to `address`, unless that is the default route.
fn link_to(address: Ipv4Addr, routes: &str) -> Option<&str> {
    let address = u32::from_ne_bytes(address.octets());
    let matching = routes.lines().filter_map(|line| {
        let [link, destination, _, _, _, _, _, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (destination, mask) = (u32::from_str_radix(destination, 16).ok()?, u32::from_str_radix(mask, 16).ok()?);
        (mask != 0 && address & mask == destination).then_some((mask.count_ones(), link))
    });
    matching.max().map(|(_, link)| link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_link_is_that_of_its_narrowest_route() {
        let route = |link: &str, to: [u8; 4], mask: [u8; 4]| {
            format!("{link}\t{:08X}\t0\t1\t0\t0\t0\t{:08X}\t0\n", u32::from_ne_bytes(to), u32::from_ne_bytes(mask))
        };
        let routes = [
            "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\ncut short\n".into(),
            route("eth0", [0; 4], [0; 4]),
            route("cni0", [10, 1, 0, 0], [255, 255, 255, 0]),
            route("pod", [10, 1, 0, 7], [255; 4]),
        ]
        .concat();
        let links = [[10, 1, 0, 7], [10, 1, 0, 8], [10, 2, 0, 7]].map(|address| link_to(address.into(), &routes));
        assert_eq!(links, [Some("pod"), Some("cni0"), None]);
    }
}
