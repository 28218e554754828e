//! One pod's worker: it looks, plans, hands out the work, says what it sees, and waits.

mod crew;
mod intake;
mod outcomes;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use setpoint_api::core::v1::{Pod, PodStatus, ResourceRequirements};
use setpoint_reconcile::{Key, Note};
use setpoint_runtime::{Description, PodState};
use tokio::time::{Instant, sleep_until};

use self::crew::Crew;
use super::member::Member;
use super::memory::{Ending, Memory, Now, POLL, Task, Verdict};
use super::plan::{self, Step};
use super::resize::{self, Pending, Sizes};
use super::slot::{Shown, Slot, Stage, Wanted};
use super::steps::Job;
use super::view::{Sources, View};
use super::{Shared, conditions, status};

/// Returns once the API server has no such pod, and the node nothing of it.
pub(super) async fn run(shared: &Arc<Shared>, slot: &Arc<Slot>) {
    let runtime = shared.description.wait().await;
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
        let read = if is_stale { Box::pin(worker.read_state()).await } else { Ok(()) };
        let next_look = match read {
            Ok(()) => {
                (is_stale, blind_looks) = (false, 0);
                worker.look(&now_wanted, runtime)
            }
            // Nothing is known, so nothing is done or said.
            Err(error) => {
                if blind_looks == 5 {
                    tracing::warn!(pod = %Key::of(&*worker.pod), %error, "cannot look at a pod");
                }
                blind_looks += 1;
                Some(Instant::now() + POLL.delay(blind_looks))
            }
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
            Some(()) = OptionFuture::from(next_look.map(sleep_until)) => {}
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
            must_resize_pod: pod.status.condition(conditions::RESIZING).is_some(),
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

    /// Decides and reports on what is known now. Returns when to look again, if nothing else happens.
    fn look(&mut self, wanted: &Wanted, runtime: &Description) -> Option<Instant> {
        let (now, config, memory) = (Now::read(), &self.shared.context.config, &mut self.memory);
        let starting = self.crew.starting();
        let sources = Sources {
            pod: &self.pod,
            members: &self.members,
            state: &self.state,
            reported: &self.status,
            resized: &self.resized,
            starting: starting.as_ref().map(|(name, attempt)| (name.as_str(), *attempt)),
            runtime,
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
