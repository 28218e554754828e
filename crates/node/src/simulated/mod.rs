//! Nodes that use the API as any node does, and run nothing.

use setpoint_reconcile::{CancellationToken, Client};

/// The most nodes that one process simulates.
pub const MAX_NODES: u16 = 10_000;
/// The groups of a simulated node, whose user name is `system:node:NAME`.
pub const GROUPS: [&str; 2] = ["system:nodes", "setpoint:simulated-nodes"];

/// The simulation's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many nodes there are (`--nodes`), at most [`MAX_NODES`].
    pub nodes: u16,
}

impl Default for Config {
    fn default() -> Self {
        Self { nodes: 1 }
    }
}

/// Runs the nodes until `shutdown`. `clients` gives the client that a node uses, from the node's name.
pub async fn run(
    _config: Config,
    _clients: impl Fn(&str) -> Client + Send + Sync + 'static,
    shutdown: CancellationToken,
) {
    shutdown.cancelled().await;
}
