//! Setpoint's pod scheduler.
//!
//! ```text
//! pods, nodes ─▶ Planner ─┬─▶ a placement ─▶ binder ─▶ pods/binding, `Scheduled`
//!                         └─▶ an obstacle ─▶ report ─▶ `PodScheduled`, `FailedScheduling`
//! ```
//!
//! The `Planner` makes every decision, with no I/O. It keeps running totals for each node (`hosts`), takes pods by
//! priority (`line`), and holds each against the `rules` on enough nodes to choose well (`search`).
//!
//! - **A node is never over-committed.** A pod counts against its node from the moment it is chosen, so bindings run
//!   side by side, and it still counts while the outcome of its binding is unknown, for as long as the node would
//!   take it.
//! - **No demand is ignored.** A pod with a hard constraint that no rule evaluates (required inter-pod affinity,
//!   topology spread with `DoNotSchedule`, volume and resource claims) stays pending, and its condition names the
//!   field. A preference that no rule weighs gets a Warning Event.
//! - **Nothing is polled.** A pending pod is tried again only after it, a node, or the room on a node has changed.
//!
//! Priority orders the line; no pod is preempted.

mod binder;
mod demand;
mod hosts;
mod line;
mod planner;
mod report;
mod resources;
mod rule;
mod rules;
mod search;
mod site;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Caches, CancellationToken, Client, Decision, Driver, Recorder};

use crate::binder::Binder;
use crate::planner::Planner;

/// The scheduler's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// It places the pods that have this as their `spec.schedulerName` (`--scheduler-name`).
    pub scheduler_name: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { scheduler_name: "default-scheduler".into() }
    }
}

/// Places pods until `shutdown`. It reads pods and nodes from `caches`, and writes through `client`.
pub async fn run(config: Config, caches: Caches, client: Client, shutdown: CancellationToken) {
    shutdown.run_until_cancelled(schedule(&config.scheduler_name, &caches, client)).await;
}

async fn schedule(name: &str, caches: &Caches, client: Client) {
    let (pods, nodes) = (caches.of::<Pod>(), caches.of::<Node>());
    let planner = Arc::new(Mutex::new(Planner::new(name)));
    let recorder = Recorder::events(client.clone(), name, name);
    let reporter = Driver::with_recorder("scheduler", client.clone(), caches, recorder.clone());
    let binder = Binder { planner: Arc::clone(&planner), client, recorder, reports: reporter.queue().clone() };
    tokio::join!(pods.synced(), nodes.synced());

    let reported = pods.clone();
    let report = reporter.run(move |key, turn| {
        let Some(pod) = reported.get(key) else { return Decision::default() };
        let obstacle = planner.lock().obstacle(&pod).cloned();
        obstacle.map_or_else(Decision::default, |obstacle| report::pending(&pod, &obstacle, turn.now.into()))
    });
    tokio::join!(binder.run(&pods, &nodes), report);
}
