//! The routes that the cluster's Nodes call for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use setpoint_api::core::v1::Node;

use super::netlink::{Route, Way};

/// What is wanted for the other nodes.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    /// Each with the name of its node.
    pub(super) routes: BTreeMap<Route, String>,
    /// Why a range gets no route.
    pub(super) problems: Vec<String>,
}

/// A node's pod ranges, at most one for each IP family.
pub(crate) fn ranges_of(node: &Node) -> Vec<IpNet> {
    node.spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).map(|range: IpNet| range.trunc()).collect()
}

/// Whether a change to a Node can change a route. A heartbeat cannot.
pub(super) fn matters(before: Option<&Arc<Node>>, after: Option<&Arc<Node>>) -> bool {
    before.zip(after).is_none_or(|(before, after)| {
        before.spec.pod_cidrs != after.spec.pod_cidrs || before.status.addresses != after.status.addresses
    })
}

/// The routes from the node called `own`, which has `addresses`, to the pods of all others.
pub(super) fn plan(own: &str, addresses: &[IpAddr], nodes: &[Arc<Node>]) -> Plan {
    let own_ranges = nodes.iter().find(|node| node.metadata.name == own).map_or(Vec::new(), |node| ranges_of(node));
    let mut plan = Plan::default();
    for node in nodes.iter().filter(|node| node.metadata.name != own && !is_simulated(node)) {
        let name = &node.metadata.name;
        for to in ranges_of(node) {
            let overlaps = |own: &IpNet| own.contains(&to) || to.contains(own);
            let problem = match address_of(node, to) {
                _ if own_ranges.iter().any(overlaps) => "overlaps this node's pod range",
                _ if addresses.iter().any(|own| to.contains(own)) => "holds this node's own address",
                Some(gateway) if addresses.contains(&gateway) => "is behind this node's own address",
                Some(gateway) => {
                    plan.routes.insert(Route { to, way: Way::Gateway(gateway) }, name.clone());
                    continue;
                }
                // It has yet to report.
                None if node.status.addresses.is_empty() => continue,
                None => "is of an IP family in which that node has no usable address",
            };
            plan.problems.push(format!("no route to the pods of node {name}: its range {to} {problem}"));
        }
    }
    plan
}

fn is_simulated(node: &Node) -> bool {
    node.status.node_info.container_runtime_version.starts_with("simulated")
}

fn address_of(node: &Node, range: IpNet) -> Option<IpAddr> {
    let of_type = |type_| node.status.addresses.iter().filter(move |address| address.type_ == type_);
    let addresses = of_type("InternalIP").chain(of_type("ExternalIP"));
    let mut addresses = addresses.filter_map(|it| it.address.parse::<IpAddr>().ok());
    addresses.find(|it| it.is_ipv4() == range.addr().is_ipv4() && !it.is_loopback() && !it.is_unspecified())
}

#[cfg(test)]
pub(super) mod tests {
    use setpoint_api::core::v1::NodeAddress;

    use super::*;

    pub(crate) fn node(name: &str, ranges: &[&str], addresses: &[&str]) -> Arc<Node> {
        let mut node = Node::default();
        node.metadata.name = name.into();
        node.spec.pod_cidrs = ranges.iter().map(|range| range.to_string()).collect();
        let internal = |address: &&str| NodeAddress { type_: "InternalIP".into(), address: address.to_string() };
        node.status.addresses = addresses.iter().map(internal).collect();
        Arc::new(node)
    }

    fn told(other: Arc<Node>) -> Vec<String> {
        let own = node("own", &["10.0.0.0/24"], &["192.0.2.1"]);
        let Plan { routes, problems } = plan("own", &["192.0.2.1".parse().unwrap()], &[own, other]);
        routes.keys().map(|route| format!("{} {:?}", route.to, route.way)).chain(problems).collect()
    }

    #[test]
    fn each_range_goes_through_the_address_of_its_family() {
        let other = node("b", &["fd00:1::/64", "10.0.1.0/24"], &["192.0.2.2", "2001:db8::2"]);
        assert_eq!(told(other), ["10.0.1.0/24 Gateway(192.0.2.2)", "fd00:1::/64 Gateway(2001:db8::2)"]);
    }

    #[test]
    fn a_range_that_would_harm_this_node_or_lead_nowhere_is_refused_with_the_reason() {
        for (range, address, reason) in [
            ("0.0.0.0/0", "192.0.2.2", "overlaps this node's pod range"),
            ("10.0.0.128/25", "192.0.2.2", "overlaps this node's pod range"),
            ("192.0.2.0/24", "192.0.2.2", "holds this node's own address"),
            ("10.0.1.0/24", "192.0.2.1", "is behind this node's own address"),
            ("fd00:1::/64", "192.0.2.2", "is of an IP family in which that node has no usable address"),
        ] {
            let expected = format!("no route to the pods of node b: its range {range} {reason}");
            assert_eq!(told(node("b", &[range], &[address])), [expected]);
        }
    }

    #[test]
    fn nodes_that_are_new_or_simulated_are_passed_over_in_silence() {
        assert!(told(node("b", &["10.0.1.0/24"], &[])).is_empty());
        let mut simulated = node("b", &["10.0.1.0/24"], &["192.0.2.2"]);
        Arc::make_mut(&mut simulated).status.node_info.container_runtime_version = "simulated://0.1.0".into();
        assert!(told(simulated).is_empty());
    }

    #[test]
    fn a_heartbeat_does_not_matter() {
        let before = node("b", &["10.0.1.0/24"], &["192.0.2.2"]);
        let mut after = Arc::clone(&before);
        Arc::make_mut(&mut after).status.conditions.push(Default::default());
        assert!(!matters(Some(&before), Some(&after)));
        assert!(matters(Some(&before), Some(&node("b", &["10.0.1.0/24"], &["192.0.2.3"]))));
        assert!(matters(Some(&before), None));
    }
}
