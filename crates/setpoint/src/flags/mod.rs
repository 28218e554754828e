//! The commands and their flags, which have upstream's names wherever upstream has the setting.

mod admission;
mod aggregation;
mod asking;
mod audit;
mod authentication;
mod authorization;
mod autoscaler;
mod election;
mod etcd;
mod front_proxy;
mod housekeeping;
mod issuers;
mod kubelets;
mod networking;
mod node;
mod overload;
mod role_port;
mod server;
mod signing;
mod stand_ins;
mod telemetry;
mod token_secrets;
mod unbuilt;
mod upkeep;
mod values;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use asking::{Asking, Console, History, Output, Plan, Undo, Why};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
pub(crate) use etcd::{EtcdAccess, Storage};
pub(crate) use networking::PodRangeError;
pub(crate) use node::{Agent, Node, PortFlags, Reset, Runtime, Token};
pub(crate) use role_port::RolePort;
pub(crate) use server::Server;
use setpoint_controllers::{Selection, UnknownController};
use setpoint_node::simulated::MAX_NODES;
use setpoint_reconcile::RateLimit;
pub(crate) use stand_ins::{ETCD, Etcd, KUBE_APISERVER, KubeApiserver, Roles};
pub(crate) use telemetry::LogFormat;
pub(crate) use upkeep::{Backup, Connect, Doctor, Install, Join, Migrate, Reach, Restore};

use crate::node::{Choice, Obstacle};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (Kubernetes 1.34)");
/// Servers that differ in these would give different answers. None of them names a file.
const CLUSTER_WIDE: &[&str] = &[
    "allocate-node-cidrs",
    "allow-privileged",
    "anonymous-auth",
    "api-audiences",
    "authorization-mode",
    "cluster-cidr",
    "cluster-dns",
    "cluster-domain",
    "cluster-signing-duration",
    "controllers",
    "disable-admission-plugins",
    "enable-admission-plugins",
    "enable-bootstrap-token-auth",
    "event-ttl",
    "node-cidr-mask-size",
    "node-cidr-mask-size-ipv4",
    "node-cidr-mask-size-ipv6",
    "oidc-client-id",
    "oidc-groups-claim",
    "oidc-groups-prefix",
    "oidc-issuer-url",
    "oidc-required-claim",
    "oidc-signing-algs",
    "oidc-username-claim",
    "oidc-username-prefix",
    "scheduler-name",
    "secure-port",
    "service-account-extend-token-expiration",
    "service-account-issuer",
    "service-account-jwks-uri",
    "service-account-lookup",
    "service-account-max-token-expiration",
    "service-cluster-ip-range",
    "service-node-port-range",
    "tls-san",
];

