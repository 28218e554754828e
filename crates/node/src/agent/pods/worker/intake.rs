//! What a worker takes in from the API server and from the runtime.

use std::collections::BTreeMap;

use setpoint_reconcile::Note;
use setpoint_runtime::{Container, Exit, State};

use super::Worker;
use crate::agent::context::{id_of, log_path};
use crate::agent::logs;
use crate::agent::pods::admission::Claim;
use crate::agent::pods::member::Member;
use crate::agent::pods::memory::{Task, Verdict};
use crate::agent::pods::plan::Step;
use crate::agent::pods::slot::{Stage, Wanted};
use crate::agent::pods::{Shared, resize};

/// The most of a log that stands in for a termination message, in lines and bytes.
const LOG_AS_MESSAGE: (usize, usize) = (80, 2048);
/// The most bytes in all of a pod's termination messages.
const ALL_MESSAGES: usize = 12 * 1024;

impl Worker {
    /// Takes in the newest form of the pod.
    pub(super) fn follow(&mut self, wanted: &Wanted) {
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

    pub(super) async fn read_state(&mut self) -> Result<(), setpoint_runtime::Error> {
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
}
