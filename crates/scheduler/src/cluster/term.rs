//! A pod's terms of affinity and anti-affinity to other pods, all in one form.

use std::sync::Arc;

use setpoint_api::core::v1::{Pod, PodAffinityTerm, PodSpec, WeightedPodAffinityTerm};
use setpoint_reconcile::Key;

use super::Query;

/// What a pod demands or wishes about other pods in its domain.
pub(crate) struct Term {
    /// The same for all terms that were written alike.
    pub id: Key,
    pub query: Arc<Query>,
    /// The query, for users to read.
    pub pods: String,
    /// The label whose values are the domains.
    pub topology: String,
    pub force: Force,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Force {
    Near,
    Apart,
    /// Negative for a wish to be apart.
    Wish(i64),
}

impl Term {
    /// Leaves out those that select no pod.
    pub(crate) fn all_of(pod: &Pod) -> impl Iterator<Item = Self> {
        Self::written_in(&pod.spec).filter_map(|(term, force)| {
            let query = Query::of_terms(std::slice::from_ref(term), &pod.metadata.namespace)?;
            let id = Key::cluster(&format!("{force:?} {:?} {}", term.topology_key, query.id));
            Some(Self {
                id,
                pods: query.to_string(),
                query: Arc::new(query),
                topology: term.topology_key.clone(),
                force,
            })
        })
    }

    pub(crate) fn written_in(spec: &PodSpec) -> impl Iterator<Item = (&PodAffinityTerm, Force)> {
        let near = spec.affinity.iter().flat_map(|affinity| &affinity.pod_affinity).flat_map(|near| {
            let required = &near.required_during_scheduling_ignored_during_execution;
            with_force(required, Force::Near, &near.preferred_during_scheduling_ignored_during_execution, 1)
        });
        let apart = spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity).flat_map(|apart| {
            let required = &apart.required_during_scheduling_ignored_during_execution;
            with_force(required, Force::Apart, &apart.preferred_during_scheduling_ignored_during_execution, -1)
        });
        near.chain(apart)
    }
}

fn with_force<'a>(
    required: &'a [PodAffinityTerm],
    force: Force,
    preferred: &'a [WeightedPodAffinityTerm],
    sign: i64,
) -> impl Iterator<Item = (&'a PodAffinityTerm, Force)> {
    let wishes =
        preferred.iter().map(move |wish| (&wish.pod_affinity_term, Force::Wish(sign * i64::from(wish.weight))));
    required.iter().map(move |term| (term, force)).chain(wishes)
}
