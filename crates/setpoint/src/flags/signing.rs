//! The flags of the controllers that sign certificates.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use setpoint_controllers::Signing;

use super::values;
use crate::pki::{self, PkiError};

/// The flags that name one authority for all signers.
const FOR_ALL: [&str; 2] = ["cluster_signing_cert_file", "cluster_signing_key_file"];

#[derive(Debug, Args)]
#[group(skip)]
pub(super) struct SigningFlags {
    /// The authority that signs approved certificate requests [default for up: the cluster's own]
    #[arg(long, value_name = "FILE", requires = "cluster_signing_key_file")]
    cluster_signing_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cluster_signing_cert_file")]
    cluster_signing_key_file: Option<PathBuf>,
    /// The longest that a signed certificate lasts
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "8760h")]
    cluster_signing_duration: Duration,
    /// An authority for the signer kubernetes.io/kube-apiserver-client alone
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kube_apiserver_client_key_file")]
    #[arg(conflicts_with_all = FOR_ALL)]
    cluster_signing_kube_apiserver_client_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(conflicts_with_all = FOR_ALL)]
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kube_apiserver_client_cert_file")]
    cluster_signing_kube_apiserver_client_key_file: Option<PathBuf>,
    /// An authority for the signer kubernetes.io/kube-apiserver-client-kubelet alone
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kubelet_client_key_file")]
    #[arg(conflicts_with_all = FOR_ALL)]
    cluster_signing_kubelet_client_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(conflicts_with_all = FOR_ALL)]
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kubelet_client_cert_file")]
    cluster_signing_kubelet_client_key_file: Option<PathBuf>,
    /// An authority for the signer kubernetes.io/kubelet-serving alone
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kubelet_serving_key_file")]
    #[arg(conflicts_with_all = FOR_ALL)]
    cluster_signing_kubelet_serving_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(conflicts_with_all = FOR_ALL)]
    #[arg(long, value_name = "FILE", requires = "cluster_signing_kubelet_serving_cert_file")]
    cluster_signing_kubelet_serving_key_file: Option<PathBuf>,
    /// An authority for the signer kubernetes.io/legacy-unknown alone
    #[arg(long, value_name = "FILE", requires = "cluster_signing_legacy_unknown_key_file")]
    #[arg(conflicts_with_all = FOR_ALL)]
    cluster_signing_legacy_unknown_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(conflicts_with_all = FOR_ALL)]
    #[arg(long, value_name = "FILE", requires = "cluster_signing_legacy_unknown_cert_file")]
    cluster_signing_legacy_unknown_key_file: Option<PathBuf>,
}

impl SigningFlags {
    /// Reads the files that the flags name.
    pub(super) fn config(&self) -> Result<Signing, PkiError> {
        let read = |prefix, certificate: &Option<PathBuf>, key: &Option<PathBuf>| {
            certificate.clone().zip(key.clone()).map(|paths| pki::given::issuer(prefix, paths.into())).transpose()
        };
        let mut signing = Signing {
            client: read(
                "--cluster-signing-kube-apiserver-client",
                &self.cluster_signing_kube_apiserver_client_cert_file,
                &self.cluster_signing_kube_apiserver_client_key_file,
            )?,
            kubelet_client: read(
                "--cluster-signing-kubelet-client",
                &self.cluster_signing_kubelet_client_cert_file,
                &self.cluster_signing_kubelet_client_key_file,
            )?,
            kubelet_serving: read(
                "--cluster-signing-kubelet-serving",
                &self.cluster_signing_kubelet_serving_cert_file,
                &self.cluster_signing_kubelet_serving_key_file,
            )?,
            legacy_unknown: read(
                "--cluster-signing-legacy-unknown",
                &self.cluster_signing_legacy_unknown_cert_file,
                &self.cluster_signing_legacy_unknown_key_file,
            )?,
            duration: self.cluster_signing_duration,
        };
        if let Some(for_all) =
            read("--cluster-signing", &self.cluster_signing_cert_file, &self.cluster_signing_key_file)?
        {
            signing.fall_back_on(&for_all);
        }
        Ok(signing)
    }
}
