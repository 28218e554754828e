//! What the runtime reports, in the agent's terms.

use std::time::{Duration, SystemTime};

use setpoint_runtime::{Container, ContainerUsage, Exit, Image, PodId, Sandbox, State};

use crate::configs::{POD_NAME, POD_NAMESPACE, POD_UID};
use crate::messages::{self as cri, Map};

/// The code of a container that was lost: that of one that was killed.
const LOST: i32 = 137;

pub(crate) fn pod_of_sandbox(listed: &cri::PodSandbox) -> PodId {
    let cri::PodSandboxMetadata { name, uid, namespace, .. } = listed.metadata.clone().unwrap_or_default();
    PodId { namespace, name, uid }
}

pub(crate) fn pod_of_container(labels: &Map) -> PodId {
    let [namespace, name, uid] =
        [POD_NAMESPACE, POD_NAME, POD_UID].map(|key| labels.get(key).cloned().unwrap_or_default());
    PodId { namespace, name, uid }
}

pub(crate) fn sandbox(id: &str, status: cri::PodSandboxStatus) -> Sandbox {
    let options = status.linux.and_then(|linux| linux.namespaces?.options).unwrap_or_default();
    let network = status.network.filter(|_| options.network != cri::NODE).unwrap_or_default();
    let addresses = [network.ip].into_iter().chain(network.additional_ips.into_iter().map(|more| more.ip));
    Sandbox {
        id: id.to_owned(),
        attempt: status.metadata.unwrap_or_default().attempt,
        created: time(status.created_at),
        ready: status.state == cri::SANDBOX_READY,
        addresses: addresses.filter_map(|address| address.parse().ok()).collect(),
    }
}

/// The image's ID comes from the list, since a status has one of its names in that place.
pub(crate) fn container(listed: cri::Container, status: cri::ContainerStatus) -> Container {
    let cri::ContainerMetadata { name, attempt } = listed.metadata.unwrap_or_default();
    Container {
        id: listed.id,
        sandbox: listed.pod_sandbox_id,
        name,
        attempt,
        created: time(listed.created_at),
        image: listed.image.unwrap_or_default().image,
        image_digest: status.image_ref.clone(),
        state: state(listed.created_at, status),
        notes: listed.annotations,
    }
}

fn state(created: i64, status: cri::ContainerStatus) -> State {
    let (code, reason) = match (status.state, status.exit_code, status.reason.as_str()) {
        (cri::CONTAINER_CREATED, ..) => return State::Created,
        (cri::CONTAINER_EXITED, _, "StartError") if was_called_off(&status.message) => return State::Created,
        (cri::CONTAINER_RUNNING, ..) => return State::Running { since: time(status.started_at) },
        (cri::CONTAINER_EXITED, 0, "") => (0, "Completed"),
        (cri::CONTAINER_EXITED, code, "") => (code, "Error"),
        (cri::CONTAINER_EXITED, code, reason) => (code, reason),
        _ => (LOST, "Unknown"),
    };
    // One that never started has no time for that, and must not seem to have run since 1970.
    let finished = status.finished_at.max(status.started_at).max(created);
    let started = if status.started_at > 0 { status.started_at } else { finished };
    let (started, finished) = (time(started), time(finished));
    State::Exited(Exit { code, reason: reason.to_owned(), message: status.message, started, finished })
}

/// containerd records a start whose caller died as a failure of the container, though the program never ran.
fn was_called_off(message: &str) -> bool {
    message.starts_with("failed to create containerd task") && message.contains("context canceled")
}

/// `None` for a container that does not run.
pub(crate) fn usage(stats: cri::ContainerStats) -> Option<ContainerUsage> {
    let attributes = stats.attributes?;
    Some(ContainerUsage {
        id: attributes.id,
        pod: pod_of_container(&attributes.labels).uid,
        name: attributes.metadata?.name,
        cpu_nanos: stats.cpu?.usage_core_nano_seconds?.value,
        working_set_bytes: stats.memory.and_then(|memory| memory.working_set_bytes).unwrap_or_default().value,
    })
}

pub(crate) fn image(image: cri::Image) -> Image {
    Image {
        id: image.id,
        tags: image.repo_tags,
        digests: image.repo_digests,
        bytes: image.size,
        user: image.uid.map_or(image.username, |uid| uid.value.to_string()),
        pinned: image.pinned,
    }
}

/// Why the runtime's condition of this type does not hold, if so.
pub(crate) fn trouble(status: &cri::StatusResponse, kind: &str) -> Option<String> {
    match status.status.iter().flat_map(|status| &status.conditions).find(|condition| condition.r#type == kind) {
        Some(condition) if condition.status => None,
        Some(cri::RuntimeCondition { reason, message, .. }) => Some(format!("{reason}: {message}")),
        None => Some(format!("the runtime does not report {kind}")),
    }
}

/// One field of the JSON that a verbose status holds under `key`. Its form is each runtime's own.
pub(crate) fn detail(info: &Map, key: &str, field: &str) -> Option<serde_json::Value> {
    serde_json::from_str::<serde_json::Value>(info.get(key)?).ok()?.get_mut(field).map(serde_json::Value::take)
}

fn time(nanos: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.try_into().unwrap_or(0))
}
