//! Images, crashes and probes.

use setpoint_api::Time;
use setpoint_api::core::v1::{Container, ContainerStatus, Pod, Secret};

use super::super::world::World;
use super::super::{Cause, Finding};
use super::pods::impersonal;
use super::{references, some, status};

/// A container that is not ready is given this many seconds, beyond its probe's own delay.
const WARMING_UP: u64 = 5;

/// Init containers first.
fn each(pod: &Pod) -> impl Iterator<Item = (&Container, &ContainerStatus)> {
    let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    statuses.filter_map(|status| {
        let mut specs = pod.spec.init_containers.iter().chain(pod.spec.containers());
        Some((specs.find(|spec| spec.name == status.name)?, status))
    })
}

/// Whether its node has yet to make one of its containers.
pub(super) fn is_waiting(pod: &Pod) -> bool {
    pod.status.phase == "Pending" || each(pod).any(|(_, status)| status.state.waiting.is_some())
}

/// What keeps its containers from running.
pub(super) fn troubles(world: &World, pod: &Pod, since: Time) -> Option<Vec<Finding>> {
    let causes = each(pod).filter(|(_, status)| !status.ready).filter_map(|(spec, it)| trouble(world, pod, spec, it));
    some(causes.flat_map(|cause| cause.since(since)).collect()).or_else(|| {
        let reasons =
            ["FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady"];
        let is_unmade = pod.status.phase == "Pending" && each(pod).all(|(_, status)| status.state.waiting.is_some());
        let event = is_unmade.then(|| world.warning(&pod.metadata, |it| reasons.contains(&&*it.reason)))??;
        Some(Cause::CannotStart { message: impersonal(&event.message, pod) }.since(since))
    })
}

fn trouble(world: &World, pod: &Pod, spec: &Container, status: &ContainerStatus) -> Option<Cause> {
    match status.state.waiting.as_ref().map(|waiting| (waiting.reason.as_str(), &waiting.message)) {
        Some(("ContainerCreating" | "PodInitializing" | "", _)) => None,
        Some((reason, message)) if reason.contains("Image") || reason == "RegistryUnavailable" => {
            Some(unpulled(world, pod, spec, message))
        }
        Some(("CrashLoopBackOff", _)) | None => crash(world, pod, spec, status),
        Some((_, message)) => Some(Cause::CannotStart { message: impersonal(message, pod) }),
    }
}

fn unpulled(world: &World, pod: &Pod, spec: &Container, message: &str) -> Cause {
    let namespace = &pod.metadata.namespace;
    if let Some(secret) = pod.spec.image_pull_secrets.iter().find(|it| world.lacks::<Secret>(namespace, &it.name)) {
        return references::missing::<Secret>(world, namespace, &secret.name);
    }
    // Between tries, the status may say only that it waits.
    let event =
        world.warning(&pod.metadata, |it| it.message.starts_with("Failed to pull") && it.message.contains(&spec.image));
    let message =
        event.map_or(message, |event| event.message.split_once("\": ").map_or(&event.message, |(_, why)| why));
    Cause::ImageUnavailable { image: spec.image.clone(), message: impersonal(message, pod) }
}

fn crash(world: &World, pod: &Pod, spec: &Container, status: &ContainerStatus) -> Option<Cause> {
    let (ended, container) =
        (status.state.terminated.as_ref().or(status.last_state.terminated.as_ref())?, spec.name.clone());
    let is_long_ago = status.state.running.as_ref().is_some_and(|it| status::is_overdue(world, it.started_at));
    let is_done = ended.exit_code == 0 && status.state.waiting.is_none();
    if is_long_ago || is_done {
        return None;
    }
    if ended.reason == "OOMKilled" {
        return Some(Cause::OutOfMemory {
            container,
            limit: spec.resources.limits.get("memory").map(ToString::to_string),
        });
    }
    let killer = ["Liveness", "Startup"].into_iter().find_map(|probe| failed_probe(world, pod, spec, probe));
    // A container that is told to stop ends in one of these ways.
    killer.filter(|_| [0, 137, 143].contains(&ended.exit_code)).or_else(|| {
        let (exit_code, is_restarted) = (ended.exit_code, pod.spec.restart_policy != "Never");
        Some(Cause::Crashing { container, exit_code, is_restarted, message: impersonal(&ended.message, pod) })
    })
}

fn failed_probe(world: &World, pod: &Pod, spec: &Container, probe: &str) -> Option<Cause> {
    let place = format!("{{{}}}", spec.name);
    let event = world.warning(&pod.metadata, |it| {
        let path = &it.involved_object.field_path;
        it.reason == "Unhealthy" && it.message.starts_with(probe) && (path.is_empty() || path.ends_with(&place))
    })?;
    let message = impersonal(event.message.split_once(": ").map_or("", |(_, why)| why), pod);
    Some(Cause::ProbeFailing { container: spec.name.clone(), probe: probe.to_lowercase(), message })
}

/// Containers that run, and are not ready.
pub(super) fn unready(world: &World, pod: &Pod, since: Time) -> Option<Vec<Finding>> {
    let causes = each(pod).filter(|(_, status)| !status.ready).filter_map(|(spec, status)| {
        let (started, container) = (status.state.running.as_ref()?.started_at, spec.name.clone());
        if !spec.is_sidecar() && pod.spec.init_containers.iter().any(|init| init.name == container) {
            return status::is_overdue(world, started).then_some(Cause::InitRunning { container });
        }
        let probes = [&spec.startup_probe, &spec.readiness_probe].into_iter().flatten();
        let delay =
            probes.map(|it| it.initial_delay_seconds.saturating_add(it.period_seconds)).max().unwrap_or_default();
        let is_late = world.now.since(started).as_secs() >= WARMING_UP + u64::from(delay.unsigned_abs());
        let probe = if status.started == Some(false) { "Startup" } else { "Readiness" };
        failed_probe(world, pod, spec, probe)
            .or_else(|| (is_late || delay == 0).then_some(Cause::NotReady { container }))
    });
    some(causes.flat_map(|cause| cause.since(since)).collect())
}
