//! Finds autoscalers that select the same pods. Each would size its target by the other's load.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use setpoint_api::Selector;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Key, label_terms, selector_terms};

/// The selector that each autoscaler last found in its target's scale.
#[derive(Default)]
pub(super) struct Overlap {
    selectors: HashMap<Key, Selector>,
    /// The autoscalers, by a label that their pods must have, or else by their namespace.
    by_term: HashMap<String, BTreeSet<Key>>,
}

impl Overlap {
    /// Notes that `scaler` has `selector`, and returns another that selects one of its `pods`.
    pub(super) fn claim(&mut self, scaler: &Key, selector: &Selector, pods: &[Arc<Pod>]) -> Option<Key> {
        self.release(scaler);
        let rival = pods.iter().map(|pod| &pod.metadata).find_map(|pod| {
            let selects = |other: &&Key| self.selectors.get(*other).is_some_and(|theirs| theirs.matches(&pod.labels));
            label_terms(pod).filter_map(|term| self.by_term.get(&term)).flatten().find(selects).cloned()
        });
        for term in selector_terms(scaler.namespace(), selector) {
            self.by_term.entry(term).or_default().insert(scaler.clone());
        }
        self.selectors.insert(scaler.clone(), selector.clone());
        rival
    }

    pub(super) fn release(&mut self, scaler: &Key) {
        let Some(selector) = self.selectors.remove(scaler) else { return };
        for term in selector_terms(scaler.namespace(), &selector) {
            if self.by_term.get_mut(&term).is_some_and(|keys| keys.remove(scaler) && keys.is_empty()) {
                self.by_term.remove(&term);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn a_rival_selects_one_of_the_same_pods_in_the_same_namespace() {
        let labels = json!({"app": "web", "track": "new"});
        let pods = [Arc::new(object(json!({"metadata": {"namespace": "shop", "labels": labels}})))];
        let (ours, selector) = (Key::new("shop", "web"), "app=web".parse().unwrap());
        for (namespace, theirs, overlaps) in [
            ("shop", "app=web", true),
            ("shop", "track in (new,old)", true),
            ("shop", "app!=db", true),
            ("shop", "app=web,track=old", false),
            ("other", "app=web", false),
        ] {
            let (mut overlap, other) = (Overlap::default(), Key::new(namespace, "other"));
            overlap.claim(&other, &theirs.parse().unwrap(), &[]);
            assert_eq!(overlap.claim(&ours, &selector, &pods), overlaps.then(|| other.clone()), "{theirs}");
            overlap.release(&other);
            assert_eq!(overlap.claim(&ours, &selector, &pods), None);
            overlap.release(&ours);
            assert!(overlap.by_term.is_empty());
        }
    }
}
