//! One pod's worker: it looks, plans, hands out the work, says what it sees, and waits.

mod crew;

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use setpoint_api::core::v1::{Pod, PodStatus, ResourceRequirements};
use setpoint_reconcile::{Key, Note};
use setpoint_runtime::{Container, Exit, PodState, State};
use tokio::time::{Instant, sleep_until};

use self::crew::{Crew, Outcome};
use super::admission::Claim;
use super::member::Member;
use super::memory::{Ending, Memory, Now, RETRY, Task, Verdict};
use super::plan::{self, Step};
use super::resize::{self, Pending, Sizes};
use super::slot::{Shown, Slot, Stage, Wanted};
use super::steps::{self, Done, Job};
use super::view::{Sources, View};
use super::{Shared, status};
use crate::agent::context::{id_of, log_path};
mod logs { pub(super) async fn tail(_: &std::path::Path, _: usize, _: usize) -> std::io::Result<Vec<u8>> { Ok(Vec::new()) } } // until agent::logs lands

/// The most of a log that stands in for a termination message, in lines and bytes.
const LOG_AS_MESSAGE: (usize, usize) = (80, 2048);
/// The most bytes in all of a pod's termination messages.
const ALL_MESSAGES: usize = 12 * 1024;

/// Returns once the API server has no such pod, and the node nothing of it.
pub(super) async fn run(shared: &Arc<Shared>, slot: &Arc<Slot>) {
    let scheme = shared.scheme.wait().await;
    let (mut wanted, mut room) = (slot.wanted.subscribe(), shared.room.subscribe());
    let mut worker = Box::new(Worker::new(shared, slot));
    let uid = worker.pod.metadata.uid.clone();
    let (mut is_stale, mut blind_looks) = (true, 0);
    loop {
        let now_wanted = wanted.borrow_and_update().clone();
        if now_wanted.is_gone && worker.memory.stage == Stage::Purged {
            return;
        }
        room.mark_unchanged();
        worker.follow(&now_wanted);
        if is_stale {
            match Box::pin(worker.read_state()).await {
                Ok(()) => (is_stale, blind_looks) = (false, 0),
                Err(error) => {
                    if blind_looks == 3 {
                        tracing::warn!(pod = %Key::of(&*worker.pod), %error, "cannot look at a pod");
                    }
                    blind_looks += 1;
                }
            }
        }
        let next_look = if is_stale {
            Some(Instant::now() + RETRY.delay(blind_looks - 1).min(RETRY.delay(2)))
        } else {
            worker.look(&now_wanted, scheme)
        };
        tokio::select! {
            outcome = worker.crew.next() => is_stale |= outcome.is_some_and(|outcome| worker.learn(outcome)),
            () = slot.runtime_changed.notified() => is_stale = true,
            _ = wanted.changed() => {}
            _ = room.changed(), if worker.pending_resize.is_some() => {}
            () = shared.launcher.changed(&uid), if worker.awaits_launcher => {
                worker.awaits_launcher = false;
                worker.memory.retry_launch(Instant::now());
            }
            () = async { match next_look { Some(time) => sleep_until(time).await, None => pending().await } } => {}
        }
    }
}

struct Worker {
    shared: Arc<Shared>,
    slot: Arc<Slot>,
    /// With the resources that the node has granted.
    pod: Arc<Pod>,
    members: Vec<Arc<Member>>,
    granted: Sizes,
    pending_resize: Option<Pending>,
    /// What containers have been resized to, by ID.
    resized: BTreeMap<String, ResourceRequirements>,
    /// With the termination messages filled in.
    state: PodState,
    /// The termination messages that have been read, by container ID.
    messages: BTreeMap<String, String>,
    status: Arc<PodStatus>,
    memory: Memory,
    crew: Crew,
    /// Whether something failed that the launcher may have news about.
    awaits_launcher: bool,
}

