//! Which nodes can reach a volume.

use setpoint_api::core::v1::{Node, NodeSelector, NodeSelectorTerm, PersistentVolume};
use setpoint_placement::NodeChoice;

use super::nearby::Pins;

/// The labels that tie a volume to a zone or region, each with the key that a node may have instead.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];
/// Between the zones of a volume that is in several.
const SEPARATOR: &str = "__";

pub(super) struct Reach {
    affinity: Option<NodeChoice>,
    /// An entry of [`ZONE_LABELS`], and the volume's value for it.
    zones: Vec<((&'static str, &'static str), String)>,
}

#[derive(Clone, Copy)]
pub(super) enum Unmet {
    Affinity,
    Zone,
}

impl Reach {
    pub(super) fn of(volume: &PersistentVolume) -> Self {
        let value = |key: &str| volume.metadata.labels.get(key).filter(|value| !value.is_empty()).cloned();
        let zones = ZONE_LABELS.into_iter().filter_map(|keys| Some((keys, value(keys.0)?))).collect();
        Self { affinity: selector(volume).map(NodeChoice::within), zones }
    }

    pub(super) fn unmet(&self, node: &Node) -> Option<Unmet> {
        let labels = &node.metadata.labels;
        let is_in = |((key, newer), zones): &((&str, &str), String)| {
            labels.get(key).or(labels.get(newer)).is_some_and(|own| zones.split(SEPARATOR).any(|zone| zone == own))
        };
        // A cluster that labels no zones has only one.
        let has_zone = || ZONE_LABELS.iter().any(|(key, _)| labels.contains_key(key));
        if self.affinity.as_ref().is_some_and(|affinity| affinity.unmet(node).is_some()) {
            Some(Unmet::Affinity)
        } else {
            (!self.zones.iter().all(is_in) && has_zone()).then_some(Unmet::Zone)
        }
    }
}

fn selector(volume: &PersistentVolume) -> Option<&NodeSelector> {
    volume.spec.node_affinity.as_ref()?.required.as_deref()
}

/// A node must meet one of the terms, and so have a value that the term lists.
pub(super) fn pins(volume: &PersistentVolume) -> Pins<'_> {
    fn of_term(term: &NodeSelectorTerm) -> Option<Pins<'_>> {
        let lists = term.match_expressions.iter().filter(|expression| expression.operator == "In");
        let narrowest = lists.min_by_key(|list| (list.key != "kubernetes.io/hostname", list.values.len()))?;
        Some(narrowest.values.iter().map(|value| (narrowest.key.as_str(), value.as_str())).collect())
    }
    let terms = selector(volume).map(NodeSelector::node_selector_terms).unwrap_or_default();
    terms.iter().map(of_term).collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}
