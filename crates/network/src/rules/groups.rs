//! The sets of pods that policies refer to.

use std::collections::BTreeMap;
use std::net::IpAddr;

use setpoint_api::core::v1::Pod;
use setpoint_api::ip::parse_ip;
use setpoint_api::{Map, Selector};
use setpoint_runtime::Protocol;

use super::table::Piece;
use super::text::{self, Family, keyword};

/// All of a pod that a policy can see.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Member {
    pub(super) namespace: String,
    pub(super) labels: Map<String>,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) named_ports: Vec<(String, Protocol, u16)>,
}

impl Member {
    /// A pod on the host's network counts as its node, and a finished pod's addresses may be another's by now.
    pub(super) fn of(pod: &Pod) -> Self {
        let texts = pod.status.pod_ips.iter().map(|entry| &entry.ip);
        let texts = texts.filter(|_| !pod.spec.host_network && !pod.is_finished());
        let sidecars = pod.spec.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = pod.spec.containers.iter().flatten().chain(sidecars).flat_map(|container| &container.ports);
        let named_ports = ports.filter(|port| !port.name.is_empty()).filter_map(|port| {
            Some((port.name.clone(), Protocol::named(&port.protocol), text::port(port.container_port)?))
        });
        Self {
            namespace: pod.metadata.namespace.clone(),
            labels: pod.metadata.labels.clone(),
            addresses: texts.filter_map(|text| parse_ip(text)).collect(),
            named_ports: named_ports.collect(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Group {
    /// The addresses of pods in one namespace.
    Within(String, Selector),
    /// The addresses of pods, by their namespace's labels and their own.
    Across(Selector, Selector),
    /// The address and number of each port with this name.
    Port(String, Protocol),
}

/// The groups in use, by name. Policies that mean the same pods share one.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Groups(BTreeMap<String, Group>);

impl Groups {
    /// Declares the group's sets, and returns their name.
    pub(super) fn add(&mut self, piece: &mut Piece, group: Group) -> String {
        let (name, more) = match &group {
            Group::Within(namespace, pods) => (text::hashed("pods", &[namespace, &pods.to_string()]), ""),
            Group::Across(spaces, pods) => (text::hashed("peers", &[&spaces.to_string(), &pods.to_string()]), ""),
            Group::Port(name, protocol) => (text::name("ports", &[keyword(*protocol), name]), " . inet_service"),
        };
        for family in Family::BOTH {
            piece.set(family.own(&name), format!("type {}{more}", family.address_type()));
        }
        self.0.insert(name.clone(), group);
        name
    }

    /// Puts a pod in each group that it belongs to. `namespace` has its namespace's labels, if they are known.
    pub(super) fn enrol(&self, piece: &mut Piece, pod: &Member, namespace: Option<&Map<String>>) {
        for (name, group) in &self.0 {
            let mut add = |suffix: &str| {
                for address in &pod.addresses {
                    piece.member(Family::of(*address).own(name), format!("{address}{suffix}"));
                }
            };
            match group {
                Group::Within(wanted, pods) if *wanted == pod.namespace && pods.matches(&pod.labels) => add(""),
                Group::Across(spaces, pods)
                    if namespace.map_or(spaces.is_empty(), |labels| spaces.matches(labels))
                        && pods.matches(&pod.labels) =>
                {
                    add("");
                }
                Group::Port(wanted, protocol) => {
                    let ports = pod.named_ports.iter().filter(|port| (&port.0, &port.1) == (wanted, protocol));
                    ports.for_each(|(_, _, number)| add(&format!(" . {number}")));
                }
                Group::Within(..) | Group::Across(..) => {}
            }
        }
    }
}
