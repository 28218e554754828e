//! Starts a CronJob's Jobs when they are due, and clears old ones away.
//!
//! A Job is named after the minute of its run, so no run can start twice while its Job exists. Of several runs that
//! were missed, only the last is made up for.

mod runs;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use runs::{Calendar, Run};
use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_api::{MicroTime, Time};
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Note, Resource, Turn, Write};
use status::{Draft, Marks};

use crate::job::expiry::delete_unless_changed;
use crate::job::{COMPLETE, ending};
use crate::pods::{BURST, FAILED_CREATE, FAILED_DELETE};
use crate::wall_clock::Alarms;
use crate::{Context, claim};

/// How late a run may be after the clock has jumped.
const LATENESS: Duration = Duration::from_secs(10);
const REPLACE: &str = "Replace";

pub(crate) async fn run(context: Context) {
    let (crons, jobs) = (context.caches.of::<CronJob>(), context.caches.of::<Job>());
    let driver = context.driver("cronjob-controller");
    let alarms = Alarms::default();
    let (queue, later) = (driver.queue().clone(), alarms.clone());
    crons.on_change(move |before, after| {
        let Some(key) = after.or(before).map(|cron| Key::of(cron.as_ref())) else { return };
        let turn = Turn::at(MicroTime::now());
        match before.zip(after).and_then(|(before, after)| first_run_after_edit(before, after, &turn)) {
            Some(time) => {
                later.set_at(key.clone(), time.into());
                queue.add_after(key, turn.until(time));
            }
            None => queue.add(key),
        }
    });
    let unreported = Arc::new(Mutex::new(HashMap::<Key, Vec<Marks>>::new()));
    let (queue, news) = (driver.queue().clone(), Arc::clone(&unreported));
    jobs.on_change(move |before, after| {
        if before.zip(after).is_some_and(|(before, after)| !matters(before, after)) {
            return;
        }
        for job in before.into_iter().chain(after) {
            let Some(key) = claim::controller_key::<CronJob>(&job.metadata) else { continue };
            if after.is_some() {
                Marks::add(news.lock().entry(key.clone()).or_default(), job, before.is_none());
            }
            queue.add(key);
        }
    });
    tokio::join!(crons.synced(), jobs.synced());

    let client = driver.client().clone();
    let ringing = alarms.clone().ring(driver.queue().clone(), LATENESS, MicroTime::now);
    let work = driver.run_async(move |key, turn| {
        let (cron, jobs, client) = (crons.get(&key), jobs.clone(), client.clone());
        let (alarms, unreported) = (alarms.clone(), Arc::clone(&unreported));
        async move {
            let Some(cron) = cron else {
                unreported.lock().remove(&key);
                return Ok(alarms.set(&key, &turn, Decision::default()));
            };
            let jobs = gather(&cron, &jobs, &client, &turn).await?;
            // After the Jobs were read, so that one that has come and gone is in the marks.
            let marks = unreported.lock().get_mut(&key).and_then(|marks| Marks::unreported(marks, &cron));
            Ok(alarms.set(&key, &turn, decide(&cron, &jobs, marks.unwrap_or_default(), &turn)))
        }
    });
    tokio::join!(work, ringing);
}

/// An edit of the schedule is no reason to look before then, which would take its last time for a missed run.
fn first_run_after_edit(before: &CronJob, after: &CronJob, turn: &Turn) -> Option<Time> {
    let is_edited = before.spec.schedule != after.spec.schedule || before.spec.time_zone != after.spec.time_zone;
    (is_edited && is_running(after)).then(|| Calendar::of(after).ok()?.next(turn.now.into()))?
}

fn matters(before: &Job, after: &Job) -> bool {
    ending(before) != ending(after)
        || before.metadata.is_deleting() != after.metadata.is_deleting()
        || before.metadata.owner_references != after.metadata.owner_references
}

/// The Jobs that `cron` owns, and any other that has the name of the run that is due. Where the cache lacks one that
/// may exist, the server is asked.
async fn gather(cron: &CronJob, cache: &Cache<Job>, client: &Client, turn: &Turn) -> Result<Vec<Arc<Job>>, Error> {
    let namespace = &cron.metadata.namespace;
    let mut jobs = cache.owned_by(&cron.metadata.uid);
    jobs.retain(|job| job.metadata.namespace == *namespace);
    let calendar = Calendar::of(cron).ok().filter(|_| is_running(cron));
    let due = calendar.as_ref().and_then(|calendar| calendar.latest(turn.now.into()));
    // The run before may have been started with no answer, which matters to the concurrency policy.
    let before = calendar.zip(due).and_then(|(calendar, due)| calendar.latest(due.plus_seconds(-1)));
    let active = cron.status.active.iter().map(|job| job.name.clone()).filter(|name| !name.is_empty());
    let doubtful = active.chain(before.map(|time| runs::job_name(cron, time))).map(|name| (name, true));
    let mut known = HashSet::<_>::from_iter(jobs.iter().map(|job| job.metadata.name.clone()));
    for (name, asks) in doubtful.chain(due.map(|time| (runs::job_name(cron, time), false))) {
        if known.insert(name.clone()) {
            let key = Key::new(namespace, &name);
            jobs.extend(if asks { client.get::<Job>(&key).await?.map(Arc::new) } else { cache.get(&key) });
        }
    }
    Ok(jobs)
}

