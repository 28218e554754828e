//! A CronJob's `status`, and the Events that go with its changes.

use std::sync::Arc;

use setpoint_api::batch::v1::{CronJob, CronJobStatus, Job};
use setpoint_api::{Kind, Time};
use setpoint_reconcile::{Note, Write};

use super::is_owned;
use super::runs::scheduled_time;
use crate::job::ending;

/// The latest times that a CronJob's Jobs have shown. They are kept until its status has them, since a Job with a short
/// TTL can be gone before anyone looks, and its run would then start again.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Marks {
    /// The CronJob's uid.
    pub(super) owner: String,
    pub(super) scheduled: Option<Time>,
    pub(super) succeeded: Option<Time>,
}

impl Marks {
    /// `all` has one entry for each CronJob that has had the name.
    pub(super) fn add(all: &mut Vec<Self>, job: &Job, is_new: bool) {
        let Some(owner) = job.metadata.controller().map(|controller| controller.uid.clone()) else { return };
        let known = all.extract_if(.., |marks| marks.owner == owner).next().unwrap_or_default();
        let scheduled = known.scheduled.max(scheduled_time(job).filter(|_| is_new));
        all.push(Self { owner, scheduled, succeeded: known.succeeded.max(job.status.completion_time) });
    }

    /// Forgets what the status of `cron` shows, so that a later edit of it stands, and returns the rest.
    pub(super) fn unreported(all: &mut Vec<Self>, cron: &CronJob) -> Option<Self> {
        let CronJobStatus { last_schedule_time, last_successful_time, .. } = cron.status;
        all.retain_mut(|marks| {
            marks.scheduled.take_if(|time| Some(*time) <= last_schedule_time);
            marks.succeeded.take_if(|time| Some(*time) <= last_successful_time);
            marks.owner == cron.metadata.uid && marks.scheduled.or(marks.succeeded).is_some()
        });
        all.first().cloned()
    }
}

pub(super) struct Draft<'a> {
    pub(super) cron: &'a CronJob,
    pub(super) status: CronJobStatus,
    notes: Vec<Note>,
}

impl<'a> Draft<'a> {
    pub(super) fn of(cron: &'a CronJob, jobs: &[Arc<Job>], marks: Marks) -> Self {
        let (mut status, mut notes) = (cron.status.clone(), Vec::new());
        status.last_schedule_time = status.last_schedule_time.max(marks.scheduled);
        status.last_successful_time = status.last_successful_time.max(marks.succeeded);
        status.active.retain(|listed| {
            let job = jobs.iter().find(|job| job.metadata.uid == listed.uid && is_owned(job, cron));
            let (reason, message) = match job.map(|job| ending(job)) {
                Some(None) => return true,
                Some(Some(ending)) => {
                    ("SawCompletedJob", format!("Saw completed job: {}, condition: {}", listed.name, ending.type_))
                }
                None => ("MissingJob", format!("Active job went missing: {}", listed.name)),
            };
            notes.push(Note::normal(cron, reason, message));
            false
        });
        for job in jobs.iter().filter(|job| is_owned(job, cron)) {
            status.last_successful_time = status.last_successful_time.max(job.status.completion_time);
            if let Some(time) = scheduled_time(job).filter(|_| is_unlisted(job, &status)) {
                status.active.push(job.reference());
                status.last_schedule_time = status.last_schedule_time.max(Some(time));
            }
        }
        Self { cron, status, notes }
    }

    /// A Warning for each running Job that was made by hand, and so is beyond the concurrency policy.
    pub(super) fn strangers(&self, jobs: &[Arc<Job>]) -> Vec<Note> {
        let strangers = jobs.iter().filter(|job| is_owned(job, self.cron) && is_unlisted(job, &self.status));
        let warn = |job: &Arc<Job>| {
            let message =
                format!("Job {} was not started by the schedule, and does not count as active", job.metadata.name);
            Note::warning(self.cron, "UnexpectedJob", message)
        };
        strangers.map(warn).collect()
    }

    /// `None` if the status is right as it is.
    pub(super) fn write(self) -> Option<Write> {
        let Self { cron, status, notes } = self;
        let write = (status != cron.status).then(|| Write::update_status(CronJob { status, ..cron.clone() }))?;
        Some(notes.into_iter().fold(write, Write::on_success))
    }
}

/// Whether it is running, and not in `active`.
fn is_unlisted(job: &Job, status: &CronJobStatus) -> bool {
    ending(job).is_none()
        && !job.metadata.is_deleting()
        && status.active.iter().all(|listed| listed.uid != job.metadata.uid)
}
