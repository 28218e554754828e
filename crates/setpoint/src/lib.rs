//! Kubernetes, rewritten in Rust as one small binary.
//!
//! As a library, this crate gives a test a cluster of its own: see [`TestCluster`].

// The rest is the command line and the wiring. `flags` reads the arguments, `server` starts the API server on its
// folder, port and certificates, `roles` gives each role its identity, `remote` runs one alone, with its
// `role_port`, `node` makes this machine a node, and `up` and `commands` put those together.
// `storage` and `notes` say which store a folder goes with, and `peers` adds servers. `backup` and `doctor` work on
// the folder and the store. `apply`, `asking`, `connect`, `install` and `migrate` are clients of the API, and
// `envtest` stands in for the programs that controller-runtime's tests start.

#![warn(missing_docs)]

mod apply;
mod asking;
mod backup;
mod commands;
mod connect;
mod console;
mod doctor;
mod elected;
mod encryption;
mod envtest;
mod files;
mod flags;
mod install;
mod keys;
mod kubeconfig;
mod listen;
mod migrate;
mod moving;
mod node;
mod notes;
mod peers;
mod pki;
mod program;
mod remote;
mod rest;
mod role_port;
mod roles;
mod server;
mod storage;
mod tasks;
mod telemetry;
mod test_cluster;
mod threads;
mod up;

use std::io;

#[doc(hidden)]
pub use program::main;
pub use test_cluster::{StartError, TestCluster};

/// Why a command ended before it was told to.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Ask(#[from] asking::AskError),
    /// The answer has said so already.
    #[error("it has not converged")]
    NotConverged,
    #[error(transparent)]
    MissingKey(#[from] encryption::MissingKey),
    #[error("{0}")]
    StoreEnded(setpoint_store::Failure),
    #[error("there is no home folder to keep the cluster's data in\n  Name a folder with --data-dir.")]
    NoHome,
    #[error(transparent)]
    Store(#[from] setpoint_store::OpenError),
    #[error(transparent)]
    Storage(#[from] storage::StorageError),
    #[error(transparent)]
    Notes(#[from] notes::NotesError),
    #[error(transparent)]
    Records(#[from] setpoint_store::RecordsError),
    #[error(transparent)]
    Keys(#[from] keys::ReadError),
    #[error(transparent)]
    Backup(#[from] backup::BackupError),
    #[error(transparent)]
    Peer(#[from] peers::PeerError),
    #[error(transparent)]
    Relay(#[from] connect::ConnectError),
    #[error("{0}\n  Check that the cluster runs, and that the kubeconfig is an administrator's.")]
    Install(#[from] setpoint_delivery::InstallError),
    #[error(transparent)]
    Migrate(#[from] migrate::MigrateError),
    #[error(transparent)]
    Doctor(#[from] doctor::DoctorError),
    #[error(transparent)]
    Moved(#[from] moving::Moved),
    #[error("there is no cluster in {0}\n  Name the running cluster's folder with --data-dir, or give --kubeconfig.")]
    NoCluster(std::path::PathBuf),
    #[error(transparent)]
    Listen(#[from] listen::ListenError),
    #[error(transparent)]
    RolePort(#[from] role_port::PortError),
    #[error(transparent)]
    Pki(#[from] pki::PkiError),
    #[error("{0}\n  Correct that, and start again.")]
    Config(#[from] setpoint_apiserver::ConfigError),
    #[error(transparent)]
    Write(#[from] files::WriteError),
    #[error("cannot start the API server: {0}")]
    Start(#[from] setpoint_apiserver::StartError),
    #[error("the API server cannot serve: {0}")]
    Serve(#[from] setpoint_apiserver::ServeError),
    #[error("{0}\n  Give --kubeconfig a file whose current context has a server and credentials.")]
    Connect(#[from] setpoint_reconcile::ConnectError),
    #[error("{0}\n  Another copy does the work now. Start this one again to have it stand by.")]
    Deposed(#[from] setpoint_reconcile::Deposed),
    #[error(transparent)]
    Controllers(#[from] setpoint_controllers::UnknownController),
    #[error(transparent)]
    PodRanges(#[from] flags::PodRangeError),
    #[error("{0}\n  Run it as root on Linux, or use --runtime=simulated.")]
    Runtime(#[from] node::Obstacle),
    #[error("{0}\n  Run `setpoint reset` as root, on the machine that had the node.")]
    Reset(node::Obstacle),
    #[error("the host's name {0:?} cannot be a node's: {1}\n  Give another with --hostname-override.")]
    NodeName(String, setpoint_api::names::NameError),
    #[error(transparent)]
    Node(#[from] node::NodeError),
    #[error(transparent)]
    Join(#[from] node::JoinError),
    #[error(transparent)]
    Token(#[from] node::TokenError),
    #[error(transparent)]
    Tracing(#[from] telemetry::TracingError),
    #[error(transparent)]
    Manifests(#[from] apply::ReadError),
    #[error(transparent)]
    Apply(#[from] apply::ApplyError),
    #[error(transparent)]
    Assets(#[from] envtest::AssetsError),
    #[error(transparent)]
    Etcd(#[from] envtest::EtcdError),
    #[error("stopped by a signal before the work was done\n  Run the command again.")]
    Interrupted,
    #[error(
        "{0} stopped unexpectedly\n  This is a bug in Setpoint. Start it again; all that it acknowledged is stored."
    )]
    Stopped(&'static str),
    #[error("the system refused a resource: {0}\n  Check the limits on memory, threads and open files.")]
    System(io::Error),
}
