//! A pod's status, as a function of what is known of it. No I/O, and no clock.

use std::time::Duration;

use setpoint_api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, HostIP,
    Pod, PodIP, PodStatus, VolumeMount, VolumeMountStatus,
};
use setpoint_reconcile::Note;
use setpoint_runtime::Description;

use super::conditions;
use super::member::Role;
use super::memory::{Failure, Memory, Now, Task, Verdict};
use super::resize::Pending;
use super::slot::Stage;
use super::view::{Life, Run, UNKNOWN, View};

const CREATING: &str = "ContainerCreating";
const CRASH_LOOP: &str = "CrashLoopBackOff";
const PULL_BACK_OFF: &str = "ImagePullBackOff";
/// For how long a failed pull shows as such, before it shows as a back-off.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(5);

/// The status of a pod that was admitted, or that ended before it could be.
pub(super) fn of(view: &View, memory: &Memory, resize: Option<&Pending>, now: &Now) -> PodStatus {
    let pod = view.pod;
    let mut status = view.reported.clone();
    status.observed_generation = pod.metadata.generation;
    status.start_time.get_or_insert(now.wall.into());
    status.host_ips = view.node_addresses.iter().map(|ip| HostIP { ip: ip.to_string() }).collect();
    status.host_ip = status.host_ips.first().map(|first| first.ip.clone()).unwrap_or_default();
    let addresses = view.addresses();
    // A pod that has ended goes on showing the addresses that it had.
    if !addresses.is_empty() || memory.ending.is_none() {
        status.pod_ips = addresses.iter().map(|ip| PodIP { ip: ip.to_string() }).collect();
        status.pod_ip = status.pod_ips.first().map(|first| first.ip.clone()).unwrap_or_default();
    }

    let is_initialized = is_initialized(view, memory);
    let listed = |wanted: fn(Role) -> bool| {
        let lives = view.lives.iter().filter(|life| wanted(life.member.role));
        lives.map(|life| container(life, view, memory, is_initialized, now)).collect::<Vec<_>>()
    };
    status.init_container_statuses = listed(|role| matches!(role, Role::Init | Role::Sidecar));
    status.container_statuses = listed(|role| role == Role::Main);
    status.ephemeral_container_statuses = listed(|role| role == Role::Ephemeral);
    for by_name in [&mut status.container_statuses, &mut status.ephemeral_container_statuses] {
        by_name.sort_by(|one, other| one.name.cmp(&other.name));
    }

    let verdict = memory.ending.as_ref().and_then(|ending| ending.verdict.as_ref());
    let verdict = verdict.filter(|_| memory.stage != Stage::Live);
    status.phase = phase(view, memory, verdict).into();
    // While the pod lives, this drops what a controller wrote when the node was out of touch.
    (status.reason, status.message) = verdict.map(|it| (it.reason.clone(), it.message.clone())).unwrap_or_default();
    conditions::set(&mut status, view, memory, &conditions::Facts { is_initialized, resize, verdict }, now);
    status
}

/// The status of a pod that the node will not run.
pub(super) fn rejected(mut status: PodStatus, generation: i64, verdict: &Verdict, now: &Now) -> PodStatus {
    status.observed_generation = generation;
    status.start_time.get_or_insert(now.wall.into());
    (status.phase, status.reason) = ("Failed".into(), verdict.reason.clone());
    status.message = format!("Pod was rejected: {}", verdict.message);
    status
}

/// Once it holds, it holds for good, even while a new sandbox runs the init containers again.
fn is_initialized(view: &View, memory: &Memory) -> bool {
    view.reported.holds("Initialized")
        || view.with_role(Role::Main).any(|life| life.last.is_some())
        || view.initializing(memory).is_none()
}

/// A final phase frees the pod's room and ports in the scheduler's eyes, so it waits until they are free.
fn phase(view: &View, memory: &Memory, verdict: Option<&Verdict>) -> &'static str {
    let mut mains = view.with_role(Role::Main);
    if memory.stage == Stage::Live {
        if mains.all(|life| life.last.is_some()) { "Running" } else { "Pending" }
    } else if verdict.is_none() && mains.all(Life::has_succeeded) {
        "Succeeded"
    } else {
        "Failed"
    }
}

fn container(life: &Life, view: &View, memory: &Memory, is_initialized: bool, now: &Now) -> ContainerStatus {
    let member = &life.member;
    let (last, running) = (life.last.as_ref(), life.running());
    let (state, last_state) = match (waiting(life, view, memory, now), last) {
        (Some(waiting), _) => (waiting, last.map(state_of)),
        (None, Some(run)) => (state_of(run), life.before.as_ref().map(state_of)),
        (None, None) if memory.stage != Stage::Live && is_initialized && member.role == Role::Main => {
            (never_ran(), None)
        }
        (None, None) if view.pod.spec.init_containers.is_empty() => (waits(CREATING, String::new()), None),
        (None, None) => (waits("PodInitializing", String::new()), None),
    };
    let health = running.and_then(|run| memory.health.get(&run.id));
    let resources = running.filter(|_| member.is_lasting()).map_or(&member.spec.resources, |run| &run.resources);
    let is_replaced_soon = state.waiting.is_some() && last.is_some_and(|run| run.image != member.spec.image);
    ContainerStatus {
        name: member.name().into(),
        state,
        last_state: last_state.unwrap_or_default(),
        ready: match member.role {
            Role::Init => life.has_succeeded(),
            Role::Sidecar | Role::Main => health.is_some_and(|health| health.has_started && health.is_ready),
            Role::Ephemeral => false,
        },
        started: (member.role != Role::Ephemeral).then(|| life.has_started(memory)),
        restart_count: last.map_or(0, |run| run.attempt.try_into().unwrap_or(i32::MAX)),
        image: last.filter(|_| !is_replaced_soon).map_or(&member.spec.image, |run| &run.image).clone(),
        image_id: last.map(|run| run.image_id.clone()).unwrap_or_default(),
        container_id: last.map(|run| run.status_id.clone()).unwrap_or_default(),
        allocated_resources: member.spec.resources.requests.clone(),
        resources: last.map(|_| Box::new(resources.clone())),
        volume_mounts: member.spec.volume_mounts.iter().map(|it| mount(it, view.runtime)).collect(),
        ..ContainerStatus::default()
    }
}

