//! Each command: which roles it runs.

use setpoint_reconcile::{CancellationToken, Client};

use crate::files::blocking;
use crate::flags::{self, Command, Roles, Runtime};
use crate::server::{Admin, Grounds, Server};
use crate::tasks::Tasks;
use crate::{Error, apply, console, envtest, remote, roles};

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
            Command::Controllers { remote, use_service_account_credentials, service_cluster_ip_range, controllers } => {
                let mut config = controllers.config()?;
                config.networking.service_ranges = service_cluster_ip_range.map_or(Vec::new(), |ranges| ranges.0);
                remote::start_controllers(&remote, config, use_service_account_credentials, &mut roles).await?;
                Err(roles.failure().await)
            }
            Command::Scheduler { remote, scheduler } => {
                remote::start_scheduler(&remote, scheduler.config(), &mut roles).await?;
                Err(roles.failure().await)
            }
            Command::Envtest { folder } => {
                console::say(envtest::fill(&folder)?.display());
                Ok(())
            }
            Command::KubeApiserver(flags) => stand_in(flags, &mut roles, &mut server).await,
            Command::Etcd(flags) => Err(envtest::serve_as_etcd(flags).await),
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

/// Leaves what it has started in `roles` and `server`, for the caller to stop however this ends.
async fn up(flags: flags::Up, roles: &mut Tasks, server: &mut Option<Server>) -> Result<(), Error> {
    let paths = flags.apply;
    let manifests = if paths.is_empty() { None } else { Some(blocking(move || apply::read(&paths)).await?) };
    let mut controllers = flags.controllers.config()?;
    controllers.networking.service_ranges = flags.server.settings().service_ranges;
    let server = server.insert(Server::start(flags.server, Admin::Always).await?);
    if controllers.root_ca.is_empty() {
        controllers.root_ca = server.root_ca();
    }
    server.issuer()?.inspect(|own| controllers.signing.fall_back_on(own));

    let caches = roles::start_controllers(&server.api, controllers.clone(), roles);
    roles::start_scheduler(&server.api, flags.scheduler.config(), caches, roles);
    let nodes = match flags.runtime {
        Runtime::None => "none: pods stay Pending until a node joins".into(),
        Runtime::Simulated => {
            let nodes = flags.nodes.unwrap_or(1);
            roles::start_nodes(&server.api, nodes, &controllers, roles);
            format!("{nodes} simulated: pods are reported as Running, and no container runs")
        }
    };
    server.announce("Setpoint is ready.", &[("Nodes", nodes)]).await?;

    let admin = Client::in_process(roles::admin(&server.api), "setpoint");
    let applying = async {
        let Some(manifests) = manifests else { return Ok(()) };
        apply::run(manifests, admin).await
    };
    tokio::select! {
        Err(error) = applying => Err(error.into()),
        error = roles.failure() => Err(error),
        error = server.tasks.failure() => Err(error),
    }
}

/// The API server as envtest starts it. Like `up`, it leaves what it has started for the caller to stop.
async fn stand_in(flags: flags::KubeApiserver, roles: &mut Tasks, server: &mut Option<Server>) -> Result<(), Error> {
    let grounds = Grounds::acquire(flags.server(), Admin::Never).await?;
    // After all that can fail, since envtest tries again; before the health check can pass, so that a refusal counts.
    if let Some(etcd) = &flags.etcd_servers {
        envtest::claim_etcd(etcd, grounds.folder()).await?;
    }
    let server = server.insert(Server::start_on(grounds).await?);
    if flags.roles != Roles::Apiserver {
        let config = setpoint_controllers::Config::default();
        let caches = roles::start_controllers(&server.api, config.clone(), roles);
        if flags.roles == Roles::All {
            roles::start_scheduler(&server.api, setpoint_scheduler::Config::default(), caches, roles);
            roles::start_nodes(&server.api, 1, &config, roles);
        }
    }
    server.announce("Setpoint's API server is ready for envtest.", &[]).await?;
    tokio::select! {
        error = roles.failure() => Err(error),
        error = server.tasks.failure() => Err(error),
    }
}
