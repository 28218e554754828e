//! What to do next about a pod. No I/O, and no clock.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::Pod;
use setpoint_runtime::{Sandbox, State};
use tokio::time::Instant;

use super::member::{Member, Role};
use super::memory::{Ending, Memory, Now, RETRY, Task, Verdict, seconds};
use super::probe::Fault;
use super::resize;
use super::slot::{Stage, Wanted};
use super::view::{Life, Run, View, micro};

pub(super) const DEADLINE_EXCEEDED: &str = "DeadlineExceeded";

/// Work of which a pod has one piece at a time.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Admit,
    Prepare,
    StartSandbox {
        attempt: u32,
    },
    /// Puts the sandbox's packet rules in place.
    Guard(Sandbox),
    Start(Start),
    /// Gives a running container its granted resources. `applied` is what all running ones have so far.
    Resize {
        member: Arc<Member>,
        id: String,
        applied: resize::Sizes,
        sandbox_attempt: u32,
    },
    ResizePod {
        sandbox_attempt: u32,
    },
    StopSandbox(String),
    RemoveContainer(String),
    RemoveSandbox(String),
    /// Removes the volumes.
    Release,
    /// Removes everything.
    Purge,
}

#[derive(Clone, Debug)]
pub(super) struct Start {
    pub(super) member: Arc<Member>,
    pub(super) attempt: u32,
    pub(super) streak: u32,
    pub(super) sandbox: Sandbox,
    /// The ID of an ephemeral container's target, if that runs.
    pub(super) target: Option<String>,
}

impl Step {
    /// What waits if it fails.
    pub(super) fn task(&self) -> Task {
        match self {
            Self::Admit | Self::Prepare => Task::Prepare,
            Self::StartSandbox { .. } | Self::Guard(_) | Self::StopSandbox(_) => Task::Sandbox,
            Self::Start(start) => Task::Start(start.member.name().into(), start.attempt),
            Self::Resize { .. } | Self::ResizePod { .. } => Task::Resize,
            Self::RemoveContainer(_) | Self::RemoveSandbox(_) | Self::Release | Self::Purge => Task::Tidy,
        }
    }
}

/// A running container that should not be.
#[derive(Debug)]
pub(super) struct Stop {
    pub(super) member: Arc<Member>,
    pub(super) id: String,
    pub(super) deadline: Instant,
    /// Whether those that must end first have ended.
    pub(super) has_turn: bool,
    /// Whether it starts again even if it exits well.
    pub(super) replace: bool,
    /// For the Event.
    pub(super) why: String,
}

fn grace_of(pod: &Pod) -> Duration {
    seconds(pod.spec.termination_grace_period_seconds.unwrap_or(30))
}

/// The end of the pod, if there is cause for it now. The worker keeps the first verdict and the earliest deadline.
pub(super) fn ending(view: &View, wanted: &Wanted, memory: &Memory, now: &Now) -> Option<Ending> {
    let pod = view.pod;
    let deadline = view.reported.start_time.zip(pod.spec.active_deadline_seconds);
    let is_done = pod.is_finished() || view.has_run_its_course(memory);
    let is_overdue = !is_done && deadline.is_some_and(|(start, most)| now.has_passed(seconds(most), start.into()));
    let overdue = is_overdue.then(|| Verdict {
        reason: DEADLINE_EXCEEDED.into(),
        message: "Pod was active on the node longer than the specified deadline".into(),
        is_disruption: false,
    });
    let graces = [
        wanted.is_gone.then_some(Duration::ZERO),
        pod.metadata.is_deleting().then(|| pod.metadata.deletion_grace_period_seconds.map_or(grace_of(pod), seconds)),
        wanted.eviction.as_ref().map(|(_, grace)| *grace),
        // A deletion may grant more time than the spec does.
        ((is_done || is_overdue) && memory.ending.is_none() && !pod.metadata.is_deleting()).then(|| grace_of(pod)),
    ];
    let verdict = wanted.eviction.as_ref().map(|(verdict, _)| verdict.clone()).or(overdue);
    Some(Ending { deadline: now.instant + graces.into_iter().flatten().min()?, verdict })
}

