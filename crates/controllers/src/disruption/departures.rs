//! Tells an evicted pod from a later one of its name.
//!
//! `disruptedPods` holds names, and a StatefulSet can give a name to a new pod before the budget has been looked at.
//! That pod would pass for the evicted one, and hold up a drain for two minutes. But it may also have been evicted in
//! its turn, within the same second, so only the order of the writes can tell.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::policy::v1::PodDisruptionBudget as Budget;
use setpoint_api::{Map, MicroTime, Time};
use setpoint_reconcile::Key;

use super::decide::DELETION_TIME;
use super::stale::disruption;

#[derive(Default)]
pub(super) struct Departures(Mutex<HashMap<Key, Ledger>>);

/// One budget's evictions, by the pod's name. The caches may bring the two halves in either order.
#[derive(Default)]
struct Ledger {
    listed: Map<Moment>,
    gone: Map<Moment>,
}

/// The time is the API server's. It keeps the comparison sound where pods and budgets have separate stores.
#[derive(Clone, Copy)]
struct Moment {
    revision: u64,
    time: Time,
}

impl Moment {
    fn of(object: &ObjectMeta, time: Time) -> Option<Self> {
        Some(Self { revision: object.resource_version.parse().ok()?, time })
    }
}

impl Departures {
    pub(super) fn budget_changed(&self, before: Option<&Budget>, after: &Budget) {
        let (old, new) = (before.map(|before| &before.status), &after.status);
        if new.disrupted_pods.is_empty() && old.is_none_or(|old| old.disrupted_pods.is_empty()) {
            return;
        }
        // A second eviction under a name that is still listed may leave no other trace.
        let may_repeat = old.is_some_and(|old| {
            new.disruptions_allowed < old.disruptions_allowed && new.disrupted_pods == old.disrupted_pods
        });
        let mut ledgers = self.0.lock();
        let listed = &mut ledgers.entry(Key::of(after)).or_default().listed;
        listed.retain(|name, moment| !may_repeat && new.disrupted_pods.get(name) == Some(&moment.time));
        for (name, time) in &new.disrupted_pods {
            if let Some(moment) = Moment::of(&after.metadata, *time).filter(|_| !listed.contains_key(name)) {
                listed.insert(name.clone(), moment);
            }
        }
    }

    /// `pod` is the last version of one that `budget` selected.
    pub(super) fn pod_gone(&self, budget: &Key, pod: &Pod) {
        if let Some(moment) = disruption(pod).and_then(|mark| Moment::of(&pod.metadata, mark.last_transition_time)) {
            self.0.lock().entry(budget.clone()).or_default().gone.insert(pod.metadata.name.clone(), moment);
        }
    }

    /// The names that `budget` lists for pods that have gone since.
    pub(super) fn confirmed(&self, budget: &Key, now: MicroTime) -> BTreeSet<String> {
        let mut ledgers = self.0.lock();
        let Some(Ledger { listed, gone }) = ledgers.get_mut(budget) else { return BTreeSet::new() };
        gone.retain(|_, moment| now.since(moment.time) < DELETION_TIME);
        let has_ended = |(name, spent): &(&String, &Moment)| {
            gone.get(name).is_some_and(|gone| spent.revision < gone.revision && spent.time <= gone.time)
        };
        listed.iter().filter(has_ended).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn forget(&self, budget: &Key) {
        self.0.lock().remove(budget);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn a_departure_confirms_the_evictions_before_it_and_no_later_one() {
        let (key, second) = (Key::new("shop", "web"), at(5).to_string());
        // The budget's revision, its allowance, and whether it lists the pod, which went at revision 10.
        for (versions, confirmed) in [
            (&[(9, 0, true)][..], true),
            (&[(9, 0, true), (11, 0, true)], true),
            (&[(11, 0, true)], false),
            (&[(9, 0, true), (11, 1, false), (12, 0, true)], false),
            (&[(9, 1, true), (12, 0, true)], false),
        ] {
            let departures = Departures::default();
            let mark = json!({"type": "DisruptionTarget", "status": "True", "lastTransitionTime": second});
            let metadata = json!({"name": "web-0", "resourceVersion": "10"});
            departures.pod_gone(&key, &object(json!({"metadata": metadata, "status": {"conditions": [mark]}})));
            let mut before = None;
            for (revision, allowed, lists) in versions {
                let after: Budget = object(json!({
                    "metadata": {"namespace": "shop", "name": "web", "resourceVersion": revision.to_string()},
                    "status": {"disruptionsAllowed": allowed, "disruptedPods": lists.then(|| json!({"web-0": second}))},
                }));
                departures.budget_changed(before.as_ref(), &after);
                before = Some(after);
            }
            assert_eq!(departures.confirmed(&key, at(6).into()).contains("web-0"), confirmed, "{versions:?}");
        }
    }
}
