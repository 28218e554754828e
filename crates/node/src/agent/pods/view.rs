//! What is known of a pod's containers: the runtime's records, and the last status for those that it has lost.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use setpoint_api::core::v1::{ContainerState, ContainerStatus, Pod, PodStatus, ResourceRequirements};
use setpoint_api::{MicroTime, json};
use setpoint_runtime::{Container, Description, PodState, Sandbox, State};

use super::member::{Member, Role};
use super::memory::{BackOff, Memory, Now, SLOW};

/// After a run this long, the back-off starts over.
const HEALTHY_RUN: Duration = Duration::from_secs(600);
/// What is said of a container whose end nobody saw.
pub(super) const UNKNOWN: (i32, &str) = (137, "ContainerStatusUnknown");

const IMAGE_NOTE: &str = "image";
const STREAK_NOTE: &str = "streak";
const RESOURCES_NOTE: &str = "resources";

/// What the runtime keeps with a container, so that an agent that starts again knows it too.
pub(super) fn notes(member: &Member, streak: u32) -> BTreeMap<String, String> {
    let resources = String::from_utf8_lossy(&json::to_vec(&member.spec.resources)).into_owned();
    let notes =
        [(IMAGE_NOTE, member.spec.image.clone()), (STREAK_NOTE, streak.to_string()), (RESOURCES_NOTE, resources)];
    notes.map(|(name, value)| (name.to_owned(), value)).into()
}

/// One run of a container.
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    /// The runtime's ID. Like `sandbox`, it is empty if the runtime has lost the run.
    pub(super) id: String,
    pub(super) sandbox: String,
    /// The ID with the runtime's name.
    pub(super) status_id: String,
    pub(super) attempt: u32,
    pub(super) image: String,
    pub(super) image_id: String,
    /// How many short runs in a row came before it.
    pub(super) streak: u32,
    pub(super) resources: ResourceRequirements,
    pub(super) started: MicroTime,
    pub(super) end: Option<End>,
}

#[derive(Clone, Debug)]
pub(super) struct End {
    pub(super) code: i32,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) at: MicroTime,
}

/// One container of the pod, and its newest two runs.
pub(super) struct Life {
    pub(super) member: Arc<Member>,
    pub(super) last: Option<Run>,
    pub(super) before: Option<Run>,
}

/// What a view is made from.
pub(super) struct Sources<'a> {
    /// With the resources that the node has granted.
    pub(super) pod: &'a Pod,
    pub(super) members: &'a [Arc<Member>],
    pub(super) state: &'a PodState,
    /// The newest status.
    pub(super) reported: &'a PodStatus,
    /// What containers have been resized to since that status, by ID.
    pub(super) resized: &'a BTreeMap<String, ResourceRequirements>,
    /// The name and attempt of the container that is being started. It does not count until its hook has ended.
    pub(super) starting: Option<(&'a str, u32)>,
    pub(super) runtime: &'a Description,
    pub(super) node_addresses: &'a [IpAddr],
    pub(super) longest_back_off: Duration,
}

pub(super) struct View<'a> {
    pub(super) pod: &'a Pod,
    pub(super) state: &'a PodState,
    pub(super) reported: &'a PodStatus,
    pub(super) runtime: &'a Description,
    pub(super) node_addresses: &'a [IpAddr],
    /// In the order in which they start.
    pub(super) lives: Vec<Life>,
    back_off: BackOff,
}

impl<'a> View<'a> {
    pub(super) fn new(sources: &Sources<'a>, now: MicroTime) -> Self {
        let &Sources { pod, state, reported, runtime, node_addresses, longest_back_off, .. } = sources;
        let lives = sources.members.iter().map(|member| Life::of(member, sources, now)).collect();
        Self {
            pod,
            state,
            reported,
            runtime,
            node_addresses,
            lives,
            back_off: BackOff { longest: longest_back_off, ..SLOW },
        }
    }

