//! Keeps one pod of each DaemonSet on every node that suits it, and replaces those pods when the template changes.
//!
//! A turn sorts the pods into a [`Site`](site::Site) for each node. The status and the [`Plan`] follow from the sites.

mod blueprint;
mod plan;
#[cfg(test)]
mod simulation;
mod site;
#[cfg(test)]
mod tests;
mod wake;
#[cfg(test)]
mod world;

use std::sync::Arc;

use blueprint::Blueprint;
use plan::{Plan, Strategy};
use setpoint_api::apps::v1::{ControllerRevision, DaemonSet};
use setpoint_api::core::v1::{Node, Pod, PodTemplateSpec};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_reconcile::{Decision, Note, Turn, Write};
use site::Daemon;

use crate::churn::{Churn, Pauses};
use crate::claim::{self, Selects};
use crate::history::{self, History, Revised, Stamp};
use crate::pods::{self, BURST, MinReady};
use crate::{Context, quota};

pub(crate) async fn run(context: Context) {
    let caches = &context.caches;
    let (sets, nodes, pods) = (caches.of::<DaemonSet>(), caches.of::<Node>(), caches.of::<Pod>());
    let driver = context.driver_signing("daemon-set-controller", "daemonset-controller");
    let churn = Churn::by_place(&sets, &pods, blueprint::node_of);
    wake::watch(&sets, &nodes, &pods, driver.queue());
    let revisions = history::watch(caches, &sets, driver.queue());
    quota::wake_when_room(&context, &sets, driver.queue(), |set| {
        set.status.updated_number_scheduled < set.status.desired_number_scheduled
    });
    tokio::join!(sets.synced(), nodes.synced(), pods.synced(), revisions.synced());
    driver
        .run(move |key, turn| {
            let Some(set) = sets.get(key) else { return Decision::default() };
            let seen = Seen {
                nodes: nodes.all(),
                pods: claim::candidates(set.as_ref(), &pods),
                revisions: history::candidates(set.as_ref(), &revisions),
                pauses: churn.pauses(&set.metadata, turn.now),
            };
            decide(&set, &seen, turn)
        })
        .await;
}

/// What a decision knows besides the DaemonSet.
#[derive(Clone, Default)]
struct Seen {
    nodes: Vec<Arc<Node>>,
    /// Those that it has or might adopt.
    pods: Vec<Arc<Pod>>,
    revisions: Vec<Arc<ControllerRevision>>,
    /// By node.
    pauses: Pauses,
}

fn decide(set: &DaemonSet, seen: &Seen, turn: &Turn) -> Decision {
    if set.metadata.is_deleting() {
        return Decision::default();
    }
    // A finished pod that waits for a finalizer takes nothing from its node.
    let present = seen.pods.iter().map(Arc::as_ref).filter(|pod| !(pod.is_finished() && pod.metadata.is_deleting()));
    let (history, pods) = match (History::of(set, &seen.revisions), claim::dependents(set, present)) {
        (Ok(history), Ok(pods)) => (history, pods),
        (Err(first), _) | (_, Err(first)) => return *first,
    };
    let (blueprint, min_ready) = (Blueprint::of(set), MinReady(set.spec.min_ready_seconds));
    let daemons = pods.iter().map(|pod| Daemon {
        pod,
        is_current: blueprint.is_current(pod, &history),
        is_available: min_ready.is_available(pod, turn.now),
    });
    let sites = site::survey(&blueprint, &seen.nodes, daemons);
    let status = site::status(set, &sites);
    let plan = Plan::new(&sites, Strategy::of(set, status.desired_number_scheduled), &seen.pauses);

    let deletes = plan.doomed.iter().take(BURST).map(|pod| delete(set, pod));
    let creates = plan.vacant.iter().take(BURST).map(|node| pods::create(set, blueprint.pod(node, &history)));
    Decision::new(deletes.chain(creates))
        .then(history.trim(pods.iter().map(|pod| history::stamp_of(pod))))
        .status(set, status)
        .wake_after(min_ready.next_available(pods.iter().copied(), turn))
        .wake_after(seen.pauses.values().min().copied())
}

fn delete(set: &DaemonSet, pod: &Pod) -> Write {
    let delete = pods::delete(set, pod);
    let about = |end| format!("Deleted the pod that {end} on node {}: ", blueprint::node_of(pod));
    match pod.status.phase.as_str() {
        "Failed" => delete.on_success(Note::warning(set, "FailedDaemonPod", about("failed"))),
        "Succeeded" => delete.on_success(Note::normal(set, "SucceededDaemonPod", about("ended"))),
        _ => delete,
    }
}

impl Selects for DaemonSet {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}

impl Revised for DaemonSet {
    const STAMP: Stamp = Stamp::Hash;
    const LIMIT_COUNTS_USED: bool = true;

    fn template(&self) -> &PodTemplateSpec {
        &self.spec.template
    }

    fn history_limit(&self) -> Option<i32> {
        self.spec.revision_history_limit
    }

    fn collisions(&self) -> Option<i32> {
        self.status.collision_count
    }

    fn set_collisions(&mut self, count: i32) {
        self.status.collision_count = Some(count);
    }
}
