//! Sizes the target of each HorizontalPodAutoscaler by its metrics.
//!
//! ```text
//! scale ─▶ sources ─▶ a Reading for each metric ─▶ propose ─▶ the largest ─▶ pace ─▶ scale, and status
//! ```
//!
//! Metrics cannot be watched, so an autoscaler is evaluated once a period, and at once when its spec changes. All I/O
//! is here and in `sources`.

mod decide;
#[cfg(test)]
mod fixtures;
mod lanes;
mod metric;
mod overlap;
mod pace;
mod propose;
mod replies;
mod sources;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use decide::{BadSelector, Survey};
use lanes::Lanes;
use overlap::Overlap;
use pace::History;
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use setpoint_api::autoscaling::v1::Scale;
use setpoint_api::autoscaling::v2::{HorizontalPodAutoscaler as Scaler, HorizontalPodAutoscalerStatus as Status};
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Cache, Client, Decision, Key, Note, Turn, Write};
use sources::Sources;
use verdict::Verdict;

use crate::Context;
use crate::inventory::Inventory;
use crate::scale::Scalable;

/// How many autoscalers are evaluated at once. Most of that is waiting, in [`Lanes`], so those that wait on a
/// slow API keep no other from its turn.
const WORKERS: usize = 8192;

/// The autoscaler's settings (`--horizontal-pod-autoscaler-*`). The defaults are upstream's.
#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaling {
    /// The time between two evaluations of an autoscaler.
    pub sync_period: Duration,
    /// How far from 1 the ratio of a metric to its target may be without a change of size.
    pub tolerance: f64,
    /// For how long a recommendation holds off a lower one, unless the autoscaler's `behavior` says otherwise.
    pub downscale_stabilization: Duration,
    /// For how long after a pod's start its CPU counts only from the moment that it is ready.
    pub cpu_initialization_period: Duration,
    /// A pod that has been unready since this soon after its start has never been ready.
    pub initial_readiness_delay: Duration,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self {
            sync_period: Duration::from_secs(15),
            tolerance: 0.1,
            downscale_stabilization: Duration::from_secs(300),
            cpu_initialization_period: Duration::from_secs(300),
            initial_readiness_delay: Duration::from_secs(30),
        }
    }
}

struct Controller {
    settings: Autoscaling,
    scalers: Cache<Scaler>,
    pods: Cache<Pod>,
    client: Client,
    inventory: Inventory,
    sources: Sources,
    scales: Lanes,
    overlap: Mutex<Overlap>,
    evaluations: Mutex<HashMap<Key, Evaluation>>,
}

/// An autoscaler's last evaluation. A turn that comes before the next is due only writes the status, so that retries
/// of that write cannot speed up the scaling.
struct Evaluation {
    of: Arc<Scaler>,
    at: MicroTime,
    status: Status,
    history: History,
}

pub(crate) async fn run(context: Context) {
    let (scalers, pods) = (context.caches.of::<Scaler>(), context.caches.of::<Pod>());
    let driver = context.driver("horizontal-pod-autoscaler").with_workers(WORKERS);
    let queue = driver.queue().clone();
    scalers.on_change(move |before, after| {
        let is_same = before.zip(after).is_some_and(|(before, after)| before.spec == after.spec);
        if let Some(scaler) = after.or(before).filter(|_| !is_same) {
            queue.add(Key::of(scaler.as_ref()));
        }
    });
    tokio::join!(scalers.synced(), pods.synced());
    let controller = Arc::new(Controller {
        settings: context.config.autoscaling,
        scalers,
        pods,
        client: driver.client().clone(),
        sources: Sources::new(driver.client().clone(), context.inventory.clone()),
        inventory: context.inventory,
        scales: Lanes::default(),
        overlap: Mutex::default(),
        evaluations: Mutex::default(),
    });
    driver
        .run_async(move |key, turn| {
            let controller = Arc::clone(&controller);
            async move { Ok(controller.look(&key, &turn).await) }
        })
        .await;
}

