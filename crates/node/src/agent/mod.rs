//! The agent of a node that runs real containers.
//!
//! ```text
//!              pods ──▶ launch ──▶ volumes     what should run, and what it needs
//! API server ◀─┤  └──▶ Runtime ──▶ Changes     what does run
//!              machine                         the Node, its Lease, and the room that is left
//!              server ◀── port 10250           logs, exec, attach, port-forward, usage
//! ```
//!
//! The API server holds what should run, and the runtime what does. So an agent that starts again reads both, and
//! carries on.

mod context;
mod launch;
mod logs;
mod machine;
mod pods;
mod server;
mod volumes;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use setpoint_port::Settings as ServerSettings;
use setpoint_reconcile::{Caches, CancellationToken};
use setpoint_runtime::{Images, PodRules, Runtime};

use self::context::Context;
pub use self::launch::{Settings as LaunchSettings, SysctlPattern, reset};
pub use self::machine::{Amount, Settings as MachineSettings, Signal, Threshold};
pub use self::pods::Settings as PodSettings;

/// The agent's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The Node's name.
    pub name: String,
    /// The node's addresses, one for each IP family. There is at least one.
    pub addresses: Vec<IpAddr>,
    /// An absolute folder that only this agent uses.
    pub folder: PathBuf,
    /// The folder with a folder of logs for each pod.
    pub log_folder: PathBuf,
    /// How many pods fit.
    pub max_pods: u16,
    pub pods: PodSettings,
    pub launch: LaunchSettings,
    pub machine: MachineSettings,
    pub server: ServerSettings,
}

/// What the agent works with.
pub struct Parts {
    /// Caches that read as the node. Their client is the agent's.
    pub caches: Caches,
    pub runtime: Arc<dyn Runtime>,
    pub images: Arc<dyn Images>,
    pub rules: Arc<dyn PodRules>,
    /// The node's port.
    pub listener: tokio::net::TcpListener,
}

/// Why the agent cannot go on.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] server::Error);

/// Runs the node until `shutdown`. Its containers go on running after that.
pub async fn run(config: Config, parts: Parts, shutdown: CancellationToken) -> Result<(), Error> {
    let Parts { caches, runtime, images, rules, listener } = parts;
    let context = Arc::new(Context::new(config, caches, runtime, images, rules, shutdown.clone()));
    let server = server::Server::new(&context, listener)?;
    let mut endpoint = server.endpoint();
    endpoint.annotations.push(volumes::local::annotation(&context.config.folder));
    let machine = machine::Machine::new(&context, endpoint);
    let pods = pods::Pods::new(&context, &machine);
    tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        () = pods.run() => Ok(()),
        () = machine.run(&pods) => Ok(()),
        () = server.run(&machine) => Ok(()),
    }
}
