//! Which pods go first when a set has too many.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use setpoint_api::core::v1::{ContainerStatus, Pod};
use setpoint_api::{MicroTime, Time};

use crate::pods::{MinReady, is_live, ready_since};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// What a pod is worth. The first field that differs decides, and the lesser pod goes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Worth<'a> {
    has_node: bool,
    phase: u8,
    is_ready: bool,
    deletion_cost: i32,
    /// Upstream lacks this step, and so can take a rollout with `minReadySeconds` past `maxUnavailable`.
    is_available: bool,
    relatives_on_node: Reverse<usize>,
    ready_for: Option<u32>,
    restarts: Reverse<i32>,
    sidecar_restarts: Reverse<i32>,
    age: Option<u32>,
    /// As good as random, so that pods of about the same age go evenly from all zones.
    uid: &'a str,
}

pub(crate) fn least_valuable_first(pods: &mut [&Pod], min_ready: MinReady, relatives: &[Arc<Pod>], now: MicroTime) {
    let mut crowds = HashMap::<&str, usize>::new();
    for relative in relatives.iter().filter(|relative| is_live(relative)) {
        *crowds.entry(&relative.spec.node_name).or_default() += 1;
    }
    pods.sort_by_cached_key(|&pod| Worth {
        has_node: !pod.spec.node_name.is_empty(),
        phase: match pod.status.phase.as_str() {
            "Running" => 2,
            "Unknown" => 1,
            _ => 0,
        },
        is_ready: pod.is_ready(),
        deletion_cost: pod.metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
        is_available: min_ready.is_available(pod, now),
        relatives_on_node: Reverse(crowds.get(pod.spec.node_name.as_str()).copied().unwrap_or(0)),
        ready_for: ready_since(pod).and_then(|since| magnitude(since, now)),
        restarts: Reverse(most_restarts(&pod.status.container_statuses)),
        sidecar_restarts: Reverse(most_restarts(sidecars(pod))),
        age: magnitude(pod.metadata.creation_timestamp, now),
        uid: &pod.metadata.uid,
    });
}

/// The time since `then`, to within a factor of two.
fn magnitude(then: Time, now: MicroTime) -> Option<u32> {
    if then.is_unset() { None } else { now.since(then).as_nanos().checked_ilog2() }
}

fn most_restarts<'a>(containers: impl IntoIterator<Item = &'a ContainerStatus>) -> i32 {
    containers.into_iter().map(|container| container.restart_count).max().unwrap_or(0)
}

fn sidecars(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let is_sidecar = |name: &str| pod.spec.init_containers.iter().any(|init| init.name == name && init.is_sidecar());
    pod.status.init_container_statuses.iter().filter(move |status| is_sidecar(&status.name))
}
