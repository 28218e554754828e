//! Nodes that use the API as any node does, and run nothing.
//!
//! Each has its own identity, a watch of its Node and one of its pods (`agent`), and a Lease. It keeps no state of its
//! own: the next status of a pod follows from the stored pod and the time (`pod`, `container`), as the pod's
//! annotations direct (`script`). So a restart carries on where the last process stopped.

mod addresses;
mod agent;
mod container;
mod pod;
mod registration;
mod script;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Caches, CancellationToken, Client};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::addresses::Pool;
use self::agent::{Agent, Crowd};
use crate::lease;

/// The most nodes that one process simulates.
pub const MAX_NODES: u16 = 10_000;

/// This many nodes renew their Leases together, and so share a wake-up and a write to disk.
const BEATING_TOGETHER: u16 = 50;

/// This many start at once. The server would turn away most of a crowd of thousands.
const STARTING_TOGETHER: usize = 32;
/// How long they let the process's own caches fill first.
const HEAD_START: Duration = Duration::from_secs(15);

/// The simulation's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many nodes there are (`--nodes`), at most [`MAX_NODES`].
    pub nodes: u16,
    /// How long a node may be silent (`--node-monitor-grace-period`), which sets the pace of its heartbeat.
    pub grace_period: Duration,
    /// Whether pods wait until their node is given a `spec.podCIDR` (`--allocate-node-cidrs`).
    pub awaits_ranges: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { nodes: 1, grace_period: Duration::from_secs(50), awaits_ranges: false }
    }
}

/// Runs one node called `name` until `shutdown`, as one machine of a cluster does.
pub async fn run_one(name: String, client: Client, shutdown: CancellationToken) {
    // Its made-up addresses follow from its name, so that they stay the same, and seldom are another node's.
    let number = name.bytes().fold(0_u16, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % MAX_NODES + 1;
    let (pool, period) = (Pool::new(number, false), lease::period(Config::default().grace_period));
    let agent = Agent { client, name, pool, crowd: Crowd::new(1, None), first_beat: Instant::now() + period, period };
    shutdown.run_until_cancelled(agent.run(None, shutdown.child_token())).await;
}

/// Runs the nodes `simulated-1` and up until `shutdown`. `clients` gives the client that a node uses, from its name.
/// If the process has `shared` caches, theirs take next to no memory beside those.
pub async fn run(
    config: Config,
    clients: impl Fn(&str) -> Client + Send + Sync + 'static,
    shared: Option<Caches>,
    shutdown: CancellationToken,
) {
    if config.nodes > MAX_NODES {
        tracing::error!(asked = config.nodes, "cannot simulate that many nodes; starting {MAX_NODES}");
    }
    if let Some(shared) = &shared {
        // After a restart the controllers then act sooner, and the nodes find their pods decoded.
        let (nodes, pods) = (shared.of::<Node>(), shared.of::<Pod>());
        nodes.offer_memory();
        pods.offer_memory();
        shutdown.run_until_cancelled(timeout(HEAD_START, pods.synced())).await;
    }
    let (count, began) = (config.nodes.min(MAX_NODES), Instant::now());
    let crowd = Crowd::new(count, shared);
    let groups = count.div_ceil(BEATING_TOGETHER);
    let period = lease::period(config.grace_period);
    let (mut agents, starting) = (JoinSet::new(), Arc::new(Semaphore::new(STARTING_TOGETHER)));
    for number in 1..=count {
        let Some(Ok(turn)) = shutdown.run_until_cancelled(Arc::clone(&starting).acquire_owned()).await else { break };
        let name = format!("simulated-{number}");
        let first_beat = began + period * u32::from(number.div_ceil(BEATING_TOGETHER)) / u32::from(groups);
        let pool = Pool::new(number, config.awaits_ranges);
        let agent = Agent { client: clients(&name), name, pool, crowd: crowd.clone(), first_beat, period };
        // A token for each node, since every poll of a watch takes its token's lock.
        agents.spawn(agent.run(Some(turn), shutdown.child_token()));
    }
    shutdown.cancelled().await;
    agents.shutdown().await;
}