/// The containers to stop.
pub(super) fn stops(view: &View, memory: &Memory, now: &Now) -> Vec<Stop> {
    let stop = |(index, life): (usize, &Life)| {
        let (member, run) = (&life.member, life.running()?);
        let mut stop = Stop {
            member: Arc::clone(member),
            id: run.id.clone(),
            deadline: now.instant + grace_of(view.pod),
            has_turn: true,
            replace: false,
            why: format!("Stopping container {}", member.name()),
        };
        let Some(ending) = &memory.ending else { return for_cause(stop, run, view, memory, now) };
        let mut later = view.lives.iter().skip(index + 1).filter(|life| life.member.role != Role::Ephemeral);
        stop.has_turn = member.role != Role::Sidecar || later.all(|life| life.running().is_none());
        stop.deadline = ending.deadline;
        Some(stop)
    };
    view.lives.iter().enumerate().filter_map(stop).collect()
}

/// Completes `stop` if there is a reason to stop this container of a pod that carries on.
fn for_cause(mut stop: Stop, run: &Run, view: &View, memory: &Memory, now: &Now) -> Option<Stop> {
    let member = &stop.member;
    let (name, restarts) = (member.name(), member.restarts_after(1, view.pod));
    if view.sandbox().is_none_or(|sandbox| sandbox.id != run.sandbox) {
        stop.replace = restarts;
    } else if let Some(fault) = memory.health.get(&run.id).and_then(|health| health.fault) {
        let (what, probe) = match fault {
            Fault::Startup => ("startup probe", member.spec.startup_probe.as_deref()),
            Fault::Liveness => ("liveness probe", member.spec.liveness_probe.as_deref()),
            Fault::Hook => ("postStart hook", None),
        };
        if let Some(grace) = probe.and_then(|probe| probe.termination_grace_period_seconds) {
            stop.deadline = now.instant + seconds(grace);
        }
        stop.why = format!("Container {name} failed {what}{}", if restarts { ", will be restarted" } else { "" });
        stop.replace = restarts;
    } else if member.is_lasting() && run.image != member.spec.image {
        (stop.why, stop.replace) = (format!("Container {name} definition changed, will be restarted"), true);
    } else if member.is_lasting() && resize::needs_restart(&member.spec, &run.resources) {
        (stop.why, stop.replace) = (format!("Container {name} resize requires restart"), true);
    } else {
        return None;
    }
    Some(stop)
}

/// The sandbox that is to be stopped next. While the pod carries on, that is never its present one.
fn sandbox_to_stop<'a>(view: &View<'a>, memory: &Memory) -> Option<&'a Sandbox> {
    let kept = view.sandbox().filter(|_| memory.ending.is_none()).map(|sandbox| &sandbox.id);
    view.state.sandboxes.iter().find(|sandbox| Some(&sandbox.id) != kept && !memory.stopped.contains(&sandbox.id))
}

/// Whether an ending pod has nothing left that runs or holds an address.
pub(super) fn is_over(view: &View, memory: &Memory) -> bool {
    memory.ending.is_some() && view.running().next().is_none() && sandbox_to_stop(view, memory).is_none()
}

