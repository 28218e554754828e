//! Which Service gets which nodes' addresses.
//!
//! A condition in the status lists the addresses that we wrote. Any others are another balancer's, and stay.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use setpoint_api::Time;
use setpoint_api::core::v1::{LoadBalancerIngress, Node, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::ip::parse_ip;
use setpoint_api::meta::v1::Condition;
use setpoint_reconcile::{Decision, Key, Note, Write};

use super::api_server;

const CONDITION: &str = "setpoint.dev/LoadBalancerReady";
const REAL_NODE: (&str, &str) = ("setpoint.dev/node", "real");
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// A cloud's controller puts this on each Service that it takes on.
const CLOUD_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// Every node keeps rules for each address of each Service.
const MOST_NODES: usize = 32;

/// All that matters of a real node.
#[derive(Debug, PartialEq)]
pub(super) struct Host {
    name: String,
    addresses: Vec<IpAddr>,
    agent_port: i32,
    takes_traffic: bool,
}

impl Host {
    pub(super) fn of(node: &Node) -> Option<Self> {
        let (labels, status) = (&node.metadata.labels, &node.status);
        labels.get(REAL_NODE.0).filter(|value| *value == REAL_NODE.1)?;
        let is_ready = status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True");
        let addresses = status.addresses.iter().filter(|it| it.type_ == "InternalIP");
        Some(Self {
            name: node.metadata.name.clone(),
            addresses: addresses.filter_map(|it| parse_ip(&it.address)).collect(),
            agent_port: status.daemon_endpoints.kubelet_endpoint.port,
            takes_traffic: is_ready && labels.get(EXCLUDED).is_none() && !node.metadata.is_deleting(),
        })
    }
}

/// Why a Service has no address: a reason and a message.
type Refusal = (&'static str, String);
/// Who has each port: by whether it is IPv6, its protocol and its number.
type Ports<'a> = BTreeMap<(bool, &'a str, i32), String>;

/// Whether a Service wants addresses from us, or still has our condition.
pub(super) fn concerns(service: &Service) -> bool {
    wants_addresses(service) || condition(service).is_some()
}

pub(super) fn is_local(service: &Service) -> bool {
    service.spec.external_traffic_policy == "Local"
}

pub(super) fn decide(
    mut services: Vec<Arc<Service>>,
    hosts: &[Host],
    slices_of: impl Fn(&Key) -> Vec<Arc<EndpointSlice>>,
    now: Time,
) -> Decision {
    // Times are whole seconds. Of two that seem equally old, the one that is served came first.
    services.sort_by_key(|it| (it.metadata.creation_timestamp, it.status.load_balancer.ingress.is_empty()));
    let mut ports = reserved(hosts, &slices_of(&api_server()));
    Decision::new(services.iter().filter_map(|service| {
        let mut changed = Service::clone(service);
        changed.status.conditions.retain(|it| it.type_ != CONDITION);
        let is_ours = !is_anothers(service);
        if is_ours {
            changed.status.load_balancer.ingress.clear();
        }
        let mut note = None;
        if is_ours && wants_addresses(service) && !hosts.is_empty() {
            let slices = if is_local(service) { slices_of(&Key::of(&**service)) } else { Vec::new() };
            let outcome = claim(service, &mut ports).and_then(|()| addresses(service, hosts, &slices));
            note = Some(show(&mut changed, outcome, condition(service), now));
        }
        (!is_same(&changed, service)).then(|| note.into_iter().fold(Write::update_status(changed), Write::on_success))
    }))
}

fn wants_addresses(service: &Service) -> bool {
    service.spec.type_ == "LoadBalancer" && service.spec.load_balancer_class.is_none()
}

fn condition(service: &Service) -> Option<&Condition> {
    service.status.conditions.iter().find(|it| it.type_ == CONDITION)
}

fn is_anothers(service: &Service) -> bool {
    let ingress = &service.status.load_balancer.ingress;
    let is_as_written = condition(service).is_some_and(|it| it.message == listing(ingress));
    !(is_as_written || ingress.is_empty() && !service.metadata.finalizers.iter().any(|it| it == CLOUD_FINALIZER))
}

/// The order of conditions means nothing.
fn is_same(one: &Service, other: &Service) -> bool {
    one.status.load_balancer == other.status.load_balancer && condition(one) == condition(other)
}

fn listing(ingress: &[LoadBalancerIngress]) -> String {
    format!("Served at {}", Vec::from_iter(ingress.iter().map(|it| it.ip.as_str())).join(", "))
}

/// The ports on which the nodes serve the cluster itself.
fn reserved<'a>(hosts: &[Host], api_servers: &[Arc<EndpointSlice>]) -> Ports<'a> {
    let is_host =
        |text: &String| parse_ip(text).is_some_and(|it| hosts.iter().any(|host| host.addresses.contains(&it)));
    let on_hosts = api_servers.iter().filter(|slice| {
        slice.endpoints.iter().flatten().flat_map(|endpoint| endpoint.addresses.iter().flatten()).any(is_host)
    });
    let api =
        on_hosts.flat_map(|slice| slice.ports.iter().flatten()).filter_map(|it| Some((it.port?, "the API server")));
    let all = hosts.iter().map(|host| (host.agent_port, "the nodes' agents")).chain(api);
    all.flat_map(|(port, holder)| [false, true].map(|ipv6| ((ipv6, "TCP", port), holder.into()))).collect()
}

/// Takes all of a Service's ports, or none.
fn claim<'a>(service: &'a Service, ports: &mut Ports<'a>) -> Result<(), Refusal> {
    let wanted = service.spec.ip_families.iter().flat_map(|family| {
        service.spec.ports.iter().map(move |port| (family == "IPv6", port.protocol.as_str(), port.port))
    });
    if let Some(((_, protocol, port), holder)) = wanted.clone().find_map(|port| ports.get_key_value(&port)) {
        return Err(("PortInUse", format!("Port {port}/{protocol} of the nodes' addresses is taken by {holder}")));
    }
    ports.extend(wanted.map(|port| (port, format!("the older Service {}", Key::of(service)))));
    Ok(())
}

