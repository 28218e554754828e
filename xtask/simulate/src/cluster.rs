//! The real roles, each under its own identity and behind the network.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_apiserver::User;
use setpoint_node::simulated;
use setpoint_reconcile::{Caches, CancellationToken};

use crate::clock;
use crate::network::Network;

pub(crate) const NODES: u16 = 4;
pub(crate) const NODE_PREFIX: &str = "simulated-";
/// The author of the controllers' shared reads.
pub(crate) const MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
const LONGEST_DOWNTIME: Duration = Duration::from_secs(10);

/// A program that is started again, with nothing in memory, whenever it dies.
pub(crate) struct Process(Arc<Mutex<CancellationToken>>);

impl Process {
    fn start<F: Future<Output = ()> + Send>(run: impl Fn(CancellationToken) -> F + Send + 'static) -> Self {
        let current = Arc::<Mutex<CancellationToken>>::default();
        let process = Self(current.clone());
        tokio::spawn(async move {
            loop {
                let life = CancellationToken::new();
                *current.lock() = life.clone();
                run(life).await;
                tokio::time::sleep(clock::up_to(LONGEST_DOWNTIME)).await;
            }
        });
        process
    }

    pub(crate) fn kill(&self) {
        self.0.lock().cancel();
    }
}

pub(crate) fn start_controllers(network: Network) -> Process {
    Process::start(move |life| {
        let reader = network.client(MANAGER, User::new("system:kube-controller-manager", [""; 0]), MANAGER, &life);
        let (caches, network, shutdown) = (Caches::new(reader, life.clone()), network.clone(), life.clone());
        let accounts = move |account: &str| {
            let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system"];
            let user = User::new(format!("system:serviceaccount:kube-system:{account}").as_str(), groups);
            network.client(account, user, MANAGER, &life)
        };
        setpoint_controllers::run(setpoint_controllers::Config::default(), caches, accounts, shutdown)
    })
}

/// It has caches of its own, which lag apart from the controllers'.
pub(crate) fn start_scheduler(network: Network) -> Process {
    Process::start(move |life| {
        let client = network.client(SCHEDULER, User::new("system:kube-scheduler", [""; 0]), SCHEDULER, &life);
        setpoint_scheduler::run(
            setpoint_scheduler::Config::default(),
            Caches::new(client.clone(), life.clone()),
            client,
            life,
        )
    })
}

/// All nodes share a process. One is killed by cutting it off, as it keeps no state of its own.
pub(crate) fn start_nodes(network: Network) -> Process {
    Process::start(move |life| {
        let (network, shutdown) = (network.clone(), life.clone());
        let clients = move |name: &str| {
            let user = User::new(format!("system:node:{name}").as_str(), ["system:nodes"]);
            network.client(name, user, "kubelet", &life)
        };
        simulated::run(simulated::Config { nodes: NODES, ..simulated::Config::default() }, clients, None, shutdown)
    })
}
