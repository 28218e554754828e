//! The life of one container. Its last reported status is all the memory that it has.

use setpoint_api::Time;
use setpoint_api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Pod,
};
use setpoint_reconcile::Note;

use super::script::{Behaviour, Exit, PREFIX};

/// The wait before the second restart in seconds, which doubles with each further one. The first has none.
const FIRST_BACK_OFF: i64 = 10;
const LONGEST_BACK_OFF: i64 = 300;
/// A run of this many seconds is followed by no wait.
const HEALTHY_RUN: i64 = 600;
/// The exit code of a process that SIGTERM ended before its work was done.
const INTERRUPTED: u8 = 143;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

/// What the pod lets a container do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cue {
    /// It may not start for the first time yet.
    Hold,
    Run,
    Stop,
}

/// One look at a pod: its time, and what its containers have to add.
pub(super) struct Moment<'a> {
    pub pod: &'a Pod,
    pub now: Time,
    pub pod_started: Time,
    /// What has happened, to be told once the status is written.
    pub notes: Vec<Note>,
    /// When something will next happen by itself.
    pub wake: Option<Time>,
}

impl Moment<'_> {
    /// Whether `time` has come. If not, the pod is looked at again then.
    pub(super) fn reached(&mut self, time: Time) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }
}

/// A container as the spec and the annotations describe it.
pub(super) struct Container<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub role: Role,
    pub behaviour: Behaviour,
}

impl Container<'_> {
    /// Its status now. What would happen within one second happens in one call, and so costs one write.
    pub(super) fn status(&self, reported: &[ContainerStatus], cue: Cue, moment: &mut Moment) -> ContainerStatus {
        let known = reported.iter().find(|status| status.name == self.name);
        let mut status =
            known.cloned().unwrap_or_else(|| ContainerStatus { name: self.name.into(), ..Default::default() });
        // This ends: a run that starts and ends now is followed by a back-off, unless it was the first in a row.
        while self.advance(&mut status, cue, moment) {}

        let is_running = status.state.running.is_some();
        let was_ready = status.ready;
        status.started = Some(is_running);
        status.ready = match self.role {
            Role::Init => exit_code(&status) == Some(0),
            Role::Sidecar | Role::Main => is_running && !self.behaviour.unready,
            Role::Ephemeral => false,
        };
        let is_new_run = known.is_none_or(|known| known.state != status.state);
        if is_running && self.behaviour.unready && self.role != Role::Init && (was_ready || is_new_run) {
            self.tell(moment, Note::warning, "Unhealthy", format!("Readiness probe failed: {PREFIX}ready is false"));
        }
        status
    }

    /// Makes the next change of state that is due, and returns whether there was one.
    fn advance(&self, status: &mut ContainerStatus, cue: Cue, moment: &mut Moment) -> bool {
        if let Some(running) = &status.state.running {
            self.end_if_due(running.started_at, status, cue, moment)
        } else if let Some(ended) = &status.state.terminated {
            let again = cue != Cue::Stop && self.restarts_after(ended.exit_code, moment.pod);
            if again {
                status.last_state = std::mem::take(&mut status.state);
            }
            again
        } else if cue == Cue::Stop && status.last_state.terminated.is_some() {
            status.state = std::mem::take(&mut status.last_state);
            true
        } else {
            self.start_if_due(status, cue, moment)
        }
    }

    fn end_if_due(&self, started_at: Time, status: &mut ContainerStatus, cue: Cue, moment: &mut Moment) -> bool {
        let exit = self.behaviour.exit.or((self.role == Role::Init).then(Exit::default));
        let is_outdated = status.image != self.image;
        let code = if let Some(exit) = exit.filter(|exit| moment.reached(started_at.plus_seconds(exit.after))) {
            exit.code
        } else if cue == Cue::Stop || is_outdated {
            let why = if cue == Cue::Stop { "" } else { " to change its image" };
            self.tell(moment, Note::normal, "Killing", format!("Stopping container {}{why}", self.name));
            // A server shuts down cleanly. A task must not pass for finished.
            if self.restarts_after(0, moment.pod) { 0 } else { INTERRUPTED }
        } else {
            return false;
        };
        let ended = ContainerStateTerminated {
            exit_code: code.into(),
            reason: if code == 0 { "Completed" } else { "Error" }.into(),
            started_at,
            finished_at: moment.now,
            container_id: status.container_id.clone(),
            ..Default::default()
        };
        status.state = ContainerState { terminated: Some(Box::new(ended)), ..Default::default() };
        if is_outdated && cue != Cue::Stop {
            // A new image starts whatever the restart policy.
            status.last_state = std::mem::take(&mut status.state);
        }
        true
    }

    fn start_if_due(&self, status: &mut ContainerStatus, cue: Cue, moment: &mut Moment) -> bool {
        let mut exits = 0;
        if let Some(last) = &status.last_state.terminated {
            // A new image, or a script under which it will not be restarted again, is a fresh start.
            let is_looping = status.image == self.image
                && self.behaviour.exit.is_some_and(|exit| self.restarts_after(exit.code.into(), moment.pod));
            let earlier = exits_before(last);
            exits = if is_looping { earlier.saturating_add(1) } else { 0 };
            let wait = back_off(earlier);
            if is_looping && !moment.reached(last.finished_at.plus_seconds(wait)) {
                let message = format!("Back-off {wait}s restarting failed container {}", self.name);
                if status.state.waiting.is_none() {
                    self.tell(
                        moment,
                        Note::warning,
                        "BackOff",
                        format!("Back-off restarting failed container {}", self.name),
                    );
                }
                status.state = waiting("CrashLoopBackOff", message);
                return false;
            }
            status.restart_count = status.restart_count.max(0).saturating_add(1);
        } else if cue != Cue::Run || !moment.reached(moment.pod_started.plus_seconds(self.behaviour.start_delay)) {
            let reason =
                if moment.pod.spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
            (status.state, status.image) = (waiting(reason, String::new()), self.image.into());
            return false;
        }
        let running = ContainerStateRunning { started_at: moment.now };
        status.state = ContainerState { running: Some(Box::new(running)), ..Default::default() };
        status.image = self.image.into();
        status.image_id = format!("simulated://{}", self.image);
        status.container_id =
            format!("simulated://{}-{}-{}.{exits}", moment.pod.metadata.uid, self.name, status.restart_count);
        self.tell(moment, Note::normal, "Pulled", format!("Container image {:?} is simulated, not pulled", self.image));
        self.tell(moment, Note::normal, "Created", format!("Created container: {}", self.name));
        self.tell(moment, Note::normal, "Started", format!("Started container {}", self.name));
        true
    }

    fn restarts_after(&self, code: i32, pod: &Pod) -> bool {
        match (self.role, pod.spec.restart_policy.as_str()) {
            (Role::Sidecar, _) => true,
            (Role::Ephemeral, _) | (_, "Never") => false,
            (Role::Init, _) | (_, "OnFailure") => code != 0,
            (Role::Main, _) => true,
        }
    }

    fn tell(&self, moment: &mut Moment, kind: NoteKind, reason: &'static str, message: String) {
        let list = match self.role {
            Role::Init | Role::Sidecar => "initContainers",
            Role::Main => "containers",
            Role::Ephemeral => "ephemeralContainers",
        };
        let mut note = kind(moment.pod, reason, message);
        note.regarding.field_path = format!("spec.{list}{{{}}}", self.name);
        moment.notes.push(note);
    }
}

