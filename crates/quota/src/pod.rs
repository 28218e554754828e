//! What a pod uses.

use setpoint_api::core::v1::{Container, ContainerStatus, Pod, ResourceRequirements};
use setpoint_api::{Map, Quantity, Time};

use crate::{add, raise};

/// What a quota can limit in requests and in limits. Its bare name stands for the requests.
const OVERCOMMITTED: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// What each container must state where a quota limits it.
const COMPULSORY: [&str; 2] = ["cpu", "memory"];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Side {
    fn of(self, resources: &ResourceRequirements) -> &Map<Quantity> {
        if self == Self::Requests { &resources.requests } else { &resources.limits }
    }

    /// What a quota calls this side of a container's `resource`.
    fn names(self, resource: &str) -> Vec<String> {
        let is_overcommitted = OVERCOMMITTED.contains(&resource);
        match self {
            Self::Limits if is_overcommitted => vec![format!("limits.{resource}")],
            Self::Requests if is_overcommitted || is_huge_pages(resource) => {
                vec![resource.into(), format!("requests.{resource}")]
            }
            Self::Requests if is_extended(resource) => vec![format!("requests.{resource}")],
            _ => Vec::new(),
        }
    }
}

/// Whether pods are what uses a quota's `name`.
pub(crate) fn uses(name: &str) -> bool {
    let (side, resource) = match name.split_once('.') {
        Some(("limits", resource)) => (Side::Limits, resource),
        Some(("requests", resource)) => (Side::Requests, resource),
        _ => (Side::Requests, name),
    };
    name == "pods" || side.names(resource).iter().any(|known| known == name)
}

/// The last second in which a deleted pod counts as running. A pod on a lost node must not hold its share for ever.
pub fn counted_until(pod: &Pod) -> Option<Time> {
    Some(pod.metadata.deletion_timestamp?.plus_seconds(pod.metadata.deletion_grace_period_seconds?))
}

/// For each name that a quota makes containers state, the containers that do not.
pub fn unspecified(pod: &Pod) -> Map<Vec<String>> {
    let mut missing = Map::<Vec<String>>::new();
    let mut own = pod.spec.resources.iter().flat_map(|own| own.requests.keys().chain(own.limits.keys()));
    if own.any(|resource| is_of_whole_pod(resource)) {
        return missing;
    }
    for container in pod.spec.containers().iter().chain(&pod.spec.init_containers) {
        for side in [Side::Requests, Side::Limits] {
            let absent = COMPULSORY.iter().filter(|resource| !side.of(&container.resources).contains_key(resource));
            for name in absent.flat_map(|resource| side.names(resource)) {
                missing.entry(name).or_default().push(container.name.clone());
            }
        }
    }
    missing
}

pub(crate) fn amounts(pod: &Pod, now: Time) -> Map<Quantity> {
    if pod.is_finished() || counted_until(pod).is_some_and(|last| now > last) {
        return Map::new();
    }
    let mut amounts = Map::from([("pods".into(), Quantity::from_units(1))]);
    for side in [Side::Requests, Side::Limits] {
        for (resource, amount) in total(pod, side) {
            amounts.extend(side.names(&resource).into_iter().map(|name| (name, amount)));
        }
    }
    amounts
}

/// The most that the pod takes at any one time.
fn total(pod: &Pod, side: Side) -> Map<Quantity> {
    let (mut total, mut sidecars, mut peak) = (Map::new(), Map::new(), Map::new());
    for container in pod.spec.containers() {
        add(&mut total, &held(pod, container, &pod.status.container_statuses, side));
    }
    // Init containers run one by one, each beside the sidecars that started before it.
    for container in &pod.spec.init_containers {
        if container.is_sidecar() {
            add(&mut sidecars, &held(pod, container, &pod.status.init_container_statuses, side));
        } else {
            let mut step = side.of(&container.resources).clone();
            add(&mut step, &sidecars);
            raise(&mut peak, &step);
        }
    }
    add(&mut total, &sidecars);
    raise(&mut total, &peak);
    let own = pod.spec.resources.iter().flat_map(|own| side.of(own));
    total.extend(own.filter(|(resource, _)| is_of_whole_pod(resource)).map(|(name, amount)| (name.clone(), *amount)));
    let mut overhead = pod.spec.overhead.clone();
    // No limit, with overhead on top, is still no limit.
    overhead.retain(|resource, _| side == Side::Requests || total.get(resource).is_some_and(|limit| !limit.is_zero()));
    add(&mut total, &overhead);
    total
}

/// A container that is being resized holds the larger of what it has and what it may yet get.
fn held(pod: &Pod, container: &Container, statuses: &[ContainerStatus], side: Side) -> Map<Quantity> {
    let wanted = side.of(&container.resources);
    let status = statuses.iter().find(|status| status.name == container.name);
    let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_deref()?))) else {
        return wanted.clone();
    };
    let is_refused = pod.status.condition("PodResizePending").is_some_and(|pending| pending.reason == "Infeasible");
    let mut held = if is_refused { Map::new() } else { wanted.clone() };
    raise(&mut held, side.of(actual));
    if side == Side::Requests {
        raise(&mut held, &status.allocated_resources);
    }
    held
}

fn is_of_whole_pod(resource: &str) -> bool {
    COMPULSORY.contains(&resource) || is_huge_pages(resource)
}

fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}
