//! A Deployment stays within `maxSurge` and `maxUnavailable`.

use std::collections::HashSet;
use std::time::Duration;

use setpoint_api::IntOrString;
use setpoint_api::apps::v1::{Deployment, ReplicaSet};
use setpoint_api::core::v1::Pod;

use super::{Check, Generations, Invariant, Recent, STALE, Verdict, is_loss};
use crate::history::Entry;
use crate::world::{World, count, has_served, is_live, seconds};

const DEPLOYER: &str = "deployment-controller";
const REPLICATOR: &str = "replicaset-controller";
const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Default)]
pub(super) struct Rollouts {
    most: Generations,
    /// The Deployments that have been at rest within their bounds since those last changed, and since anyone else
    /// touched their sets. Only for these do the bounds hold for pods, and not just for the sizes of sets.
    steady: HashSet<String>,
    late: Recent,
    losses: Recent,
}

#[derive(PartialEq)]
struct Bounds {
    most: i32,
    /// `None` for Recreate.
    least: Option<i32>,
}

fn bounds(deployment: &Deployment) -> Bounds {
    let replicas = deployment.spec.replicas.unwrap_or(1);
    let Some(rolling) = &deployment.spec.strategy.rolling_update else { return Bounds { most: replicas, least: None } };
    let share = |of: &Option<IntOrString>, up| of.as_ref().and_then(|of| of.share_of(replicas, up)).unwrap_or(0);
    let (surge, unavailable) = (share(&rolling.max_surge, true), share(&rolling.max_unavailable, false));
    Bounds { most: replicas + surge, least: Some(replicas - unavailable.max((surge == 0).into())) }
}

fn size(set: &ReplicaSet) -> i32 {
    set.spec.replicas.unwrap_or(1)
}

fn pods<'a>(deployment: &Deployment, world: &'a World) -> Vec<&'a Pod> {
    let sets = world.dependents::<ReplicaSet>(&deployment.metadata);
    sets.into_iter().flat_map(|set| world.dependents(&set.metadata)).collect()
}

/// As in Kubernetes, a set of an earlier revision keeps its own `minReadySeconds`. That of an adopted one may differ.
fn min_ready(deployment: &Deployment, set: Option<&ReplicaSet>) -> Duration {
    let revision = deployment.metadata.annotations.get(REVISION);
    let earlier = set.filter(|set| set.metadata.annotations.get(REVISION) != revision);
    seconds(earlier.map_or(deployment.spec.min_ready_seconds, |set| set.spec.min_ready_seconds))
}

/// Whether pods of more than one set may be running.
fn is_mixed(pods: &[&Pod]) -> bool {
    let running = pods.iter().filter(|pod| !pod.is_finished());
    running.filter_map(|pod| pod.metadata.controller()).map(|set| &set.uid).collect::<HashSet<_>>().len() > 1
}

fn is_at_rest(deployment: &Deployment, world: &World) -> bool {
    let (sets, Bounds { most, least }) = (world.dependents::<ReplicaSet>(&deployment.metadata), bounds(deployment));
    let is_done = |set: &&ReplicaSet| {
        let is_current = set.status.observed_generation == set.metadata.generation && !set.metadata.is_deleting();
        is_current && count(world.dependents(&set.metadata), is_live) == size(set)
    };
    let total = sets.iter().map(|set| size(set)).sum::<i32>();
    deployment.status.observed_generation == deployment.metadata.generation
        && (deployment.spec.replicas.unwrap_or(1)..=most).contains(&total)
        && sets.iter().all(is_done)
        && (least.is_some() || !is_mixed(&pods(deployment, world)))
}

impl Check for Rollouts {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        let (old, new) = (entry.before.as_ref().map_or(entry.metadata(), |before| before.metadata()), entry.metadata());
        let set = world.controller::<ReplicaSet>(old).map_or(old, |set| &set.metadata);
        let owner = world.controller(set).or_else(|| world.controller(new));
        let Some(deployment) = entry.after::<Deployment>().or(owner) else { return };
        let uid = &deployment.metadata.uid;
        if entry.author.is_late && (entry.is_by(DEPLOYER) || entry.is_by(REPLICATOR)) {
            self.late.note(uid, entry);
        }
        let is_upset = match entry.kind {
            "Deployment" => {
                self.most.note(entry, bounds(deployment).most);
                let scale = |it: &Deployment| (bounds(it), it.spec.replicas);
                entry.before().map(scale) != Some(scale(deployment))
            }
            "ReplicaSet" => !entry.is_by(DEPLOYER) && !entry.is_by(REPLICATOR) || old.controller() != new.controller(),
            _ => old.controller() != new.controller(),
        };
        if is_upset || self.late.has(uid, entry) {
            self.steady.remove(uid);
        }
        if is_loss(entry) && !(entry.is_by(REPLICATOR) && entry.is_deletion()) {
            self.losses.note(uid, entry);
        }
        if self.late.has(uid, entry) {
            return;
        }
        if entry.is_by(DEPLOYER) && entry.after().map_or(0, size) > entry.before().map_or(0, size) {
            self.judge_growth(deployment, world, verdict);
        } else if !self.steady.contains(uid) {
            if !is_upset && is_at_rest(deployment, world) {
                self.steady.insert(uid.clone());
            }
        } else if entry.is_by(REPLICATOR) && entry.kind == "Pod" {
            self.judge_pod(entry, deployment, world, verdict);
        }
    }
}

impl Rollouts {
    fn judge_growth(&self, deployment: &Deployment, world: &World, verdict: &Verdict) {
        let (name, sets) = (&deployment.metadata.name, world.dependents::<ReplicaSet>(&deployment.metadata));
        let total = sets.into_iter().filter(|set| !set.metadata.is_deleting()).map(size).sum::<i32>();
        let most = self.most.largest(&deployment.metadata.uid, deployment.status.observed_generation);
        verdict.demand(Invariant::Surge, name, total <= most, || format!("{name}'s sets grew to {total}, past {most}"));
    }

    fn judge_pod(&self, entry: &Entry, deployment: &Deployment, world: &World, verdict: &Verdict) {
        let (name, pods, Bounds { most, least }) =
            (&deployment.metadata.name, pods(deployment, world), bounds(deployment));
        let min_ready = |pod: &Pod| min_ready(deployment, world.controller(&pod.metadata));
        if entry.is_creation() {
            let live = count(&pods, |pod| is_live(pod));
            verdict.demand(Invariant::Surge, name, live <= most, || format!("{name} has {live} pods, past {most}"));
            if least.is_none() {
                verdict
                    .demand(Invariant::Surge, name, !is_mixed(&pods), || format!("{name} runs two releases at once"));
            }
        } else if let Some(least) = least
            && entry.is_deletion()
            && entry.before().is_some_and(|pod| has_served(pod, min_ready(pod) + STALE, entry.now))
        {
            // News of a loss passes through two caches, and the order that rests on it through a third.
            let unseen = self.losses.within(2 * STALE, &deployment.metadata.uid, entry);
            let available = count(pods, |pod| has_served(pod, min_ready(pod), entry.now));
            verdict.demand(Invariant::Availability, name, available + unseen >= least, || {
                format!("{name} was taken to {available} available pods, below {least}; {unseen} were lost lately")
            });
        }
    }
}
