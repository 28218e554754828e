//! From objects to a tally, and from a tally to a status.

use std::time::Duration;

use setpoint_api::core::v1::{ResourceQuota, ResourceQuotaStatus};
use setpoint_api::{Map, Object, Quantity, Time};
use setpoint_quota::{Counted, Footprint};
use setpoint_reconcile::Decision;

/// What a namespace's objects use of one quota.
#[derive(Default)]
pub(super) struct Tally {
    /// It lacks the names that could not be counted.
    pub(super) used: Map<Quantity>,
    /// When to count again even if nothing changes.
    pub(super) wake: Option<Duration>,
}

impl Tally {
    /// For those of the quota's names that are about `resource`.
    pub(super) fn of<'a>(
        quota: &ResourceQuota,
        resource: Counted,
        objects: impl Iterator<Item = &'a dyn Object>,
        now: Time,
    ) -> Self {
        let used = names(quota, resource).map(|name| (name.clone(), Quantity::default())).collect();
        let mut tally = Self { used, wake: None };
        for object in objects {
            let footprint = Footprint::of(resource, object, now);
            if footprint.is_under(&quota.spec) {
                tally.used.iter_mut().for_each(|(name, used)| *used = *used + footprint.amount(name));
                let last = object.downcast_ref().and_then(setpoint_quota::counted_until).filter(|last| now <= *last);
                tally.wake_after(last.map(|last| last.plus_seconds(1).since(now)));
            }
        }
        tally
    }

    /// Whether it would open room that the quota does not show.
    pub(super) fn opens_room(&self, quota: &ResourceQuota) -> bool {
        self.used.iter().any(|(name, used)| quota.status.used.get(name).is_none_or(|shown| used < shown))
    }

    pub(super) fn include(&mut self, part: Self) {
        self.used.extend(part.used);
        self.wake_after(part.wake);
    }

    pub(super) fn wake_after(&mut self, delay: Option<Duration>) {
        self.wake = self.wake.into_iter().chain(delay).min();
    }
}

/// The names by which `quota` limits `resource`.
pub(super) fn names<'a>(quota: &'a ResourceQuota, resource: Counted) -> impl Iterator<Item = &'a String> {
    quota.spec.hard.keys().filter(move |name| Counted::by(name) == Some(resource))
}

/// `tally` was taken for the quota as `counted` shows it. What `latest` has been charged since stays charged, so a
/// busy namespace still gets back what it has freed.
pub(super) fn decide(counted: &ResourceQuota, tally: &Tally, latest: &ResourceQuota) -> Decision {
    if counted.metadata.uid != latest.metadata.uid || counted.spec != latest.spec {
        return Decision::default();
    }
    let settle = |name: &String| {
        let (found, then, now) = (tally.used.get(name), counted.status.used.get(name), latest.status.used.get(name));
        let used = match (found.copied(), then.copied(), now.copied()) {
            // The tally may or may not have seen the objects behind the newer charges.
            (Some(found), Some(then), Some(now)) if then < now => found.max(now.min(found + now + -then)),
            (Some(found), then, now) if then == now => found,
            (_, _, now) => now?,
        };
        Some((name.clone(), used))
    };
    let hard = latest.spec.hard.clone();
    let status = ResourceQuotaStatus { used: hard.keys().filter_map(settle).collect(), hard };
    Decision::default().status(latest, status).wake_after(tally.wake)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use setpoint_api::core::v1::Pod;

    use super::*;
    use crate::fixtures::{at, object};

    fn quota(used: Option<i64>) -> ResourceQuota {
        let used = used.map_or(json!({}), |used| json!({"pods": used.to_string()}));
        object(json!({"spec": {"hard": {"pods": "9"}}, "status": {"hard": {"pods": "9"}, "used": used}}))
    }

    #[test]
    fn a_charge_made_during_the_count_is_never_undone() {
        for (rule, then, found, now, written) in [
            ("the first count", None, Some(2), None, Some(2)),
            ("nothing new", Some(2), Some(2), Some(2), None),
            ("freed", Some(5), Some(2), Some(5), Some(2)),
            ("never charged", Some(2), Some(5), Some(2), Some(5)),
            ("freed, and charged meanwhile", Some(5), Some(2), Some(6), Some(3)),
            ("a new charge that the count missed", Some(5), Some(5), Some(7), None),
            ("a new charge that it saw", Some(5), Some(7), Some(7), None),
            ("somebody else has counted", Some(5), Some(1), Some(3), None),
            ("it could not be counted", Some(5), None, Some(5), None),
        ] {
            let used = Map::from_iter(found.map(|found| ("pods".into(), Quantity::from_units(found))));
            let decision = decide(&quota(then), &Tally { used, wake: None }, &quota(now));
            let status = decision.new_status::<ResourceQuota>();
            assert_eq!(status.map(|status| status.used["pods"].units()), written, "{rule}");
        }
    }

    #[test]
    fn the_status_has_the_names_of_the_spec() {
        let changed = ResourceQuota { spec: object(json!({"hard": {"count/unserved": "1"}})), ..quota(Some(3)) };
        let decision = decide(&changed, &Tally::default(), &changed);
        assert_eq!(decision.new_status::<ResourceQuota>(), Some(&object(json!({"hard": {"count/unserved": "1"}}))));
        assert!(decide(&quota(Some(3)), &Tally::default(), &changed).summary().is_empty());
    }

    #[test]
    fn a_tally_covers_the_scope_and_lasts_until_a_deleted_pod_stops_counting() {
        let pod = |metadata: Value, deadline: Option<i64>| -> Pod {
            object(json!({"metadata": metadata, "spec": {"activeDeadlineSeconds": deadline}}))
        };
        let deleted = |when| json!({"deletionTimestamp": at(when).to_string(), "deletionGracePeriodSeconds": 30});
        let pods = [pod(json!({}), None), pod(json!({}), Some(5)), pod(deleted(-20), None), pod(deleted(-40), None)];
        let hard = json!({"pods": "9", "count/pods": "9", "secrets": "9"});
        let quota = object(json!({"spec": {"hard": hard, "scopes": ["NotTerminating"]}}));
        let tally = Tally::of(&quota, Counted::of::<Pod>(), pods.iter().map(|pod| pod as _), at(0));
        assert_eq!(tally.used, object(json!({"pods": "2", "count/pods": "3"})));
        assert_eq!(tally.wake, Some(Duration::from_secs(11)));
    }
}
