//! The scheduling fields that no rule evaluates. None of them is passed over in silence.

use setpoint_api::core::v1::PodSpec;

use crate::cluster::Term;

/// Each term and constraint costs an attempt some time and memory for each node.
const MAX_TERMS: usize = 256;

/// The fields with a demand that might be broken on any node. A pod that sets one is not placed.
pub(crate) fn demands(spec: &PodSpec) -> Vec<&'static str> {
    those_set([
        ("spec.resourceClaims", !spec.resource_claims.is_empty()),
        ("more than 256 terms in spec.affinity about other pods", Term::written_in(spec).count() > MAX_TERMS),
        ("more than 256 spec.topologySpreadConstraints", spec.topology_spread_constraints.len() > MAX_TERMS),
    ])
}

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(field, set)| set.then_some(field)).collect()
}
