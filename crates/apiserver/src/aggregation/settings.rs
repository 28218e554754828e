//! How back ends are reached, and what they are told to trust.

use std::path::Path;

use crate::config_file::{ConfigError, ConfigFile};
use crate::outbound::{Credentials, Source};

const CERTIFICATE_FLAG: &str = "--proxy-client-cert-file";

/// How the server reaches aggregated APIs, and webhooks behind Services.
#[derive(Clone, Debug)]
pub struct Aggregation {
    /// Whether a Service is called at one of its ready endpoints, and not at its cluster IP.
    pub routes_to_endpoints: bool,
    /// The authorities that sign users' certificates, as PEM. They are published for aggregated APIs to trust too.
    pub client_authorities: String,
    /// How many requests may be under way to one back end, watches and upgraded connections included.
    pub max_requests: u16,
    pub(super) credentials: Credentials,
}

impl Default for Aggregation {
    fn default() -> Self {
        let (client_authorities, credentials) = Default::default();
        Self { routes_to_endpoints: false, client_authorities, max_requests: 2048, credentials }
    }
}

impl Aggregation {
    /// Shows aggregated APIs this PEM certificate, so that they believe who the user is. The files may be replaced
    /// while the server runs.
    pub fn show_certificate(&mut self, certificate: &Path, key: &Path) -> Result<(), ConfigError> {
        let certificate = Source::File(ConfigFile::new(CERTIFICATE_FLAG, certificate));
        let key = Source::File(ConfigFile::new("--proxy-client-key-file", key));
        self.credentials = Credentials::default().with_certificate(certificate, key)?;
        Ok(())
    }

    /// The same, for a certificate that is kept only in memory.
    pub fn show_issued(&mut self, certificate: String, key: String) -> Result<(), ConfigError> {
        self.credentials = Credentials::issued(CERTIFICATE_FLAG, certificate, key)?;
        Ok(())
    }
}