    /// The sandbox in which containers can start.
    pub(super) fn sandbox(&self) -> Option<&'a Sandbox> {
        self.state.sandboxes.first().filter(|sandbox| sandbox.ready)
    }

    /// The pod's addresses, with that of the node's first family first. Empty if it has none now.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        if self.pod.spec.host_network {
            return self.node_addresses.to_vec();
        }
        let mut addresses = self.sandbox().map(|sandbox| sandbox.addresses.clone()).unwrap_or_default();
        addresses.sort_by_key(|address| Some(address.is_ipv4()) != self.node_addresses.first().map(IpAddr::is_ipv4));
        addresses.dedup_by_key(|address| address.is_ipv4());
        addresses
    }

    pub(super) fn with_role(&self, role: Role) -> impl Iterator<Item = &Life> + Clone {
        self.lives.iter().filter(move |life| life.member.role == role)
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (&Arc<Member>, &Run)> {
        self.lives.iter().filter_map(|life| Some((&life.member, life.running()?)))
    }

    /// Whether a container has ended, and is to be started again.
    pub(super) fn will_restart(&self, life: &Life, memory: &Memory) -> bool {
        let Some((run, end)) = life.ended() else { return false };
        let is_replaced = memory.replaced.contains(&run.id) || self.reported_wait(life).is_some();
        memory.ending.is_none() && (life.member.restarts_after(end.code, self.pod) || is_replaced)
    }

    /// The state in the newest status, if that has the container waiting for the run after its last.
    pub(super) fn reported_wait(&self, life: &Life) -> Option<&'a ContainerState> {
        let (status, run) = (life.member.status_in(self.reported)?, life.last.as_ref()?);
        (status.state.waiting.is_some() && status.container_id == run.status_id).then_some(&status.state)
    }

    /// The back-off that an ended container is in, if any.
    pub(super) fn backing_off(&self, life: &Life, now: &Now) -> Option<Duration> {
        let wait = self.back_off.delay(life.next_streak().checked_sub(2)?);
        (!now.has_passed(wait, life.ended()?.1.at)).then_some(wait)
    }

    /// Whether the pod's containers have done all that they will.
    pub(super) fn has_run_its_course(&self, memory: &Memory) -> bool {
        let is_done = |life: &Life| life.ended().is_some() && !self.will_restart(life, memory);
        // A new sandbox would run the init containers a second time.
        let is_stranded = self.pod.spec.restart_policy == "Never"
            && self.sandbox().is_none()
            && self.lives.iter().any(|life| life.last.is_some());
        is_stranded
            || self.with_role(Role::Main).all(is_done)
            || self.with_role(Role::Init).any(|life| is_done(life) && !life.has_succeeded())
    }

    /// The first of `spec.initContainers` that holds the others up in the present sandbox.
    pub(super) fn initializing(&self, memory: &Memory) -> Option<usize> {
        let is_here =
            |life: &Life| life.last.as_ref().zip(self.sandbox()).is_some_and(|(run, it)| run.sandbox == it.id);
        // Whatever has run here shows that all before it were passed.
        let reached = self.lives.iter().rposition(|life| life.member.role != Role::Ephemeral && is_here(life));
        (self.lives.iter().enumerate().skip(reached.unwrap_or(0)))
            .find(|(_, life)| match life.member.role {
                Role::Init => !(is_here(life) && life.has_succeeded()),
                Role::Sidecar => !(is_here(life) && life.has_started(memory)),
                Role::Main | Role::Ephemeral => false,
            })
            .map(|(index, _)| index)
    }
}

impl Life {
    fn of(member: &Arc<Member>, sources: &Sources, now: MicroTime) -> Self {
        let status = member.status_in(sources.reported);
        let mut runs = BTreeMap::new();
        runs.extend(status.into_iter().flat_map(|status| remembered(status, now)).map(|run| (run.attempt, run)));
        let held = sources.state.containers.iter().rev().filter(|container| container.name == member.name());
        let held = held.filter(|container| sources.starting != Some((member.name(), container.attempt)));
        runs.extend(held.filter_map(|container| recorded(container, member, sources)).map(|run| (run.attempt, run)));
        let mut runs = runs.into_values().rev();
        Self { member: Arc::clone(member), last: runs.next(), before: runs.next().filter(|run| run.end.is_some()) }
    }

    pub(super) fn running(&self) -> Option<&Run> {
        self.last.as_ref().filter(|run| run.end.is_none())
    }

