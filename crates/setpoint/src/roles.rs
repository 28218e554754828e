//! The roles that run in the API server's own process, each under the identity that it has upstream.

use setpoint_apiserver::{ApiServer, LocalService, TokenSigner, User};
use setpoint_controllers::SecretSigner;
use setpoint_node::simulated;
use setpoint_reconcile::{Caches, Client};

use crate::tasks::Tasks;

// Clients name themselves as upstream's programs do, since servers record those names as the managers of fields.
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
pub(crate) const NODE: &str = "kubelet";

/// Returns their caches, for other roles to share.
pub(crate) fn start_controllers(
    api: &ApiServer,
    mut config: setpoint_controllers::Config,
    tasks: &mut Tasks,
) -> Caches {
    config.secret_signer.get_or_insert_with(|| secret_signer(api.token_signer()));
    let caches = Caches::new(client(api, CONTROLLER_MANAGER, "system:kube-controller-manager", &[]), tasks.token());
    let api = api.clone();
    let accounts = move |account: &str| {
        let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system"];
        client(&api, CONTROLLER_MANAGER, &format!("system:serviceaccount:kube-system:{account}"), &groups)
    };
    tasks.spawn("the controllers", setpoint_controllers::run(config, caches.clone(), accounts, tasks.token()));
    caches
}

pub(crate) fn secret_signer(key: TokenSigner) -> SecretSigner {
    SecretSigner::new(move |account, secret| key.legacy_token(account, secret))
}

pub(crate) fn start_scheduler(api: &ApiServer, config: setpoint_scheduler::Config, caches: Caches, tasks: &mut Tasks) {
    let client = client(api, SCHEDULER, "system:kube-scheduler", &[]);
    tasks.spawn("the scheduler", setpoint_scheduler::run(config, caches, client, tasks.token()));
}

/// Simulated nodes, which report often enough for controllers with these settings.
pub(crate) fn start_nodes(
    api: &ApiServer,
    nodes: u16,
    controllers: &setpoint_controllers::Config,
    caches: &Caches,
    tasks: &mut Tasks,
) {
    let api = api.clone();
    let clients = move |name: &str| node(&api, name);
    let awaits_ranges = !controllers.networking.pod_ranges.is_empty();
    let config = simulated::Config { nodes, grace_period: controllers.node_monitor_grace_period, awaits_ranges };
    tasks.spawn("the simulated nodes", simulated::run(config, clients, Some(caches.clone()), tasks.token()));
}

pub(crate) fn node(api: &ApiServer, name: &str) -> Client {
    client(api, NODE, &format!("system:node:{name}"), &["system:nodes"])
}

/// The API as the cluster's administrator sees it.
pub(crate) fn admin(api: &ApiServer) -> LocalService {
    api.service_for(User::new("setpoint-admin", ["system:masters"]))
}

/// A client whose requests are authorized as those of `user`.
fn client(api: &ApiServer, component: &str, user: &str, groups: &[&str]) -> Client {
    Client::in_process(api.service_for(User::new(user, groups.iter().copied())), component)
}