impl Worker {
    fn new(shared: &Arc<Shared>, slot: &Arc<Slot>) -> Self {
        let pod = slot.newest();
        let granted = resize::reported(&pod.status);
        let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let is_settled = pod.is_finished() && statuses.all(|status| status.state.running.is_none());
        let memory = Memory {
            is_admitted: slot.claim.lock().is_some(),
            must_resize_pod: pod.status.condition(super::conditions::RESIZING).is_some(),
            stage: if is_settled { Stage::Over } else { Stage::Live },
            ..Memory::default()
        };
        let (status, pod) = (Arc::new(pod.status.clone()), resize::with(&pod, &granted));
        Self {
            shared: Arc::clone(shared),
            slot: Arc::clone(slot),
            members: Member::all_of(&pod),
            pod,
            granted,
            pending_resize: None,
            resized: BTreeMap::new(),
            state: PodState::default(),
            messages: BTreeMap::new(),
            status,
            memory,
            crew: Crew::default(),
            awaits_launcher: false,
        }
    }

    /// Takes in the newest form of the pod.
    fn follow(&mut self, wanted: &Wanted) {
        let (pod, memory) = (&wanted.pod, &mut self.memory);
        let carries_on = memory.is_admitted && memory.ending.is_none();
        let resize =
            (carries_on && resize::differs(pod, &self.granted)).then(|| self.shared.admit_resize(&self.slot, pod));
        memory.must_resize_pod |= matches!(resize, Some(Ok(())));
        let pending = resize.and_then(Result::err);
        if let Some(new) =
            pending.as_ref().filter(|new| self.pending_resize.as_ref().is_none_or(|old| old.reason != new.reason))
        {
            let reason = if new.reason == "Infeasible" { "ResizeInfeasible" } else { "ResizeDeferred" };
            self.shared.context.recorder.record(Note::warning(&**pod, reason, new.message.clone()));
        }
        self.pending_resize = pending;
        // What is being admitted is what the pod gets.
        if self.pending_resize.is_none() && memory.ending.is_none() && !matches!(self.crew.step(), Some(Step::Admit)) {
            self.granted = resize::asked(pod);
        }

        let new = resize::with(pod, &self.granted);
        let old = std::mem::replace(&mut self.pod, new);
        let (before, after) = (&old.metadata, &self.pod.metadata);
        let has_new_spec = old.spec != self.pod.spec;
        if has_new_spec {
            self.members = Member::all_of(&self.pod);
            memory.setbacks.clear();
            self.crew.abandon_outdated_start(&self.members);
        }
        if has_new_spec || before.labels != after.labels || before.annotations != after.annotations {
            memory.is_prepared_for_changes = false;
        }
        // A deleted pod's exit codes are kept until the API server has them.
        let is_evicted = wanted.eviction.is_some() || (pod.is_finished() && pod.status.reason == Verdict::EVICTED);
        memory.may_purge = wanted.is_gone || is_evicted || (pod.metadata.is_deleting() && pod.is_finished());
    }

    async fn read_state(&mut self) -> Result<(), setpoint_runtime::Error> {
        let mut state = self.shared.context.runtime.pod(&self.pod.metadata.uid).await?;
        let mut messages = BTreeMap::new();
        for container in &mut state.containers {
            let State::Exited(exit) = &container.state else { continue };
            let message = match self.messages.remove(&container.id) {
                Some(known) => known,
                None => self.termination_message(container, exit).await,
            };
            if let State::Exited(exit) = &mut container.state {
                exit.message.clone_from(&message);
            }
            messages.insert(container.id.clone(), message);
        }
        let is_held = |id: &String| state.containers.iter().any(|container| container.id == *id);
        self.resized.retain(|id, _| is_held(id));
        self.memory.replaced.retain(is_held);
        self.memory.stopped.retain(|id| state.sandboxes.iter().any(|sandbox| sandbox.id == *id));
        self.memory.setbacks.retain(|task, _| match task {
            Task::Start(name, attempt) => !state
                .containers
                .iter()
                .any(|it| it.name == *name && it.attempt >= *attempt && it.state != State::Created),
            Task::Stop(id) => is_held(id),
            _ => true,
        });
        // The agent died before it had told of a pod that it had admitted.
        if !self.memory.is_admitted && !state.sandboxes.is_empty() && self.memory.stage == Stage::Live {
            self.memory.is_admitted = true;
            *self.slot.claim.lock() = Some(Claim::of(&self.pod));
        }
        (self.state, self.messages) = (state, messages);
        Ok(())
    }

