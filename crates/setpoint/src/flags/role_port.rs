//! The flags for the port of the controllers or the scheduler.

use std::net::{IpAddr, SocketAddr};

use clap::Args;

use super::PortFlags;
use crate::listen;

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
    #[command(flatten)]
    pub(crate) tls: PortFlags,
}

impl RolePort {
    /// `None` if there is to be no port.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        (self.secure_port != 0).then(|| (listen::bind_address(self.bind_address, None), self.secure_port).into())
    }

    /// Kubernetes' programs have a port by default, so their command lines often give only its other flags.
    pub(super) fn warning(&self) -> Option<String> {
        let flags = [
            self.bind_address.map(|_| "--bind-address"),
            self.tls.tls_cert_file.as_ref().map(|_| "--tls-cert-file, --tls-private-key-file"),
            self.tls.client_ca_file.as_ref().map(|_| "--client-ca-file"),
        ];
        let given = Vec::from_iter(flags.into_iter().flatten()).join(", ");
        (self.secure_port == 0 && !given.is_empty())
            .then(|| format!("ignoring {given}: this role has no port unless --secure-port names one"))
    }
}
