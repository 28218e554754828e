//! Each command: which roles it runs.

use setpoint_reconcile::CancellationToken;

use crate::files::blocking;
use crate::flags::{self, Command, Roles};
use crate::server::{Admin, Grounds, Server};
use crate::tasks::Tasks;
use crate::{Error, asking, backup, connect, console, doctor, envtest, install, migrate, node, remote, roles, up};

/// Runs `command` until `signalled`, or until it fails.
pub(crate) async fn run(command: Command, signalled: &CancellationToken) -> Result<(), Error> {
    let (mut roles, mut server) = (Tasks::default(), None);
    // Only what would otherwise run for ever has done its work when it is stopped.
    let interrupted = if command.has_an_end() { Err(Error::Interrupted) } else { Ok(()) };
    let work = async {
        match command {
            Command::Up(flags) => up::run(*flags, &mut roles, &mut server).await,
            Command::Apiserver { server: flags, .. } => {
                crate::moving::catch_up(&flags, &[])?;
                let server = server.insert(Server::start(*flags, Admin::UnlessClientCa).await?);
                server.announce("Setpoint's API server is ready.", &[]).await?;
                Err(server.tasks.failure().await)
            }
            Command::Controllers { remote, use_service_account_credentials, service_cluster_ip_range, controllers } => {
                let mut config = controllers.config()?;
                config.networking.service_ranges = service_cluster_ip_range.map_or(Vec::new(), |ranges| ranges.0);
                remote::start_controllers(&remote, config, use_service_account_credentials, &mut roles).await?;
                Err(roles.failure().await)
            }
            Command::Install(flags) => install::run(flags).await,
            Command::Scheduler { remote, scheduler } => {
                remote::start_scheduler(&remote, scheduler.config(), &mut roles).await?;
                Err(roles.failure().await)
            }
            Command::Node(flags) => {
                node::start_alone(*flags, &mut roles).await?;
                Err(roles.failure().await)
            }
            Command::Why(flags) => asking::why(flags).await,
            Command::Plan(flags) => asking::plan(flags, &mut roles).await,
            Command::History(flags) => asking::history(flags).await,
            Command::Undo(flags) => asking::undo(flags).await,
            Command::Console(flags) => asking::console(flags).await,
            Command::Completion { shell } => {
                console::say(flags::completions(shell));
                Ok(())
            }
            Command::Token(flags) => node::print_command(flags).await,
            Command::Connect(flags) => match connect::run(flags).await? {},
            Command::Migrate(flags) => migrate::run(flags).await,
            Command::Doctor(flags) => doctor::run(flags).await,
            Command::Backup(flags) => blocking(move || backup::take(&flags)).await,
            Command::Restore(flags) => blocking(move || backup::restore(&flags)).await,
            Command::Reset(flags) => node::reset(flags).await,
            Command::Envtest { folder } => {
                console::say(envtest::fill(&folder)?.display());
                Ok(())
            }
            Command::KubeApiserver(flags) => stand_in(*flags, &mut roles, &mut server).await,
            Command::Etcd(flags) => Err(envtest::serve_as_etcd(flags).await),
        }
    };
    let outcome = signalled.run_until_cancelled(work).await.unwrap_or(interrupted);
    console::stopping();
    roles.stop().await;
    if let Some(server) = server {
        server.stop().await;
    }
    outcome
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
        let (config, access) = (setpoint_controllers::Config::default(), roles::Access::to(&server.api));
        let caches = roles::start_controllers(&access, config.clone(), roles);
        if flags.roles == Roles::All {
            roles::start_scheduler(&access, setpoint_scheduler::Config::default(), caches.clone(), roles);
            roles::start_nodes(&access, 1, &config, &caches, roles);
        }
    }
    server.announce("Setpoint's API server is ready for envtest.", &[]).await?;
    tokio::select! {
        error = roles.failure() => Err(error),
        error = server.tasks.failure() => Err(error),
    }
}