    async fn termination_message(&self, container: &Container, exit: &Exit) -> String {
        let Shared { context, launcher, .. } = &*self.shared;
        let Container { name, attempt, .. } = container;
        let mut own = launcher.termination_message(&self.pod.metadata.uid, name, *attempt).await;
        let member = self.members.iter().find(|member| member.name() == name);
        let falls_back = member.is_some_and(|member| member.spec.termination_message_policy == "FallbackToLogsOnError");
        if own.is_empty() && exit.code != 0 && falls_back {
            let log = context.log_folder(&id_of(&self.pod)).join(log_path(name, *attempt));
            let tail = logs::tail(&log, LOG_AS_MESSAGE.0, LOG_AS_MESSAGE.1).await.unwrap_or_default();
            own = String::from_utf8_lossy(&tail).into_owned();
        }
        let parts = [exit.message.as_str(), &own].into_iter().filter(|part| !part.is_empty());
        let mut message = parts.collect::<Vec<_>>().join(": ");
        message.truncate(message.floor_char_boundary(ALL_MESSAGES / self.members.len().max(1)));
        message
    }

    /// Decides and reports on what is known now. Returns when to look again, if nothing else happens.
    fn look(&mut self, wanted: &Wanted, scheme: &str) -> Option<Instant> {
        let (now, config, memory) = (Now::read(), &self.shared.context.config, &mut self.memory);
        let starting = self.crew.starting();
        let sources = Sources {
            pod: &self.pod,
            members: &self.members,
            state: &self.state,
            reported: &self.status,
            resized: &self.resized,
            starting: starting.as_ref().map(|(name, attempt)| (name.as_str(), *attempt)),
            scheme,
            node_addresses: &config.addresses,
            longest_back_off: config.pods.longest_back_off,
        };
        let view = View::new(&sources, now.wall);
        let job = self.crew.job(&self.shared, &self.slot, &self.pod, view.addresses());

        if let Some(ending) = plan::ending(&view, wanted, memory, &now) {
            end(memory, ending, &job);
            self.crew.wind_down();
        }
        memory.health = self.crew.probe(&view, &job);
        let stops = plan::stops(&view, memory, &now);
        memory.replaced.extend(stops.iter().filter(|stop| stop.replace).map(|stop| stop.id.clone()));
        self.crew.stop(stops, &view, &job, |id| memory.may_try(&Task::Stop(id.into()), &now));

        let was_live = memory.stage == Stage::Live;
        if self.crew.step().is_none() {
            if was_live && plan::is_over(&view, memory) {
                memory.stage = Stage::Over;
            }
            if let Some(step) = plan::step(&view, memory, &now) {
                // Set now, so that a change during the step is not lost.
                memory.is_prepared_for_changes |= matches!(step, Step::Prepare);
                memory.must_resize_pod &= !matches!(step, Step::StartSandbox { .. });
                self.crew.take(step, job.clone());
            }
        }
        if memory.stage != Stage::Live && self.slot.claim.lock().take().is_some() {
            self.shared.room.send_replace(());
        }
        let has_news = was_live && (memory.is_admitted || memory.stage != Stage::Live);
        let status = has_news.then(|| status::of(&view, memory, self.pending_resize.as_ref(), &now));
        status.iter().flat_map(|status| status::news(&view, status)).for_each(|note| job.record(note));
        self.show(status);
        now.next_look()
    }

    fn show(&mut self, status: Option<PodStatus>) {
        if let Some(status) =
            status.filter(|status| *status != *self.status || self.slot.shown.borrow().status.is_none())
        {
            self.status = Arc::new(status);
        }
        let has_status = self.memory.is_admitted || self.memory.stage != Stage::Live;
        let new = Shown { status: has_status.then(|| Arc::clone(&self.status)), stage: self.memory.stage };
        self.slot.shown.send_if_modified(|shown| {
            let old = std::mem::replace(shown, new);
            (&old.status, old.stage) != (&shown.status, shown.stage)
        });
    }

