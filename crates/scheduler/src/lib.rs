//! Setpoint's pod scheduler.
//!
//! ```text
//!                   ┌─▶ a placement  ─▶ binder ─▶ the rules' writes, pods/binding, `Scheduled`
//! caches ─▶ Planner ┼─▶ a preemption ─▶ binder ─▶ `nominatedNodeName`, `DisruptionTarget`, deletions, `Preempted`
//!                   └─▶ a verdict    ─▶ report ─▶ `PodScheduled`, `FailedScheduling`
//! ```
//!
//! The `Planner` makes every decision, with no I/O. It keeps running totals for each node (`hosts`) and running counts
//! of pods (`cluster`), takes pods by priority (`line`), and holds each against the `rules` on enough nodes to choose
//! well (`search`). If none will do, it looks for lesser pods to make way (`preempt`).
//!
//! - **A node is never over-committed.** A pod counts against its node, for every rule, from the moment it is chosen.
//!   So bindings run side by side. It still counts while the outcome of its binding is unknown, for as long as the node
//!   would take it.
//! - **No demand is ignored.** A pod with a hard constraint that no rule evaluates stays pending, and its condition
//!   names the field.
//! - **Nothing is polled.** A pending pod is tried again only after a change to itself, to a node or its room, or to
//!   something that a rule in its way depends on.
//! - **A question changes nothing.** Filters see a `Site`, which is a node as it would be with other pods.

mod attempt;
mod binder;
mod cluster;
mod demand;
mod explain;
mod hosts;
mod line;
mod planner;
mod preempt;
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
use setpoint_api::core::v1::Pod;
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

/// Places pods until `shutdown`. It reads from `caches`, and writes through `client`.
pub async fn run(config: Config, caches: Caches, client: Client, shutdown: CancellationToken) {
    shutdown.run_until_cancelled(schedule(&config.scheduler_name, &caches, client)).await;
}

async fn schedule(name: &str, caches: &Caches, client: Client) {
    let planner = Planner::new(name, rules::stateful());
    let (pods, feeds) = (caches.of::<Pod>(), planner.feeds(caches));
    let planner = Arc::new(Mutex::new(planner));
    let recorder = Recorder::events(client.clone(), name, name);
    let reporter = Driver::with_recorder("scheduler", client.clone(), caches, recorder.clone());
    let binder = Binder { planner: Arc::clone(&planner), client, recorder, reports: reporter.queue().clone() };
    let report = reporter.run(move |key, turn| {
        let Some(pod) = pods.get(key) else { return Decision::default() };
        let verdict = planner.lock().verdict(key, &pod);
        Decision::new(verdict.and_then(|verdict| report::pending(&pod, &verdict, turn.now.into())))
    });
    tokio::join!(binder.run(feeds), report);
}
