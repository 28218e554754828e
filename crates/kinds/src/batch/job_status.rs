//! A Job's `status`. Any controller may manage a Job, so the server holds them all to one life cycle.

use setpoint_api::batch::v1::{Job, JobStatus};

use super::indexes::Indexes;
use super::job_spec::is_indexed;
use crate::core::pod::Seen;
use crate::facets::StatusRules;
use crate::{Context, Problems};

const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
const SUSPENDED: &str = "Suspended";
const WILL_COMPLETE: &str = "SuccessCriteriaMet";
const WILL_FAIL: &str = "FailureTarget";

fn holds(status: &JobStatus, condition: &str) -> bool {
    status.conditions.iter().any(|it| it.type_ == condition && it.status == "True")
}

/// One word for how far a Job has come.
pub(super) fn summary(job: &Job) -> &'static str {
    let first = |conditions: &[&'static str]| conditions.iter().copied().find(|it| holds(&job.status, it));
    first(&[COMPLETE, FAILED])
        .or(job.metadata.is_deleting().then_some("Terminating"))
        .or_else(|| first(&[SUSPENDED, WILL_FAIL, WILL_COMPLETE]))
        .unwrap_or("Running")
}

impl StatusRules for Job {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let at = problems.at("status");
        validate_conditions(&self.status, &old.status, &at.at("conditions"));
        validate_counts(self, &old.status, &at);
        validate_times(self, &old.status, &at);
        validate_indexes(self, &old.status, &at);
    }
}

fn is_finished(status: &JobStatus) -> bool {
    holds(status, COMPLETE) || holds(status, FAILED)
}

fn validate_conditions(status: &JobStatus, old: &JobStatus, at: &Problems) {
    for (decided, done) in [(WILL_COMPLETE, COMPLETE), (WILL_FAIL, FAILED)] {
        if holds(status, done) && !holds(status, decided) {
            at.invalid(done, format_args!("needs the condition {decided} as well"));
        }
        for condition in [decided, done].into_iter().filter(|it| holds(old, it) && !holds(status, it)) {
            at.invalid(condition, "cannot be taken back");
        }
    }
    if (holds(status, WILL_COMPLETE) || holds(status, COMPLETE)) && (holds(status, WILL_FAIL) || holds(status, FAILED))
    {
        at.invalid(&status.conditions, "a Job cannot both succeed and fail");
    }
}

fn validate_counts(Job { spec, status, .. }: &Job, old: &JobStatus, at: &Problems) {
    let (ready, terminating) = (status.ready.unwrap_or(0), status.terminating.unwrap_or(0));
    for (field, count) in [("active", status.active), ("terminating", terminating)] {
        at.at(field).non_negative(count);
        if count > 0 && is_finished(status) {
            at.at(field).invalid(count, "must be zero once the Job has finished");
        }
    }
    if status.ready.is_some() && !(0..=status.active).contains(&ready) {
        at.at("ready").invalid(ready, "must be from 0 to the number of active pods");
    }
    // Lowering an Indexed Job's completions forgets the indexes above them.
    let can_shrink = is_indexed(spec) && spec.completions == spec.parallelism;
    let least_succeeded = if can_shrink { 0 } else { old.succeeded };
    for (field, count, least) in
        [("succeeded", status.succeeded, least_succeeded), ("failed", status.failed, old.failed)]
    {
        if count < least {
            at.at(field).invalid(count, format_args!("cannot fall below {least}"));
        }
    }

    let (Some(pods), at) = (&status.uncounted_terminated_pods, at.at("uncountedTerminatedPods")) else { return };
    if is_finished(status) && !(pods.succeeded.is_empty() && pods.failed.is_empty()) {
        at.invalid(pods, "must be empty once the Job has finished");
    }
    let mut seen = Seen::new();
    for (field, uids) in [("succeeded", &pods.succeeded), ("failed", &pods.failed)] {
        for (index, uid) in uids.iter().enumerate() {
            if uid.is_empty() {
                at.at(field).index(index).invalid(uid, "must not be empty");
            } else if seen.repeats(uid) {
                at.at(field).index(index).duplicate(uid);
            }
        }
    }
}

fn validate_times(Job { spec, status, .. }: &Job, old: &JobStatus, at: &Problems) {
    let (at_start, at_end, is_suspended) = (at.at("startTime"), at.at("completionTime"), spec.suspend == Some(true));
    if is_finished(status) && status.start_time.is_none() && !(is_suspended && spec.completions == Some(0)) {
        at_start.required("a Job that has finished has started");
    }
    let resumes =
        holds(old, SUSPENDED) && status.conditions.iter().any(|it| it.type_ == SUSPENDED && it.status == "False");
    if old.start_time.is_some() && status.start_time != old.start_time && !is_suspended && !resumes {
        at_start.required("can change only while the Job is suspended, or as it resumes");
    }
    match (status.completion_time, holds(status, COMPLETE)) {
        (None, true) => at_end.required("a Job that is complete must say since when"),
        (Some(end), false) => at_end.invalid(end, "needs the condition Complete"),
        (Some(end), true) if status.start_time > Some(end) => at_end.invalid(end, "must not be before startTime"),
        _ => {}
    }
    if old.completion_time.is_some() {
        at_end.immutable(&status.completion_time, &old.completion_time);
    }
}

fn validate_indexes(Job { spec, status, .. }: &Job, old: &JobStatus, at: &Problems) {
    let (completed, failed) = (&status.completed_indexes, status.failed_indexes.as_deref().unwrap_or_default());
    let changed = (*completed != old.completed_indexes, status.failed_indexes != old.failed_indexes);
    let (at_completed, at_failed) = (at.at("completedIndexes"), at.at("failedIndexes"));
    if !completed.is_empty() && !is_indexed(spec) {
        at_completed.invalid(completed, "applies only when completionMode is Indexed");
    }
    if status.failed_indexes.is_some() && spec.backoff_limit_per_index.is_none() {
        at_failed.invalid(failed, "applies only with a backoffLimitPerIndex");
    }
    // What is stored may have been written before the completions were lowered.
    let parse = |text: &str, is_changed: bool, at: &Problems| {
        let parsed = Indexes::parse(text, spec.completions?);
        parsed.as_ref().err().filter(|_| is_changed).into_iter().for_each(|why| at.invalid(text, why));
        parsed.ok()
    };
    if let (Some(one), Some(other)) = (parse(completed, changed.0, &at_completed), parse(failed, changed.1, &at_failed))
        && one.overlaps(&other)
    {
        at_failed.invalid(failed, "must have no index in common with completedIndexes");
    }
}