/// The next step, for a worker that has none in hand.
pub(super) fn step(view: &View, memory: &Memory, now: &Now) -> Option<Step> {
    let due = |step: Step| memory.may_try(&step.task(), now).then_some(step);
    if let Some(sandbox) = sandbox_to_stop(view, memory) {
        let is_empty = view.running().all(|(_, run)| run.sandbox != sandbox.id);
        return due(Step::StopSandbox(sandbox.id.clone())).filter(|_| is_empty);
    }
    if memory.ending.is_some() {
        return match memory.stage {
            Stage::Over => due(Step::Release),
            Stage::Released if memory.may_purge => due(Step::Purge),
            _ => None,
        };
    }
    if !memory.is_admitted {
        return Some(Step::Admit);
    }
    // The rules of a pod that already runs come back first, since they must not wait for its volumes.
    let unguarded = view.sandbox().filter(|sandbox| memory.guarded.as_ref() != Some(&sandbox.id));
    if let Some(step) = unguarded.and_then(|sandbox| due(Step::Guard(sandbox.clone()))) {
        return Some(step);
    }
    if let Some(step) = (!memory.is_prepared_for_changes).then(|| due(Step::Prepare)).flatten() {
        return Some(step);
    }
    if !memory.is_prepared || unguarded.is_some() {
        return None;
    }
    let Some(sandbox) = view.sandbox() else {
        let lost = view.state.sandboxes.first();
        // A sandbox that dies as soon as it is made must not be made in a tight loop.
        let is_soon = lost.is_some_and(|lost| !now.has_passed(RETRY.delay(lost.attempt), micro(lost.created)));
        let attempt = lost.map_or(0, |lost| lost.attempt.saturating_add(1));
        return due(Step::StartSandbox { attempt }).filter(|_| !is_soon);
    };
    // A container that was never started holds the name and attempt of the next one.
    let unborn = view.state.containers.iter().find(|container| container.state == State::Created);
    let unborn = unborn.map(|container| Step::RemoveContainer(container.id.clone()));
    (unborn
        .into_iter()
        .chain(resizing(view, sandbox.attempt, memory))
        .chain(starts(view, sandbox, memory, now))
        .chain(litter(view)))
    .find_map(due)
}

fn resizing(view: &View, sandbox_attempt: u32, memory: &Memory) -> Option<Step> {
    let mut behind =
        view.running().filter(|(member, run)| member.is_lasting() && run.resources != member.spec.resources);
    let is_restarting = view.running().any(|(member, run)| resize::needs_restart(&member.spec, &run.resources));
    match behind.find(|(member, run)| !resize::needs_restart(&member.spec, &run.resources)) {
        Some((member, run)) => {
            let applied = view.running().map(|(member, run)| (member.name().into(), run.resources.clone())).collect();
            Some(Step::Resize { member: Arc::clone(member), id: run.id.clone(), applied, sandbox_attempt })
        }
        None => (memory.must_resize_pod && !is_restarting).then_some(Step::ResizePod { sandbox_attempt }),
    }
}

/// The containers that may start, in order.
fn starts(view: &View, sandbox: &Sandbox, memory: &Memory, now: &Now) -> Vec<Step> {
    let frontier = view.initializing(memory).unwrap_or(usize::MAX);
    let may_start = |(index, life): &(usize, &Life)| {
        let is_wanted = match life.member.role {
            Role::Ephemeral => life.last.is_none(),
            Role::Init => *index == frontier && life.running().is_none(),
            Role::Sidecar | Role::Main => {
                *index <= frontier && (life.last.is_none() || view.will_restart(life, memory))
            }
        };
        is_wanted && view.backing_off(life, now).is_none()
    };
    let start = |(_, life): (usize, &Life)| {
        let target = view.running().find(|(member, _)| member.name() == life.member.target);
        Step::Start(Start {
            member: Arc::clone(&life.member),
            attempt: life.next_attempt(),
            streak: life.next_streak(),
            sandbox: sandbox.clone(),
            target: target.map(|(_, run)| run.id.clone()),
        })
    };
    view.lives.iter().enumerate().filter(may_start).map(start).collect()
}

/// Removes a container that is older than the newest two of its name, or a lost sandbox that has none left.
fn litter(view: &View) -> Option<Step> {
    let containers = &view.state.containers;
    let is_shown =
        |id: &str| view.lives.iter().flat_map(|life| [&life.last, &life.before]).flatten().any(|run| run.id == id);
    let old =
        containers.iter().find(|container| matches!(container.state, State::Exited(_)) && !is_shown(&container.id));
    let mut lost = view.state.sandboxes.iter().skip(1);
    old.map(|container| Step::RemoveContainer(container.id.clone())).or_else(|| {
        let empty = lost.find(|sandbox| containers.iter().all(|container| container.sandbox != sandbox.id))?;
        Some(Step::RemoveSandbox(empty.id.clone()))
    })
}
