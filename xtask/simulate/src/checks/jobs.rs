//! A Job counts each of its pods once, and a CronJob starts each run once.

use std::collections::{BTreeMap, HashMap, HashSet};

use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::Pod;

use super::{Check, Invariant, Verdict};
use crate::history::Entry;
use crate::world::{World, count, is_live};

#[derive(Default)]
pub(super) struct Jobs {
    /// By the Job's uid.
    ledgers: HashMap<String, Ledger>,
    /// The uid of each CronJob, with the name of each Job that it has created.
    runs: HashSet<(String, String)>,
}

#[derive(Default)]
struct Ledger {
    /// Every pod that it has had, by uid.
    pods: BTreeMap<String, Fate>,
    /// A pod came late, and so may be one too many, which is removed uncounted.
    has_surplus: bool,
}

#[derive(Default)]
struct Fate {
    has_ended: bool,
    has_succeeded: bool,
    /// It finished before anyone deleted it. A deleted pod can count as failed however it ends.
    ended_alone: bool,
}

pub(super) fn has(job: &Job, condition: &str) -> bool {
    job.status.conditions.iter().any(|it| it.type_ == condition && it.status == "True")
}

pub(super) fn is_over(job: &Job) -> bool {
    has(job, "Complete") || has(job, "Failed")
}

impl Check for Jobs {
    fn see(&mut self, entry: &Entry, _: &World, verdict: &Verdict) {
        let (object, name) = (entry.metadata(), &entry.metadata().name);
        if let Some((pod, job)) = entry.of::<Pod>().zip(object.controller().filter(|link| link.kind == "Job")) {
            let ledger = self.ledgers.entry(job.uid.clone()).or_default();
            ledger.has_surplus |= entry.is_creation() && entry.author.is_late;
            let fate = ledger.pods.entry(object.uid.clone()).or_default();
            fate.has_ended |= !is_live(pod) || entry.after.is_none();
            fate.has_succeeded |= pod.status.phase == "Succeeded";
            fate.ended_alone |= pod.is_finished() && !object.is_deleting();
        }
        let Some(job) = entry.after::<Job>() else { return };
        if let Some(cron_job) = object.controller().filter(|_| entry.is_creation() && !entry.author.is_late) {
            let is_first = self.runs.insert((cron_job.uid.clone(), name.clone()));
            verdict.demand(Invariant::Jobs, name, is_first, || format!("the run {name} was started twice"));
        }
        let ledger = self.ledgers.entry(object.uid.clone()).or_default();
        let pods = |test: fn(&Fate) -> bool| count(ledger.pods.values(), test);
        let (succeeded, failed) = (job.status.succeeded, job.status.failed);
        // A Job that fails counts its running pods as failed, and then deletes them.
        let is_failing = has(job, "FailureTarget");
        let most = (pods(|pod| pod.has_succeeded), if is_failing { pods(|_| true) } else { pods(|pod| pod.has_ended) });
        verdict.demand(Invariant::Jobs, name, succeeded <= most.0 && succeeded + failed <= most.1, || {
            format!("{name} counts {succeeded} and {failed}, but {} pods succeeded, of {} that ended", most.0, most.1)
        });
        // Suspending it, or lowering its parallelism, removes pods uncounted.
        if is_over(job) && object.generation == 1 && !ledger.has_surplus {
            let least = (pods(|pod| pod.ended_alone && !pod.has_succeeded), pods(|pod| pod.ended_alone));
            verdict.demand(Invariant::Jobs, name, failed >= least.0 && succeeded + failed >= least.1, || {
                format!(
                    "{name} counts {succeeded} and {failed}, but {} pods failed, of {} that ended",
                    least.0, least.1
                )
            });
        }
    }
}
