//! Each command: which roles it runs, and as whom.

use setpoint_apiserver::{ApiServer, User};
use setpoint_node::simulated;
use setpoint_reconcile::{Caches, CancellationToken, Client, Connection};

use crate::files::blocking;
use crate::flags::{self, Command, Remote, Runtime};
use crate::server::{Admin, Server};
use crate::tasks::Tasks;
use crate::{Error, apply, console};

// Clients name themselves as upstream's programs do, since servers record those names as the managers of fields.
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";
const NODE: &str = "kubelet";

/// Runs `command` until `signalled`, or until it fails.
pub(crate) async fn run(command: Command, signalled: &CancellationToken) -> Result<(), Error> {
    let (mut roles, mut server) = (Tasks::default(), None);
    let work = async {
        match command {
            Command::Up(flags) => up(flags, &mut roles, &mut server).await,
            Command::Apiserver(flags) => {
                let server = server.insert(Server::start(flags, Admin::UnlessClientCa).await?);
                server.announce("Setpoint's API server is ready.", &[]).await?;
                Err(server.tasks.failure().await)
            }
            Command::Controllers { remote, use_service_account_credentials, controllers } => {
                let connection = connect(&remote, "controllers are").await?;
                let caches = Caches::new(connection.client(CONTROLLER_MANAGER), roles.token());
                let clients = move |account: &str| match use_service_account_credentials {
                    true => connection.service_account(CONTROLLER_MANAGER, account),
                    false => connection.client(CONTROLLER_MANAGER),
                };
                roles.spawn(
                    "the controllers",
                    setpoint_controllers::run(controllers.config(), caches, clients, roles.token()),
                );
                Err(roles.failure().await)
            }
            Command::Scheduler { remote, scheduler } => {
                let client = connect(&remote, "scheduler is").await?.client(SCHEDULER);
                let caches = Caches::new(client.clone(), roles.token());
                roles
                    .spawn("the scheduler", setpoint_scheduler::run(scheduler.config(), caches, client, roles.token()));
                Err(roles.failure().await)
            }
        }
    };
    let outcome = signalled.run_until_cancelled(work).await.unwrap_or(Ok(()));
    console::stopping();
    roles.stop().await;
    if let Some(server) = server {
        server.stop().await;
    }
    outcome
}

async fn connect(remote: &Remote, subject: &str) -> Result<Connection, Error> {
    let connection = Connection::from_kubeconfig(&remote.kubeconfig, remote.limit()).await?;
    console::say(format_args!("Setpoint's {subject} running, for the cluster in {}.", remote.kubeconfig.display()));
    Ok(connection)
}

/// Leaves what it has started in `roles` and `server`, for the caller to stop however this ends.
async fn up(flags: flags::Up, roles: &mut Tasks, server: &mut Option<Server>) -> Result<(), Error> {
    let paths = flags.apply;
    let manifests = if paths.is_empty() { None } else { Some(blocking(move || apply::read(&paths)).await?) };
    let server = server.insert(Server::start(flags.server, Admin::Always).await?);

    let caches =
        Caches::new(client(&server.api, CONTROLLER_MANAGER, "system:kube-controller-manager", &[]), roles.token());
    let api = server.api.clone();
    let accounts = move |account: &str| {
        let groups = ["system:serviceaccounts", "system:serviceaccounts:kube-system"];
        client(&api, CONTROLLER_MANAGER, &format!("system:serviceaccount:kube-system:{account}"), &groups)
    };
    roles.spawn(
        "the controllers",
        setpoint_controllers::run(flags.controllers.config(), caches.clone(), accounts, roles.token()),
    );
    let scheduler = client(&server.api, SCHEDULER, "system:kube-scheduler", &[]);
    roles.spawn("the scheduler", setpoint_scheduler::run(flags.scheduler.config(), caches, scheduler, roles.token()));
    let nodes = match flags.runtime {
        Runtime::None => "none: pods stay Pending until a node joins".into(),
        Runtime::Simulated => {
            let (api, nodes) = (server.api.clone(), flags.nodes.unwrap_or(1));
            let clients = move |name: &str| client(&api, NODE, &format!("system:node:{name}"), &simulated::GROUPS);
            let config =
                simulated::Config { nodes, grace_period: flags.controllers.config().node_monitor_grace_period };
            roles.spawn("the simulated nodes", simulated::run(config, clients, roles.token()));
            format!("{nodes} simulated: pods are reported as Running, and no container runs")
        }
    };
    server.announce("Setpoint is ready.", &[("Nodes", nodes)]).await?;

    let api = server.api.clone();
    let applying = async {
        let Some(manifests) = manifests else { return Ok(()) };
        apply::run(manifests, client(&api, "setpoint", "setpoint-admin", &["system:masters"])).await
    };
    tokio::select! {
        Err(error) = applying => Err(error.into()),
        error = roles.failure() => Err(error),
        error = server.tasks.failure() => Err(error),
    }
}

/// A client inside this process, whose requests are authorized as those of `user`.
fn client(api: &ApiServer, component: &str, user: &str, groups: &[&str]) -> Client {
    Client::in_process(api.service_for(User::new(user, groups.iter().copied())), component)
}
