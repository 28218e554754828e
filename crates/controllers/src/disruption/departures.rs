//! The evicted pods that were seen to go.
//!
//! `disruptedPods` holds names, and a StatefulSet can give a name to a new pod before the budget has been looked at.
//! That pod would pass for the evicted one, and hold up a drain for two minutes.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;
use setpoint_api::{Map, MicroTime, Time};
use setpoint_reconcile::Key;

use super::decide::DELETION_TIME;
use super::stale::disruption;

/// By budget, and then by the pod's name.
#[derive(Default)]
pub(super) struct Departures(Mutex<HashMap<Key, Map<Departure>>>);

struct Departure {
    /// By the API server's clock, like the times in `disruptedPods`, and no earlier than its own there.
    evicted: Time,
    /// Whether the budget has been seen to list it. The budget's cache may be behind that of the pods.
    was_listed: bool,
}

impl Departures {
    /// `pod`, which `budget` selected, is gone.
    pub(super) fn note(&self, budget: &Key, pod: &Pod) {
        if let Some(mark) = disruption(pod).filter(|mark| mark.reason == "EvictionByEvictionAPI") {
            let departure = Departure { evicted: mark.last_transition_time, was_listed: false };
            self.0.lock().entry(budget.clone()).or_default().insert(pod.metadata.name.clone(), departure);
        }
    }

    /// Which of the `listed` evictions have ended.
    pub(super) fn confirmed(&self, budget: &Key, listed: &Map<Time>, now: MicroTime) -> BTreeSet<String> {
        let (mut all, mut confirmed) = (self.0.lock(), BTreeSet::new());
        let Some(departures) = all.get_mut(budget) else { return confirmed };
        departures.retain(|name, departure| {
            if listed.get(name).is_some_and(|spent| *spent <= departure.evicted) {
                confirmed.insert(name.clone());
                departure.was_listed = true;
                return true;
            }
            !departure.was_listed && now.since(departure.evicted) < DELETION_TIME
        });
        confirmed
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

    /// For each look at a budget that lists `web-0` as evicted at that second, or not at all: is it confirmed?
    fn looks(reason: &str, listings: &[Option<i64>]) -> Vec<bool> {
        let (departures, budget) = (Departures::default(), Key::new("shop", "web"));
        let since = at(5).to_string();
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": since});
        departures.note(&budget, &object(json!({"metadata": {"name": "web-0"}, "status": {"conditions": [mark]}})));
        let listed = |second: &Option<i64>| Map::from_iter(second.map(|second| ("web-0".into(), at(second))));
        listings.iter().map(|second| !departures.confirmed(&budget, &listed(second), at(6).into()).is_empty()).collect()
    }

    #[test]
    fn a_departure_confirms_its_own_eviction_and_no_later_one() {
        let evicted = "EvictionByEvictionAPI";
        assert_eq!(looks(evicted, &[None, Some(5), Some(5), None, Some(5)]), [false, true, true, false, false]);
        assert_eq!(looks(evicted, &[Some(6)]), [false]);
        assert_eq!(looks("PreemptionByScheduler", &[Some(5)]), [false]);
    }
}
