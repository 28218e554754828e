//! When each kind that runs pods has converged.

use std::sync::Arc;

use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::{Pod, ReplicationController};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::{Kind, Selector};

use super::health::{Health, UNSEEN, explain, of_pod, waiting};

pub(super) trait Workload: Kind {
    /// `select` finds pods in its namespace.
    fn health(&self, select: Select<'_>) -> Health;
}

pub(super) type Select<'a> = &'a dyn Fn(&Selector) -> Vec<Arc<Pod>>;

/// What the status of a kind that keeps pods running comes down to.
struct Count<'a> {
    /// Whether the status is of the current spec.
    is_seen: bool,
    wanted: i32,
    present: i32,
    /// Pods that a rollout has yet to replace.
    old: i32,
    available: i32,
    failure: Option<&'a String>,
}

impl Count<'_> {
    fn health(&self, pods: impl FnOnce() -> Vec<Arc<Pod>>) -> Health {
        let Self { wanted, present, old, available, .. } = *self;
        let progress = match old {
            _ if !self.is_seen => return Health::Waiting(UNSEEN.into()),
            ..=0 if present == wanted && available == wanted => return Health::Settled(of(available, wanted)),
            ..=0 if present > wanted => format!("scaling down from {present} pods to {wanted}"),
            ..=0 => of(available, wanted),
            _ => format!("{} of {wanted} pods updated, {old} old left", present.saturating_sub(old)),
        };
        waiting(progress, self.failure, &pods())
    }
}

fn of(available: i32, wanted: i32) -> String {
    format!("{available} of {wanted} pods available")
}

fn selected(select: Select<'_>, selector: Option<&LabelSelector>) -> Vec<Arc<Pod>> {
    selector.and_then(|selector| Selector::try_from(selector).ok()).map(|it| select(&it)).unwrap_or_default()
}

/// The condition of this type, if it holds. Each kind has a type of its own for conditions.
macro_rules! holding {
    ($status:expr, $type_:literal) => {
        $status.conditions.iter().find(|found| found.type_ == $type_ && found.status == "True")
    };
}

/// The count of a kind that has `replicas` and reports `ReplicaFailure`.
macro_rules! replicas {
    ($object:expr) => {
        Count {
            is_seen: $object.status.observed_generation >= $object.metadata.generation,
            wanted: $object.spec.replicas.unwrap_or(1),
            present: $object.status.replicas,
            old: 0,
            available: $object.status.available_replicas,
            failure: holding!($object.status, "ReplicaFailure").map(|failure| &failure.message),
        }
    };
}

impl Workload for Pod {
    fn health(&self, _: Select<'_>) -> Health {
        of_pod(self)
    }
}

impl Workload for Deployment {
    fn health(&self, select: Select<'_>) -> Health {
        let count = Count { old: self.status.replicas.saturating_sub(self.status.updated_replicas), ..replicas!(self) };
        if self.spec.paused && count.is_seen {
            return Health::Settled(format!("paused, with {}", of(count.available, count.wanted)));
        }
        count.health(|| selected(select, self.spec.selector.as_deref()))
    }
}

impl Workload for ReplicaSet {
    fn health(&self, select: Select<'_>) -> Health {
        replicas!(self).health(|| selected(select, self.spec.selector.as_deref()))
    }
}

impl Workload for ReplicationController {
    fn health(&self, select: Select<'_>) -> Health {
        let selector = LabelSelector { match_labels: self.spec.selector.clone(), ..LabelSelector::default() };
        replicas!(self).health(|| selected(select, Some(&selector)))
    }
}

impl Workload for StatefulSet {
    fn health(&self, select: Select<'_>) -> Health {
        let (strategy, count) = (&self.spec.update_strategy, replicas!(self));
        let kept = match strategy.type_.as_str() {
            "OnDelete" => count.present,
            _ => strategy.rolling_update.as_ref().and_then(|rolling| rolling.partition).unwrap_or(0),
        };
        let old = count.present.saturating_sub(self.status.updated_replicas).saturating_sub(kept);
        Count { old, ..count }.health(|| selected(select, self.spec.selector.as_deref()))
    }
}

