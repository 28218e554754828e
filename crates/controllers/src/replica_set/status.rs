//! What a ReplicaSet reports about its pods.

use std::time::Duration;

use setpoint_api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use setpoint_api::core::v1::Pod;
use setpoint_api::{MicroTime, Time};
use setpoint_reconcile::{Failure, Turn, Verb};

pub(super) const FAILED_CREATE: &str = "FailedCreate";
pub(super) const FAILED_DELETE: &str = "FailedDelete";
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
        available_replicas: count(&|pod| is_available(set, pod, now), 0),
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

/// How long until the next of `pods` has been ready for `minReadySeconds`.
pub(super) fn next_available(set: &ReplicaSet, pods: &[&Pod], turn: &Turn) -> Option<Duration> {
    pods.iter().filter_map(|pod| available_from(set, pod)).map(|at| turn.until(at)).filter(|wait| !wait.is_zero()).min()
}

pub(super) fn is_available(set: &ReplicaSet, pod: &Pod, now: MicroTime) -> bool {
    available_from(set, pod).is_some_and(|from| from <= now.into())
}

fn available_from(set: &ReplicaSet, pod: &Pod) -> Option<Time> {
    let since = ready_since(pod)?;
    match set.spec.min_ready_seconds {
        // At once, even if the node's clock is ahead of this one.
        ..=0 => Some(Time::default()),
        seconds => (!since.is_unset()).then(|| since.plus_seconds(seconds.into())),
    }
}

/// `None` if it is not ready.
pub(super) fn ready_since(pod: &Pod) -> Option<Time> {
    pod.status.condition("Ready").filter(|ready| ready.status == "True").map(|ready| ready.last_transition_time)
}