    pub(super) fn ended(&self) -> Option<(&Run, &End)> {
        self.last.as_ref().and_then(|run| Some((run, run.end.as_ref()?)))
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.ended().is_some_and(|(_, end)| end.code == 0)
    }

    /// Whether it runs, and has passed its startup probe.
    pub(super) fn has_started(&self, memory: &Memory) -> bool {
        self.running().and_then(|run| memory.health.get(&run.id)).is_some_and(|health| health.has_started)
    }

    pub(super) fn next_attempt(&self) -> u32 {
        self.last.as_ref().map_or(0, |run| run.attempt.saturating_add(1))
    }

    /// How many short runs in a row come before the next one. A changed container starts afresh.
    pub(super) fn next_streak(&self) -> u32 {
        let Some((run, end)) = self.ended() else { return 0 };
        let spec = &self.member.spec;
        if run.image != spec.image || run.resources != spec.resources {
            0
        } else if end.at.since(run.started) >= HEALTHY_RUN || (self.member.role == Role::Init && end.code == 0) {
            1
        } else {
            run.streak.saturating_add(1)
        }
    }
}

pub(super) fn micro(time: SystemTime) -> MicroTime {
    let epoch = MicroTime::from_unix_micros(0).unwrap_or_default();
    epoch + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// `None` for a container that was never started.
fn recorded(container: &Container, member: &Member, sources: &Sources) -> Option<Run> {
    let (started, end) = match &container.state {
        State::Created => return None,
        State::Running { since } => (*since, None),
        State::Exited(exit) => {
            // A program that could not be started has no times of its own.
            let started = exit.started.max(container.created);
            let (reason, message, at) = (exit.reason.clone(), exit.message.clone(), micro(exit.finished.max(started)));
            (started, Some(End { code: exit.code, reason, message, at }))
        }
    };
    let status_id = format!("{}://{}", sources.runtime.name, container.id);
    let note = |name| container.notes.get(name);
    let status = member.status_in(sources.reported).filter(|status| status.container_id == status_id);
    let resources = (sources.resized.get(&container.id).or_else(|| status?.resources.as_deref()).cloned())
        .or_else(|| json::from_slice(note(RESOURCES_NOTE)?.as_bytes()).ok());
    Some(Run {
        id: container.id.clone(),
        sandbox: container.sandbox.clone(),
        status_id,
        attempt: container.attempt,
        image: note(IMAGE_NOTE).unwrap_or(&member.spec.image).clone(),
        image_id: if container.image_digest.is_empty() { &container.image } else { &container.image_digest }.clone(),
        streak: note(STREAK_NOTE).and_then(|streak| streak.parse().ok()).unwrap_or(0),
        resources: resources.unwrap_or_else(|| member.spec.resources.clone()),
        started: micro(started),
        end,
    })
}

/// The runs that a status tells of, as they are if the runtime no longer has them.
fn remembered(status: &ContainerStatus, now: MicroTime) -> impl Iterator<Item = Run> {
    let run = |state: &ContainerState| {
        let (status_id, started, end) = if let Some(running) = &state.running {
            let message = "The container runtime no longer has this container".into();
            let end = End { code: UNKNOWN.0, reason: UNKNOWN.1.into(), message, at: now };
            (&status.container_id, running.started_at, end)
        } else {
            let ended = state.terminated.as_deref()?;
            let (reason, message) = (ended.reason.clone(), ended.message.clone());
            let end = End { code: ended.exit_code, reason, message, at: ended.finished_at.into() };
            (&ended.container_id, ended.started_at, end)
        };
        Some(Run {
            status_id: status_id.clone(),
            image: status.image.clone(),
            image_id: status.image_id.clone(),
            resources: status.resources.as_deref().cloned().unwrap_or_default(),
            started: started.into(),
            end: Some(end),
            ..Run::default()
        })
    };
    let attempts = (0..=status.restart_count.max(0).unsigned_abs()).rev();
    let runs = [run(&status.state), run(&status.last_state)].into_iter().flatten();
    runs.zip(attempts).map(|(run, attempt)| Run { attempt, ..run })
}
