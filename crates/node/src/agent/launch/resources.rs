//! What a pod and its containers may use, and who is killed first when memory runs out.

use setpoint_api::core::v1::{Container, Pod, ResourceRequirements};
use setpoint_api::{Map, Quantity};
use setpoint_runtime::{Qos, Resources};

/// The score of what must not be killed. Only the node's own programs are lower.
const GUARDED: i32 = -997;
const UNGUARDED: i32 = 1000;

/// The class that the API server gave the pod.
pub(in crate::agent) fn qos(pod: &Pod) -> Qos {
    match pod.status.qos_class.as_str() {
        "Guaranteed" => Qos::Guaranteed,
        "Burstable" => Qos::Burstable,
        _ => Qos::BestEffort,
    }
}

/// A container with no limit of its own has the pod's.
pub(in crate::agent) fn of_container(pod: &Pod, container: &Container) -> Resources {
    let own = &container.resources;
    let limit =
        |resource| amount(&own.limits, resource).or_else(|| amount(&pod.spec.resources.as_ref()?.limits, resource));
    let request = if own.requests.contains_key("cpu") { amount(&own.requests, "cpu") } else { limit("cpu") };
    Resources {
        cpu_request_millis: request.unwrap_or(0),
        cpu_limit_millis: limit("cpu"),
        memory_limit_bytes: limit("memory"),
    }
}

/// The pod has a limit if it names one, or if each of its containers has one. Overhead comes on top.
pub(in crate::agent) fn of_pod(pod: &Pod) -> Resources {
    let (spec, whole) = (&pod.spec, pod.spec.resources.as_deref());
    let with_overhead =
        |amount: u64, resource| amount.saturating_add(self::amount(&spec.overhead, resource).unwrap_or(0));
    let limit = |resource| {
        let of = |resources: &ResourceRequirements| amount(&resources.limits, resource);
        whole.and_then(of).or_else(|| peak(pod, of)).map(|limit| with_overhead(limit, resource))
    };
    let request = whole.and_then(|whole| amount(&whole.requests, "cpu")).unwrap_or_else(|| requested(pod, "cpu"));
    Resources {
        cpu_request_millis: with_overhead(request, "cpu"),
        cpu_limit_millis: limit("cpu"),
        memory_limit_bytes: limit("memory"),
    }
}

/// The more of the node's `memory` a container has asked for, the later it is killed.
pub(super) fn oom_score_adj(pod: &Pod, container: &Container, memory: u64) -> i32 {
    match qos(pod) {
        _ if pod.spec.priority_class_name == "system-node-critical" => return GUARDED,
        Qos::Guaranteed => return GUARDED,
        Qos::BestEffort => return UNGUARDED,
        Qos::Burstable => {}
    }
    let (spec, asked) = (&pod.spec, |it: &Container| amount(&it.resources.requests, "memory").unwrap_or(0));
    // A sidecar is killed no sooner than the containers that it serves.
    let served = spec.containers().iter().map(asked).min().filter(|_| container.is_sidecar());
    let whole = spec.resources.as_ref().and_then(|whole| amount(&whole.requests, "memory")).unwrap_or(0);
    let count = (spec.containers().len() + spec.init_containers.len()).max(1) as u64;
    let spare = whole.saturating_sub(requested(pod, "memory")) / count;
    let request = asked(container).max(served.unwrap_or(0)).saturating_add(spare);
    let thousandths = i32::try_from(u128::from(request) * 1000 / u128::from(memory.max(1))).unwrap_or(i32::MAX);
    (UNGUARDED - thousandths).clamp(UNGUARDED + GUARDED, UNGUARDED - 1)
}

fn requested(pod: &Pod, resource: &str) -> u64 {
    peak(pod, |resources| amount(&resources.requests, resource).or(Some(0))).unwrap_or(0)
}

/// The most that the containers have at one time; `None` if one of them has no amount.
fn peak(pod: &Pod, of: impl Fn(&ResourceRequirements) -> Option<u64>) -> Option<u64> {
    let (mut running, mut peak) = (0_u64, 0);
    for container in &pod.spec.init_containers {
        let with_it = running.saturating_add(of(&container.resources)?);
        peak = peak.max(with_it);
        if container.is_sidecar() {
            running = with_it;
        }
    }
    for container in pod.spec.containers() {
        running = running.saturating_add(of(&container.resources)?);
    }
    Some(peak.max(running))
}

/// In thousandths for processors, and whole units for all else. Zero counts as absent.
fn amount(list: &Map<Quantity>, resource: &str) -> Option<u64> {
    let quantity = list.get(resource)?;
    u64::try_from(if resource == "cpu" { quantity.millis() } else { quantity.units() }).ok().filter(|it| *it > 0)
}
