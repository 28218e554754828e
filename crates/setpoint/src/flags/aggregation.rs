//! The flags that say how aggregated APIs and Services are reached.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use setpoint_apiserver::{Aggregation, ConfigError};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Aggregated APIs")]
#[group(skip)]
pub(crate) struct AggregationFlags {
    /// Show aggregated APIs this PEM client certificate [default: one from the cluster's own front-proxy authority]
    #[arg(long, value_name = "FILE", requires = "proxy_client_key_file")]
    pub(crate) proxy_client_cert_file: Option<PathBuf>,
    /// The PEM key of --proxy-client-cert-file
    #[arg(long, value_name = "FILE", requires = "proxy_client_cert_file")]
    proxy_client_key_file: Option<PathBuf>,
    /// Call aggregated APIs and webhooks at a ready endpoint, not at the cluster IP [default: true for up, else false]
    #[arg(long, action = ArgAction::Set)]
    pub(crate) enable_aggregator_routing: Option<bool>,
}

impl AggregationFlags {
    pub(super) fn config(&self) -> Result<Aggregation, ConfigError> {
        let mut settings = Aggregation::default();
        settings.routes_to_endpoints = self.enable_aggregator_routing == Some(true);
        if let Some((certificate, key)) = self.proxy_client_cert_file.as_ref().zip(self.proxy_client_key_file.as_ref())
        {
            settings.show_certificate(certificate, key)?;
        }
        Ok(settings)
    }
}
