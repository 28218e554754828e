//! The flags that say how the API server calls nodes.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use setpoint_apiserver::{ConfigError, NodeAccess};

use super::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Calls to nodes")]
#[group(skip)]
pub(crate) struct KubeletFlags {
    /// Show nodes this PEM client certificate [default: one from the cluster's own authority]
    #[arg(long, value_name = "FILE", requires = "kubelet_client_key")]
    pub(crate) kubelet_client_certificate: Option<PathBuf>,
    /// The PEM key of --kubelet-client-certificate
    #[arg(long, value_name = "FILE", requires = "kubelet_client_certificate")]
    kubelet_client_key: Option<PathBuf>,
    /// Verify kubelets against the authorities in this PEM file; Setpoint's own nodes are known by their keys
    #[arg(long, value_name = "FILE")]
    kubelet_certificate_authority: Option<PathBuf>,
    /// Which of a Node's addresses to call, with the best first
    #[arg(long, value_name = "TYPES", value_delimiter = ',', default_values_t = NodeAccess::default().address_types)]
    #[arg(value_parser = ["Hostname", "InternalDNS", "InternalIP", "ExternalDNS", "ExternalIP"])]
    kubelet_preferred_address_types: Vec<String>,
    /// How long a node has to report its usage
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "5s")]
    kubelet_timeout: Duration,
}

impl KubeletFlags {
    pub(super) fn config(&self) -> Result<NodeAccess, ConfigError> {
        let mut access = NodeAccess::default();
        (access.address_types, access.timeout) = (self.kubelet_preferred_address_types.clone(), self.kubelet_timeout);
        if let Some((certificate, key)) = self.kubelet_client_certificate.as_ref().zip(self.kubelet_client_key.as_ref())
        {
            access.show_certificate(certificate, key)?;
        }
        self.kubelet_certificate_authority.iter().try_for_each(|path| access.trust(path))?;
        Ok(access)
    }
}
