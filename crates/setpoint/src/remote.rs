//! The roles that run alone, against the API server that a kubeconfig names.

use std::env;
use std::path::PathBuf;

use setpoint_reconcile::{Caches, CancellationToken, Connection};

use crate::flags::Remote;
use crate::roles::{CONTROLLER_MANAGER, SCHEDULER};
use crate::tasks::Tasks;
use crate::{Error, console, kubeconfig, role_port, roles};

pub(crate) async fn start_controllers(
    remote: &Remote,
    mut config: setpoint_controllers::Config,
    as_service_accounts: bool,
    tasks: &mut Tasks,
) -> Result<(), Error> {
    if config.root_ca.is_empty() {
        config.root_ca = kubeconfig::trusted_in(&remote.kubeconfig).unwrap_or_default();
    }
    let role = Role { name: "the controllers", subject: "controllers are", program: CONTROLLER_MANAGER };
    let delivery = roles::delivery(&config, vec![remote.kubeconfig.clone()]);
    role.start(remote, tasks, async move |connection, stop| {
        let caches = Caches::new(connection.client(CONTROLLER_MANAGER), stop.clone());
        let clients = move |account: &str| match as_service_accounts {
            true => connection.service_account(CONTROLLER_MANAGER, account),
            false => connection.client(CONTROLLER_MANAGER),
        };
        let own = setpoint_delivery::run(delivery, caches.clone(), clients.clone(), stop.clone());
        tokio::join!(setpoint_controllers::run(config, caches, clients, stop), own);
    })
    .await
}

pub(crate) async fn start_scheduler(
    remote: &Remote,
    config: setpoint_scheduler::Config,
    tasks: &mut Tasks,
) -> Result<(), Error> {
    let role = Role { name: "the scheduler", subject: "scheduler is", program: SCHEDULER };
    role.start(remote, tasks, move |connection, stop| {
        let client = connection.client(SCHEDULER);
        setpoint_scheduler::run(config, Caches::new(client.clone(), stop.clone()), client, stop)
    })
    .await
}

/// Where a program that has no data folder remembers a cluster's servers.
pub(crate) fn state_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("setpoint"))
}

#[derive(Clone, Copy)]
struct Role {
    name: &'static str,
    subject: &'static str,
    /// The Kubernetes program whose name and Lease it takes.
    program: &'static str,
}

impl Role {
    /// Calls `run` at once, or when this process is elected. So a standby holds no caches.
    async fn start<F: Future<Output = ()> + Send + 'static>(
        self,
        remote: &Remote,
        tasks: &mut Tasks,
        run: impl FnOnce(Connection, CancellationToken) -> F + Send + 'static,
    ) -> Result<(), Error> {
        let connection =
            Connection::from_kubeconfig(&remote.kubeconfig, remote.limit()).await?.following(state_folder());
        role_port::start(&remote.port, connection.client(self.program), tasks)?;
        let (subject, file) = (self.subject, remote.kubeconfig.display());
        let running = format!("Setpoint's {subject} running, for the cluster in {file}.");
        let Some(election) = remote.election.election(self.program, true) else {
            console::say(running);
            tasks.spawn(self.name, run(connection, tasks.token()));
            return Ok(());
        };
        console::say(format_args!("Waiting for the Lease {}, as {}.", election.lease, election.identity));
        let shutdown = tasks.token();
        tasks.try_spawn(self.name, async move {
            // The role outlives the signal, until its last writes are answered.
            let stop = CancellationToken::new();
            let _stop_at_the_end = stop.clone().drop_guard();
            let leading = election.lead(connection.client(self.program), shutdown, |fence| {
                console::say(running);
                run(connection.fenced(fence), stop)
            });
            Ok(leading.await?)
        });
        Ok(())
    }
}
