//! Kubernetes' built-in controllers, one module for each.
//!
//! A controller's module has two halves. `decide` is a plain function from objects and the time to a
//! [`Decision`](setpoint_reconcile::Decision), and holds all the rules. `run` takes the `Context`, says which changes
//! wake which key, waits for its caches, and hands `decide` to a [`Driver`]. To add a controller, write its module and
//! give it a line in [`run`].

mod certificates;
mod claim;
mod deployment;
#[cfg(test)]
mod fixtures;
mod garbage;
mod inventory;
mod namespace;
mod node;
mod policy_status;
mod protection;
mod quota;
mod replica_set;
mod role_aggregation;
mod service_account;
mod token_secrets;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

pub use certificates::{Issuer, Signing};
use setpoint_reconcile::{Caches, CancellationToken, Client, Driver};
pub use token_secrets::SecretSigner;
use tokio::task::JoinSet;

/// The controllers' settings. The defaults are upstream's.
#[derive(Clone, Debug)]
pub struct Config {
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
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_monitor_period: Duration::from_secs(5),
            node_monitor_grace_period: Duration::from_secs(50),
            node_startup_grace_period: Duration::from_secs(60),
            secret_signer: None,
            root_ca: Vec::new(),
            signing: Signing::default(),
        }
    }
}

/// Runs all controllers until `shutdown`.
///
/// They read from `caches`. `clients` gives the client that a controller writes through, from the name of its
/// ServiceAccount in `kube-system`, such as `replicaset-controller`.
pub async fn run(
    config: Config,
    caches: Caches,
    clients: impl Fn(&str) -> Client + Send + Sync + 'static,
    shutdown: CancellationToken,
) {
    let context = Context { config, caches, clients: Arc::new(clients) };
    let mut controllers = JoinSet::new();
    controllers.spawn(service_account::run(context.clone()));
    controllers.spawn(token_secrets::run(context.clone()));
    controllers.spawn(replica_set::run(context.clone()));
    controllers.spawn(deployment::run(context.clone()));
    controllers.spawn(node::heartbeat::run(context.clone()));
    controllers.spawn(node::readiness::run(context.clone()));
    controllers.spawn(node::taints::run(context.clone()));
    controllers.spawn(node::eviction::run(context.clone()));
    controllers.spawn(node::stranded::run(context.clone()));
    controllers.spawn(role_aggregation::run(context.clone()));
    controllers.spawn(protection::run_for_claims(context.clone()));
    controllers.spawn(protection::run_for_volumes(context.clone()));
    controllers.spawn(protection::run_for_classes(context.clone()));
    controllers.spawn(certificates::approver::run(context.clone()));
    controllers.spawn(certificates::signer::run(context.clone()));
    controllers.spawn(policy_status::run(context.clone()));
    // Last, so that the inventory finds the caches of the others and starts none of its own for those resources.
    let inventory = inventory::Inventory::default();
    controllers.spawn(garbage::run(context.clone(), inventory.clone()));
    controllers.spawn(namespace::run(context.clone(), inventory.clone()));
    controllers.spawn(quota::run(context.clone(), inventory.clone()));
    controllers.spawn(inventory.run(context));
    shutdown.cancelled().await;
    controllers.shutdown().await;
}

/// What each controller starts from.
#[derive(Clone)]
struct Context {
    config: Config,
    caches: Caches,
    clients: Arc<dyn Fn(&str) -> Client + Send + Sync>,
}

impl Context {
    /// A driver that writes, and signs its Events, as the ServiceAccount `account`.
    fn driver<K: Clone + Eq + Hash + Debug + Send + Sync + 'static>(&self, account: &'static str) -> Driver<K> {
        Driver::new(account, (self.clients)(account), &self.caches)
    }
}
