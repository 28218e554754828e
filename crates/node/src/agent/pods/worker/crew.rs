//! The tasks that work for one pod: one step, any number of stops, and a prober for each running container.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::panic::resume_unwind;
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::CancellationToken;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::agent::pods::Shared;
use crate::agent::pods::member::Member;
use crate::agent::pods::memory::Failure;
use crate::agent::pods::plan::{Step, Stop};
use crate::agent::pods::probe::{Fault, Health, Prober};
use crate::agent::pods::slot::Slot;
use crate::agent::pods::steps::{Done, Job};
use crate::agent::pods::stop::Terms;
use crate::agent::pods::view::View;

pub(super) enum Outcome {
    Stepped(Step, Job, Result<Done, Failure>),
    /// With the container's ID.
    Stopped(String, Result<(), Failure>),
}

#[derive(Default)]
pub(super) struct Crew {
    tasks: JoinSet<Outcome>,
    step: Option<(Step, CancellationToken)>,
    /// By container ID, as are the next two.
    stops: BTreeMap<String, watch::Sender<Terms>>,
    probers: BTreeMap<String, Prober>,
    /// The running containers whose `postStart` hook failed.
    condemned: BTreeSet<String>,
    health_changed: Arc<Notify>,
    /// Cancelled when the pod begins to end.
    ending: CancellationToken,
}

impl Crew {
    /// Waits for a task to end, or with `None` for a probe to change its mind. A task's panic becomes the caller's.
    pub(super) async fn next(&mut self) -> Option<Outcome> {
        let joined = tokio::select! {
            Some(joined) = self.tasks.join_next() => joined,
            () = self.health_changed.notified() => return None,
        };
        let outcome = joined.map_err(|error| error.try_into_panic().map(resume_unwind)).ok()?;
        match &outcome {
            Outcome::Stepped(..) => self.step = None,
            Outcome::Stopped(id, _) => drop(self.stops.remove(id)),
        }
        Some(outcome)
    }

    pub(super) fn job(&self, shared: &Arc<Shared>, slot: &Arc<Slot>, pod: &Arc<Pod>, addresses: Vec<IpAddr>) -> Job {
        let (shared, slot, pod) = (Arc::clone(shared), Arc::clone(slot), Arc::clone(pod));
        Job { shared, slot, pod, addresses, abandon: self.ending.clone() }
    }

    /// The step in hand.
    pub(super) fn step(&self) -> Option<&Step> {
        self.step.as_ref().map(|(step, _)| step)
    }

    /// The name and attempt of the container that is being started.
    pub(super) fn starting(&self) -> Option<(String, u32)> {
        let Step::Start(start) = self.step()? else { return None };
        Some((start.member.name().into(), start.attempt))
    }

    pub(super) fn take(&mut self, step: Step, mut job: Job) {
        job.abandon = self.ending.child_token();
        self.step = Some((step.clone(), job.abandon.clone()));
        self.tasks.spawn(async move {
            let result = job.take(&step).await;
            Outcome::Stepped(step, job, result)
        });
    }

    /// Gives up the pull of an image that the pod no longer names.
    pub(super) fn abandon_outdated_start(&self, members: &[Arc<Member>]) {
        if let Some((Step::Start(start), abandon)) = &self.step
            && members.iter().any(|new| new.name() == start.member.name() && new.spec.image != start.member.spec.image)
        {
            abandon.cancel();
        }
    }

    /// Gives up pulls, `postStart` hooks, and the probes that restart containers.
    pub(super) fn wind_down(&self) {
        self.ending.cancel();
    }

    pub(super) fn condemn(&mut self, id: String) {
        self.condemned.insert(id);
    }

    /// Begins each of `stops` that `may_begin`, and brings those that have begun up to date.
    pub(super) fn stop(&mut self, stops: Vec<Stop>, view: &View, job: &Job, may_begin: impl Fn(&str) -> bool) {
        self.stops.retain(|id, _| view.running().any(|(_, run)| run.id == *id));
        for stop in stops {
            let Stop { deadline, has_turn, .. } = stop;
            if let Some(terms) = self.stops.get(&stop.id) {
                terms.send_modify(|terms| *terms = Terms { deadline: terms.deadline.min(deadline), has_turn });
            } else if may_begin(&stop.id) {
                let (sender, terms) = watch::channel(Terms { deadline, has_turn });
                self.stops.insert(stop.id.clone(), sender);
                let job = job.clone();
                self.tasks.spawn(async move {
                    let result = job.stop(&stop, terms).await;
                    Outcome::Stopped(stop.id, result)
                });
            }
        }
    }

    /// Has exactly the running containers probed, and returns their health by ID.
    pub(super) fn probe(&mut self, view: &View, job: &Job) -> BTreeMap<String, Health> {
        let is_running = |id: &String| view.running().any(|(_, run)| run.id == *id);
        self.probers.retain(|id, _| is_running(id));
        self.condemned.retain(is_running);
        let health = view.running().map(|(member, run)| {
            if self.condemned.contains(&run.id) {
                return (run.id.clone(), Health { has_started: false, is_ready: false, fault: Some(Fault::Hook) });
            }
            let prober = self.probers.entry(run.id.clone()).or_insert_with(|| {
                let known = member.status_in(view.reported).filter(|status| status.container_id == run.status_id);
                Prober::start(job, member, run, known, &self.health_changed)
            });
            (run.id.clone(), prober.health())
        });
        health.collect()
    }
}
