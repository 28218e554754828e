//! The flags of the commands that look after a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgAction, Args};
use setpoint_tls::Pin;

use super::EtcdAccess;
use crate::node::{BootstrapToken, ServerUrl};
use crate::peers::SealKey;

#[derive(Debug, Args)]
pub(crate) struct Backup {
    /// Where to write it; an earlier backup there is replaced
    #[arg(value_name = "FILE")]
    pub(crate) file: PathBuf,
    /// The cluster's data folder [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) etcd: EtcdAccess,
}

#[derive(Debug, Args)]
#[command(mut_arg("etcd_servers", |flag| flag.help("Put the objects in this etcd, and only the keys in the data folder")))]
pub(crate) struct Restore {
    /// A file from `setpoint backup`
    #[arg(value_name = "FILE")]
    pub(crate) file: PathBuf,
    /// The data folder to fill [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Replace a cluster that is there: a folder's files are moved aside, and what etcd holds is deleted
    #[arg(long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) force: bool,
    #[command(flatten)]
    pub(crate) etcd: EtcdAccess,
}

#[derive(Debug, Args)]
pub(crate) struct Doctor {
    /// The data folder of a server or a node [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
}

/// How a command reaches a running cluster.
#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Reach {
    /// The cluster's data folder, whose kubeconfig is used [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
    /// A kubeconfig, instead of the one in the data folder
    #[arg(long, value_name = "FILE", conflicts_with = "data_dir")]
    pub(crate) kubeconfig: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Install {
    /// An administrator's kubeconfig [default: those in $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Its context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Migrate {
    /// Such as secrets, or widgets.example.com
    #[arg(value_name = "RESOURCE")]
    pub(crate) resource: String,
    #[command(flatten)]
    pub(crate) reach: Reach,
}

#[derive(Debug, Args)]
pub(crate) struct Connect {
    /// Where to listen; the port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:6444")]
    pub(crate) listen: SocketAddr,
    #[command(flatten)]
    pub(crate) reach: Reach,
}

/// The words of the command that `setpoint token --server` prints.
#[derive(Debug, Args)]
#[command(next_help_heading = "Joining as a server")]
#[group(skip)]
pub(crate) struct Join {
    /// A server of the cluster to get the keys and etcd's address from, unless the data folder has them
    #[arg(long, value_name = "URL", requires_all = ["token", "ca_hash", "certificate_key"])]
    pub(crate) join: Option<ServerUrl>,
    /// The token to ask for them with
    #[arg(long, requires = "join")]
    pub(crate) token: Option<BootstrapToken>,
    /// The hash of the key of the cluster's authority
    #[arg(long, value_name = "HASH", requires = "join")]
    pub(crate) ca_hash: Option<Pin>,
    /// The key that they are sealed with
    #[arg(long, value_name = "KEY", env = "SETPOINT_CERTIFICATE_KEY", hide_env_values = true)]
    pub(crate) certificate_key: Option<SealKey>,
}