/// What keeps a container from starting, if something has gone wrong or it is being replaced.
fn waiting(life: &Life, view: &View, memory: &Memory, now: &Now) -> Option<ContainerState> {
    if memory.stage != Stage::Live || (life.last.is_some() && !view.will_restart(life, memory)) {
        return None;
    }
    let (name, image) = (life.member.name(), &life.member.spec.image);
    if let Some(wait) = view.backing_off(life, now) {
        let (minutes, seconds) = (wait.as_secs() / 60, wait.as_secs() % 60);
        let wait = if minutes > 0 { format!("{minutes}m{seconds}s") } else { format!("{seconds}s") };
        let message = format!("back-off {wait} restarting failed container={name} pod={}", full_name(view.pod));
        return Some(waits(CRASH_LOOP, message));
    }
    if let Some(setback) = memory.setbacks.get(&Task::Start(name.into(), life.next_attempt())) {
        let Failure { reason, message, .. } = &setback.failure;
        return Some(if *reason == Failure::PULL && now.reached(setback.at + PULL_ERROR_SHOWN) {
            waits(PULL_BACK_OFF, format!("Back-off pulling image {image:?}: {message}"))
        } else {
            waits(reason, message.clone())
        });
    }
    // The API server takes an end as final unless the restart policy says otherwise, so a replaced container waits.
    let looks_final = !life.member.restarts_after(life.ended()?.1.code, view.pod);
    // From the end of a wait to the next run, nothing new is said.
    view.reported_wait(life).cloned().or_else(|| looks_final.then(|| waits(CREATING, String::new())))
}

/// The form in which tools look for a pod in a message.
fn full_name(pod: &Pod) -> String {
    format!("{}_{}({})", pod.metadata.name, pod.metadata.namespace, pod.metadata.uid)
}

fn waits(reason: &str, message: String) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: reason.into(), message };
    ContainerState { waiting: Some(Box::new(waiting)), ..ContainerState::default() }
}

fn state_of(run: &Run) -> ContainerState {
    let Some(end) = &run.end else {
        let running = ContainerStateRunning { started_at: run.started.into() };
        return ContainerState { running: Some(Box::new(running)), ..ContainerState::default() };
    };
    terminated(ContainerStateTerminated {
        exit_code: end.code,
        signal: 0,
        reason: end.reason.clone(),
        message: end.message.clone(),
        started_at: run.started.into(),
        finished_at: end.at.into(),
        container_id: run.status_id.clone(),
    })
}

fn never_ran() -> ContainerState {
    let (reason, message) = (UNKNOWN.1.into(), "The pod ended before this container started".into());
    terminated(ContainerStateTerminated { exit_code: UNKNOWN.0, reason, message, ..Default::default() })
}

fn terminated(end: ContainerStateTerminated) -> ContainerState {
    ContainerState { terminated: Some(Box::new(end)), ..ContainerState::default() }
}

fn mount(mount: &VolumeMount, runtime: &Description) -> VolumeMountStatus {
    let is_asked = matches!(mount.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible"));
    let is_recursive = is_asked && !runtime.lacks_recursive_read_only;
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        read_only: mount.read_only,
        recursive_read_only: mount.read_only.then(|| if is_recursive { "Enabled" } else { "Disabled" }.into()),
    }
}

/// The Events for what is new in `status`.
pub(super) fn news(view: &View, status: &PodStatus) -> Vec<Note> {
    let pod = view.pod;
    let mut notes = Vec::new();
    for Life { member, .. } in &view.lives {
        let wait = |status| {
            let status: &ContainerStatus = member.status_in(status)?;
            Some((status.state.waiting.as_ref()?.reason.as_str(), status.restart_count))
        };
        match wait(status).filter(|new| Some(*new) != wait(view.reported)) {
            Some((CRASH_LOOP, _)) => {
                let message =
                    format!("Back-off restarting failed container {} in pod {}", member.name(), full_name(pod));
                notes.push(member.note(pod, Note::warning, "BackOff", message));
            }
            Some((PULL_BACK_OFF, _)) => {
                let message = format!("Back-off pulling image {:?}", member.spec.image);
                notes.push(member.note(pod, Note::normal, "BackOff", message));
                notes.push(member.note(pod, Note::warning, "Failed", format!("Error: {PULL_BACK_OFF}")));
            }
            _ => {}
        }
    }
    let is_resizing = |status: &PodStatus| status.condition(conditions::RESIZING).is_some();
    if is_resizing(view.reported) && !is_resizing(status) && status.phase == "Running" {
        notes.push(Note::normal(pod, "ResizeCompleted", "Pod resize completed"));
    }
    notes
}
