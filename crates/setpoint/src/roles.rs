//! The roles that run in the API server's own process, each under the identity that it has upstream.

use std::path::PathBuf;

use setpoint_apiserver::{ApiServer, LocalService, TokenSigner, User};
use setpoint_controllers::SecretSigner;
use setpoint_node::simulated;
use setpoint_reconcile::{Caches, Client, Fence};

use crate::tasks::Tasks;

// Clients name themselves as upstream's programs do, since servers record those names as the managers of fields.
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
pub(crate) const NODE: &str = "kubelet";

/// The way of a role to the API.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) api: ApiServer,
    /// Where the writes of a role that was elected wait.
    pub(crate) fence: Option<Fence>,
}

impl Access {
    pub(crate) fn to(api: &ApiServer) -> Self {
        Self { api: api.clone(), fence: None }
    }

    /// A client whose requests are authorized as those of `user`.
    fn client(&self, component: &str, user: &str, groups: &[&str]) -> Client {
        let client = Client::in_process(self.api.service_for(User::new(user, groups.iter().copied())), component);
        self.fence.iter().fold(client, |client, fence| client.fenced(fence.clone()))
    }

    /// As one of upstream's two programs.
    fn program(&self, program: &str) -> Client {
        self.client(program, &format!("system:{program}"), &[])
    }

    /// As a controller's ServiceAccount.
    fn account(&self, account: &str) -> Client {
        let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system"];
        self.client(CONTROLLER_MANAGER, &format!("system:serviceaccount:kube-system:{account}"), &groups)
    }

    /// Caches for the scheduler alone.
    pub(crate) fn schedulers_caches(&self, tasks: &Tasks) -> Caches {
        Caches::new(self.program(SCHEDULER), tasks.token())
    }

    pub(crate) fn node(&self, name: &str) -> Client {
        self.client(NODE, &format!("system:node:{name}"), &["system:nodes"])
    }
}

/// What `program` competes for its Lease with.
pub(crate) fn candidate(api: &ApiServer, program: &str) -> Client {
    Access::to(api).program(program)
}

/// Returns their caches, for other roles to share.
pub(crate) fn start_controllers(
    access: &Access,
    mut config: setpoint_controllers::Config,
    tasks: &mut Tasks,
) -> Caches {
    config.secret_signer.get_or_insert_with(|| secret_signer(access.api.token_signer()));
    let caches = Caches::new(access.program(CONTROLLER_MANAGER), tasks.token());
    let access = access.clone();
    let accounts = move |account: &str| access.account(account);
    tasks.spawn("the controllers", setpoint_controllers::run(config, caches.clone(), accounts, tasks.token()));
    caches
}

/// The settings of the controllers of Setpoint's own kinds. `hidden` is where this process keeps its secrets.
pub(crate) fn delivery(controllers: &setpoint_controllers::Config, hidden: Vec<PathBuf>) -> setpoint_delivery::Config {
    let chosen = setpoint_delivery::CONTROLLERS.into_iter().filter(|name| controllers.controllers.runs(name));
    setpoint_delivery::Config { controllers: chosen.collect(), hidden }
}

pub(crate) fn start_delivery(access: &Access, config: setpoint_delivery::Config, caches: &Caches, tasks: &mut Tasks) {
    let access = access.clone();
    let running = setpoint_delivery::run(config, caches.clone(), move |account| access.account(account), tasks.token());
    tasks.spawn("the controllers of Setpoint's own kinds", running);
}

pub(crate) fn secret_signer(key: TokenSigner) -> SecretSigner {
    SecretSigner::new(move |account, secret| key.legacy_token(account, secret))
}

pub(crate) fn start_scheduler(access: &Access, config: setpoint_scheduler::Config, caches: Caches, tasks: &mut Tasks) {
    let client = access.program(SCHEDULER);
    tasks.spawn("the scheduler", setpoint_scheduler::run(config, caches, client, tasks.token()));
}

/// Simulated nodes, which report often enough for controllers with these settings.
pub(crate) fn start_nodes(
    access: &Access,
    nodes: u16,
    controllers: &setpoint_controllers::Config,
    caches: &Caches,
    tasks: &mut Tasks,
) {
    let access = access.clone();
    let clients = move |name: &str| access.node(name);
    let awaits_ranges = !controllers.networking.pod_ranges.is_empty();
    let config = simulated::Config { nodes, grace_period: controllers.node_monitor_grace_period, awaits_ranges };
    tasks.spawn("the simulated nodes", simulated::run(config, clients, Some(caches.clone()), tasks.token()));
}

/// The API as the cluster's administrator sees it.
pub(crate) fn admin(api: &ApiServer) -> LocalService {
    api.service_for(User::new("setpoint-admin", ["system:masters"]))
}
