//! The required anti-affinity of pods that are already on a node.
//!
//! This scheduler places no such pod, but another scheduler or `spec.nodeName` can, and its demand binds all newcomers.

use std::collections::BTreeMap;
use std::sync::Arc;

use setpoint_api::Selector;
use setpoint_api::core::v1::{Pod, PodAffinityTerm};
use setpoint_reconcile::Key;

use super::Exclusion;
use crate::demand::Demand;
use crate::hosts::{Host, Hosts};

/// The nodes that share one value of a label, and the pod that claims them.
pub(crate) struct Domain {
    label: String,
    value: String,
    claimant: Key,
}

/// The bound pods that keep others away, each with the selectors of its terms.
#[derive(Default)]
pub(crate) struct Repellers(BTreeMap<Key, (Arc<Pod>, Vec<Option<Selector>>)>);

impl Repellers {
    /// Takes note of the bound pod at `key`, or that there is none.
    pub(crate) fn set(&mut self, key: &Key, bound: Option<&Arc<Pod>>) {
        let Some(pod) = bound.filter(|pod| !terms(pod).is_empty()) else {
            self.0.remove(key);
            return;
        };
        let selector = |term: &PodAffinityTerm| Selector::try_from(term.label_selector.as_deref()?).ok();
        self.0.insert(key.clone(), (Arc::clone(pod), terms(pod).iter().map(selector).collect()));
    }

    /// Where `newcomer` must not go.
    pub(crate) fn domains_barred_to(&self, newcomer: &Pod, hosts: &Hosts) -> Vec<Domain> {
        let mut barred = Vec::new();
        for (key, (pod, selectors)) in &self.0 {
            for (term, selector) in terms(pod).iter().zip(selectors) {
                if selector.as_ref().is_some_and(|selector| selector.matches(&newcomer.metadata.labels))
                    && covers(term, key.namespace(), &newcomer.metadata.namespace)
                    && let Some(host) = hosts.get(&pod.spec.node_name)
                    && let Some(value) = host.node.metadata.labels.get(&term.topology_key)
                {
                    barred.push(Domain {
                        label: term.topology_key.clone(),
                        value: value.clone(),
                        claimant: key.clone(),
                    });
                }
            }
        }
        barred
    }
}

fn terms(pod: &Pod) -> &[PodAffinityTerm] {
    let apart = pod.spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    apart.map_or(&[], |apart| &apart.required_during_scheduling_ignored_during_execution)
}

/// The labels of namespaces are not known here, so a selector of them counts as selecting all, which breaks no rule.
fn covers(term: &PodAffinityTerm, own: &str, namespace: &str) -> bool {
    term.namespace_selector.is_some()
        || term.namespaces.iter().any(|listed| listed == namespace)
        || (term.namespaces.is_empty() && own == namespace)
}

pub(super) fn filter<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) {
    let within = pod.barred.iter().find(|domain| host.node.metadata.labels.get(&domain.label) == Some(&domain.value));
    reasons.extend(within.map(|domain| Exclusion::Repelled(&domain.claimant)));
}