    /// Takes in how a piece of work ended. Returns whether the runtime may have changed.
    fn learn(&mut self, outcome: Outcome) -> bool {
        let memory = &mut self.memory;
        let (step, job, result) = match outcome {
            Outcome::Stepped(step, job, result) => (step, job, result),
            Outcome::Stopped(id, result) => {
                // If all went well the container has ended, and this wait is never looked at.
                let failure = result.err().unwrap_or_else(|| super::memory::Failure::new("StillRunning", ""));
                memory.fail(Task::Stop(id), failure, Instant::now());
                return true;
            }
        };
        let is_quiet = matches!(step, Step::Admit | Step::Prepare | Step::Guard(_) | Step::Release | Step::ResizePod);
        match result {
            Err(failure) => {
                let is_repeat =
                    memory.setbacks.get(&step.task()).is_some_and(|last| last.failure.reason == failure.reason);
                if steps::is_wait_for_network(&failure) && !is_repeat {
                    job.record(Note::warning(&*job.pod, failure.reason, failure.message.clone()));
                }
                memory.is_prepared_for_changes &= !matches!(step, Step::Prepare);
                self.awaits_launcher |= matches!(step, Step::Prepare | Step::StartSandbox { .. } | Step::Start(_));
                memory.fail(step.task(), failure, Instant::now());
            }
            Ok(Done::Abandoned) => {}
            Ok(Done::HookFailed(id)) => self.crew.condemn(id),
            Ok(Done::Rejected(verdict)) => self.reject(&verdict, &job),
            Ok(Done::Well) => self.complete(step, &job),
        }
        !is_quiet
    }

    fn complete(&mut self, step: Step, job: &Job) {
        let memory = &mut self.memory;
        memory.setbacks.remove(&step.task());
        match step {
            Step::Admit => memory.is_admitted = true,
            Step::Prepare => memory.is_prepared = true,
            Step::Guard(sandbox) => memory.guarded = Some(sandbox.id),
            Step::Resize { member, id, .. } => {
                self.resized.insert(id, member.spec.resources.clone());
                memory.must_resize_pod = true;
            }
            Step::ResizePod => memory.must_resize_pod = resize::differs(&job.pod, &self.granted),
            Step::StopSandbox(id) => {
                memory.stopped.insert(id);
                memory.guarded = None;
            }
            Step::Release => memory.stage = Stage::Released,
            Step::Purge => memory.stage = Stage::Purged,
            Step::StartSandbox { .. } | Step::Start(_) | Step::RemoveContainer(_) | Step::RemoveSandbox(_) => {}
        }
    }

    fn reject(&mut self, verdict: &Verdict, job: &Job) {
        let now = Now::read();
        job.record(Note::warning(&*self.pod, super::admission::event_reason(verdict), verdict.message.clone()));
        self.memory.ending = Some(Ending { deadline: now.instant, verdict: None });
        self.memory.stage = Stage::Over;
        self.show(Some(status::rejected(self.pod.status.clone(), self.pod.metadata.generation, verdict, &now)));
    }
}

/// Keeps the first verdict and the earliest deadline.
fn end(memory: &mut Memory, new: Ending, job: &Job) {
    if let Some(old) = &mut memory.ending {
        old.deadline = old.deadline.min(new.deadline);
        old.verdict = old.verdict.take().or(new.verdict.filter(|verdict| verdict.reason == Verdict::EVICTED));
        return;
    }
    if let Some(verdict) = new.verdict.as_ref().filter(|verdict| verdict.reason == plan::DEADLINE_EXCEEDED) {
        job.record(Note::normal(&*job.pod, plan::DEADLINE_EXCEEDED, verdict.message.clone()));
    }
    memory.setbacks.retain(|task, _| matches!(task, Task::Start(..)));
    memory.ending = Some(new);
}
