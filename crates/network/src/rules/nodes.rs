//! What follows from the Nodes and the cluster's ranges: outbound NAT, the agents' ports and unallocated addresses.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use setpoint_api::core::v1::Node;
use setpoint_api::ip::{parse_cidr, parse_ip};
use setpoint_api::networking::v1::ServiceCIDR;

use super::base::{OUTBOUND, UNALLOCATED, reserve};
use super::table::Piece;
use super::text::{self, Family};
use crate::Config;

const ZONE: &str = "topology.kubernetes.io/zone";

/// What the rules for Services need to know of this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Site {
    pub(super) node: String,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) zone: Option<String>,
    pub(super) pod_ranges: Vec<IpNet>,
    /// False if other software gives out pods' addresses, since it may ignore the ranges.
    pub(super) pods_are_in_ranges: bool,
}

impl Site {
    pub(super) fn new(config: &Config, node: Option<&Node>) -> Self {
        let Facts { zone, pod_ranges, .. } = node.map(Facts::of).unwrap_or_default();
        let (node, addresses) = (config.node.clone(), config.addresses.clone());
        Self { node, addresses, zone, pod_ranges, pods_are_in_ranges: config.parts.pods }
    }

    /// Matches packets from this node's pods, or with `"!= "` all others.
    pub(super) fn source(&self, family: Family, operator: &str) -> Option<String> {
        let ranges = family.ranges(self.pod_ranges.iter().copied())?;
        Some(format!("{} saddr {operator}{ranges}", family.ip()))
    }
}

/// All of a Node that matters here.
#[derive(Default, PartialEq)]
pub(super) struct Facts {
    zone: Option<String>,
    pod_ranges: Vec<IpNet>,
    addresses: Vec<IpAddr>,
    agent_port: Option<u16>,
}

impl Facts {
    pub(super) fn of(node: &Node) -> Self {
        let ranges = node.spec.pod_cidrs.iter().chain(node.spec.pod_cidrs.is_empty().then_some(&node.spec.pod_cidr));
        Self {
            zone: node.metadata.labels.get(ZONE).cloned(),
            pod_ranges: ranges.filter_map(|range| parse_cidr(range)).collect(),
            addresses: node.status.addresses.iter().filter_map(|entry| parse_ip(&entry.address)).collect(),
            agent_port: text::port(node.status.daemon_endpoints.kubelet_endpoint.port),
        }
    }
}

/// The addresses that are on the nodes' own links.
pub(super) fn internal_addresses(nodes: &[Arc<Node>]) -> BTreeSet<IpAddr> {
    let internal = nodes.iter().flat_map(|node| &node.status.addresses).filter(|entry| entry.type_ == "InternalIP");
    internal.filter_map(|entry| parse_ip(&entry.address)).collect()
}

pub(super) fn piece(site: &Site, nodes: &[Arc<Node>], service_ranges: &[Arc<ServiceCIDR>]) -> Piece {
    let mut piece = Piece::default();
    let mut inside = Vec::new();
    for facts in nodes.iter().map(|node| Facts::of(node)) {
        inside.extend(facts.pod_ranges);
        for address in facts.addresses {
            inside.push(IpNet::from(address));
            if let Some(port) = facts.agent_port {
                reserve(&mut piece, SocketAddr::new(address, port));
            }
        }
    }
    let outbound = Family::BOTH.into_iter().filter_map(|family| {
        let (from_pods, inside) = (site.source(family, "")?, family.ranges(inside.iter().copied())?);
        Some(format!("{from_pods} {} daddr != {inside} masquerade fully-random", family.ip()))
    });
    piece.chain(OUTBOUND, outbound.collect());

    // A range that holds a node is also the site's own network, which must stay in reach.
    let ranges = service_ranges.iter().flat_map(|range| &range.spec.cidrs).filter_map(|range| parse_cidr(range));
    let is_apart = |range: &IpNet| !inside.iter().any(|used| range.contains(used) || used.contains(range));
    let ranges = Vec::from_iter(ranges.filter(is_apart));
    let unallocated = Family::BOTH.into_iter().filter_map(|family| {
        Some(format!("oif != lo {} daddr {} drop", family.ip(), family.ranges(ranges.iter().copied())?))
    });
    piece.chain(UNALLOCATED, unallocated.collect());
    piece
}
