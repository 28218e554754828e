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
use crate::pods::{self, GATHER_READY, count};
use crate::wall_clock::Alarms;
use crate::{Context, quota};

const ACCOUNT: &str = "job-controller";
/// The `managedBy` that means the same as none.
const MANAGER: &str = "kubernetes.io/job-controller";
/// How late a deadline or an expiry may be after the clock has jumped.
const LATENESS: Duration = Duration::from_secs(60);
/// The longest wait after a write was refused, as for a ServiceAccount that is yet to be made.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(crate) const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";

pub(crate) async fn run(context: Context) {
    let (jobs, pods) = (context.caches.of::<Job>(), context.caches.of::<Pod>());
    let driver = context.driver(ACCOUNT);
    let queue = driver.queue().clone();
    jobs.on_change(move |before, after| {
        if let Some(job) = after.or(before) {
            let delay = if is_echo(before.map(Arc::as_ref), job) { gathering(job) } else { Duration::ZERO };
            queue.add_after(Key::of(job.as_ref()), delay);
        }
    });
    let (queue, owners) = (driver.queue().clone(), claim::owners(&jobs));
    let sized = jobs.clone();
    pods.on_change(move |before, after| {
        let Some(least) = urgency(before.map(Arc::as_ref), after.map(Arc::as_ref)) else { return };
        for key in claim::concerned(&owners, before, after) {
            let delay = sized.get(&key).map_or(Duration::ZERO, |job| gathering(&job).max(least));
            queue.add_after(key, delay);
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

/// How long changes are gathered for one turn. A turn reads all of a Job's pods, so a large Job takes fewer.
fn gathering(job: &Job) -> Duration {
    let pods = job.status.active.saturating_add(job.status.succeeded).saturating_add(job.status.failed);
    Duration::from_millis((pods.unsigned_abs() / 50).min(1000).into())
}

/// Whether the change may be one of this controller's own, to the status. Were each to bring a turn at once, a busy Job
/// would never rest.
fn is_echo(before: Option<&Job>, after: &Job) -> bool {
    before
        .is_some_and(|before| before.metadata.generation == after.metadata.generation && before.status != after.status)
}

/// The least time for which a change to a pod waits for company; `None` if no Job could act on it. What a turn has
/// created or deleted is reported at once, as clients expect to find it in the status.
fn urgency(before: Option<&Pod>, after: Option<&Pod>) -> Option<Duration> {
    match before.zip(after) {
        Some((before, after)) if before.metadata.is_deleting() == after.metadata.is_deleting() => {
            matters(before, after).then_some(GATHER_READY)
        }
        _ => Some(Duration::ZERO),
    }
}

fn matters(before: &Pod, after: &Pod) -> bool {
    let (old, new) = (&before.metadata, &after.metadata);
    let progress = |pod: &Pod| (pod.is_finished(), finalizer::is_on(pod), pod.is_ready(), member::restarts(pod));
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
    let members = match own_pods(job, pods) {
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
        .wake_after(turn.failure.as_ref().map(|_| LONGEST_RETRY))
        .wake_after(deadline.filter(|_| verdict.is_none()).map(|deadline| turn.until(deadline)))
}

/// A Job that is being deleted releases no pod, so it must lift the finalizers of those that it no longer selects too.
fn own_pods<'a>(job: &Job, pods: &'a [Arc<Pod>]) -> Result<Vec<&'a Pod>, Box<Decision>> {
    let pods = pods.iter().map(Arc::as_ref);
    if !job.metadata.is_deleting() {
        return claim::dependents(job, pods);
    }
    Ok(pods.filter(|pod| pod.metadata.controller().is_some_and(|owner| owner.uid == job.metadata.uid)).collect())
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

impl Selects for Job {
    const FINALIZER: Option<&'static str> = Some(finalizer::NAME);

    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}
