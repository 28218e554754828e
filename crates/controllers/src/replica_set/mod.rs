//! Keeps the number of each ReplicaSet's and ReplicationController's live pods at `spec.replicas`.

#[cfg(test)]
pub(crate) mod fixtures;
mod kinds;
pub(crate) mod order;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use kinds::Replicated;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::core::v1::{Pod, ReplicationController};
use setpoint_reconcile::{Cache, Decision, Note, Turn, Write};

use crate::churn::Churn;
use crate::pods::{self, BURST, GATHER_READY, is_live, ready_since};
use crate::{Context, claim, quota};

pub(crate) async fn run(context: Context) {
    run_for::<ReplicaSet>(context, "replicaset-controller").await;
}

pub(crate) async fn run_for_replication_controllers(context: Context) {
    run_for::<ReplicationController>(context, "replication-controller").await;
}

async fn run_for<S: Replicated>(context: Context, account: &'static str) {
    let (sets, pods) = (context.caches.of::<S>(), context.caches.of::<Pod>());
    let driver = context.driver(account);
    sets.wake(driver.queue());
    let churn = Churn::of_whole(&sets, &pods);
    let (queue, owners) = (driver.queue().clone(), claim::owners(&sets));
    pods.on_change(move |before, after| {
        let delay = before.map_or(Some(Duration::ZERO), |before| urgency(before, after.map(Arc::as_ref)));
        if let Some(delay) = delay {
            claim::concerned(&owners, before, after).into_iter().for_each(|key| queue.add_after(key, delay));
        }
    });
    quota::wake_when_room(&context, &sets, driver.queue(), status::is_failing);
    tokio::join!(sets.synced(), pods.synced());
    driver
        .run(move |key, turn| {
            let Some(set) = sets.get(key) else { return Decision::default() };
            let (set, pause) = (set.as_ref(), churn.pause(set.metadata(), turn.now));
            decide(set, &claim::candidates(set, &pods), || relatives(set, &sets, &pods), pause, turn)
        })
        .await;
}

/// How soon a change to a pod needs its set's attention. Most changes, such as getting a node, need none.
fn urgency(before: &Pod, after: Option<&Pod>) -> Option<Duration> {
    if !is_live(before) && !after.is_some_and(is_live) {
        return None;
    }
    let Some(after) = after else { return Some(Duration::ZERO) };
    let (old, new) = (&before.metadata, &after.metadata);
    if is_live(before) != is_live(after) || old.labels != new.labels || old.owner_references != new.owner_references {
        Some(Duration::ZERO)
    } else if ready_since(before) == ready_since(after) {
        None
    } else {
        Some(if after.is_ready() { GATHER_READY } else { Duration::ZERO })
    }
}

/// The pods of all sets that have the same controller as `set`.
fn relatives<S: Replicated>(set: &S, sets: &Cache<S>, pods: &Cache<Pod>) -> Vec<Arc<Pod>> {
    let siblings = set.metadata().controller().map(|controller| sets.owned_by(&controller.uid)).unwrap_or_default();
    siblings.iter().flat_map(|sibling| pods.owned_by(&sibling.metadata().uid)).collect()
}

/// `pods` are those that `set` has or might adopt. `relatives` is asked only when some must go. No pod is
/// created until `pause` is over.
///
/// The status counts the pods as they will be after the writes, and follows those only if they succeed. So a change of
/// size costs one status write, and a status never counts a pod that its `observedGeneration` has already deleted.
pub(crate) fn decide<S: Replicated>(
    set: &S,
    pods: &[Arc<Pod>],
    relatives: impl FnOnce() -> Vec<Arc<Pod>>,
    pause: Duration,
    turn: &Turn,
) -> Decision {
    let mut live = match claim::dependents(set, pods.iter().map(Arc::as_ref).filter(|pod| is_live(pod))) {
        Ok(live) => live,
        Err(first) => return *first,
    };
    let wanted = if set.metadata().is_deleting() { live.len() } else { usize::try_from(set.size()).unwrap_or(0) };
    let surplus = live.len().saturating_sub(wanted).min(BURST);
    if surplus > 0 {
        order::least_valuable_first(&mut live, set.min_ready(), &relatives(), turn.now);
    }
    let (doomed, kept) = live.split_at(surplus);
    let is_held = live.len() < wanted && !pause.is_zero();
    let (writes, added) = match set.template() {
        Some(template) if live.len() < wanted && !is_held => {
            let missing = (wanted - live.len()).min(BURST);
            (vec![pods::create(set, pods::from_template(set, template)); missing], missing)
        }
        _ => (doomed.iter().map(|pod| pods::delete(set, pod)).collect(), 0),
    };

    let failure = turn.failure.as_ref().filter(|failure| writes.first().map(Write::verb) == Some(failure.verb));
    let mut decision = Decision::new(writes)
        .wake_after(set.min_ready().next_available(live.iter().copied(), turn))
        .wake_after(is_held.then_some(pause));
    if let Some(failure) = failure {
        return decision.status(set, S::own_status(status::failing(set, &live, failure, turn.now)));
    }
    if added > 0 {
        decision = decision.status_if_terminating(set, S::own_status(status::healthy(set, kept, 0, turn.now)));
    }
    let status = S::own_status(status::healthy(set, kept, added, turn.now));
    if status == *set.status() {
        return decision;
    }
    let mut changed = set.clone();
    *changed.status_mut() = status;
    if is_held {
        // With a change of status only, so that a pause is told once and not in each turn that it lasts.
        decision = decision.note(Note::warning(set, "BackOff", "New pods keep ending at once, so the next must wait"));
    }
    decision.then([Write::update_status(changed)])
}

/// How many pods `set` should have.
pub(crate) fn size(set: &ReplicaSet) -> i32 {
    set.size()
}
