//! What is checked once a Service has its families, addresses and ports.

use std::collections::HashSet;

use setpoint_api::core::v1::{Service, ServiceSpec};
use setpoint_api::{IntOrString, Map, names};

use super::{CLUSTER_IP, EXTERNAL_NAME, LOAD_BALANCER, NODE_PORT, Shape, TRAFFIC_POLICIES, families};
use crate::{Problems, metadata};

const TOPOLOGY_MODE: &str = "service.kubernetes.io/topology-mode";
/// The deprecated name of [`TOPOLOGY_MODE`].
const TOPOLOGY_HINTS: &str = "service.kubernetes.io/topology-aware-hints";
/// Stands in for `spec.loadBalancerSourceRanges` where that is empty.
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const MAX_AFFINITY_SECONDS: i64 = 24 * 60 * 60;
const ONLY_FOR_BALANCERS: &str = "only a Service of type LoadBalancer can have it";

pub(super) fn service(service: &Service, old: Option<&Service>, problems: &Problems) {
    let (spec, at) = (&service.spec, problems.at("spec"));
    validate_annotations(&service.metadata.annotations, spec, &problems.at("metadata.annotations"));
    validate_type(spec, &at);
    validate_ports(spec, &at.at("ports"));
    metadata::validate_labels(&spec.selector, &at.at("selector"));
    at.at("externalIPs").each(&spec.external_ips).for_each(|(text, at)| _ = at.endpoint_ip(text));
    validate_balancer(spec, &at);
    validate_routing(spec, &at);
    warn(spec, &at);
    if let Some(old) = old {
        validate_update(spec, &old.spec, &at);
    }
}

fn validate_annotations(annotations: &Map<String>, spec: &ServiceSpec, at: &Problems) {
    if let Some(hints) = annotations.get(TOPOLOGY_HINTS) {
        at.key(TOPOLOGY_HINTS).warn(format_args!("deprecated; use {TOPOLOGY_MODE}"));
        if let Some(mode) = annotations.get(TOPOLOGY_MODE).filter(|mode| *mode != hints) {
            at.key(TOPOLOGY_MODE).invalid(mode, format_args!("must agree with {TOPOLOGY_HINTS}"));
        }
    }
    if let Some(ranges) = annotations.get(SOURCE_RANGES).filter(|_| spec.load_balancer_source_ranges.is_empty()) {
        let at = at.key(SOURCE_RANGES);
        if spec.type_ != LOAD_BALANCER {
            at.forbidden(ONLY_FOR_BALANCERS);
        }
        for range in ranges.split(',').filter(|_| !ranges.trim().is_empty()) {
            at.cidr(range.trim());
        }
    }
}

fn validate_type(spec: &ServiceSpec, at: &Problems) {
    at.at("type").one_of(&spec.type_, &[CLUSTER_IP, EXTERNAL_NAME, LOAD_BALANCER, NODE_PORT]);
    if spec.can_have_node_ports() && spec.is_headless() {
        at.at("clusterIPs")
            .index(0)
            .invalid(&spec.cluster_ip, format_args!("a {} Service needs an address", spec.type_));
    }
    if spec.type_ == EXTERNAL_NAME {
        let fields = [
            ("clusterIPs", !spec.cluster_ips.is_empty() || !spec.cluster_ip.is_empty()),
            ("ipFamilies", !spec.ip_families.is_empty()),
            ("ipFamilyPolicy", spec.ip_family_policy.is_some()),
        ];
        for (field, _) in fields.iter().filter(|(_, is_set)| *is_set) {
            at.at(field).forbidden("an ExternalName Service has no address of its own");
        }
        let host = spec.external_name.strip_suffix('.').unwrap_or(&spec.external_name);
        if at.at("externalName").present(host) {
            at.at("externalName").name(host, names::dns_subdomain);
        }
    }
}