fn addresses(service: &Service, hosts: &[Host], slices: &[Arc<EndpointSlice>]) -> Result<Vec<IpAddr>, Refusal> {
    let asked = &service.spec.load_balancer_ip;
    let fits = |address: &IpAddr| {
        let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
        service.spec.ip_families.iter().any(|it| it == family)
            && (asked.is_empty() || parse_ip(asked) == Some(*address))
    };
    let mut hosts = Vec::from_iter(hosts.iter().filter(|host| host.takes_traffic && host.addresses.iter().any(fits)));
    if hosts.is_empty() {
        let wanted = if asked.is_empty() { "an address of the Service's IP family" } else { "its loadBalancerIP" };
        return Err(("NoNode", format!("No node that is ready, and open to load balancers, has {wanted}")));
    }
    if is_local(service) {
        let endpoints = slices.iter().flat_map(|slice| slice.endpoints.iter().flatten());
        let serving = endpoints.filter(|it| it.conditions.serving.or(it.conditions.ready) != Some(false));
        let nodes = BTreeSet::from_iter(serving.filter_map(|endpoint| endpoint.node_name.as_ref()));
        hosts.retain(|host| nodes.contains(&host.name));
    }
    if hosts.is_empty() {
        return Err(("NoLocalEndpoint", "The traffic policy is Local, and no node has a ready endpoint".into()));
    }
    Ok(hosts.iter().take(MOST_NODES).flat_map(|host| host.addresses.iter().copied().filter(fits)).collect())
}

/// Writes the outcome into a status that has no addresses and no condition of ours, and returns the Event for it.
fn show(service: &mut Service, outcome: Result<Vec<IpAddr>, Refusal>, before: Option<&Condition>, now: Time) -> Note {
    let (status, note) = match outcome {
        Ok(addresses) => {
            let entry = |ip: &IpAddr| LoadBalancerIngress {
                ip: ip.to_string(),
                ip_mode: Some("VIP".into()),
                ..LoadBalancerIngress::default()
            };
            service.status.load_balancer.ingress = addresses.iter().map(entry).collect();
            ("True", Note::normal(service, "EnsuredLoadBalancer", listing(&service.status.load_balancer.ingress)))
        }
        Err((reason, message)) => ("False", Note::warning(service, reason, message)),
    };
    service.status.conditions.push(Condition {
        type_: CONDITION.into(),
        status: status.into(),
        observed_generation: service.metadata.generation,
        last_transition_time: before.filter(|it| it.status == status).map_or(now, |it| it.last_transition_time),
        reason: note.reason.into(),
        message: note.message.clone(),
    });
    note
}