/// [`Note::normal`] or [`Note::warning`].
type NoteKind = fn(&Pod, &'static str, String) -> Note;

/// The code that a container has ended with for good.
pub(super) fn exit_code(status: &ContainerStatus) -> Option<i32> {
    status.state.terminated.as_ref().map(|ended| ended.exit_code)
}

/// Whether a container has ever been started.
pub(super) fn has_run(status: &ContainerStatus) -> bool {
    status.state.waiting.is_none() || status.last_state.terminated.is_some()
}

/// How many runs in a row had ended before this one, which the end of its container ID records. The restart count
/// cannot tell, since it never starts again.
fn exits_before(run: &ContainerStateTerminated) -> u32 {
    let is_healthy = run.finished_at >= run.started_at.plus_seconds(HEALTHY_RUN);
    run.container_id.rsplit_once('.').filter(|_| !is_healthy).and_then(|(_, exits)| exits.parse().ok()).unwrap_or(0)
}

fn back_off(earlier_exits: u32) -> i64 {
    let doubled = |times| FIRST_BACK_OFF.saturating_mul(2_i64.saturating_pow(times)).min(LONGEST_BACK_OFF);
    earlier_exits.checked_sub(1).map_or(0, doubled)
}

fn waiting(reason: &str, message: String) -> ContainerState {
    let waiting = ContainerStateWaiting { reason: reason.into(), message };
    ContainerState { waiting: Some(Box::new(waiting)), ..Default::default() }
}
