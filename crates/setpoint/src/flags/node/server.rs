//! The flags of a node's port. Only `setpoint node` has them, since the API server uses the same names.

use std::path::PathBuf;

use clap::Args;
use setpoint_node::agent::ServerSettings;

use crate::flags::role_port::read_settings;
use crate::pki::PkiError;

#[derive(Clone, Debug, Args)]
pub(crate) struct PortFlags {
    /// Serve this PEM certificate chain on the node's port, instead of a self-signed one
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The PEM key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The PEM authorities of the client certificates that the port accepts [default: the cluster's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

impl PortFlags {
    /// Reads the files that the flags name.
    pub(crate) fn settings(&self) -> Result<ServerSettings, PkiError> {
        let pair = self.tls_cert_file.as_ref().zip(self.tls_private_key_file.as_ref());
        read_settings(pair, self.client_ca_file.as_ref())
    }
}
