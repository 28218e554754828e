//! The flags that controller-runtime's envtest gives to `kube-apiserver` and `etcd`.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};

use super::{Server, values};

pub(crate) const KUBE_APISERVER: &str = "kube-apiserver";
pub(crate) const ETCD: &str = "etcd";

#[derive(Debug, Args)]
#[command(mut_arg("data_dir", |flag| flag.help("Keep objects here, so that a restart finds them [default: in memory]")))]
pub(crate) struct KubeApiserver {
    /// What runs in this process
    #[arg(long, env = "SETPOINT_ENVTEST_ROLES", default_value = "apiserver")]
    pub(crate) roles: Roles,
    /// Setpoint's stand-in for etcd, which refuses this server if it would not find an earlier one's objects
    #[arg(long, value_name = "URL", value_parser = values::plain_url)]
    pub(crate) etcd_servers: Option<String>,
    /// The folder with apiserver.crt and apiserver.key, which are served unless --tls-cert-file is given
    #[arg(long, value_name = "FOLDER")]
    cert_dir: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
}

impl KubeApiserver {
    pub(crate) fn server(&self) -> Server {
        let mut server = self.server.clone();
        let in_folder = |name| self.cert_dir.as_ref().map(|folder| folder.join(name));
        if server.tls_cert_file.is_none() && in_folder("apiserver.crt").is_some_and(|file| file.exists()) {
            (server.tls_cert_file, server.tls_private_key_file) =
                (in_folder("apiserver.crt"), in_folder("apiserver.key"));
        }
        // envtest asks for RBAC alone, since it knows of no nodes.
        if self.roles == Roles::All {
            server.authorizers.make_serve_nodes();
        }
        server
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Roles {
    /// The API server alone, as envtest has it
    // A variable that is set to nothing counts as unset.
    #[value(alias = "")]
    Apiserver,
    /// Also the garbage collector, namespace deletion and all other controllers
    Controllers,
    /// Also the controllers, the scheduler and one simulated node
    All,
}

#[derive(Debug, Args)]
pub(crate) struct Etcd {
    /// Where to answer health checks and Setpoint's kube-apiserver
    #[arg(long, value_name = "URL", value_delimiter = ',', value_parser = values::plain_url, required = true)]
    pub(crate) listen_client_urls: Vec<String>,
    /// Where to note that an API server has been started on this etcd
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: PathBuf,
    /// Has no effect: no client asks for other members
    #[arg(long, value_name = "URL")]
    advertise_client_urls: Vec<String>,
    /// Has no effect: there are no peers
    #[arg(long, value_name = "URL")]
    listen_peer_urls: Vec<String>,
    /// Has no effect: nothing is synced to disk either way
    #[arg(long, action = ArgAction::Set)]
    unsafe_no_fsync: Option<bool>,
}
