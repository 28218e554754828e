//! Runs each Job's pods until enough have succeeded, or too many have failed.
//!
//! A pod's end is counted once, whenever the process stops, because it takes three writes that can each be repeated:
//!
//! 1. The pod, which a finalizer keeps from going, is listed in the Job's `uncountedTerminatedPods`.
//! 2. It loses the finalizer.
//! 3. Its entry becomes one more in `succeeded` or `failed`.
//!
//! A turn first stores the status, which tells only what the cache has shown, and touches pods only if that succeeds.

mod back_off;
mod books;
pub(crate) mod expiry;
mod finalizer;
mod indexes;
mod member;
mod staffing;
mod status;
#[cfg(test)]
mod tests;
mod verdict;
#[cfg(test)]
mod world;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use back_off::Streak;
use books::Books;
pub(crate) use finalizer::run as run_for_leftovers;
use member::Member;
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use setpoint_api::batch::v1::{Job, JobCondition};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::LabelSelector;
use setpoint_reconcile::{Decision, Key, Turn};
use staffing::Staffing;
use verdict::Verdict;

use crate::claim::{self, Selects};
use crate::pods::{self, GATHER_READY};
use crate::wall_clock::Alarms;
use crate::{Context, quota};

const ACCOUNT: &str = "job-controller";
/// The `managedBy` that means the same as none.
const MANAGER: &str = "kubernetes.io/job-controller";
/// How late a deadline or an expiry may be after the clock has jumped.
const LATENESS: Duration = Duration::from_secs(60);

pub(crate) const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";

pub(crate) async fn run(context: Context) {
    let (jobs, pods) = (context.caches.of::<Job>(), context.caches.of::<Pod>());
    let driver = context.driver(ACCOUNT);
    jobs.wake(driver.queue());
    let (queue, owners) = (driver.queue().clone(), claim::owners(&jobs));
    let sized = jobs.clone();
    pods.on_change(move |before, after| {
        if before.zip(after).is_none_or(|(before, after)| matters(before, after)) {
            for key in claim::concerned(&owners, before, after) {
                let delay = sized.get(&key).map_or(Duration::ZERO, |job| gathering(&job));
                queue.add_after(key, delay);
            }
        }
    });
    quota::wake_when_room(&context, &jobs, driver.queue(), |job| {
        is_open(job) && Some(job.status.active) < job.spec.parallelism
    });
    tokio::join!(jobs.synced(), pods.synced());

    let (alarms, streaks) = (Alarms::default(), Mutex::new(HashMap::<Key, Streak>::new()));
    let ringing = alarms.clone().ring(driver.queue().clone(), LATENESS, MicroTime::now);
    let work = driver.run(move |key, turn| {
        let mut streak = streaks.lock().remove(key).unwrap_or_default();
        let decision = jobs.get(key).filter(|job| is_open(job)).map(|job| {
            let decision = decide(&job, &claim::candidates(job.as_ref(), &pods), &mut streak, turn);
            streaks.lock().insert(key.clone(), streak);
            decision
        });
        alarms.set(key, turn, decision.unwrap_or_default())
    });
    tokio::join!(work, ringing);
}

/// How long changes to pods are gathered for one turn. A turn reads all of a Job's pods, so a large Job takes fewer.
fn gathering(job: &Job) -> Duration {
    let pods = job.status.active.saturating_add(job.status.succeeded).saturating_add(job.status.failed);
    (Duration::from_micros(20) * pods.unsigned_abs()).clamp(GATHER_READY, Duration::from_secs(1))
}

/// Whether a Job could act on this change to a pod.
fn matters(before: &Pod, after: &Pod) -> bool {
    let (old, new) = (&before.metadata, &after.metadata);
    let progress = |pod: &Pod| {
        let ending = (pod.is_finished(), pod.metadata.is_deleting(), finalizer::is_on(pod));
        (ending, pod.is_ready(), member::restarts(pod))
    };
    old.owner_references != new.owner_references
        || match new.controller() {
            Some(controller) if controller.kind != "Job" => false,
            Some(_) => {
                progress(before) != progress(after) || old.labels != new.labels || old.annotations != new.annotations
            }
            None => old.labels != new.labels,
        }
}

/// `pods` are those that `job`, which [`is_open`], has or might adopt.
fn decide(job: &Job, pods: &[Arc<Pod>], streak: &mut Streak, turn: &Turn) -> Decision {
    let members = match claim::dependents(job, pods.iter().map(Arc::as_ref)) {
        Ok(pods) => Member::all(job, pods),
        Err(first) => return *first,
    };
    streak.follow(job, &members, turn.now.into());
    let books = Books::of(job, &members);
    let deadline = status::deadline(job, turn.now.into());
    let verdict = Verdict::of(&books, deadline.is_some_and(|deadline| deadline <= turn.now.into()));
    let entries = books.enter(verdict.as_ref());
    let staffing = match verdict {
        _ if job.metadata.is_deleting() => Staffing::default(),
        Some(_) => Staffing::disband(&members, &entries),
        None => Staffing::of(&books, streak, turn),
    };
    Decision::new(status::write(&books, &entries, verdict.as_ref(), turn.now.into()))
        .then(entries.settled.iter().map(|pod| finalizer::lift(pod)).chain(staffing.writes))
        .then(staffing.doomed.iter().map(|pod| pods::delete(job, pod)))
        .wake_after(staffing.wait)
        .wake_after(deadline.filter(|_| verdict.is_none()).map(|deadline| turn.until(deadline)))
}

/// The condition, `Complete` or `Failed`, with which `job` has finished.
pub(crate) fn ending(job: &Job) -> Option<&JobCondition> {
    holding(job, COMPLETE).or_else(|| holding(job, FAILED))
}

fn holding<'a>(job: &'a Job, type_: &str) -> Option<&'a JobCondition> {
    job.status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == "True")
}

fn is_ours(job: &Job) -> bool {
    job.spec.managed_by.as_ref().is_none_or(|manager| manager == MANAGER)
}

/// Whether this controller has work left on it.
fn is_open(job: &Job) -> bool {
    is_ours(job) && ending(job).is_none()
}

fn is_indexed(job: &Job) -> bool {
    job.spec.completion_mode.as_deref() == Some("Indexed")
}

fn is_suspended(job: &Job) -> bool {
    job.spec.suspend == Some(true)
}

/// A number of pods, as a status holds it.
fn count<T>(items: impl IntoIterator<Item = T>) -> i32 {
    i32::try_from(items.into_iter().count()).unwrap_or(i32::MAX)
}

impl Selects for Job {
    const FINALIZER: Option<&'static str> = Some(finalizer::NAME);

    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}
