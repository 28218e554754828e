//! The one reading of a Service's pods, from which both Endpoints and EndpointSlices are written.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use setpoint_api::core::v1::{ObjectReference, Pod, Service, ServicePort};
use setpoint_api::ip::parse_ip;
use setpoint_api::{IntOrString, Operator, Requirement, Selector};

use super::is_api_server;

pub(super) const IPV4: &str = "IPv4";
pub(super) const IPV6: &str = "IPv6";

/// A pod, at its address in one IP family.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) pod: &'a Pod,
    pub(super) address: IpAddr,
    /// Whether the Service's traffic may go to it.
    pub(super) is_ready: bool,
    /// Only a pod whose subdomain is the Service has one.
    pub(super) hostname: Option<&'a str>,
}

/// The members that listen on the same ports.
pub(super) struct Group<'a> {
    /// The Service's ports that they have, each with its number on the pods.
    pub(super) ports: Vec<(&'a ServicePort, i32)>,
    pub(super) members: Vec<Member<'a>>,
}

/// Whether its endpoints come from pods. If not, they are the user's to write.
pub(super) fn selects(service: &Service) -> bool {
    !service.spec.selector.is_empty() && service.spec.type_ != "ExternalName" && !is_api_server(&service.metadata)
}

pub(super) fn selector(service: &Service) -> Option<Selector> {
    let equals = |(key, value): (&String, &String)| Requirement::new(key, Operator::Equals, vec![value.clone()]).ok();
    selects(service).then(|| service.spec.selector.iter().map(equals).collect())?
}

/// Its IP families, the primary one first. The API server gives every Service at least one.
pub(super) fn families(service: &Service) -> impl Iterator<Item = &'static str> {
    service.spec.ip_families.iter().map(|family| if family == IPV6 { IPV6 } else { IPV4 })
}

pub(super) fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { IPV4 } else { IPV6 }
}

/// Whether any Service could list it.
pub(super) fn is_listable(pod: &Pod) -> bool {
    !pod.status.pod_ips.is_empty() && !pod.is_finished()
}

/// Whether two versions of a listable pod are listed alike. The rest of what is read cannot change.
pub(super) fn is_listed_alike(one: &Pod, other: &Pod) -> bool {
    one.is_ready() == other.is_ready()
        && one.metadata.is_deleting() == other.metadata.is_deleting()
        && one.status.pod_ips == other.status.pod_ips
        && one.spec.node_name == other.spec.node_name
        && one.metadata.labels == other.metadata.labels
}

/// Those of `pods` that have an address in `family`.
pub(super) fn read<'a>(service: &'a Service, pods: impl Iterator<Item = &'a Pod>, family: &str) -> Vec<Group<'a>> {
    let ports = &service.spec.ports;
    let named = Vec::from_iter(ports.iter().filter(|port| matches!(port.target_port, IntOrString::String(_))));
    let mut groups = BTreeMap::new();
    for pod in pods.filter(|pod| is_listable(pod)) {
        let mut addresses = pod.status.pod_ips.iter().filter_map(|each| parse_ip(&each.ip));
        let Some(address) = addresses.find(|address| family_of(*address) == family) else { continue };
        let is_ready = service.spec.publish_not_ready_addresses || (pod.is_ready() && !pod.metadata.is_deleting());
        let hostname =
            Some(&*pod.spec.hostname).filter(|it| !it.is_empty() && pod.spec.subdomain == service.metadata.name);
        let group = groups.entry(Vec::from_iter(named.iter().map(|port| target(port, pod)))).or_insert_with(|| Group {
            ports: ports.iter().filter_map(|port| Some((port, target(port, pod)?))).collect(),
            members: Vec::new(),
        });
        group.members.push(Member { pod, address, is_ready, hostname });
    }
    groups.into_values().collect()
}

fn target(port: &ServicePort, pod: &Pod) -> Option<i32> {
    let name = match &port.target_port {
        IntOrString::Int(number) => return Some(*number),
        IntOrString::String(name) => name,
    };
    let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
    let mut offered = pod.spec.containers.iter().flatten().chain(sidecars).flat_map(|container| &container.ports);
    offered.find(|it| it.name == *name && it.protocol == port.protocol).map(|it| it.container_port)
}

impl Member<'_> {
    pub(super) fn node(&self) -> Option<String> {
        Some(&self.pod.spec.node_name).filter(|name| !name.is_empty()).cloned()
    }

    /// Without a version, which would change with every write to the pod.
    pub(super) fn target(&self) -> Option<Box<ObjectReference>> {
        let pod = &self.pod.metadata;
        let (namespace, name, uid) = (pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
        Some(Box::new(ObjectReference { kind: "Pod".into(), namespace, name, uid, ..ObjectReference::default() }))
    }
}

/// A pod's uid, and whether a list shows it as ready.
pub(super) type Listed<'a> = (&'a str, bool);

/// When the oldest of the changes that a write reports took place, by which proxies measure their delay. The first list
/// answers the Service's creation. A pod's removal and an edit to the Service have no time on record.
pub(super) fn trigger_time<'a>(
    service: &Service,
    pods: &[Arc<Pod>],
    before: Option<impl Iterator<Item = Listed<'a>>>,
    after: impl Iterator<Item = Listed<'a>>,
) -> Option<String> {
    let time = match before.map(HashSet::<_>::from_iter) {
        None => Some(service.metadata.creation_timestamp),
        Some(before) => {
            let news: HashSet<_> = after.filter(|listed| !before.contains(listed)).map(|(uid, _)| uid).collect();
            let changed = pods.iter().filter(|pod| news.contains(&*pod.metadata.uid) && !pod.metadata.is_deleting());
            let times = changed.filter_map(|pod| pod.status.condition("Ready")).map(|it| it.last_transition_time);
            times.filter(|time| !time.is_unset()).min()
        }
    };
    time.filter(|time| !time.is_unset()).map(|time| time.to_string())
}
