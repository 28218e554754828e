//! What a set reports about its pods.

use setpoint_api::MicroTime;
use setpoint_api::apps::v1::{ReplicaSetCondition, ReplicaSetStatus};
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Failure, Verb};

use super::Replicated;
use crate::pods::{self, FAILED_CREATE, FAILED_DELETE};

const REPLICA_FAILURE: &str = "ReplicaFailure";

/// The status of a set that has `pods`, and `added` more that are fresh from its template.
pub(super) fn healthy(set: &impl Replicated, pods: &[&Pod], added: usize, now: MicroTime) -> ReplicaSetStatus {
    let count = |holds: &dyn Fn(&Pod) -> bool| pods::count(pods.iter().filter(|pod| holds(pod)));
    let added = pods::count(0..added);
    let labels = || set.template().into_iter().flat_map(|template| &template.metadata.labels);
    let has_all_labels = |pod: &Pod| labels().all(|(key, value)| pod.metadata.labels.get(key) == Some(value));
    ReplicaSetStatus {
        replicas: count(&|_| true) + added,
        fully_labeled_replicas: count(&has_all_labels) + added,
        ready_replicas: count(&Pod::is_ready),
        available_replicas: count(&|pod| set.min_ready().is_available(pod, now)),
        terminating_replicas: None,
        observed_generation: set.metadata().generation,
        conditions: set.conditions().iter().filter(|other| other.type_ != REPLICA_FAILURE).cloned().collect(),
    }
}

/// The status of a set that has `pods`, and could not create or delete one.
pub(super) fn failing(set: &impl Replicated, pods: &[&Pod], failure: &Failure, now: MicroTime) -> ReplicaSetStatus {
    let reason = if failure.verb == Verb::Create { FAILED_CREATE } else { FAILED_DELETE };
    let mut status = healthy(set, pods, 0, now);
    // Each message names another generated pod. Writing each would wake the set again, and defeat its back-off.
    let reported = set.conditions().iter().find(|old| old.type_ == REPLICA_FAILURE && old.reason == reason).cloned();
    status.conditions.push(reported.unwrap_or_else(|| ReplicaSetCondition {
        type_: REPLICA_FAILURE.into(),
        status: "True".into(),
        reason: reason.into(),
        message: failure.message.clone(),
        last_transition_time: now.into(),
    }));
    status
}

pub(super) fn is_failing(set: &impl Replicated) -> bool {
    set.conditions().iter().any(|condition| condition.type_ == REPLICA_FAILURE)
}