fn validate_ports(spec: &ServiceSpec, at: &Problems) {
    if spec.ports.is_empty() && !spec.is_headless() && spec.type_ != EXTERNAL_NAME {
        at.required("a Service with an address needs at least one port");
    }
    let (mut named, mut numbers, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (port, at) in at.each(&spec.ports) {
        if !port.name.is_empty() {
            at.at("name").name(&port.name, names::dns_label);
            if !named.insert(&port.name) {
                at.at("name").duplicate(&port.name);
            }
        } else if spec.ports.len() > 1 {
            at.at("name").required("each of several ports needs a name");
        }
        at.at("port").port_number(port.port);
        at.at("protocol").protocol(&port.protocol);
        match &port.target_port {
            IntOrString::Int(number) => at.at("targetPort").port_number(*number),
            IntOrString::String(name) => at.at("targetPort").name(name, names::port_name),
        }
        if let Some(protocol) = &port.app_protocol {
            at.at("appProtocol").name(protocol, names::qualified_name);
        }
        if !numbers.insert((port.port, &port.protocol)) {
            at.duplicate(format!("{}/{}", port.port, port.protocol));
        }
        if port.node_port != 0 && spec.type_ == CLUSTER_IP {
            at.at("nodePort").forbidden("a Service of type ClusterIP has no node ports");
        }
        if port.node_port != 0 && !node_ports.insert((port.node_port, &port.protocol)) {
            at.at("nodePort").duplicate(port.node_port);
        }
    }
}

fn validate_balancer(spec: &ServiceSpec, at: &Problems) {
    // Kubernetes spells this path with a capital.
    const RANGES: &str = "LoadBalancerSourceRanges";
    for (range, at) in at.at(RANGES).each(&spec.load_balancer_source_ranges) {
        at.cidr(range.trim());
    }
    if spec.type_ != LOAD_BALANCER {
        let fields = [
            (RANGES, !spec.load_balancer_source_ranges.is_empty()),
            ("allocateLoadBalancerNodePorts", spec.allocate_load_balancer_node_ports.is_some()),
            ("loadBalancerClass", spec.load_balancer_class.is_some()),
        ];
        fields.iter().filter(|(_, is_set)| *is_set).for_each(|(field, _)| at.at(field).forbidden(ONLY_FOR_BALANCERS));
    } else if let Some(class) = &spec.load_balancer_class {
        at.at("loadBalancerClass").name(class, names::qualified_name);
    }
    if spec.needs_health_check() {
        at.at("healthCheckNodePort").port_number(spec.health_check_node_port);
    } else if spec.health_check_node_port != 0 {
        let why = "only a LoadBalancer whose externalTrafficPolicy is Local can have it";
        at.at("healthCheckNodePort").invalid(spec.health_check_node_port, why);
    }
}

fn validate_routing(spec: &ServiceSpec, at: &Problems) {
    at.at("sessionAffinity").one_of(&spec.session_affinity, &["ClientIP", "None"]);
    let timeout = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    if let Some(seconds) = timeout.filter(|_| spec.session_affinity == "ClientIP") {
        at.at("sessionAffinityConfig.clientIP.timeoutSeconds").within(seconds, 1..=MAX_AFFINITY_SECONDS);
    }
    let (policy, external) = (&spec.external_traffic_policy, at.at("externalTrafficPolicy"));
    if spec.is_reachable_from_outside() {
        external.one_of(policy, &TRAFFIC_POLICIES);
    } else if !policy.is_empty() {
        external.invalid(policy, "only a NodePort, a LoadBalancer or a ClusterIP with externalIPs can have it");
    }
    if let Some(policy) = &spec.internal_traffic_policy {
        at.at("internalTrafficPolicy").one_of(policy, &TRAFFIC_POLICIES);
    }
    if let Some(preference) = &spec.traffic_distribution {
        at.at("trafficDistribution").one_of(preference, &["PreferClose", "PreferSameZone", "PreferSameNode"]);
    }
}

fn validate_update(spec: &ServiceSpec, old: &ServiceSpec, at: &Problems) {
    families::validate_update(spec, old, at);
    if spec.type_ == LOAD_BALANCER && old.type_ == LOAD_BALANCER {
        let class = |spec: &ServiceSpec| spec.load_balancer_class.clone().unwrap_or_default();
        at.at("loadBalancerClass").immutable(&class(spec), &class(old));
    }
    if spec.needs_health_check()
        && old.needs_health_check()
        && spec.health_check_node_port != old.health_check_node_port
    {
        at.at("healthCheckNodePort").forbidden("field is immutable");
    }
}

fn warn(spec: &ServiceSpec, at: &Problems) {
    at.at("clusterIPs").each(&spec.cluster_ips).for_each(|(text, at)| at.warn_of_odd_ip(text));
    at.at("loadBalancerIP").warn_of_odd_ip(&spec.load_balancer_ip);
    for (range, at) in at.at("loadBalancerSourceRanges").each(&spec.load_balancer_source_ranges) {
        at.warn_of_odd_cidr(range);
    }
    let (is_headless, is_alias) = (spec.is_headless(), spec.type_ == EXTERNAL_NAME);
    let idle_fields = [
        ("loadBalancerIP", is_headless && !spec.load_balancer_ip.is_empty()),
        ("sessionAffinity", is_headless && spec.session_affinity != "None"),
        ("externalIPs", (is_headless || is_alias) && !spec.external_ips.is_empty()),
        ("externalName", !is_alias && !spec.external_name.is_empty()),
    ];
    let sort = if is_headless { "headless" } else { &spec.type_ };
    for (field, _) in idle_fields.iter().filter(|(_, is_idle)| *is_idle) {
        at.at(field).warn(format_args!("has no effect on {sort} Services"));
    }
}
