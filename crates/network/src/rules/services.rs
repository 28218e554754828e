//! The rules of one Service.
//!
//! ```text
//! cluster IP ─────────────────────────▶ internal ─┬▶ cluster   any endpoint
//! node port, external IP ─────────────▶ external ─┴▶ local     those on this node
//! load balancer's address ─▶ allowed ──────┘
//! ```

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use setpoint_api::core::v1::{Service, ServicePort};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::ip::{parse_cidr, parse_ip};
use setpoint_runtime::Protocol;

use super::base::{CLUSTER_IPS, Front, REFUSE, hairpin, reserve};
use super::endpoints::Endpoints;
use super::nodes::Site;
use super::occupants::{Occupant, Occupants};
use super::table::{Piece, Rank};
use super::text::{self, Family, MARK, braced, keyword};

const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";
const FROM_NODE: &str = "fib saddr type local";
/// With more endpoints than this, a map picks one. A map costs more to load than a few rules.
const MOST_IN_A_ROW: usize = 8;
const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

/// What an outside load balancer asks a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HealthCheck {
    pub(super) port: u16,
    pub(super) local_endpoints: usize,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) piece: Piece,
    pub(super) health_check: Option<HealthCheck>,
    /// Where the Service gives way to a program on this host.
    pub(super) withheld: BTreeSet<(Protocol, SocketAddr)>,
}

/// Whether a Service has addresses that the API server did not give out, and so its plan depends on [`Occupants`].
pub(super) fn has_chosen_addresses(service: &Service) -> bool {
    !(service.spec.external_ips.is_empty() && service.status.load_balancer.ingress.is_empty())
}

pub(super) fn plan(service: &Service, slices: &[Arc<EndpointSlice>], site: &Site, occupants: &Occupants) -> Plan {
    let (mut plan, spec) = (Plan::default(), &service.spec);
    if spec.type_ == "ExternalName" || service.metadata.labels.contains_key(OTHER_PROXY) {
        return plan;
    }
    let mut local_endpoints = 0;
    for family in Family::BOTH {
        let Some(cluster_ip) = addresses(spec.cluster_ips.iter().chain([&spec.cluster_ip]), family).next() else {
            continue;
        };
        plan.piece.member(family.own(CLUSTER_IPS), cluster_ip.to_string());
        let mut ready_here = BTreeSet::new();
        for port in &spec.ports {
            let Some(number) = text::port(port.port) else { continue };
            let endpoints = Endpoints::new(port, family, slices, site);
            ready_here.extend(endpoints.ready_here().iter().map(SocketAddr::ip));
            let protocol = Protocol::named(&port.protocol);
            let (metadata, digits) = (&service.metadata, number.to_string());
            let name = text::name("service", &[&metadata.namespace, &metadata.name, keyword(protocol), &digits]);
            let name = family.own(&name);
            let Plan { piece, withheld, .. } = &mut plan;
            Port { piece, withheld, service, site, occupants, family, protocol, name, endpoints }
                .add(cluster_ip, number, port);
        }
        local_endpoints = local_endpoints.max(ready_here.len());
    }
    plan.health_check = text::port(spec.health_check_node_port).map(|port| HealthCheck { port, local_endpoints });
    plan
}

/// Those of `texts` that a Service can have in this family.
fn addresses<'a>(texts: impl IntoIterator<Item = &'a String>, family: Family) -> impl Iterator<Item = IpAddr> {
    let parsed = texts.into_iter().filter_map(|text| parse_ip(text));
    parsed.filter(move |address| family.has(*address) && !address.is_loopback() && !address.is_unspecified())
}

/// One port of a Service in one family. Its methods add chains, and return the verdict that leads to them.
struct Port<'a> {
    piece: &'a mut Piece,
    withheld: &'a mut BTreeSet<(Protocol, SocketAddr)>,
    service: &'a Service,
    site: &'a Site,
    occupants: &'a Occupants,
    family: Family,
    protocol: Protocol,
    name: String,
    endpoints: Endpoints<'a>,
}

