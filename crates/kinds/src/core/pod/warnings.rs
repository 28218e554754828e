//! What is allowed in a pod or template, but is unlikely to do what was meant.

use std::collections::{BTreeMap, BTreeSet};

use setpoint_api::core::v1::{Container, ContainerPort, PodSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Map, Quantity, names};

use super::checks::Seen;
use super::{affinity, annotations, volumes, walk};
use crate::Problems;

/// Each label that nodes no longer get, and its successor.
const OLD_NODE_LABELS: [(&str, &str); 6] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"),
];
const BYTES: [&str; 2] = ["memory", "ephemeral-storage"];

/// `root` is the place of the pod or template.
pub(super) fn warn(meta: &ObjectMeta, spec: &PodSpec, root: &Problems) {
    let at = root.at("spec");
    annotations::warn(&meta.annotations, spec, root);
    volumes::warn(&spec.volumes, &at.at("volumes"));
    warn_of_placement(spec, &at);
    warn_of_ports(spec, &at);
    warn_of_fractional_bytes(&spec.overhead, &BYTES, &at.at("overhead"));
    walk::visit(spec, &at, |container, at| {
        warn_of_fractional_bytes(&container.resources.limits, &BYTES, &at.at("resources.limits"));
        warn_of_fractional_bytes(&container.resources.requests, &BYTES, &at.at("resources.requests"));
        warn_of_hidden_variables(container, at);
    });
    if spec.termination_grace_period_seconds.is_some_and(i64::is_negative) {
        at.at("terminationGracePeriodSeconds").warn("is negative, so pods get 1 second");
    }

    let (mut secrets, mut addresses) = (Seen::new(), Seen::new());
    for (secret, at) in at.at("imagePullSecrets").each(&spec.image_pull_secrets) {
        if secret.name.is_empty() {
            at.at("name").warn("is empty");
        } else if secrets.repeats(&secret.name) {
            at.at("name").warn(format_args!("{:?} is listed twice", secret.name));
        }
    }
    for (alias, at) in at.at("hostAliases").each(&spec.host_aliases) {
        at.at("ip").warn_of_odd_ip(&alias.ip);
        if addresses.repeats(&alias.ip) {
            at.at("ip").warn(format_args!("{:?} is listed twice", alias.ip));
        }
    }
    if let Some(config) = &spec.dns_config {
        at.at("dnsConfig.nameservers").each(&config.nameservers).for_each(|(server, at)| at.warn_of_odd_ip(server));
    }
}

/// For a pod's name, or that of a workload which names its pods after itself.
pub(crate) fn warn_of_name(name: &str, root: &Problems) {
    if let Err(why) = names::dns_label(name) {
        root.at("metadata.name").warn(format_args!("becomes part of a host name, which {why}"));
    }
}

pub(crate) fn warn_of_fractional_bytes(list: &Map<Quantity>, resources: &[&str], at: &Problems) {
    for name in resources {
        if let Some(amount) = list.get(name).filter(|amount| !amount.is_whole()) {
            at.key(name).warn(format_args!("{amount} is not a whole number of bytes"));
        }
    }
}

/// The label that nodes get in place of a deprecated one.
pub(crate) fn successor_of_node_label(label: &str) -> Option<&'static str> {
    OLD_NODE_LABELS.iter().find(|(old, _)| *old == label).map(|(_, successor)| *successor)
}

pub(crate) fn warn_of_node_label(label: &str, at: &Problems) {
    if let Some(successor) = successor_of_node_label(label) {
        at.warn(format_args!("the label {label} is deprecated; use {successor}"));
    }
}

fn warn_of_placement(spec: &PodSpec, at: &Problems) {
    let selects_nothing = "is not set, so it selects no pod";
    spec.node_selector.keys().for_each(|label| warn_of_node_label(label, &at.at("nodeSelector").key(label)));
    affinity::visit_node_terms(spec, at, |term, weight, at| {
        for (expression, at) in at.at("matchExpressions").each(&term.match_expressions) {
            warn_of_node_label(&expression.key, &at.at("key"));
            for (value, at) in at.at("values").each(&expression.values).filter(|_| weight.is_some()) {
                if let Err(why) = names::label_value(value) {
                    at.warn(format_args!("can match no label, whose value {why}"));
                }
            }
        }
    });
    affinity::visit_pod_terms(spec, at, |term, _, at| {
        if term.label_selector.is_none() {
            at.at("labelSelector").warn(selects_nothing);
        }
    });
    for (spread, at) in at.at("topologySpreadConstraints").each(&spec.topology_spread_constraints) {
        warn_of_node_label(&spread.topology_key, &at.at("topologyKey"));
        if spread.label_selector.is_none() {
            at.at("labelSelector").warn(selects_nothing);
        }
    }
}

fn warn_of_hidden_variables(container: &Container, at: &Problems) {
    let mut seen = Seen::new();
    for (variable, at) in at.at("env").each(&container.env).filter(|(variable, _)| seen.repeats(&variable.name)) {
        // Setting it again is fine if the new value builds on the old.
        let reference = format!("$({})", variable.name);
        if !variable.value.contains(&reference) || variable.value == reference {
            at.warn(format_args!("hides an earlier variable named {:?}", variable.name));
        }
    }
}

fn warn_of_ports(spec: &PodSpec, at: &Problems) {
    // Spares the usual pod the maps below.
    if walk::planned(spec)
        .flat_map(|container| &container.ports)
        .enumerate()
        .all(|(n, it)| n == 0 && it.host_ip.is_empty())
    {
        return;
    }
    let mut names = Seen::new();
    // For each container port: the host's ports (0 for none) that lead to it, and on which addresses.
    let mut uses = BTreeMap::<_, BTreeMap<i32, BTreeSet<&str>>>::new();
    for (field, list) in walk::lists(spec) {
        for (index, container) in list.iter().enumerate() {
            for (position, port) in container.ports.iter().enumerate() {
                let ContainerPort { name, host_ip, host_port, container_port, protocol } = port;
                let warn = |text| at.at(field).index(index).at("ports").index(position).warn(text);
                if !host_ip.is_empty() && *host_port == 0 {
                    warn("has a hostIP, which does nothing without a hostPort");
                }
                if !name.is_empty() && names.repeats(name) {
                    warn("has the name of an earlier port, which Services and probes will find instead");
                }
                let hosts = uses.entry((container_port, protocol)).or_default();
                let mixed = !hosts.is_empty() && (*host_port == 0 || hosts.contains_key(&0));
                let addresses = hosts.entry(*host_port).or_default();
                let covered = !addresses.is_empty() && (host_ip.is_empty() || addresses.contains(""));
                if !addresses.insert(host_ip) || mixed || covered {
                    warn("overlaps with an earlier port of the same number and protocol");
                }
            }
        }
    }
}