impl Controller {
    async fn look(&self, key: &Key, turn: &Turn) -> Decision {
        let (period, last) = (self.settings.sync_period, self.evaluations.lock().remove(key));
        let Some(scaler) = self.scalers.get(key) else {
            self.overlap.lock().release(key);
            return Decision::default();
        };
        let (evaluation, notes) = match last.filter(|last| last.of.metadata.uid == scaler.metadata.uid) {
            Some(last) if last.of.spec == scaler.spec && (last.at..last.at + period).contains(&turn.now) => {
                (last, Vec::new())
            }
            last => {
                let fresh = || (scaler.status.clone(), History::default());
                let (status, mut history) = last.map_or_else(fresh, |last| (last.status, last.history));
                let mut verdict = Verdict::new(&scaler, status, turn.now);
                // Boxed, since the turns that only write would otherwise carry room for it.
                Box::pin(self.evaluate(key, &mut verdict, &mut history)).await;
                let (status, notes) = verdict.finish();
                (Evaluation { of: scaler, at: turn.now, status, history }, notes)
            }
        };
        let write = self.unchanged(key, &evaluation.of).filter(|it| it.status != evaluation.status).map(|latest| {
            Write::update_status(Scaler { status: evaluation.status.clone(), ..Scaler::clone(&latest) })
                .on_failure(Note::warning(latest.as_ref(), "FailedUpdateStatus", ""))
        });
        let decision = Decision::new(write).wake_after((evaluation.at + period).since(turn.now));
        self.evaluations.lock().insert(key.clone(), evaluation);
        notes.into_iter().fold(decision, Decision::note)
    }

    async fn evaluate(&self, key: &Key, verdict: &mut Verdict<'_>, history: &mut History) {
        let scaler = verdict.scaler;
        let (target, scale) = match self.read_target(scaler).await {
            Ok(found) => found,
            Err(why) => {
                self.overlap.lock().release(key);
                return decide::without_scale(verdict, &why);
            }
        };
        let resize = if decide::is_within_bounds(&scaler.spec, &scale) {
            let survey = self.survey(key, scaler, &scale).await;
            decide::by_metrics(verdict, &scale, survey, history, &self.settings)
        } else {
            self.overlap.lock().release(key);
            decide::by_bounds(verdict, &scale, history)
        };
        // The metrics may have taken a while.
        let Some(resize) = resize.filter(|_| self.unchanged(key, scaler).is_some()) else { return };
        let from = scale.spec.replicas;
        let outcome = self.scales.run(&target.resource.group, target.resize(&self.client, scale, resize.size)).await;
        // A write with no clear answer may have happened, and then it counts against the policies.
        if !outcome.as_ref().is_err_and(|error| error.code().is_some_and(|code| code < 500)) {
            history.resized(from, resize.size, verdict.now);
        }
        decide::resized(verdict, &resize, outcome.as_ref().err());
    }

    async fn read_target(&self, scaler: &Scaler) -> Result<(Scalable, Scale), String> {
        let (catalog, reference) = (self.inventory.known().await, &scaler.spec.scale_target_ref);
        let key = Key::new(&scaler.metadata.namespace, &reference.name);
        let target =
            Scalable::find(&catalog, &reference.api_version, &reference.kind, key).map_err(|why| why.to_string())?;
        let scale = self.scales.run(&target.resource.group, target.read(&self.client)).await;
        Ok((target, scale.map_err(|why| why.to_string())?))
    }

    async fn survey(&self, key: &Key, scaler: &Scaler, scale: &Scale) -> Result<Survey, BadSelector> {
        let selector = decide::selector(scale).inspect_err(|_| self.overlap.lock().release(key))?;
        let pods = self.pods.select(key.namespace(), &selector);
        if let Some(rival) = self.overlap.lock().claim(key, &selector, &pods) {
            return Err(BadSelector::Ambiguous(rival.name().into()));
        }
        let readings = self.sources.read_all(key.namespace(), &selector, &scaler.spec.metrics).await;
        Ok(Survey { pods, readings })
    }

    /// The latest version of `scaler`, unless it has gone or has another spec. Either brings a turn of its own.
    fn unchanged(&self, key: &Key, scaler: &Scaler) -> Option<Arc<Scaler>> {
        self.scalers.get(key).filter(|latest| latest.metadata.uid == scaler.metadata.uid && latest.spec == scaler.spec)
    }
}
