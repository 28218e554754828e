//! NetworkPolicy, for the pods on this node.
//!
//! ```text
//! a pod's address ─▶ its chain ─▶ each policy that selects it ─▶ by peer, a rule's ports ─▶ accept
//!                        └▶ drop
//! ```
//!
//! Whatever cannot be understood allows nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use setpoint_api::ip::parse_cidr;
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use setpoint_api::{IntOrString, Selector};
use setpoint_runtime::Protocol;

use super::groups::{Group, Groups, Member};
use super::table::{Claim, Piece};
use super::text::{self, Family, keyword};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub(super) fn word(self) -> &'static str {
        if self == Self::Ingress { "ingress" } else { "egress" }
    }

    /// The map from an isolated pod's address to its chain.
    pub(super) fn map(self, family: Family) -> String {
        family.own(self.word())
    }

    pub(super) fn own_end(self) -> &'static str {
        if self == Self::Ingress { "daddr" } else { "saddr" }
    }

    fn peer_end(self) -> &'static str {
        if self == Self::Ingress { "saddr" } else { "daddr" }
    }

    /// The peers and ports of each rule, or `None` if the policy does not isolate in this direction.
    fn rules(self, policy: &NetworkPolicy) -> Option<Vec<(&[NetworkPolicyPeer], &[NetworkPolicyPort])>> {
        let spec = &policy.spec;
        spec.policy_types.iter().any(|type_| type_.eq_ignore_ascii_case(self.word())).then(|| match self {
            Self::Ingress => spec.ingress.iter().map(|rule| (&rule.from[..], &rule.ports[..])).collect(),
            Self::Egress => spec.egress.iter().map(|rule| (&rule.to[..], &rule.ports[..])).collect(),
        })
    }
}

/// Whether a policy depends on the pods of other nodes.
pub(super) fn needs_all_pods(policy: &NetworkPolicy) -> bool {
    let is_named = |port: &NetworkPolicyPort| matches!(port.port, Some(IntOrString::String(_)));
    [Direction::Ingress, Direction::Egress].into_iter().any(|direction| {
        direction.rules(policy).into_iter().flatten().any(|(peers, ports)| {
            peers.iter().any(|peer| peer.ip_block.is_none())
                || direction == Direction::Egress && ports.iter().any(is_named)
        })
    })
}

/// The chains that guard `pods`, which are given by UID, and the groups that those chains refer to. The groups are
/// still empty.
pub(super) fn plan(policies: &[Arc<NetworkPolicy>], pods: &[(&str, Member)]) -> (Piece, Groups) {
    let mut plan = Plan::default();
    let namespaces: BTreeSet<_> = pods.iter().map(|(_, pod)| &pod.namespace).collect();
    let relevant = policies.iter().filter(|policy| namespaces.contains(&policy.metadata.namespace));
    let relevant: Vec<_> = relevant.map(|policy| (policy, selector(Some(&policy.spec.pod_selector)))).collect();
    for direction in [Direction::Ingress, Direction::Egress] {
        let mut jumps = vec![Vec::new(); pods.len()];
        for (policy, selector) in &relevant {
            let selects = |pod: &Member| {
                pod.namespace == policy.metadata.namespace
                    && selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
            };
            if !pods.iter().any(|(_, pod)| selects(pod)) {
                continue;
            }
            let Some(chain) = plan.policy(policy, direction) else { continue };
            let selected = pods.iter().zip(&mut jumps).filter(|((_, pod), _)| selects(pod));
            selected.for_each(|(_, jumps)| jumps.push(format!("jump {chain}")));
        }
        for ((uid, pod), mut rules) in pods.iter().zip(jumps).filter(|(_, jumps)| !jumps.is_empty()) {
            let chain = text::name("pod", &[uid, direction.word()]);
            rules.push("drop".into());
            plan.piece.chain(&chain, rules);
            for address in &pod.addresses {
                let claim = Claim { verdict: Some(format!("goto {chain}")), ..Claim::default() };
                plan.piece.claim(direction.map(Family::of(*address)), address.to_string(), claim);
            }
        }
    }
    (plan.piece, plan.groups)
}

