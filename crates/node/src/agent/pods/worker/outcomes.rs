//! What a worker learns from work that has ended.

use setpoint_reconcile::Note;
use tokio::time::Instant;

use super::Worker;
use super::crew::Outcome;
use crate::agent::pods::memory::{Ending, Failure, Now, Task, Verdict};
use crate::agent::pods::plan::Step;
use crate::agent::pods::slot::Stage;
use crate::agent::pods::steps::{self, Done, Job};
use crate::agent::pods::{admission, resize, status};

impl Worker {
    /// Takes in how a piece of work ended. Returns whether the runtime may have changed.
    pub(super) fn learn(&mut self, outcome: Outcome) -> bool {
        let memory = &mut self.memory;
        let (step, job, result) = match outcome {
            Outcome::Stepped(step, job, result) => (step, job, result),
            Outcome::Stopped(id, result) => {
                // A container that still runs after a stop that went well is not stopped again at once, either.
                let failure = result.err().unwrap_or_else(|| Failure::new("StillRunning", ""));
                memory.fail(Task::Stop(id), failure, Instant::now());
                return true;
            }
        };
        let is_quiet =
            matches!(step, Step::Admit | Step::Prepare | Step::Guard(_) | Step::Release | Step::ResizePod { .. });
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
            Step::ResizePod { .. } => memory.must_resize_pod = resize::differs(&job.pod, &self.granted),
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
        job.record(Note::warning(&*self.pod, admission::event_reason(verdict), verdict.message.clone()));
        self.memory.ending = Some(Ending { deadline: now.instant, verdict: None });
        self.memory.stage = Stage::Over;
        self.show(Some(status::rejected(self.pod.status.clone(), self.pod.metadata.generation, verdict, &now)));
    }
}
