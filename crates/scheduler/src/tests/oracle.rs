//! The rules once more, as plainly as they can be put: every question is a pass over all pods.

use std::collections::BTreeMap;

use setpoint_api::core::v1::{Node, Pod, PodAffinityTerm, TopologySpreadConstraint};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::{Map, Selector};

#[derive(Default)]
pub(super) struct Oracle {
    pub nodes: BTreeMap<String, Node>,
    pub namespaces: BTreeMap<String, Map<String>>,
    /// Each with the node that it is bound to, or chosen for, as its `nodeName`.
    pub pods: BTreeMap<String, Pod>,
}

type Placed<'a> = &'a [(&'a Pod, &'a Node)];

fn selects(selector: &Option<Box<LabelSelector>>, labels: &Map<String>) -> bool {
    selector.as_deref().is_some_and(|selector| Selector::try_from(selector).unwrap().matches(labels))
}

fn cores(pod: &Pod) -> i64 {
    pod.spec.containers()[0].resources.requests["cpu"].units()
}

fn near(pod: &Pod) -> Vec<&PodAffinityTerm> {
    let near = pod.spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity);
    near.flat_map(|near| &near.required_during_scheduling_ignored_during_execution).collect()
}

fn apart(pod: &Pod) -> Vec<&PodAffinityTerm> {
    let apart = pod.spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity);
    apart.flat_map(|apart| &apart.required_during_scheduling_ignored_during_execution).collect()
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    node.metadata.labels.get(key)
}

fn share(one: &Node, other: &Node, key: &str) -> bool {
    label(one, key).is_some() && label(one, key) == label(other, key)
}

fn is_chosen(pod: &Pod, node: &Node) -> bool {
    pod.spec.node_selector.iter().all(|(key, value)| label(node, key) == Some(value))
}

impl Oracle {
    /// It must fit whether or not the pods that room is `held` for on the node ever come.
    pub(super) fn admits(&self, pod: &Pod, node: &str, held: &[String], is_gone: impl Fn(&Pod) -> bool) -> bool {
        let Some(node) = self.nodes.get(node) else { return false };
        let staying = self.pods.values().filter(|other| !is_gone(other));
        let placed = Vec::from_iter(staying.filter_map(|other| Some((other, self.nodes.get(&other.spec.node_name)?))));
        let filled = Vec::from_iter(placed.iter().copied().chain(held.iter().map(|name| (&self.pods[name], node))));
        [placed, filled].iter().all(|placed| self.fits(pod, node, placed))
    }

    fn fits(&self, pod: &Pod, node: &Node, placed: Placed) -> bool {
        let used: i64 = placed.iter().filter(|(_, at)| std::ptr::eq(*at, node)).map(|(other, _)| cores(other)).sum();
        let clash = |owner: &Pod, other: &Pod, at: &Node| {
            apart(owner).iter().any(|term| self.is_about(term, owner, other) && share(node, at, &term.topology_key))
        };
        node.spec.taints.is_empty()
            && is_chosen(pod, node)
            && used + cores(pod) <= node.status.allocatable["cpu"].units()
            && placed.iter().all(|(other, at)| !clash(pod, other, at) && !clash(other, pod, at))
            && self.has_company(pod, node, placed)
            && pod
                .spec
                .topology_spread_constraints
                .iter()
                .all(|constraint| self.is_spread(constraint, pod, node, placed))
    }

    fn is_about(&self, term: &PodAffinityTerm, owner: &Pod, other: &Pod) -> bool {
        let namespace = &other.metadata.namespace;
        let is_local = term.namespaces.is_empty() && term.namespace_selector.is_none();
        selects(&term.label_selector, &other.metadata.labels)
            && ((is_local && *namespace == owner.metadata.namespace)
                || term.namespaces.contains(namespace)
                || selects(&term.namespace_selector, &self.namespaces.get(namespace).cloned().unwrap_or_default()))
    }

    fn has_company(&self, pod: &Pod, node: &Node, placed: Placed) -> bool {
        let terms = near(pod);
        let is_companion = |other: &Pod| terms.iter().all(|term| self.is_about(term, pod, other));
        let companions = || placed.iter().filter(|(other, _)| is_companion(other)).map(|(_, at)| at);
        let is_first = is_companion(pod)
            && companions().all(|at| terms.iter().all(|term| label(at, &term.topology_key).is_none()));
        terms
            .iter()
            .map(|term| &term.topology_key)
            .all(|key| label(node, key).is_some() && (is_first || companions().any(|at| share(node, at, key))))
    }

    fn is_spread(&self, constraint: &TopologySpreadConstraint, pod: &Pod, node: &Node, placed: Placed) -> bool {
        let counts = |at: &Node| {
            pod.spec.topology_spread_constraints.iter().all(|each| label(at, &each.topology_key).is_some())
                && (constraint.node_affinity_policy.as_deref() == Some("Ignore") || is_chosen(pod, at))
                && (constraint.node_taints_policy.as_deref() != Some("Honor") || at.spec.taints.is_empty())
        };
        let belongs = |other: &Pod| {
            other.metadata.namespace == pod.metadata.namespace
                && !other.metadata.is_deleting()
                && selects(&constraint.label_selector, &other.metadata.labels)
        };
        let mut domains = BTreeMap::new();
        for at in self.nodes.values().filter(|at| counts(at)) {
            let here = placed.iter().filter(|(other, there)| std::ptr::eq(*there, at) && belongs(other)).count();
            *domains.entry(label(at, &constraint.topology_key)).or_insert(0) += here;
        }
        let is_short = domains.len() < constraint.min_domains.unwrap_or(1) as usize;
        let least = if is_short { 0 } else { *domains.values().min().unwrap() };
        counts(node)
            && domains[&label(node, &constraint.topology_key)] + usize::from(belongs(pod)) - least
                <= constraint.max_skew as usize
    }
}
