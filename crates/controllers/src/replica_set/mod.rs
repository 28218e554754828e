//! Keeps the number of each ReplicaSet's live pods at `spec.replicas`.

mod churn;
#[cfg(test)]
pub(crate) mod fixtures;
mod order;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use churn::Churn;
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::core::v1::{Pod, ResourceQuota};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_reconcile::{Cache, Decision, Key, Turn, Write};

use crate::claim::{self, Selects};
use crate::pods::{self, BURST, GATHER_READY, MinReady, is_live, ready_since};
use crate::{Context, quota};

pub(crate) async fn run(context: Context) {
    let (sets, pods) = (context.caches.of::<ReplicaSet>(), context.caches.of::<Pod>());
    let driver = context.driver("replicaset-controller");
    sets.wake(driver.queue());
    let churn = Arc::new(Mutex::new(Churn::default()));
    let (queue, owners, tally) = (driver.queue().clone(), sets.clone(), Arc::clone(&churn));
    pods.on_change(move |before, after| {
        count_churn(&tally, &owners, before.map(Arc::as_ref), after.map(Arc::as_ref));
        let delay = before.zip(after).map_or(Some(Duration::ZERO), |(before, after)| urgency(before, after));
        if let Some(delay) = delay {
            claim::concerned(&owners, before, after).into_iter().for_each(|key| queue.add_after(key, delay));
        }
    });
    // A set that a quota has refused need not sit out its back-off, which grows to minutes.
    let (queue, refused) = (driver.queue().clone(), sets.clone());
    context.caches.of::<ResourceQuota>().on_change(move |before, after| {
        if let Some(quota) = before.filter(|before| quota::has_more_room(before, after.map(Arc::as_ref))) {
            let sets = refused.in_namespace(&quota.metadata.namespace);
            sets.iter().filter(|set| status::is_failing(set)).for_each(|set| queue.add(Key::of(&**set)));
        }
    });
    tokio::join!(sets.synced(), pods.synced());
    driver
        .run(move |key, turn| {
            let Some(set) = sets.get(key) else {
                churn.lock().forget(key);
                return Decision::default();
            };
            let pause = churn.lock().pause(&set, turn.now);
            decide(&set, &claim::candidates(set.as_ref(), &pods), || relatives(&set, &sets, &pods), pause, turn)
        })
        .await;
}

fn count_churn(churn: &Mutex<Churn>, sets: &Cache<ReplicaSet>, before: Option<&Pod>, after: Option<&Pod>) {
    let now = MicroTime::now();
    let (pod, count): (_, fn(&mut Churn, &ReplicaSet, &Pod, MicroTime)) = match (before, after) {
        (None, Some(pod)) => (pod, Churn::appeared),
        (Some(pod), _) if churn::ended_at_once(pod, after, now) => (pod, Churn::lost),
        _ => return,
    };
    // Locked before the set is read, so that a set that is gone is forgotten after this and not before.
    let mut churn = churn.lock();
    if let Some(set) = claim::controller_key::<ReplicaSet>(&pod.metadata).and_then(|key| sets.get(&key)) {
        count(&mut churn, &set, pod, now);
    }
}

/// How soon a change to a pod needs its set's attention. Most changes, such as getting a node, need none.
fn urgency(before: &Pod, after: &Pod) -> Option<Duration> {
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
fn relatives(set: &ReplicaSet, sets: &Cache<ReplicaSet>, pods: &Cache<Pod>) -> Vec<Arc<Pod>> {
    let siblings = set.metadata.controller().map(|controller| sets.owned_by(&controller.uid)).unwrap_or_default();
    siblings.iter().flat_map(|sibling| pods.owned_by(&sibling.metadata.uid)).collect()
}

/// `pods` are those that `set` has or might adopt. `relatives` is asked only when some must go. No pod is
/// created until `pause` is over.
///
/// The status counts the pods as they will be after the writes, and follows those only if they succeed. So a change of
/// size costs one status write, and a status never counts a pod that its `observedGeneration` has already deleted.
pub(crate) fn decide(
    set: &ReplicaSet,
    pods: &[Arc<Pod>],
    relatives: impl FnOnce() -> Vec<Arc<Pod>>,
    pause: Duration,
    turn: &Turn,
) -> Decision {
    let mut live = match claim::dependents(set, pods.iter().map(Arc::as_ref).filter(|pod| is_live(pod))) {
        Ok(live) => live,
        Err(first) => return *first,
    };
    let wanted = if set.metadata.is_deleting() { live.len() } else { usize::try_from(size(set)).unwrap_or(0) };
    let missing = if pause.is_zero() { wanted.saturating_sub(live.len()).min(BURST) } else { 0 };
    let surplus = live.len().saturating_sub(wanted).min(BURST);
    if surplus > 0 {
        order::least_valuable_first(&mut live, set, &relatives(), turn.now);
    }
    let (doomed, kept) = live.split_at(surplus);
    let writes = if missing > 0 {
        vec![pods::create(set, pods::from_template(set, &set.spec.template)); missing]
    } else {
        doomed.iter().map(|pod| pods::delete(set, pod)).collect()
    };

    let failure = turn.failure.as_ref().filter(|failure| writes.first().map(Write::verb) == Some(failure.verb));
    let mut decision = Decision::new(writes)
        .wake_after(MinReady(set.spec.min_ready_seconds).next_available(live.iter().copied(), turn))
        .wake_after((!pause.is_zero()).then_some(pause));
    if let Some(failure) = failure {
        return decision.status(set, status::failing(set, &live, failure, turn.now));
    }
    if missing > 0 {
        decision = decision.status_if_terminating(set, status::healthy(set, kept, 0, turn.now));
    }
    let status = status::healthy(set, kept, missing, turn.now);
    decision.then((status != set.status).then(|| Write::update_status(ReplicaSet { status, ..set.clone() })))
}

/// How many pods `set` should have.
pub(crate) fn size(set: &ReplicaSet) -> i32 {
    set.spec.replicas.unwrap_or(1)
}

impl Selects for ReplicaSet {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}
