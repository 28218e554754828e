//! A CronJob's `status`, and the Events that go with its changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use setpoint_api::batch::v1::{CronJob, CronJobStatus, Job};
use setpoint_api::{Kind, Time};
use setpoint_reconcile::{Note, Write};

use super::runs::scheduled_time;
use super::{REPLACE, is_owned};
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
        let owned = Vec::from_iter(jobs.iter().filter(|job| is_owned(job, cron)));
        let started = Vec::from_iter(unlisted(cron, jobs, &cron.status).filter(|job| scheduled_time(job).is_some()));
        let (mut status, mut notes) = (cron.status.clone(), Vec::new());
        let scheduled = started.iter().filter_map(|job| scheduled_time(job)).max();
        status.last_schedule_time = status.last_schedule_time.max(marks.scheduled).max(scheduled);
        let succeeded = owned.iter().filter_map(|job| job.status.completion_time).max();
        status.last_successful_time = status.last_successful_time.max(marks.succeeded).max(succeeded);

        // A Job that was replaced leaves the list in the same write in which its successor joins it.
        let has_successor =
            cron.spec.concurrency_policy == REPLACE && status.last_schedule_time > cron.status.last_schedule_time;
        let by_uid = HashMap::<_, _>::from_iter(owned.iter().map(|job| (&job.metadata.uid, job.as_ref())));
        status.active.retain(|listed| {
            let job = by_uid.get(&listed.uid);
            let (reason, message) = match job.map(|job| ending(job)) {
                _ if has_successor && job.is_none_or(|job| job.metadata.is_deleting()) => return false,
                Some(None) => return true,
                Some(Some(ending)) => {
                    ("SawCompletedJob", format!("Saw completed job: {}, condition: {}", listed.name, ending.type_))
                }
                None => ("MissingJob", format!("Active job went missing: {}", listed.name)),
            };
            notes.push(Note::normal(cron, reason, message));
            false
        });
        status.active.extend(started.iter().map(|job| job.reference()));
        Self { cron, status, notes }
    }

    /// A Warning for each running Job that was made by hand, and so is beyond the concurrency policy.
    pub(super) fn strangers(&self, jobs: &[Arc<Job>]) -> Vec<Note> {
        let warn = |job: &Job| {
            let message =
                format!("Job {} was not started by the schedule, and does not count as active", job.metadata.name);
            Note::warning(self.cron, "UnexpectedJob", message)
        };
        unlisted(self.cron, jobs, &self.status).map(warn).collect()
    }

    /// Those of `jobs` that are in `active`, and not on their way out.
    pub(super) fn rivals<'j>(&self, jobs: &'j [Arc<Job>]) -> Vec<&'j Job> {
        let listed = uids(&self.status);
        let jobs = jobs.iter().map(Arc::as_ref);
        jobs.filter(|job| listed.contains(&job.metadata.uid) && !job.metadata.is_deleting()).collect()
    }

    /// `None` if the status is right as it is.
    pub(super) fn write(self) -> Option<Write> {
        let Self { cron, status, notes } = self;
        let write = (status != cron.status).then(|| Write::update_status(CronJob { status, ..cron.clone() }))?;
        Some(notes.into_iter().fold(write, Write::on_success))
    }
}

/// The Jobs of `cron` that are running, and not in `active`.
fn unlisted<'a>(cron: &'a CronJob, jobs: &'a [Arc<Job>], status: &'a CronJobStatus) -> impl Iterator<Item = &'a Job> {
    let listed = uids(status);
    let running = jobs.iter().map(Arc::as_ref).filter(|job| ending(job).is_none() && !job.metadata.is_deleting());
    running.filter(move |job| is_owned(job, cron) && !listed.contains(&job.metadata.uid))
}

fn uids(status: &CronJobStatus) -> HashSet<&String> {
    status.active.iter().map(|listed| &listed.uid).collect()
}
