//! The flags of nodes, and of the commands that join and remove them.

#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
mod images;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod machine;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod pods;
#[cfg(target_os = "linux")]
mod server;

use std::path::PathBuf;
use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use agent::Agent;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, ValueEnum};
#[cfg(target_os = "linux")]
pub(crate) use server::PortFlags;
use setpoint_tls::Pin;

use super::values;
use crate::node::{BootstrapToken, ServerUrl};

/// The heading of every flag that only a real node reads.
pub(super) const HEADING: &str = "Real containers";

#[cfg(not(target_os = "linux"))]
#[derive(Clone, Debug, Args)]
pub(crate) struct Agent {}

#[cfg(not(target_os = "linux"))]
#[derive(Clone, Debug, Args)]
pub(crate) struct PortFlags {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Runtime {
    /// Embedded as root on Linux, and otherwise simulated
    Auto,
    /// Real containers, with nothing else to install
    Embedded,
    /// Real containers, through containerd or CRI-O
    Cri,
    /// Nodes that report pods as running, and run no containers
    Simulated,
    /// No node
    None,
}

#[derive(Debug, Args)]
pub(crate) struct Node {
    /// What stands behind the node
    #[arg(long, default_value = "auto")]
    pub(crate) runtime: Runtime,
    /// Where the node's credentials, images and volumes are kept [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
    /// The Node's name [default: the host's]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub(crate) hostname_override: Option<String>,
    /// The API server and the credentials to use, instead of joining
    #[arg(long, value_name = "FILE", conflicts_with_all = ["server", "token", "ca_hash"])]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The API server to join; once joined, its new address
    #[arg(long, value_name = "URL")]
    pub(crate) server: Option<ServerUrl>,
    /// The token to join with, from `setpoint token`
    #[arg(long, requires_all = ["server", "ca_hash"], env = "SETPOINT_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<BootstrapToken>,
    /// The hash of the key of the cluster's authority, from `setpoint token`
    #[arg(long, value_name = "HASH")]
    pub(crate) ca_hash: Option<Pin>,
    #[command(flatten)]
    pub(crate) agent: Box<Agent>,
    /// The port for logs, exec and usage; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 10250, help_heading = HEADING)]
    pub(crate) port: u16,
    #[command(flatten, next_help_heading = HEADING)]
    pub(crate) port_flags: PortFlags,
}

#[derive(Debug, Args)]
pub(crate) struct Token {
    #[command(flatten)]
    pub(crate) reach: super::Reach,
    /// How long the command works
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "1h")]
    pub(crate) ttl: Duration,
    /// Alone: make the command for another server, not for a node. With a URL: where a new node reaches the API server
    #[arg(long, value_name = "URL")]
    pub(crate) server: Option<Option<ServerUrl>>,
}

#[derive(Debug, Args)]
pub(crate) struct Reset {
    /// The data folder of the node [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
}

/// Names the flags in `given` that only a real node reads, when there is none.
pub(super) fn warn_of_unread(definition: &Command, given: &ArgMatches) -> Option<String> {
    let (name, given) = given.subcommand()?;
    let flags =
        definition.find_subcommand(name)?.get_arguments().filter(|flag| flag.get_help_heading() == Some(HEADING));
    let flags = flags.filter(|flag| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine));
    let flags = Vec::from_iter(flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))));
    (!flags.is_empty()).then(|| format!("ignoring {}: no node here runs real containers", flags.join(", ")))
}
