//! What a ReplicaSet reports about its pods.

use setpoint_api::MicroTime;
use setpoint_api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Failure, Verb};

use crate::pods::{FAILED_CREATE, FAILED_DELETE, MinReady};

const REPLICA_FAILURE: &str = "ReplicaFailure";

/// The status of a set that has `pods`, and `added` more that are fresh from its template.
pub(super) fn healthy(set: &ReplicaSet, pods: &[&Pod], added: usize, now: MicroTime) -> ReplicaSetStatus {
    let count = |holds: &dyn Fn(&Pod) -> bool, more: usize| {
        i32::try_from(pods.iter().filter(|pod| holds(pod)).count() + more).unwrap_or(i32::MAX)
    };
    let labels = &set.spec.template.metadata.labels;
    let has_all_labels = |pod: &Pod| labels.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value));
    ReplicaSetStatus {
        replicas: count(&|_| true, added),
        fully_labeled_replicas: count(&has_all_labels, added),
        ready_replicas: count(&Pod::is_ready, 0),
        available_replicas: count(&|pod| MinReady(set.spec.min_ready_seconds).is_available(pod, now), 0),
        terminating_replicas: None,
        observed_generation: set.metadata.generation,
        conditions: set.status.conditions.iter().filter(|other| other.type_ != REPLICA_FAILURE).cloned().collect(),
    }
}

/// The status of a set that has `pods`, and could not create or delete one.
pub(super) fn failing(set: &ReplicaSet, pods: &[&Pod], failure: &Failure, now: MicroTime) -> ReplicaSetStatus {
    let reason = if failure.verb == Verb::Create { FAILED_CREATE } else { FAILED_DELETE };
    let mut status = healthy(set, pods, 0, now);
    // Each message names another generated pod. Writing each would wake the set again, and defeat its back-off.
    let reported = set.status.conditions.iter().find(|old| old.type_ == REPLICA_FAILURE && old.reason == reason);
    status.conditions.push(reported.cloned().unwrap_or_else(|| ReplicaSetCondition {
        type_: REPLICA_FAILURE.into(),
        status: "True".into(),
        reason: reason.into(),
        message: failure.message.clone(),
        last_transition_time: now.into(),
    }));
    status
}

pub(super) fn is_failing(set: &ReplicaSet) -> bool {
    set.status.conditions.iter().any(|condition| condition.type_ == REPLICA_FAILURE)
}
