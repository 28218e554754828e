//! The flags of the controller that fills token Secrets.

use std::path::PathBuf;

use clap::Args;
use setpoint_api::Time;
use setpoint_apiserver::TokenSigner;
use setpoint_controllers::Config;

use crate::{Error, pki, roles};

#[derive(Debug, Args)]
pub(super) struct TokenSecrets {
    /// Sign the tokens in Secrets with this PEM key [default: in `up`, the API server's; otherwise none are filled]
    #[arg(long, value_name = "FILE")]
    service_account_private_key_file: Option<PathBuf>,
    /// The PEM authorities in kube-root-ca.crt and in token Secrets [default: those that the kubeconfig trusts]
    #[arg(long, value_name = "FILE")]
    root_ca_file: Option<PathBuf>,
}

impl TokenSecrets {
    pub(super) fn read_into(&self, config: &mut Config) -> Result<(), Error> {
        if let Some(path) = &self.service_account_private_key_file {
            let key = TokenSigner::read("--service-account-private-key-file", path)?;
            config.secret_signer = Some(roles::secret_signer(key));
        }
        if let Some(path) = &self.root_ca_file {
            config.root_ca = pki::given::root_ca(path, Time::now())?;
        }
        Ok(())
    }
}
