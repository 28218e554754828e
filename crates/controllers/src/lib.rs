//! Kubernetes' built-in controllers, one module for each.
//!
//! A controller's module has two halves. `decide` is a plain function from objects and the time to a
//! [`Decision`](setpoint_reconcile::Decision), and holds all the rules. `run` takes the `Context`, says which changes
//! wake which key, waits for its caches, and hands `decide` to a [`Driver`]. To add a controller, write its module and
//! give it a line in `roster.rs`.

mod autoscaler;
mod certificates;
mod churn;
mod claim;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption;
#[cfg(test)]
mod fixtures;
mod garbage;
mod history;
mod housekeeping;
mod inventory;
mod job;
mod namespace;
mod network;
mod node;
mod pods;
mod policy_status;
mod protection;
mod quota;
mod replica_set;
mod role_aggregation;
mod roster;
mod scale;
mod selection;
mod service_account;
mod stateful_set;
mod template_hash;
mod token_secrets;
mod volumes;
mod wall_clock;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use autoscaler::Autoscaling;
pub use certificates::{Issuer, Signing};
pub use housekeeping::Housekeeping;
use inventory::Inventory;
pub use network::{Networking, PodRange};
pub use selection::{Selection, UnknownController};
use setpoint_reconcile::{Caches, CancellationToken, Client, Driver, Recorder, keep_running};
pub use token_secrets::SecretSigner;
use tokio::task::JoinSet;

/// The controllers' settings. The defaults are upstream's.
#[derive(Clone, Debug)]
pub struct Config {
    /// Which controllers run (`--controllers`).
    pub controllers: Selection,
    /// How long a node must have been failing before it is tainted for eviction (`--node-monitor-period`).
    pub node_monitor_period: Duration,
    /// How long a node may be silent before it counts as unreachable (`--node-monitor-grace-period`).
    pub node_monitor_grace_period: Duration,
    /// The same, for a node that has never reported (`--node-startup-grace-period`).
    pub node_startup_grace_period: Duration,
    /// Without it, token Secrets are left alone (`--service-account-private-key-file`).
    pub secret_signer: Option<SecretSigner>,
    /// The PEM authorities by which a pod knows the API server, if there are any (`--root-ca-file`).
    pub root_ca: Vec<u8>,
    /// Who signs approved certificate requests (`--cluster-signing-*`).
    pub signing: Signing,
    /// How endpoints are listed, and which ranges nodes get.
    pub networking: Networking,
    /// How autoscalers read their metrics (`--horizontal-pod-autoscaler-*`).
    pub autoscaling: Autoscaling,
    /// When finished pods and unused tokens are removed.
    pub housekeeping: Housekeeping,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            controllers: Selection::default(),
            node_monitor_period: Duration::from_secs(5),
            node_monitor_grace_period: Duration::from_secs(50),
            node_startup_grace_period: Duration::from_secs(60),
            secret_signer: None,
            root_ca: Vec::new(),
            signing: Signing::default(),
            networking: Networking::default(),
            autoscaling: Autoscaling::default(),
            housekeeping: Housekeeping::default(),
        }
    }
}

/// Runs the chosen controllers until `shutdown`.
///
/// They read from `caches`. `clients` gives the client that a controller writes through, from the name of its
/// ServiceAccount in `kube-system`, such as `replicaset-controller`.
pub async fn run(
    config: Config,
    caches: Caches,
    clients: impl Fn(&str) -> Client + Send + Sync + 'static,
    shutdown: CancellationToken,
) {
    let context = Context { config, caches, clients: Arc::new(clients), inventory: Inventory::default() };
    let mut controllers = JoinSet::new();
    for controller in roster::ROSTER.iter().filter(|controller| context.config.controllers.includes(controller)) {
        for part in controller.parts {
            let context = context.clone();
            controllers.spawn(keep_running(controller.name(), move || part(context.clone())));
        }
    }
    // Last, so that the inventory finds the caches of the others and starts none of its own for those resources.
    controllers.spawn(keep_running("inventory", move || context.inventory.clone().run(context.clone())));
    shutdown.cancelled().await;
    controllers.shutdown().await;
}

/// What each controller starts from.
#[derive(Clone)]
struct Context {
    config: Config,
    caches: Caches,
    clients: Arc<dyn Fn(&str) -> Client + Send + Sync>,
    inventory: Inventory,
}

impl Context {
    /// A driver that writes, and signs its Events, as the ServiceAccount `account`.
    fn driver<K: Clone + Eq + Hash + Debug + Send + Sync + 'static>(&self, account: &'static str) -> Driver<K> {
        Driver::new(account, (self.clients)(account), &self.caches)
    }

    /// The same, for a controller whose Events name another `component` than its account.
    fn driver_signing(&self, account: &'static str, component: &str) -> Driver {
        let client = (self.clients)(account);
        Driver::with_recorder(account, client.clone(), &self.caches, Recorder::core(client, component, ""))
    }
}
