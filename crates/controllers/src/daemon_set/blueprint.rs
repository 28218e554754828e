//! Which nodes a DaemonSet's template suits, and the pod that it makes for one.

use setpoint_api::apps::v1::DaemonSet;
use setpoint_api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Toleration};
use setpoint_placement::NodeChoice;

use crate::history::{self, History};
use crate::pods;

/// The API server's count of the changes to a DaemonSet's template, and the label that hands it on to a pod.
const GENERATION: &str = "deprecated.daemonset.template.generation";
const GENERATION_LABEL: &str = "pod-template-generation";
const NODE_NAME: &str = "metadata.name";

/// A daemon is part of its node, so it stays through the node's troubles, and may be what ends them.
const TOLERATED: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) = ("node.kubernetes.io/network-unavailable", "NoSchedule");

/// What a node is to a DaemonSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// It should have a pod.
    Wanted,
    /// It gets no new pod, and may keep the one that it has.
    Closed,
    /// It must have none.
    Barred,
    /// There is no such node.
    Gone,
}

/// A DaemonSet's template, read once for many nodes.
pub(super) struct Blueprint<'a> {
    set: &'a DaemonSet,
    choice: NodeChoice,
    tolerations: Vec<Toleration>,
}

impl<'a> Blueprint<'a> {
    pub(super) fn of(set: &'a DaemonSet) -> Self {
        let spec = &set.spec.template.spec;
        Self { set, choice: NodeChoice::of(spec), tolerations: tolerations(spec) }
    }

    /// Looks at the node's name, labels and taints only. Whether it has room is for the scheduler to find out.
    pub(super) fn fit(&self, node: &Node) -> Fit {
        let named = &self.set.spec.template.spec.node_name;
        let repels = |effect: &str| {
            let mut taints = node.spec.taints.iter().filter(|taint| taint.effect == effect);
            taints.any(|taint| !self.tolerations.iter().any(|toleration| toleration.tolerates(taint)))
        };
        if !(named.is_empty() || *named == node.metadata.name)
            || self.choice.unmet(node).is_some()
            || repels("NoExecute")
        {
            Fit::Barred
        } else if repels("NoSchedule") {
            Fit::Closed
        } else {
            Fit::Wanted
        }
    }

    /// A pod that the scheduler can put on `node` and nowhere else.
    pub(super) fn pod(&self, node: &str, history: &History<'_>) -> Pod {
        let mut pod = pods::from_template(self.set, &self.set.spec.template);
        let labels = &mut pod.metadata.labels;
        labels.insert(history::POD_LABEL.into(), history.latest.clone());
        labels.extend(self.generation().map(|generation| (GENERATION_LABEL.into(), generation.clone())));
        pod.spec.tolerations.clone_from(&self.tolerations);

        let name = NodeSelectorRequirement { key: NODE_NAME.into(), operator: "In".into(), values: vec![node.into()] };
        let term = NodeSelectorTerm { match_fields: vec![name], ..NodeSelectorTerm::default() };
        let affinity = pod.spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
        affinity.required_during_scheduling_ignored_during_execution =
            Some(Box::new(NodeSelector { node_selector_terms: Some(vec![term]) }));
        pod
    }

    /// Whether `pod` was made from the present template.
    pub(super) fn is_current(&self, pod: &Pod, history: &History<'_>) -> bool {
        let stamp = history::stamp_of(pod);
        // The count starts again with each DaemonSet, so it only speaks for a pod that this one can have made, and
        // whose revision has been lost.
        let is_older = pod.metadata.creation_timestamp < self.set.metadata.creation_timestamp;
        let has_generation =
            || self.generation().is_some_and(|it| pod.metadata.labels.get(GENERATION_LABEL) == Some(it));
        history.is_latest(stamp) || (!is_older && has_generation() && history.template(stamp).is_none())
    }

    fn generation(&self) -> Option<&String> {
        self.set.metadata.annotations.get(GENERATION)
    }
}

/// The node that `pod` is on, or waits for. Empty for an adopted pod that could go anywhere.
pub(super) fn node_of(pod: &Pod) -> &str {
    if pod.spec.node_name.is_empty() { pinned_to(&pod.spec).unwrap_or_default() } else { &pod.spec.node_name }
}

fn pinned_to(spec: &PodSpec) -> Option<&str> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms();
    let mut fields = terms.iter().flat_map(|term| &term.match_fields);
    match fields.find(|field| field.key == NODE_NAME && field.operator == "In")?.values.as_slice() {
        [only] => Some(only),
        _ => None,
    }
}

fn tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let mut all = spec.tolerations.clone();
    for (key, effect) in TOLERATED.into_iter().chain(spec.host_network.then_some(TOLERATED_ON_HOST_NETWORK)) {
        let mut same = all.iter_mut().filter(|it| it.key == key && it.effect == effect && it.operator == "Exists");
        if let Some(first) = same.next() {
            std::iter::once(first).chain(same).for_each(|toleration| toleration.toleration_seconds = None);
        } else {
            let (key, effect) = (key.into(), effect.into());
            all.push(Toleration { key, effect, operator: "Exists".into(), ..Toleration::default() });
        }
    }
    all
}
