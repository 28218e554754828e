//! The API server's flags.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use setpoint_apiserver::{Config, ConfigError, Encryption, Settings};

use super::admission::AdmissionFlags;
use super::authorization::Authorizers;
use super::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "API server")]
pub(crate) struct Server {
    /// Where the cluster's objects, keys and kubeconfig are kept [default: ~/.local/share/setpoint]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) data_dir: Option<PathBuf>,
    /// The port to serve HTTPS on; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 6443)]
    pub(crate) secure_port: u16,
    /// The address to listen on [default: 127.0.0.1, or all addresses with --advertise-address]
    #[arg(long, value_name = "IP")]
    pub(crate) bind_address: Option<IpAddr>,
    /// The address at which other machines reach this server
    #[arg(long, value_name = "IP")]
    pub(crate) advertise_address: Option<IpAddr>,
    /// More names or addresses for the serving certificate; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = values::host)]
    #[arg(conflicts_with = "tls_cert_file")]
    pub(crate) tls_san: Vec<String>,
    /// Serve this PEM certificate chain instead of one from the cluster's own authority
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub(crate) tls_cert_file: Option<PathBuf>,
    /// The PEM key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub(crate) tls_private_key_file: Option<PathBuf>,
    /// Trust client certificates from the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    pub(crate) client_ca_file: Option<PathBuf>,
    /// Allow privileged containers
    #[arg(long, action = ArgAction::Set, default_value_t = Settings::default().allow_privileged)]
    allow_privileged: bool,
    /// Where Services' addresses come from: one range, or one for each IP family [default: 10.96.0.0/16]
    #[arg(long, value_name = "CIDR", value_parser = values::service_ranges)]
    service_cluster_ip_range: Option<values::Ranges>,
    /// Where node ports come from
    #[arg(long, value_name = "RANGE", value_parser = values::port_range, default_value = "30000-32767")]
    service_node_port_range: RangeInclusive<u16>,
    /// How long Events are kept
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "1h")]
    pub(crate) event_ttl: Duration,
    /// The EncryptionConfiguration that says which objects are stored under which keys
    #[arg(long, value_name = "FILE")]
    pub(crate) encryption_provider_config: Option<PathBuf>,
    /// Follow changes to that file
    #[arg(long, action = ArgAction::Set, default_value_t = false, requires = "encryption_provider_config")]
    encryption_provider_config_automatic_reload: bool,
    #[command(flatten)]
    pub(crate) authentication: super::authentication::Authentication,
    #[command(flatten)]
    pub(super) authorizers: Authorizers,
    #[command(flatten)]
    admission: AdmissionFlags,
    #[command(flatten)]
    issuers: super::issuers::Issuers,
    #[command(flatten)]
    request_headers: super::front_proxy::RequestHeaders,
    #[command(flatten)]
    pub(crate) aggregation: super::aggregation::AggregationFlags,
    #[command(flatten)]
    pub(crate) kubelets: super::kubelets::KubeletFlags,
    #[command(flatten)]
    audit: super::audit::AuditFlags,
    #[command(flatten)]
    overload: super::overload::OverloadFlags,
    /// Not flattened here, since the stand-in for kube-apiserver has an `--etcd-servers` of its own.
    #[arg(skip)]
    pub(crate) storage: super::Storage,
    /// Those of the command's flags that every server of a cluster must have, each as `--name=value`.
    #[arg(skip)]
    pub(crate) cluster_wide: Vec<String>,
    /// The names of those that name keys or settings in files, other than for etcd and for encryption.
    #[arg(skip)]
    pub(crate) naming_files: Vec<String>,
}

impl Server {
    /// Reads the files that the flags name. What depends on the data folder or the socket is left at its default.
    pub(crate) fn config(&self) -> Result<Config, ConfigError> {
        let keys = self.encryption_provider_config.as_ref();
        let keys = keys.map(|path| Encryption::from_file(path, self.encryption_provider_config_automatic_reload));
        let mut authentication = self.authentication.settings()?;
        // As in Kubernetes: the two together would leave the cluster open to anybody.
        authentication.anonymous &= !self.authorizers.allow_all();
        Ok(Config {
            encryption: keys.transpose()?.unwrap_or_default(),
            settings: self.settings(),
            authorization: self.authorizers.config()?,
            admission: self.admission.config()?,
            overload: self.overload.config()?,
            event_ttl: self.event_ttl,
            authentication: self.issuers.add_to(authentication, self.authentication.anonymous_auth)?,
            front_proxy: self.request_headers.config()?,
            aggregation: self.aggregation.config()?,
            nodes: self.kubelets.config()?,
            audit: self.audit.config()?,
            ..Config::default()
        })
    }

    pub(crate) fn settings(&self) -> Settings {
        let given = self.service_cluster_ip_range.clone();
        Settings {
            service_ranges: given.map_or_else(|| Settings::default().service_ranges, |ranges| ranges.0),
            node_ports: self.service_node_port_range.clone(),
            allow_privileged: self.allow_privileged,
        }
    }
}