fn is_running(cron: &CronJob) -> bool {
    cron.spec.suspend != Some(true) && !cron.metadata.is_deleting()
}

fn is_owned(job: &Job, cron: &CronJob) -> bool {
    job.metadata.controller().is_some_and(|controller| controller.uid == cron.metadata.uid)
}

/// `jobs` are what [`gather`] finds. The status is stored first, so that no Job goes before it has been reported.
fn decide(cron: &CronJob, jobs: &[Arc<Job>], marks: Marks, turn: &Turn) -> Decision {
    let mut draft = Draft::of(cron, jobs, marks);
    let (mut notes, mut replaced, mut start, mut wake) = (draft.strangers(jobs), Vec::new(), None, None);
    match is_running(cron).then(|| Calendar::of(cron)) {
        None => {}
        Some(Err(note)) => notes.push(*note),
        Some(Ok(calendar)) => {
            match calendar.next(turn.now.into()) {
                Some(next) => wake = Some(turn.until(next)),
                None => notes.push(Note::warning(cron, "InvalidSchedule", "The schedule names no time that exists")),
            }
            if let Some(run) = calendar.due(turn.now) {
                match admit(&run, &mut draft, jobs) {
                    Ok(Some(rivals)) => (replaced, start) = (rivals, Some(create(cron, &run))),
                    Ok(None) => {}
                    Err(note) => notes.push(*note),
                }
            }
        }
    }
    let decision = match start {
        Some(_) => Decision::default().if_still_live(cron),
        None => Decision::default(),
    };
    let decision = decision.then(draft.write()).then(replaced).then(start.into_iter().chain(old_jobs(cron, jobs)));
    notes.into_iter().fold(decision, Decision::note).wake_after(wake)
}

/// The deletions that make way for `run`; `None` if it has its Job already; or why it does not start.
fn admit(run: &Run, draft: &mut Draft, jobs: &[Arc<Job>]) -> Result<Option<Vec<Write>>, Box<Note>> {
    let (cron, time) = (draft.cron, &run.local_time);
    let namesake = jobs.iter().find(|job| job.metadata.name == run.name);
    if namesake.is_some_and(|job| is_owned(job, cron)) || draft.status.last_schedule_time >= Some(run.time) {
        draft.status.last_schedule_time = draft.status.last_schedule_time.max(Some(run.time));
        return Ok(None);
    }
    Err(Box::new(match cron.spec.concurrency_policy.as_str() {
        _ if run.is_too_late => {
            Note::warning(cron, "MissSchedule", format!("Skipped the run of {time}: startingDeadlineSeconds are over"))
        }
        _ if namesake.is_some() => {
            Note::warning(cron, FAILED_CREATE, format!("The run of {time} waits: another Job is named {}", run.name))
        }
        "Forbid" if !draft.status.active.is_empty() => {
            let message = format!("The run of {time} waits for an earlier one, as the concurrency policy is Forbid");
            Note::normal(cron, "JobAlreadyActive", message)
        }
        REPLACE => {
            let options = DeleteOptions { propagation_policy: Some("Background".into()), ..DeleteOptions::default() };
            let delete = |job: &Job| Write::delete_with(Resource::of::<Job>(), &job.metadata, options.clone());
            return Ok(Some(draft.rivals(jobs).into_iter().map(|job| reported(cron, delete(job))).collect()));
        }
        _ => return Ok(Some(Vec::new())),
    }))
}

fn create(cron: &CronJob, run: &Run) -> Write {
    let write = Write::create(run.job(cron))
        .on_success(Note::normal(cron, "SuccessfulCreate", format!("Created job {}", run.name)))
        .on_failure(Note::warning(cron, FAILED_CREATE, "Error creating job: "));
    run.warnings.iter().cloned().fold(write, Write::on_success)
}

/// Deletes the finished Jobs that are over the history limits, those that started first before the others.
fn old_jobs(cron: &CronJob, jobs: &[Arc<Job>]) -> Vec<Write> {
    let mut writes = Vec::new();
    let limits = [(true, cron.spec.successful_jobs_history_limit), (false, cron.spec.failed_jobs_history_limit)];
    for (is_success, limit) in limits.into_iter().filter(|_| !cron.metadata.is_deleting()) {
        let kept = jobs.iter().filter(|job| is_owned(job, cron) && !job.metadata.is_deleting());
        let mut alike =
            Vec::from_iter(kept.filter(|job| ending(job).is_some_and(|it| (it.type_ == COMPLETE) == is_success)));
        alike.sort_by_key(|job| (job.status.start_time.is_none(), job.status.start_time, &job.metadata.name));
        let surplus = alike.len().saturating_sub(limit.and_then(|it| usize::try_from(it).ok()).unwrap_or(usize::MAX));
        let oldest = alike.into_iter().take(surplus.min(BURST));
        writes.extend(oldest.map(|job| reported(cron, delete_unless_changed(job, "Background"))));
    }
    writes
}

fn reported(cron: &CronJob, deletion: Write) -> Write {
    deletion.on_success_with_name(Note::normal(cron, "SuccessfulDelete", "Deleted job ")).on_failure(Note::warning(
        cron,
        FAILED_DELETE,
        "Error deleting job: ",
    ))
}
