//! Leaves the name of a pod that somebody else deleted unused for a moment.
//!
//! `kubectl delete pod db-0` checks the uid once, and then waits for the name to go. If the pod goes just after that
//! check and its replacement comes within about 100 ms, kubectl takes the one for the other and waits for ever.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use setpoint_api::MicroTime;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Decision, Key, Resource, Verb};

use crate::churn::Pauses;

const VACANCY: Duration = Duration::from_millis(250);

/// By set, and then by the pod's name.
#[derive(Default)]
pub(super) struct Vacancies(HashMap<Key, BTreeMap<String, Departure>>);

#[derive(Clone, Copy)]
enum Departure {
    /// The set deleted it, so nobody is waiting.
    Own,
    Begun,
    Ended(MicroTime),
}

impl Vacancies {
    /// Noted while it still exists, since a turn may find it gone before the handler has heard of that.
    pub(super) fn leaving(&mut self, set: Key, pod: &str) {
        self.0.entry(set).or_default().entry(pod.into()).or_insert(Departure::Begun);
    }

    pub(super) fn decided(&mut self, set: &Key, decision: &Decision) {
        let pods = Resource::of::<Pod>();
        for write in decision.writes().filter(|write| write.verb() == Verb::Delete && write.resource == pods) {
            self.0.entry(set.clone()).or_default().insert(write.key.name().into(), Departure::Own);
        }
    }

    /// Adds the names that must stay unused to `pauses`. A vacancy starts with the first turn that finds the pod gone.
    pub(super) fn extend(&mut self, pauses: &mut Pauses, set: &Key, exists: impl Fn(&str) -> bool, now: MicroTime) {
        let Some(departures) = self.0.get_mut(set) else { return };
        departures.retain(|pod, departure| {
            let left = match *departure {
                Departure::Own | Departure::Begun if exists(pod) => return true,
                Departure::Own => return false,
                Departure::Begun => {
                    *departure = Departure::Ended(now);
                    VACANCY
                }
                Departure::Ended(at) => VACANCY.saturating_sub(now.since(at)),
            };
            if !left.is_zero() {
                pauses.entry(pod.clone()).or_insert(left);
            }
            !left.is_zero()
        });
        if departures.is_empty() {
            self.forget(set);
        }
    }

    pub(super) fn forget(&mut self, set: &Key) {
        self.0.remove(set);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_reconcile::Write;

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn only_a_pod_that_somebody_else_deleted_leaves_a_vacancy() {
        let (mut vacancies, set, start) = (Vacancies::default(), Key::new("shop", "db"), MicroTime::from(at(0)));
        let own: Pod = object(json!({"metadata": {"name": "db-1"}}));
        vacancies.decided(&set, &Decision::new([Write::delete(&own)]));
        for pod in ["db-0", "db-1"] {
            vacancies.leaving(set.clone(), pod);
        }
        for (elapsed, exists, left) in
            [(0, true, None), (100, false, Some(250)), (150, false, Some(200)), (350, false, None)]
        {
            let mut pauses = Pauses::new();
            vacancies.extend(&mut pauses, &set, |_| exists, start + Duration::from_millis(elapsed));
            assert_eq!(pauses, Pauses::from_iter(left.map(|left| ("db-0".into(), Duration::from_millis(left)))));
        }
        assert!(vacancies.0.is_empty());
    }
}
