//! The TLS flags of a node's port, or that of the controllers or the scheduler. `up` lacks them, since the API server
//! uses the same names.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use setpoint_api::Time;
use setpoint_port::Settings;

use crate::pki::{PkiError, given};

#[derive(Clone, Debug, Args)]
pub(crate) struct PortFlags {
    /// Serve this PEM certificate chain on the port, instead of a self-signed one
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub(in crate::flags) tls_cert_file: Option<PathBuf>,
    /// The PEM key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The PEM authorities of the client certificates that the port accepts [default: for a node, the cluster's]
    #[arg(long, value_name = "FILE")]
    pub(in crate::flags) client_ca_file: Option<PathBuf>,
}

impl PortFlags {
    /// Reads the files that the flags name.
    pub(crate) fn settings(&self) -> Result<Settings, PkiError> {
        let (now, pair) = (Time::now(), self.tls_cert_file.as_ref().zip(self.tls_private_key_file.as_ref()));
        let certificate = pair.map(|(chain, key)| given::serving(chain, key, now).map(Arc::new)).transpose()?;
        let mut settings = Settings { certificate, ..Settings::default() };
        if let Some(path) = &self.client_ca_file {
            given::client_roots(path, now)?;
            settings.client_authorities = given::client_roots_text(path)?.into();
        }
        Ok(settings)
    }
}
