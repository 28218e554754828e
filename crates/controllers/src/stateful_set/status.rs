//! What a StatefulSet reports about its pods.

use setpoint_api::apps::v1::StatefulSetStatus;
use setpoint_api::core::v1::Pod;

use super::members::{self, Members};
use super::steps::is_rolling;
use crate::history::{History, stamp_of};
use crate::pods;

/// `current` is the revision that the last complete rollout left.
pub(super) fn of(members: &Members<'_>, history: &History<'_>, current: &str) -> StatefulSetStatus {
    let set = members.set;
    let count = |holds: &dyn Fn(&Pod) -> bool| pods::count(members.pods.values().filter(|pod| holds(pod)));
    let (replicas, ready_replicas) = (count(&|_| true), count(&members::is_ready));
    let updated_replicas = count(&|pod| !pod.metadata.is_deleting() && history.is_latest(stamp_of(pod)));
    // Pods that are scaled away must not stand in for one below the partition that is not updated.
    let is_complete = is_rolling(set)
        && members.surplus().next().is_none()
        && [ready_replicas, updated_replicas] == [members::size(set); 2];
    let current = if is_complete { &history.latest } else { current };
    let current_replicas = if history.is_latest(current) {
        updated_replicas
    } else {
        count(&|pod| !pod.metadata.is_deleting() && stamp_of(pod) == current)
    };
    StatefulSetStatus {
        observed_generation: set.metadata.generation,
        replicas,
        ready_replicas,
        available_replicas: count(&|pod| members.is_available(pod)),
        current_replicas,
        updated_replicas,
        current_revision: current.into(),
        update_revision: history.latest.clone(),
        collision_count: Some(set.status.collision_count.unwrap_or(0)),
        conditions: set.status.conditions.clone(),
    }
}
