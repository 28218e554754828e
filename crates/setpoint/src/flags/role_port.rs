//! The flags for the port of the controllers or the scheduler.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use setpoint_api::Time;
use setpoint_port::Settings;

use crate::listen;
use crate::pki::{PkiError, given};

#[derive(Debug, Args)]
#[command(next_help_heading = "Health and metrics")]
#[group(skip)]
pub(crate) struct RolePort {
    /// Serve /healthz, /livez, /readyz and /metrics over HTTPS on this port; 0 for none
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    secure_port: u16,
    /// The address of that port [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// Serve this PEM certificate chain, instead of a self-signed one
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The PEM key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Accept client certificates from these PEM authorities, as well as tokens
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

impl RolePort {
    /// `None` if there is to be no port.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        (self.secure_port != 0).then(|| (listen::bind_address(self.bind_address, None), self.secure_port).into())
    }

    /// Reads the files that the flags name.
    pub(crate) fn settings(&self) -> Result<Settings, PkiError> {
        read_settings(self.tls_cert_file.as_ref().zip(self.tls_private_key_file.as_ref()), self.client_ca_file.as_ref())
    }

    /// Kubernetes' programs have a port by default, so their command lines often give only its other flags.
    pub(super) fn warning(&self) -> Option<String> {
        let flags = [
            self.bind_address.map(|_| "--bind-address"),
            self.tls_cert_file.as_ref().map(|_| "--tls-cert-file, --tls-private-key-file"),
            self.client_ca_file.as_ref().map(|_| "--client-ca-file"),
        ];
        let given = Vec::from_iter(flags.into_iter().flatten()).join(", ");
        (self.secure_port == 0 && !given.is_empty())
            .then(|| format!("ignoring {given}: this role has no port unless --secure-port names one"))
    }
}

/// From the files of a certificate and its key, and that of the callers' authorities.
pub(super) fn read_settings(pair: Option<(&PathBuf, &PathBuf)>, roots: Option<&PathBuf>) -> Result<Settings, PkiError> {
    let now = Time::now();
    let certificate = pair.map(|(chain, key)| given::serving(chain, key, now).map(Arc::new)).transpose()?;
    let mut settings = Settings { certificate, ..Settings::default() };
    if let Some(path) = roots {
        given::client_roots(path, now)?;
        settings.client_authorities = given::client_roots_text(path)?.into();
    }
    Ok(settings)
}
