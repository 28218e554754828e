//! A Job's `status`, and the Events that go with its changes.

use setpoint_api::Time;
use setpoint_api::batch::v1::{Job, JobCondition, JobStatus};
use setpoint_reconcile::{Note, Write};

use super::books::{Books, Entries};
use super::member::Tracking;
use super::verdict::{FAILURE_REASONS, Verdict, WILL_COMPLETE, WILL_FAIL};
use super::{COMPLETE, FAILED, count, holding, is_indexed, is_suspended};

const SUSPENDED: &str = "Suspended";

/// When `activeDeadlineSeconds` run out.
pub(super) fn deadline(job: &Job, now: Time) -> Option<Time> {
    let seconds = job.spec.active_deadline_seconds.filter(|_| !is_suspended(job))?;
    Some(job.status.start_time.filter(|_| !resumes(job)).unwrap_or(now).plus_seconds(seconds))
}

/// Resuming starts the clock again.
fn resumes(job: &Job) -> bool {
    !is_suspended(job) && holding(job, SUSPENDED).is_some()
}

/// `None` if the status is right as it is.
pub(super) fn write(books: &Books, entries: &Entries, verdict: Option<&Verdict>, now: Time) -> Option<Write> {
    let Books { job, members, .. } = *books;
    let live = members.iter().filter(|member| member.is_live());
    let status = JobStatus {
        active: count(live.clone()),
        ready: Some(count(live.filter(|member| member.pod.is_ready()))),
        terminating: Some(count(members.iter().filter(|member| member.is_terminating()))),
        succeeded: entries.succeeded,
        failed: entries.failed,
        uncounted_terminated_pods: Some(Box::new(entries.uncounted.clone())),
        completed_indexes: if is_indexed(job) { books.completed.to_string() } else { String::new() },
        failed_indexes: job.spec.backoff_limit_per_index.map(|_| books.abandoned.to_string()),
        ..job.status.clone()
    };
    let mut draft = Draft { job, status, notes: Vec::new(), now };
    // Servers let no Job finish without having started, unless it is suspended and had nothing to do.
    if !is_suspended(job) || (verdict.is_some() && job.spec.completions != Some(0)) {
        draft.status.start_time.get_or_insert(now);
    }
    match verdict {
        None => draft.follow_suspension(),
        Some(verdict) => {
            let interim = if verdict.is_success { WILL_COMPLETE } else { WILL_FAIL };
            draft.set(interim, "True", &verdict.reason, &verdict.message);
            if members.iter().all(|member| member.pod.is_finished() && member.tracking == Tracking::Closed) {
                draft.finish(verdict);
            }
        }
    }
    let Draft { status, notes, .. } = draft;
    let write = (status != job.status).then(|| Write::update_status(Job { status, ..job.clone() }))?;
    Some(notes.into_iter().fold(write, Write::on_success))
}

struct Draft<'a> {
    job: &'a Job,
    status: JobStatus,
    notes: Vec<Note>,
    now: Time,
}

impl Draft<'_> {
    fn follow_suspension(&mut self) {
        if resumes(self.job) {
            self.status.start_time = Some(self.now);
            self.set(SUSPENDED, "False", "JobResumed", "Job resumed");
            self.notes.push(Note::normal(self.job, "Resumed", "Job resumed"));
        } else if is_suspended(self.job) && self.status.active == 0 && holding(self.job, SUSPENDED).is_none() {
            self.set(SUSPENDED, "True", "JobSuspended", "Job suspended");
            self.notes.push(Note::normal(self.job, "Suspended", "Job suspended"));
        }
    }

    fn finish(&mut self, Verdict { is_success, reason, message }: &Verdict) {
        let job = self.job;
        self.set(if *is_success { COMPLETE } else { FAILED }, "True", reason, message);
        if !is_success {
            let reason = FAILURE_REASONS.into_iter().find(|known| known == reason).unwrap_or(FAILED);
            return self.notes.push(Note::warning(job, reason, message));
        }
        // The clock may have been set back since the start.
        self.status.completion_time = self.status.start_time.max(Some(self.now));
        if let Some(wanted) = job.spec.completions.filter(|wanted| self.status.succeeded > *wanted) {
            let message = format!("{} pods succeeded, where {wanted} were needed", self.status.succeeded);
            self.notes.push(Note::warning(job, "TooManySucceededPods", message));
        }
        self.notes.push(Note::normal(job, "Completed", "Job completed"));
    }

    /// Leaves a condition that has this status already as it is.
    fn set(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let condition = JobCondition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_probe_time: self.now,
            last_transition_time: self.now,
        };
        match self.status.conditions.iter_mut().find(|known| known.type_ == type_) {
            Some(known) if known.status == status => {}
            Some(known) => *known = condition,
            None => self.status.conditions.push(condition),
        }
    }
}
