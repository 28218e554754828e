//! Keeps each PodDisruptionBudget's status, from which the eviction API spends.
//!
//! An eviction lowers `disruptionsAllowed` and lists its pod in `disruptedPods`, and only then deletes the pod. A
//! listed pod does not count as healthy, and the status is written by compare-and-swap. So no disruption is handed out
//! twice, even while the cache still shows an evicted pod as ready.

mod decide;
mod departures;
mod owners;
pub(crate) mod stale;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use decide::{Census, counts_owners, decide, is_failing, is_healthy};
use departures::Departures;
use owners::Owners;
use setpoint_api::core::v1::Pod;
use setpoint_api::policy::v1::PodDisruptionBudget as Budget;
use setpoint_api::{Selector, SelectorError};
use setpoint_reconcile::{Cache, Decision, Driver, Index, Key, Note, Queue, Recorder, Selectors, Turn};

use crate::Context;
use crate::pods::GATHER_READY;

const ACCOUNT: &str = "disruption-controller";

struct Controller {
    budgets: Cache<Budget>,
    by_namespace: Index<Budget>,
    by_selector: Selectors<Budget>,
    pods: Cache<Pod>,
    owners: Owners,
    departures: Departures,
    queue: Queue,
    recorder: Recorder,
}

pub(crate) async fn run(context: Context) {
    let client = (context.clients)(ACCOUNT);
    let recorder = Recorder::core(client.clone(), "controllermanager", "");
    let driver = Driver::with_recorder(ACCOUNT, client.clone(), &context.caches, recorder.clone());
    let budgets = context.caches.of::<Budget>();
    let controller = Arc::new(Controller {
        by_namespace: budgets.index(|budget| vec![budget.metadata.namespace.clone()]),
        by_selector: budgets.selectors(|budget| selector(budget)?.ok()),
        budgets,
        pods: context.caches.of(),
        owners: Owners::new(&context, client, driver.queue()),
        departures: Departures::default(),
        queue: driver.queue().clone(),
        recorder,
    });
    let listener = Arc::clone(&controller);
    controller.budgets.on_change(move |before, after| {
        if let Some(after) = after {
            listener.departures.budget_changed(before.map(Arc::as_ref), after);
        }
    });
    controller.budgets.wake(driver.queue());
    let listener = Arc::clone(&controller);
    controller.pods.on_change(move |before, after| listener.hear(before.map(Arc::as_ref), after.map(Arc::as_ref)));
    tokio::join!(controller.budgets.synced(), controller.pods.synced(), controller.owners.synced());
    let worker = Arc::clone(&controller);
    let work = driver.run_async(move |key, turn| {
        let worker = Arc::clone(&worker);
        async move { Ok(worker.look(&key, &turn).await) }
    });
    // An owner's kind may have come, or gained a `scale`.
    let follow_kinds = async {
        let mut kinds = context.inventory.follow();
        loop {
            kinds.next().await;
            let budgets = controller.budgets.all();
            budgets.iter().filter(|it| is_failing(it)).for_each(|it| controller.queue.add(Key::of(it.as_ref())));
        }
    };
    tokio::join!(work, follow_kinds);
}

impl Controller {
    fn hear(&self, before: Option<&Pod>, after: Option<&Pod>) {
        let Some((pod, delay)) = after.or(before).zip(urgency(before, after)) else { return };
        if !self.by_namespace.has(&pod.metadata.namespace) {
            return;
        }
        let mut covering = self.by_selector.matching(&pod.metadata);
        if let ([one, other, ..], Some(_), Some(_)) = (covering.as_slice(), before, after) {
            let (one, other) = (&one.metadata.name, &other.metadata.name);
            let message = format!("The budgets {one} and {other} both select this pod, so it cannot be evicted");
            self.recorder.record(Note::warning(pod, "MultiplePodDisruptionBudgets", message));
        }
        if let Some(relabelled) = before.filter(|before| before.metadata.labels != pod.metadata.labels) {
            covering.extend(self.by_selector.matching(&relabelled.metadata));
        }
        for budget in covering {
            let key = Key::of(budget.as_ref());
            if after.is_none() {
                self.departures.pod_gone(&key, pod);
            }
            self.queue.add_after(key, delay);
        }
    }

    async fn look(&self, key: &Key, turn: &Turn) -> Decision {
        self.owners.forget(key);
        let Some(budget) = self.budgets.get(key) else {
            self.departures.forget(key);
            return Decision::default();
        };
        // Before the pods are read, so that none of those has departed.
        let departed = self.departures.confirmed(key, turn.now);
        let pods = match selector(&budget) {
            Some(Ok(selector)) => self.pods.select(key.namespace(), &selector),
            Some(Err(error)) => return decide::fail_safe(&budget, "NoPods", &error, turn),
            None => Vec::new(),
        };
        let wanted = if counts_owners(&budget) { self.owners.wanted(key, &pods).await } else { Ok(0) };
        match wanted {
            Ok(wanted) => decide(&budget, &Census { pods: &pods, wanted, departed: &departed }, turn),
            Err(error) => decide::fail_safe(&budget, decide::UNCOUNTABLE, &error, turn).wake_after(error.retry()),
        }
    }
}

/// `None` selects no pod, and an empty selector every pod in the namespace.
fn selector(budget: &Budget) -> Option<Result<Selector, SelectorError>> {
    budget.spec.selector.as_deref().map(Selector::try_from)
}

/// How soon a change to a pod must reach its budgets. What can only add to an allowance may wait for company.
fn urgency(before: Option<&Pod>, after: Option<&Pod>) -> Option<Duration> {
    let Some((before, after)) = before.zip(after) else {
        return Some(if after.is_some() { GATHER_READY } else { Duration::ZERO });
    };
    let (old, new) = (&before.metadata, &after.metadata);
    if old.is_deleting() != new.is_deleting() || old.labels != new.labels || old.controller() != new.controller() {
        return Some(Duration::ZERO);
    }
    match (is_healthy(before), is_healthy(after)) {
        (false, true) => Some(GATHER_READY),
        (true, false) => Some(Duration::ZERO),
        _ => None,
    }
}
