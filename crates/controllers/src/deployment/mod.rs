//! Moves each Deployment's pods to its template, through one ReplicaSet for each template that it has had.
//!
//! A turn lays the sets out as a [`Plan`], lets the strategy choose their sizes, and then writes each set at most once
//! and the Deployment at most once. All that a later turn needs is in those objects, so a turn can be cut off anywhere.

mod plan;
mod revision;
mod rollback;
#[cfg(test)]
mod simulation;
mod status;
mod strategy;
mod template;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

use std::sync::Arc;

use plan::Plan;
use setpoint_api::apps::v1::{Deployment, DeploymentStatus, ReplicaSet};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::LabelSelector;
use setpoint_reconcile::{Cache, Decision, Key, Note, Turn, Verb, Write};

use crate::claim::{self, Selects};
use crate::{Context, quota, replica_set};

/// What a decision may ask about objects other than a Deployment's own sets.
trait Surroundings {
    /// Whether there is a ReplicaSet at `key`.
    fn has_set(&self, key: &Key) -> bool;
    /// Whether any pod of `set` may still be running, even one that is being deleted.
    fn runs_pods(&self, set: &ReplicaSet) -> bool;
}

#[derive(Clone)]
struct Cached {
    deployments: Cache<Deployment>,
    sets: Cache<ReplicaSet>,
    pods: Cache<Pod>,
}

pub(crate) async fn run(context: Context) {
    let cached = Cached { deployments: context.caches.of(), sets: context.caches.of(), pods: context.caches.of() };
    let driver = context.driver("deployment-controller");
    cached.deployments.wake(driver.queue());
    let (queue, owners) = (driver.queue().clone(), claim::owners(&cached.deployments));
    cached.sets.on_change(move |before, after| {
        claim::concerned(&owners, before, after).into_iter().for_each(|key| queue.add(key));
    });
    let (queue, lookup) = (driver.queue().clone(), cached.clone());
    cached.pods.on_change(move |before, after| {
        if let Some(key) = before.and_then(|before| lookup.waiting_for(before, after.map(Arc::as_ref))) {
            queue.add(key);
        }
    });
    quota::wake_when_room(&context, &cached.deployments, driver.queue(), status::lacks_its_set);
    tokio::join!(cached.deployments.synced(), cached.sets.synced(), cached.pods.synced());
    driver
        .run(move |key, turn| {
            let Some(deployment) = cached.deployments.get(key) else { return Decision::default() };
            decide(&deployment, &claim::candidates(deployment.as_ref(), &cached.sets), &cached, turn)
        })
        .await;
}

impl Cached {
    /// The Deployment that may have been waiting for this pod to end. No set's status shows a terminating pod.
    fn waiting_for(&self, before: &Pod, after: Option<&Pod>) -> Option<Key> {
        let stays = |pod: &Pod| !pod.is_finished() && pod.metadata.owner_references == before.metadata.owner_references;
        if before.is_finished() || after.is_some_and(stays) {
            return None;
        }
        let set = self.sets.get(&claim::controller_key::<ReplicaSet>(&before.metadata)?)?;
        let key = claim::controller_key::<Deployment>(&set.metadata).filter(|_| replica_set::size(&set) == 0)?;
        strategy::recreates(self.deployments.get(&key)?.as_ref()).then_some(key)
    }
}

impl Surroundings for Cached {
    fn has_set(&self, key: &Key) -> bool {
        self.sets.get(key).is_some()
    }

    fn runs_pods(&self, set: &ReplicaSet) -> bool {
        self.pods.owned_by(&set.metadata.uid).iter().any(|pod| !pod.is_finished())
    }
}

/// `sets` are those that `deployment` has or might adopt.
fn decide(deployment: &Deployment, sets: &[Arc<ReplicaSet>], around: &impl Surroundings, turn: &Turn) -> Decision {
    let found = match claim::dependents(deployment, sets.iter().map(Arc::as_ref)) {
        Ok(sets) => Plan::new(deployment, sets),
        Err(first) => return *first,
    };
    if deployment.metadata.is_deleting() {
        return Decision::default().status(deployment, status::counted(&found));
    }
    if let Some(rollback) = rollback::requested(&found) {
        return Decision::new([rollback]);
    }
    let mut plan = found.clone();
    strategy::choose_sizes(&mut plan, around);

    let mut decision = Decision::default();
    if let Some(size) = plan.new_size {
        let set = template::new_set(&plan, size);
        if !deployment.selector().is_some_and(|selector| selector.matches(&set.metadata.labels)) {
            // Such a set would be released at once and made again, without end.
            let cause = format!("spec.selector must not depend on the label {}", template::HASH_LABEL);
            let status = status::unable_to_create(&found, &cause, turn);
            return decision.status(deployment, status).note(create_error(deployment, &cause));
        }
        if around.has_set(&Key::of(&set)) {
            // The count is part of the hash, so the next turn tries another name.
            let collision_count = Some(deployment.status.collision_count.unwrap_or(0).saturating_add(1));
            return decision.status(deployment, DeploymentStatus { collision_count, ..deployment.status.clone() });
        }
        decision = decision.then([plan.write(None, set).on_failure(create_error(deployment, ""))]);
    }
    // Shrinking comes first, so that the sizes never add up to more than they did before or will after.
    let (growing, others) = plan.updates();
    let decision = decision.then(others).then(growing).then(revision::expired(&plan, around));

    match &turn.failure {
        // The same write is likely to fail again, so the status tells what is, and not what the plan would make of it.
        Some(failure) if decision.writes().next().is_some() => {
            let status = match (failure.verb, plan.new_size) {
                (Verb::Create, Some(_)) => status::unable_to_create(&found, &failure.message, turn),
                _ => status::after(&found, false, turn),
            };
            decision.wake_after(status::time_left(deployment, &status, turn)).status(deployment, status)
        }
        _ => report(decision, &plan, turn),
    }
}

/// Once the plan is carried out, one write gives the Deployment its status and its revision.
fn report(decision: Decision, plan: &Plan<'_>, turn: &Turn) -> Decision {
    let deployment = plan.deployment;
    let revision = revision::to_announce(plan);
    let status = status::after(plan, revision.is_some(), turn);
    let decision = decision.wake_after(status::time_left(deployment, &status, turn));
    if revision.is_none() && status == deployment.status {
        return decision;
    }
    let mut changed = Deployment { status, ..deployment.clone() };
    changed.metadata.annotations.extend(revision.map(|revision| (revision::REVISION.into(), revision)));
    decision.then([Write::update_status(changed)])
}

fn create_error(deployment: &Deployment, cause: &str) -> Note {
    Note::warning(deployment, status::CREATE_ERROR, format!("{}{cause}", status::CANNOT_CREATE))
}

impl Selects for Deployment {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}
