//! The pod life cycle.
//!
//! ```text
//! pod cache ─┐                 ┌─▶ plan ───▶ steps, stops     one step at a time; stops side by side
//! Changes ───┼─▶ worker ─▶ View┤
//! probes ────┘                 └─▶ status ─▶ report           only the newest is written
//! ```
//!
//! Each pod has a [`Slot`], and a worker that looks again whenever something wakes it. The plan and the status are pure
//! functions of a [`view::View`], which joins the pod, what the runtime holds and the last status, and of a
//! [`memory::Memory`], which a restart of the agent may lose.

mod admission;
mod conditions;
mod hook;
mod member;
mod memory;
mod plan;
mod probe;
mod pull;
mod report;
mod resize;
mod slot;
mod start;
mod status;
mod steps;
mod stop;
#[cfg(test)]
mod tests;
mod tidy;
mod view;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Note;
use setpoint_runtime::Description;
use tokio::sync::{Semaphore, SetOnce, watch};

use self::memory::{RETRY, Verdict};
use self::slot::{Slot, Stage};
use super::Context;
use super::launch::Launcher;
use super::machine::Machine;

/// The settings of the pod life cycle.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many images are pulled at once.
    pub parallel_pulls: u16,
    /// The longest wait before a container that keeps ending is started again.
    pub longest_back_off: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { parallel_pulls: 4, longest_back_off: Duration::from_secs(300) }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Pods(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    machine: Machine,
    launcher: Launcher,
    /// By UID. Admission holds this lock, so no room is given twice.
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
    /// Workers wait for it, and it is set once every pod that runs has its slot.
    description: SetOnce<Description>,
    /// The Node as it last was, even if it has been deleted since.
    node: watch::Sender<Option<Arc<Node>>>,
    /// Changes when a resize that had to wait may fit.
    room: watch::Sender<()>,
    pulls: Semaphore,
}

impl Pods {
    pub(super) fn new(context: &Arc<Context>, machine: &Machine) -> Self {
        Self(Arc::new(Shared {
            context: Arc::clone(context),
            machine: machine.clone(),
            launcher: Launcher::new(context),
            slots: Mutex::default(),
            description: SetOnce::new(),
            node: watch::Sender::new(None),
            room: watch::Sender::new(()),
            pulls: Semaphore::new(context.config.pods.parallel_pulls.max(1).into()),
        }))
    }

    /// Never returns.
    pub(super) async fn run(&self) {
        let context = &self.0.context;
        let shared = Arc::downgrade(&self.0);
        context.nodes.on_change(move |_, after| {
            if let (Some(shared), Some(node)) = (shared.upgrade(), after) {
                shared.node.send_replace(Some(Arc::clone(node)));
                shared.room.send_replace(());
            }
        });
        let shared = Arc::downgrade(&self.0);
        context.pods.on_change(move |before, after| {
            if let (Some(shared), Some(pod)) = (shared.upgrade(), after.or(before)) {
                shared.follow(pod, after.is_none());
            }
        });
        context.pods.synced().await;

        for failures in 0.. {
            let Err(error) = self.take_stock().await else { break };
            if failures % 60 == 5 {
                tracing::warn!(%error, "cannot find out what runs on the node");
            }
            tokio::time::sleep(memory::POLL.delay(failures)).await;
        }
        loop {
            let uid = context.runtime.changes().next().await;
            if let Some(slot) = self.0.slot(&uid) {
                slot.runtime_changed.notify_one();
            }
        }
    }

    /// Gives what is left of deleted pods to workers, and lets all workers begin.
    async fn take_stock(&self) -> Result<(), setpoint_runtime::Error> {
        let Shared { context, launcher, description, .. } = &*self.0;
        let described = context.runtime.describe().await?;
        let states = context.runtime.pods().await?;
        let stored = launcher.stored().await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look for the folders of deleted pods");
            Vec::new()
        });
        for pod in states.iter().map(tidy::orphan).chain(stored.into_iter().map(tidy::nameless_orphan)) {
            if self.0.slot(&pod.metadata.uid).is_none() {
                self.0.follow(&Arc::new(pod), true);
            }
        }
        // It can only have been set by an earlier call.
        let _ = description.set(described);
        Ok(())
    }

    /// The pods that were admitted and have not ended, each with its newest status.
    pub(super) fn active(&self) -> Vec<Arc<Pod>> {
        let slots =
            self.0.slots.lock().values().filter(|slot| slot.claim.lock().is_some()).cloned().collect::<Vec<_>>();
        slots.iter().map(|slot| slot.newest()).collect()
    }

    /// Ends a pod for good because the node is short of something, as `Failed` with the reason `Evicted`. Returns once
    /// its containers and volumes are gone.
    pub(super) async fn evict(&self, uid: &str, message: String, grace: Duration) {
        self.end(uid, Verdict { reason: Verdict::EVICTED.into(), message, is_disruption: true }, grace).await;
    }

    /// The same for a pod that is over a limit of its own, which a Job counts as the pod's failure.
    pub(super) async fn evict_over_limit(&self, uid: &str, message: String, grace: Duration) {
        self.end(uid, Verdict { reason: Verdict::EVICTED.into(), message, is_disruption: false }, grace).await;
    }

    async fn end(&self, uid: &str, verdict: Verdict, grace: Duration) {
        let Some(slot) = self.0.slot(uid) else { return };
        self.0.context.recorder.record(Note::warning(&*slot.newest(), Verdict::EVICTED, verdict.message.clone()));
        slot.wanted.send_modify(|wanted| wanted.eviction = Some((verdict, grace)));
        // The slot holds the sender, so the wait cannot fail.
        let _ = slot.shown.subscribe().wait_for(|shown| shown.stage == Stage::Purged).await;
    }

    /// Removes every ended container that no status needs.
    pub(super) async fn remove_dead_containers(&self) {
        if let Err(error) = tidy::remove_superseded(&*self.0.context.runtime).await {
            tracing::warn!(%error, "cannot remove ended containers");
        }
    }
}

impl Shared {
    fn slot(&self, uid: &str) -> Option<Arc<Slot>> {
        self.slots.lock().get(uid).cloned()
    }

    /// Hands the newest form of a pod to its worker, which it starts if there is none.
    fn follow(self: &Arc<Self>, pod: &Arc<Pod>, is_gone: bool) {
        let mut slots = self.slots.lock();
        let slot = slots.entry(pod.metadata.uid.clone()).or_insert_with(|| {
            let slot = Arc::new(Slot::new(pod, is_gone));
            tokio::spawn(Arc::clone(self).supervise(Arc::clone(&slot)));
            slot
        });
        slot.wanted.send_modify(|wanted| (wanted.pod, wanted.is_gone) = (Arc::clone(pod), is_gone));
    }

    /// Looks after one pod until nothing is left of it. A panic costs that pod a wait, and the others nothing.
    async fn supervise(self: Arc<Self>, slot: Arc<Slot>) {
        let uid = slot.wanted.borrow().pod.metadata.uid.clone();
        for panics in 0.. {
            let (shared, slot) = (Arc::clone(&self), Arc::clone(&slot));
            let life = tokio::spawn(async move {
                tokio::select! {
                    () = shared.context.shutdown.cancelled() => {}
                    () = worker::run(&shared, &slot) => {}
                    () = report::run(&shared.context.client, &slot) => {}
                }
            });
            match life.await {
                Err(error) if error.is_panic() => tracing::error!(pod = uid, %error, "a pod's worker failed"),
                _ => break,
            }
            tokio::time::sleep(RETRY.delay(panics)).await;
        }
        self.slots.lock().remove(&uid);
    }
}