impl Workload for DaemonSet {
    fn health(&self, select: Select<'_>) -> Health {
        let (status, rolls) = (&self.status, self.spec.update_strategy.type_ != "OnDelete");
        let count = Count {
            is_seen: status.observed_generation >= self.metadata.generation,
            wanted: status.desired_number_scheduled,
            present: status.current_number_scheduled,
            old: if rolls {
                status.current_number_scheduled.saturating_sub(status.updated_number_scheduled)
            } else {
                0
            },
            available: status.number_available,
            failure: None,
        };
        count.health(|| selected(select, self.spec.selector.as_deref()))
    }
}

impl Workload for Job {
    fn health(&self, select: Select<'_>) -> Health {
        let status = &self.status;
        if holding!(status, "Complete").is_some() {
            Health::Settled("complete".into())
        } else if let Some(failed) = holding!(status, "Failed") {
            Health::Waiting(explain("it has failed", &[&failed.reason, &failed.message]))
        } else if self.spec.suspend == Some(true) {
            Health::Settled("suspended".into())
        } else {
            let progress =
                format!("{} running, {} succeeded, {} failed", status.active, status.succeeded, status.failed);
            waiting(progress, None, &selected(select, self.spec.selector.as_deref()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::health::tests::object;
    use super::*;

    /// `spec` and `status` are YAML without their braces. The generation is 2.
    fn judge<K: Workload>(spec: &str, status: &str) -> String {
        let text = format!("{{metadata: {{generation: 2}}, spec: {{{spec}}}, status: {{{status}}}}}");
        match object::<K>(&text).health(&|_| Vec::new()) {
            Health::Settled(state) => format!("done: {state}"),
            Health::Waiting(why) => why,
        }
    }

    #[test]
    fn a_deployment_has_converged_when_only_new_pods_are_left_and_all_are_available() {
        for (status, expected) in [
            ("2, replicas: 3, updatedReplicas: 3, availableReplicas: 3", "done: 3 of 3 pods available"),
            ("1, replicas: 3, updatedReplicas: 3, availableReplicas: 3", UNSEEN),
            ("2, replicas: 4, updatedReplicas: 3, availableReplicas: 3", "3 of 3 pods updated, 1 old left"),
            ("2, replicas: 5, updatedReplicas: 5, availableReplicas: 3", "scaling down from 5 pods to 3"),
            ("2, replicas: 3, updatedReplicas: 3, availableReplicas: 2", "2 of 3 pods available"),
            (
                "2, conditions: [{type: ReplicaFailure, status: 'True', message: no room}]",
                "0 of 3 pods available; no room",
            ),
        ] {
            assert_eq!(judge::<Deployment>("replicas: 3", &format!("observedGeneration: {status}")), expected);
        }
    }

    #[test]
    fn pods_that_a_strategy_keeps_old_are_not_waited_for() {
        let status = "observedGeneration: 2, replicas: 3, updatedReplicas: 1, availableReplicas: 3";
        for (strategy, expected) in [
            ("type: RollingUpdate", "1 of 3 pods updated, 2 old left"),
            ("rollingUpdate: {partition: 2}", "done: 3 of 3 pods available"),
            ("type: OnDelete", "done: 3 of 3 pods available"),
        ] {
            assert_eq!(judge::<StatefulSet>(&format!("replicas: 3, updateStrategy: {{{strategy}}}"), status), expected);
        }
        let status = "observedGeneration: 2, desiredNumberScheduled: 2, currentNumberScheduled: 2, numberAvailable: 2";
        assert_eq!(judge::<DaemonSet>("", status), "0 of 2 pods updated, 2 old left");
        assert_eq!(judge::<DaemonSet>("updateStrategy: {type: OnDelete}", status), "done: 2 of 2 pods available");
    }

    #[test]
    fn a_job_has_converged_when_it_is_complete_or_suspended() {
        for (spec, status, expected) in [
            ("", "conditions: [{type: Complete, status: 'True'}]", "done: complete"),
            ("suspend: true", "", "done: suspended"),
            ("", "active: 1, succeeded: 2", "1 running, 2 succeeded, 0 failed"),
            ("", "conditions: [{type: Failed, status: 'True', reason: Late}]", "it has failed: Late"),
        ] {
            assert_eq!(judge::<Job>(spec, status), expected);
        }
    }
}
