//! What an update takes over from the stored Service, and what it leaves behind. Both serve clients that do not know
//! what the server filled in: one that sends its manifest again, and one that patches nothing but the type.

use std::collections::{HashMap, HashSet};

use setpoint_api::core::v1::ServiceSpec;

use super::{EXTERNAL_NAME, LOAD_BALANCER, Shape, fill};

/// Fills in the addresses and ports that `old` had, where `spec` still needs them and names none.
pub(super) fn keep_allocations(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if spec.type_ != EXTERNAL_NAME {
        fill(&mut spec.cluster_ip, &old.cluster_ip);
    }
    if spec.cluster_ips.is_empty() && (spec.type_ != EXTERNAL_NAME || spec.cluster_ip == old.cluster_ip) {
        spec.cluster_ips.clone_from(&old.cluster_ips);
    }
    // A client that changes only `clusterIP` does not know of the list.
    if spec.cluster_ip != old.cluster_ip && spec.cluster_ips == old.cluster_ips {
        spec.cluster_ips = Vec::from_iter(Some(spec.cluster_ip.clone()).filter(|address| !address.is_empty()));
    }

    if spec.gets_node_ports() && old.gets_node_ports() {
        let named: HashSet<i32> = spec.node_ports().collect();
        let spare = old.ports.iter().filter(|port| !named.contains(&port.node_port));
        let by_name: HashMap<&str, i32> = spare.map(|port| (port.name.as_str(), port.node_port)).collect();
        for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
            port.node_port = by_name.get(port.name.as_str()).copied().unwrap_or_default();
        }
    }
    if spec.needs_health_check() && spec.health_check_node_port == 0 {
        spec.health_check_node_port = old.health_check_node_port;
    }
}

/// Clears each field that `spec` may no longer have, unless the client changed it: that is left to be refused.
pub(super) fn shed_leftovers(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if spec.type_ == EXTERNAL_NAME {
        if spec.cluster_ip == old.cluster_ip && spec.cluster_ips == old.cluster_ips {
            spec.cluster_ip.clear();
            spec.cluster_ips.clear();
        }
        shed(&mut spec.ip_families, &old.ip_families);
        shed(&mut spec.ip_family_policy, &old.ip_family_policy);
    }
    if old.can_have_node_ports() && !spec.can_have_node_ports() {
        let held: HashSet<i32> = old.node_ports().collect();
        if spec.node_ports().all(|port| held.contains(&port)) {
            spec.ports.iter_mut().for_each(|port| port.node_port = 0);
        }
    }
    if !spec.needs_health_check() {
        shed(&mut spec.health_check_node_port, &old.health_check_node_port);
    }
    if spec.type_ != LOAD_BALANCER {
        shed(&mut spec.allocate_load_balancer_node_ports, &old.allocate_load_balancer_node_ports);
        shed(&mut spec.load_balancer_class, &old.load_balancer_class);
    }
    if !spec.is_reachable_from_outside() {
        shed(&mut spec.external_traffic_policy, &old.external_traffic_policy);
    }
}

fn shed<T: Default + PartialEq>(field: &mut T, old: &T) {
    if field == old {
        *field = T::default();
    }
}