/// Kubernetes, rewritten in Rust as one small binary.
#[derive(Debug, Parser)]
#[command(name = "setpoint", version = VERSION)]
#[command(args_override_self = true)]
pub(crate) struct CommandLine {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How much to log: 0 for warnings, 2 for notices too, 4 for details, 6 for those of libraries too
    #[arg(short, long = "v", global = true, default_value_t = 0, value_name = "LEVEL", display_order = 900)]
    pub(crate) verbosity: u8,
    /// The form of the log and of warnings, on standard error
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT", display_order = 901)]
    pub(crate) logging_format: LogFormat,
    #[arg(skip)]
    pub(crate) tracing_config_file: Option<PathBuf>,
    /// Whether the command serves or reconciles, and so has something to trace.
    #[arg(skip)]
    pub(crate) runs_roles: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a whole cluster in this process
    Up(Box<Up>),
    /// Say what holds an object back, in any Kubernetes cluster
    Why(Why),
    /// Say what applying manifests would do to any Kubernetes cluster, and change nothing
    Plan(Plan),
    /// Show who changed which fields of an object, and when
    History(History),
    /// Restore an earlier version of an object
    Undo(Undo),
    /// Open a live, read-only page that shows what has not converged, and why
    Console(Console),
    /// Run the API server and its store alone
    Apiserver {
        #[command(flatten)]
        server: Box<Server>,
        #[command(flatten)]
        storage: Storage,
    },
    /// Run the controllers alone, against any Kubernetes 1.34 API server
    Controllers {
        #[command(flatten)]
        remote: Remote,
        /// Have each controller act as its own ServiceAccount in kube-system, not as the kubeconfig's user
        #[arg(long, action = ArgAction::Set, default_value_t = false)]
        use_service_account_credentials: bool,
        /// Give no node a pod range that overlaps these; ranges in ServiceCIDRs are kept out anyway
        #[arg(long, value_name = "CIDR", value_parser = values::ranges)]
        service_cluster_ip_range: Option<values::Ranges>,
        #[command(flatten)]
        controllers: Box<Controllers>,
    },
    /// Add Setpoint's own kinds and their roles to any Kubernetes cluster; `up` does that by itself
    Install(Install),
    /// Run the scheduler alone, against any Kubernetes 1.34 API server
    Scheduler {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        scheduler: Scheduler,
    },
    /// Run this machine as a node of a cluster that runs elsewhere
    Node(Box<Node>),
    /// Print the command that joins another machine to this cluster
    Token(Token),
    /// Give kubectl a local address that leads to whichever server of a cluster is ready
    Connect(Connect),
    /// Write a cluster's objects and keys to a file, while it runs or not
    Backup(Backup),
    /// Fill a data folder, or an etcd, from a backup
    Restore(Restore),
    /// Check a data folder's store, certificates, addresses and servers, and say what to do
    Doctor(Doctor),
    /// Store all objects of a resource again, in the current version and under the current key
    Migrate(Migrate),
    /// Remove this machine's node: its containers, mounts, images, links and packet rules
    Reset(Reset),
    /// Print completions for a shell
    Completion { shell: clap_complete::Shell },
    /// Fill a folder for controller-runtime's envtest, and print the path to set KUBEBUILDER_ASSETS to
    Envtest {
        /// Where to put kube-apiserver, etcd and kubectl, each a link to this program
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Setpoint, standing in for kube-apiserver in a test. It keeps objects in memory, and exits with its parent.
    #[command(name = KUBE_APISERVER, hide = true, display_name = "setpoint", version = VERSION)]
    KubeApiserver(Box<KubeApiserver>),
    /// Setpoint, standing in for etcd in a test. It stores no objects, and exits with its parent.
    #[command(name = ETCD, hide = true, display_name = "setpoint", version = VERSION)]
    Etcd(Etcd),
}

impl Command {
    /// Whether it is a job that can be left half done.
    pub(crate) fn has_an_end(&self) -> bool {
        matches!(
            self,
            Self::Backup(_)
                | Self::Restore(_)
                | Self::Doctor(_)
                | Self::Migrate(_)
                | Self::Token(_)
                | Self::Reset(_)
                | Self::Install(_)
        ) || self.is_question()
    }

    /// Whether it is among those that keep the exit status 1 for an answer, and end with 2 after an error.
    pub(crate) fn is_question(&self) -> bool {
        matches!(self, Self::Why(_) | Self::Plan(_) | Self::History(_) | Self::Undo(_))
    }

    /// Whether a test starts it, in place of another program.
    pub(crate) fn is_stand_in(&self) -> bool {
        matches!(self, Self::KubeApiserver(_) | Self::Etcd(_))
    }
}

#[derive(Debug, Args)]
pub(crate) struct Up {
    /// What stands behind the nodes
    #[arg(long, default_value = "auto")]
    pub(crate) runtime: Runtime,
    /// Start this many simulated nodes [default: 1, if they are simulated]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(MAX_NODES)))]
    pub(crate) nodes: Option<u16>,
    /// Apply a file or folder of manifests, and show progress until they have converged; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(crate) apply: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) server: Server,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    pub(crate) join: Join,
    #[command(flatten)]
    pub(crate) election: election::ElectionFlags,
    /// The flags of elections that were given, other than `--leader-elect`.
    #[arg(skip)]
    pub(crate) election_terms: Vec<String>,
    #[command(flatten)]
    pub(crate) controllers: Box<Controllers>,
    #[command(flatten)]
    pub(crate) scheduler: Scheduler,
    /// The Node's name [default: the host's]
    #[arg(long, value_name = "NAME", value_parser = values::object_name, help_heading = node::HEADING)]
    pub(crate) hostname_override: Option<String>,
    /// The node's port for logs, exec and usage; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 10250, help_heading = node::HEADING)]
    pub(crate) kubelet_port: u16,
    #[command(flatten)]
    pub(crate) agent: Box<Agent>,
}

impl Up {
    /// Also gives what to warn of.
    fn check(&self) -> Result<Option<String>, FlagError> {
        if self.nodes.is_some() && ![Runtime::Auto, Runtime::Simulated].contains(&self.runtime) {
            return Err(FlagError::NodesWithoutRuntime);
        }
        if self.election.leader_elect_resource_name.is_some() {
            return Err(FlagError::OneLease);
        }
        self.election.check()?;
        let lacks_node = self.runtime != Runtime::None && !self.server.authorizers.serve_nodes();
        Ok(lacks_node.then(|| "--authorization-mode lacks Node, so nodes have only the rights you give".into()))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Controllers")]
#[group(skip)]
pub(crate) struct Controllers {
    /// Which controllers run: * for the usual ones, NAME to add one, -NAME to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// How long a node must have been failing before it is tainted for eviction
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "5s")]
    node_monitor_period: Duration,
    /// How long a node may be silent before it counts as unreachable
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "50s")]
    node_monitor_grace_period: Duration,
    /// The same, for a node that has never reported
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "1m")]
    node_startup_grace_period: Duration,
    #[command(flatten)]
    token_secrets: token_secrets::TokenSecrets,
    #[command(flatten)]
    signing: signing::SigningFlags,
    #[command(flatten)]
    networking: networking::NetworkingFlags,
    #[command(flatten)]
    autoscaler: autoscaler::Autoscaler,
    #[command(flatten)]
    housekeeping: housekeeping::HousekeepingFlags,
}

