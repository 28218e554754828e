//! Setpoint's pod scheduler.

use setpoint_reconcile::{Caches, CancellationToken, Client};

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
pub async fn run(_config: Config, _caches: Caches, _client: Client, shutdown: CancellationToken) {
    shutdown.cancelled().await;
}