impl Port<'_> {
    fn add(mut self, cluster_ip: IpAddr, number: u16, port: &ServicePort) {
        let Service { metadata, spec, status, .. } = self.service;
        let (protocol, serving) = (self.protocol, self.endpoints.serving());
        let at = |address| Front::Address(SocketAddr::new(address, number));
        let chosen = Rank::Chosen(metadata.creation_timestamp);
        self.endpoints.maybe_here().iter().for_each(|endpoint| hairpin(self.piece, endpoint.ip()));
        if (metadata.namespace.as_str(), metadata.name.as_str()) == ("default", "kubernetes") {
            serving.iter().for_each(|api_server| reserve(self.piece, *api_server));
        }

        let internal = self.internal();
        at(cluster_ip).lead(self.piece, protocol, Rank::Allocated, &internal, &serving);

        let ingress = status.load_balancer.ingress.iter().filter(|_| spec.type_ == "LoadBalancer");
        let ingress = ingress.filter(|entry| entry.ip_mode.as_deref() != Some("Proxy")).map(|entry| &entry.ip);
        let balanced = self.free(addresses(ingress, self.family), number, &serving);
        let external_ips = self.free(addresses(&spec.external_ips, self.family), number, &serving);
        let node_port = text::port(port.node_port).into_iter().flat_map(|port| self.node_port(port));
        let open = external_ips.into_iter().map(|front| (front, chosen));
        let open: Vec<_> = open.chain(node_port.map(|front| (front, Rank::Allocated))).collect();
        if balanced.is_empty() && open.is_empty() {
            return;
        }
        let external = self.external();
        if !balanced.is_empty() {
            let allowed = self.allowed(&external);
            balanced.into_iter().for_each(|front| front.lead(self.piece, protocol, chosen, &allowed, &serving));
        }
        open.into_iter().for_each(|(front, rank)| front.lead(self.piece, protocol, rank, &external, &serving));
    }

    /// Those of `addresses` at which this node may take `port`.
    fn free(&mut self, addresses: impl Iterator<Item = IpAddr>, port: u16, serving: &[SocketAddr]) -> Vec<Front> {
        let is_free = |at: &SocketAddr| match self.occupants.at(self.protocol, *at) {
            // The program is the Service's own pod, on the host's network.
            Some(Occupant::Program) if serving.contains(at) => true,
            Some(Occupant::Program) => {
                self.withheld.insert((self.protocol, *at));
                false
            }
            Some(Occupant::OtherNode) => false,
            None => true,
        };
        addresses.map(|address| SocketAddr::new(address, port)).filter(is_free).map(Front::Address).collect()
    }

    /// Addresses are looked up before ports, so a node port outranks others only if it is claimed by address too.
    fn node_port(&self, port: u16) -> Vec<Front> {
        let own = self.site.addresses.iter().filter(|address| self.family.has(**address));
        own.map(|address| Front::Address((*address, port).into())).chain([Front::Port(self.family, port)]).collect()
    }

    fn internal(&mut self) -> String {
        let is_local = self.service.spec.internal_traffic_policy.as_deref() == Some("Local");
        let onward = if is_local { self.local() } else { self.cluster() };
        // Only replies to this node's pods are sure to come back this way.
        let others = self.site.source(self.family, "!= ").filter(|_| self.site.pods_are_in_ranges);
        self.chain("internal", vec![format!("{} {MARK}", others.as_deref().unwrap_or(FROM_NODE)), onward])
    }

    fn external(&mut self) -> String {
        let cluster = self.cluster();
        if self.service.spec.external_traffic_policy != "Local" {
            return self.chain("external", vec![format!("{MARK} {cluster}")]);
        }
        // The policy is for clients outside the cluster.
        let from_pods = self.site.source(self.family, "").map(|from_pods| format!("{from_pods} {cluster}"));
        let rules = [format!("{FROM_NODE} {MARK} {cluster}")].into_iter().chain(from_pods).chain([self.local()]);
        self.chain("external", rules.collect())
    }

    fn allowed(&mut self, external: &str) -> String {
        let ranges = &self.service.spec.load_balancer_source_ranges;
        if ranges.is_empty() {
            return external.into();
        }
        let ranges = self.family.ranges(ranges.iter().filter_map(|range| parse_cidr(range.trim())));
        let allow = ranges.map(|ranges| format!("{} saddr {ranges} {external}", self.family.ip()));
        self.chain("allowed", allow.into_iter().chain(["drop".into()]).collect())
    }

    fn cluster(&mut self) -> String {
        self.spread("cluster", &self.endpoints.cluster())
    }

    fn local(&mut self) -> String {
        let local = self.endpoints.local();
        // A client that gets no answer tries again, and its load balancer may then pick a node with an endpoint.
        if local.is_empty() && !self.endpoints.cluster().is_empty() {
            "drop".into()
        } else {
            self.spread("local", &local)
        }
    }

    fn spread(&mut self, role: &str, targets: &[SocketAddr]) -> String {
        if targets.is_empty() {
            return format!("goto {REFUSE}");
        }
        let mut rules = self.affinity(targets);
        // With affinity, these catch the clients for which its sets have no room.
        if targets.len() > MOST_IN_A_ROW {
            let choices =
                targets.iter().enumerate().map(|(n, target)| format!("{n} : {} . {}", target.ip(), target.port()));
            let (protocol, ip, count) = (keyword(self.protocol), self.family.ip(), targets.len());
            rules.push(format!(
                "meta l4proto {protocol} dnat {ip} to numgen random mod {count} map {}",
                braced(choices)
            ));
        } else {
            rules.extend(one_of(targets.iter().map(|target| dnat(self.protocol, *target)).collect()));
        }
        self.chain(role, rules)
    }

    /// Each endpoint has a set of its clients, which goes when the endpoint does.
    fn affinity(&mut self, targets: &[SocketAddr]) -> Vec<String> {
        let spec = &self.service.spec;
        if spec.session_affinity != "ClientIP" {
            return Vec::new();
        }
        let seconds =
            spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
        let seconds = seconds.filter(|seconds| (1..=86_400).contains(seconds)).unwrap_or(DEFAULT_AFFINITY_SECONDS);
        let (ip, address) = (self.family.ip(), self.family.address_type());
        let (mut known, mut new) = (Vec::new(), Vec::new());
        for target in targets {
            let set = text::hashed("clients", &[&self.name, &target.to_string(), &seconds.to_string()]);
            let send = format!("update @{set} {{ {ip} saddr }} {}", dnat(self.protocol, *target));
            known.push(format!("{ip} saddr @{set} {send}"));
            new.push(send);
            self.piece.set(set, format!("type {address}; flags dynamic,timeout; timeout {seconds}s"));
        }
        known.into_iter().chain(one_of(new)).collect()
    }

    fn chain(&mut self, role: &str, rules: Vec<String>) -> String {
        let name = format!("{}/{role}", self.name);
        self.piece.chain(&name, rules);
        format!("goto {name}")
    }
}

pub(super) fn dnat(protocol: Protocol, target: SocketAddr) -> String {
    format!("meta l4proto {} dnat {} to {target}", keyword(protocol), Family::of(target.ip()).ip())
}

/// Rules that take one of `actions`, each as likely as the others.
fn one_of(actions: Vec<String>) -> impl Iterator<Item = String> {
    let left = (1..=actions.len()).rev();
    left.zip(actions)
        .map(|(left, action)| if left == 1 { action } else { format!("numgen random mod {left} 0 {action}") })
}
