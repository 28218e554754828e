//! How nodes are reached.

use std::path::Path;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config_file::{ConfigError, ConfigFile};
use crate::outbound::{Credentials, Source};

const CERTIFICATE_FLAG: &str = "--kubelet-client-certificate";

/// How the server calls nodes.
#[derive(Clone, Debug)]
pub struct NodeAccess {
    /// The types of a Node's addresses, with the best first.
    pub address_types: Vec<String>,
    /// How long a node has to answer a question of the server's own. A user's request has its own deadline.
    pub timeout: Duration,
    pub(super) credentials: Credentials,
    /// As PEM. Without any, a node that names no key is not verified.
    pub(super) authorities: Option<Vec<u8>>,
}

impl Default for NodeAccess {
    fn default() -> Self {
        let address_types =
            ["InternalIP", "ExternalIP", "InternalDNS", "Hostname", "ExternalDNS"].map(Into::into).into();
        Self { address_types, timeout: Duration::from_secs(5), credentials: Credentials::default(), authorities: None }
    }
}

impl NodeAccess {
    /// Shows nodes the PEM certificate in these files, which may be replaced while the server runs.
    pub fn show_certificate(&mut self, certificate: &Path, key: &Path) -> Result<(), ConfigError> {
        let certificate = Source::File(ConfigFile::new(CERTIFICATE_FLAG, certificate));
        let key = Source::File(ConfigFile::new("--kubelet-client-key", key));
        self.credentials = Credentials::default().with_certificate(certificate, key)?;
        Ok(())
    }

    /// Shows nodes a PEM certificate that is kept only in memory.
    pub fn show_issued(&mut self, certificate: String, key: String) -> Result<(), ConfigError> {
        self.credentials = Credentials::issued(CERTIFICATE_FLAG, certificate, key)?;
        Ok(())
    }

    /// Verifies the nodes that name no key against the authorities in this PEM file.
    pub fn trust(&mut self, authorities: &Path) -> Result<(), ConfigError> {
        let file = ConfigFile::new("--kubelet-certificate-authority", authorities);
        let pem = file.read()?;
        if CertificateDer::pem_slice_iter(&pem).flatten().next().is_none() {
            return Err(file.error("it holds no PEM certificate"));
        }
        self.authorities = Some(pem);
        Ok(())
    }
}