impl Controllers {
    fn selection(&self) -> Result<Selection, UnknownController> {
        Selection::new(self.controllers.iter().map(String::as_str))
    }

    /// Turns on what a cluster with real nodes needs, unless a flag has turned it off.
    fn serve_real_nodes(&mut self) {
        self.networking.allocate_unless_told();
        // The first item that names a controller decides for it.
        if self.controllers.iter().any(|item| item.trim() == "*") {
            self.controllers.push("token-cleaner-controller".into());
        }
    }

    /// Reads the files that the flags name.
    pub(crate) fn config(&self) -> Result<setpoint_controllers::Config, crate::Error> {
        let mut config = setpoint_controllers::Config {
            controllers: self.selection()?,
            node_monitor_period: self.node_monitor_period,
            node_monitor_grace_period: self.node_monitor_grace_period,
            node_startup_grace_period: self.node_startup_grace_period,
            signing: self.signing.config()?,
            networking: self.networking.config()?,
            autoscaling: self.autoscaler.config(),
            housekeeping: self.housekeeping.config(),
            ..Default::default()
        };
        self.token_secrets.read_into(&mut config)?;
        Ok(config)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Scheduler")]
#[group(skip)]
pub(crate) struct Scheduler {
    /// Place the pods that have this as their spec.schedulerName
    #[arg(long, value_name = "NAME", default_value_t = setpoint_scheduler::Config::default().scheduler_name)]
    scheduler_name: String,
}

impl Scheduler {
    pub(crate) fn config(&self) -> setpoint_scheduler::Config {
        setpoint_scheduler::Config { scheduler_name: self.scheduler_name.clone() }
    }
}

/// How a role that runs alone reaches the API server.
#[derive(Debug, Args)]
pub(crate) struct Remote {
    /// The API server to work for, and the credentials to use
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: PathBuf,
    /// The most requests per second that one client sends [default: no limit]
    #[arg(long, value_name = "RATE", value_parser = values::rate, allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// How many requests may go at once before --kube-api-qps holds them back
    #[arg(long, value_name = "N", default_value_t = 30, requires = "kube_api_qps")]
    kube_api_burst: u32,
    #[command(flatten)]
    pub(crate) election: election::ElectionFlags,
    #[command(flatten)]
    pub(crate) port: RolePort,
}

impl Remote {
    pub(crate) fn limit(&self) -> Option<RateLimit> {
        RateLimit::new(self.kube_api_qps?, self.kube_api_burst)
    }
}

/// Why the command line runs nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FlagError {
    /// Also stands for `--help` and `--version`.
    #[error("{}", restyle(.0))]
    Usage(#[from] clap::Error),
    #[error(transparent)]
    Unbuilt(#[from] unbuilt::Refusal),
    #[error(transparent)]
    Election(#[from] election::DurationsOutOfOrder),
    #[error(transparent)]
    Controllers(#[from] UnknownController),
    #[error(transparent)]
    PodRanges(#[from] PodRangeError),
    #[error("--nodes counts simulated nodes, and this --runtime starts none\n  Remove one of the two flags.")]
    NodesWithoutRuntime,
    #[error("--runtime=none leaves `setpoint node` nothing to run\n  Pick another, or remove the flag.")]
    NodeWithoutRuntime,
    #[error("--leader-elect-resource-name names one Lease, and `setpoint up` has two\n  Remove the flag.")]
    OneLease,
}

/// Reads the arguments, the first of which is the program. Also returns what the user should be warned of.
pub(crate) fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<(CommandLine, Vec<String>), FlagError> {
    let mut arguments = Vec::from_iter(arguments);
    // Under the name of another program, that name is the command.
    let program = arguments.first().and_then(|program| Path::new(program).file_name());
    if let Some(name) = [KUBE_APISERVER, ETCD].into_iter().find(|name| program == Some(name.as_ref())) {
        arguments.splice(..1, ["setpoint".into(), name.into()]);
    }
    let mut definition = definition();
    let given = definition.try_get_matches_from_mut(arguments)?;
    let mut line = CommandLine::from_arg_matches(&given)?;
    telemetry::read(&given, &mut line);
    let mut warnings = match given.subcommand() {
        Some((command, given)) => unbuilt::review(command, given)?,
        None => Vec::new(),
    };
    match &line.command {
        Command::Up(up) => warnings.extend(up.check()?),
        Command::Node(node) if node.runtime == Runtime::None => return Err(FlagError::NodeWithoutRuntime),
        Command::Controllers { remote, .. } | Command::Scheduler { remote, .. } => {
            remote.election.check()?;
            warnings.extend(remote.port.warning());
        }
        _ => {}
    }
    let cluster_wide = spelled(&given, |name| CLUSTER_WIDE.contains(&name));
    let names_file = |name: &str| {
        ["-file", "-config", "-client-key"].iter().any(|end| name.ends_with(end))
            && !["encryption-provider-config", "tracing-config-file"].contains(&name)
    };
    let mut files =
        Vec::from_iter(spelled(&given, names_file).iter().filter_map(|it| Some(it.split_once('=')?.0.to_owned())));
    files.dedup();
    match &mut line.command {
        Command::Up(up) => {
            up.server.naming_files = files;
            (up.server.storage, up.server.cluster_wide) = (up.storage.clone(), cluster_wide);
            up.election_terms = spelled(&given, |name| name.starts_with("leader-elect-"));
        }
        Command::Apiserver { server, storage } => {
            (server.storage, server.cluster_wide, server.naming_files) = (storage.clone(), cluster_wide, files);
        }
        _ => {}
    }
    let choice = match &line.command {
        Command::Up(up) => Choice::of(up.runtime, up.nodes.is_some(), Obstacle::here()).ok(),
        Command::Node(node) => Choice::of(node.runtime, false, Obstacle::here()).ok(),
        _ => None,
    };
    match (choice, &mut line.command) {
        (Some(Choice::Real(_)), Command::Up(up)) => up.controllers.serve_real_nodes(),
        (Some(Choice::Simulated(_) | Choice::None), _) => warnings.extend(node::warn_of_unread(&definition, &given)),
        _ => {}
    }
    let controllers = match &line.command {
        Command::Up(up) => Some(&up.controllers),
        Command::Controllers { controllers, .. } => Some(controllers),
        _ => None,
    };
    if let Some(controllers) = controllers {
        controllers.networking.config()?;
        warnings.extend(controllers.networking.warning());
        let selection = controllers.selection()?;
        warnings
            .extend(selection.unbuilt().iter().map(|name| format!("ignoring --controllers={name}: it is not built")));
    }
    Ok((line, warnings))
}

/// The flags on the command line whose names are `wanted`, each as `--name=value`.
fn spelled(given: &ArgMatches, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let Some((_, given)) = given.subcommand() else { return Vec::new() };
    let ids = given.ids().map(|id| id.as_str()).filter(|id| given.value_source(id) == Some(ValueSource::CommandLine));
    let flags = ids.map(|id| (id, id.replace('_', "-"))).filter(|(_, name)| wanted(name)).flat_map(|(id, name)| {
        given.get_raw(id).into_iter().flatten().map(move |value| format!("--{name}={}", value.display()))
    });
    flags.collect()
}

pub(crate) fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut commands(), "setpoint", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn commands() -> clap::Command {
    CommandLine::command().mut_subcommands(telemetry::declare)
}

/// With the flags that are only known by name.
fn definition() -> clap::Command {
    let is_boolean = |flag: &Arg| flag.get_value_parser().type_id() == value_parser!(bool).type_id();
    commands().mut_subcommands(|command| {
        unbuilt::declare(command.mut_args(|flag| if is_boolean(&flag) { switch(flag) } else { flag }))
    })
}

/// Go's boolean flag: alone it means true, and it takes a value only after `=`.
fn switch(flag: Arg) -> Arg {
    let flag = flag.value_name("BOOL").value_parser(values::boolean);
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

/// Puts clap's message in the form of all others: what failed, and under it what to do.
fn restyle(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with("Usage:")).collect::<Vec<_>>().join("\n  ")
}

#[cfg(test)]
mod tests;