#[derive(Default)]
struct Plan {
    piece: Piece,
    groups: Groups,
}

impl Plan {
    /// Adds the chain that accepts what a policy allows, and returns its name.
    fn policy(&mut self, policy: &NetworkPolicy, direction: Direction) -> Option<String> {
        let namespace = &policy.metadata.namespace;
        let name = text::name("policy", &[namespace, &policy.metadata.name, direction.word()]);
        let mut rules = Vec::new();
        for (index, (peers, ports)) in direction.rules(policy)?.into_iter().enumerate() {
            let verdict = if ports.is_empty() {
                "accept".into()
            } else {
                let chain = format!("{name}/{index}");
                let accepted = ports.iter().flat_map(|port| self.port(port)).map(|port| format!("{port} accept"));
                let accepted = accepted.collect();
                self.piece.chain(&chain, accepted);
                format!("jump {chain}")
            };
            let matches = peers.iter().flat_map(|peer| self.peer(peer, namespace, direction.peer_end()));
            rules.extend(matches.map(|peer| format!("{peer} {verdict}")));
            if peers.is_empty() {
                rules.push(verdict);
            }
        }
        self.piece.chain(&name, rules);
        Some(name)
    }

    fn peer(&mut self, peer: &NetworkPolicyPeer, namespace: &str, end: &str) -> Vec<String> {
        if let Some(block) = &peer.ip_block {
            return ip_block(block, end).into_iter().collect();
        }
        let Some(group) = group(peer, namespace) else { return Vec::new() };
        let name = self.groups.add(&mut self.piece, group);
        Family::BOTH.map(|family| format!("{} {end} @{}", family.ip(), family.own(&name))).into()
    }

    fn port(&mut self, port: &NetworkPolicyPort) -> Vec<String> {
        let protocol = Protocol::named(port.protocol.as_deref().unwrap_or_default());
        let word = keyword(protocol);
        match &port.port {
            None => vec![format!("meta l4proto {word}")],
            Some(IntOrString::Int(first)) => match (text::port(*first), text::port(port.end_port.unwrap_or(*first))) {
                (Some(first), Some(last)) if first == last => vec![format!("{word} dport {first}")],
                (Some(first), Some(last)) if first < last => vec![format!("{word} dport {first}-{last}")],
                _ => Vec::new(),
            },
            Some(IntOrString::String(name)) => {
                let name = self.groups.add(&mut self.piece, Group::Port(name.clone(), protocol));
                Family::BOTH.map(|family| format!("{} daddr . {word} dport @{}", family.ip(), family.own(&name))).into()
            }
        }
    }
}

fn group(peer: &NetworkPolicyPeer, namespace: &str) -> Option<Group> {
    let pods = selector(peer.pod_selector.as_deref())?;
    match (&peer.namespace_selector, &peer.pod_selector) {
        (Some(namespaces), _) => Some(Group::Across(selector(Some(namespaces))?, pods)),
        (None, Some(_)) => Some(Group::Within(namespace.into(), pods)),
        (None, None) => None,
    }
}

/// An absent selector selects everything. `None` is for a faulty one.
fn selector(selector: Option<&LabelSelector>) -> Option<Selector> {
    selector.map_or(Some(Selector::default()), |selector| Selector::try_from(selector).ok())
}

fn ip_block(block: &IPBlock, end: &str) -> Option<String> {
    let range = parse_cidr(&block.cidr)?.trunc();
    let family = Family::of(range.addr());
    let except: Vec<_> = block.except.iter().map(|range| parse_cidr(range)).collect::<Option<_>>()?;
    let except = family.ranges(except).map(|except| format!(" {} {end} != {except}", family.ip()));
    Some(format!("{} {end} {range}{}", family.ip(), except.unwrap_or_default()))
}
