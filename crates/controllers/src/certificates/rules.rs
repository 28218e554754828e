//! What each of Kubernetes' signers is willing to certify.

use super::request::{NameKind, Request};

const SIGNATURE: &str = "digital signature";
/// Every signer allows it, since RSA keys may need it.
const ENCIPHERMENT: &str = "key encipherment";
const CLIENT: &str = "client auth";
const SERVER: &str = "server auth";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signer {
    Client,
    KubeletClient,
    KubeletServing,
    LegacyUnknown,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Breach {
    #[error("this signer needs the usage {0:?}")]
    MissingUsage(&'static str),
    #[error("this signer does not allow the usage {0:?}")]
    StrayUsage(String),
    #[error("the subject's only organization must be system:nodes")]
    Organization,
    #[error("the subject's common name must start with system:node:")]
    CommonName,
    #[error("a node's client certificate can have no subjectAltName")]
    ClientNames,
    #[error("a node's serving certificate needs DNS names or IP addresses, and can have no other subjectAltName")]
    ServingNames,
}

impl Signer {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("kubernetes.io/")? {
            "kube-apiserver-client" => Some(Self::Client),
            "kube-apiserver-client-kubelet" => Some(Self::KubeletClient),
            "kubelet-serving" => Some(Self::KubeletServing),
            "legacy-unknown" => Some(Self::LegacyUnknown),
            _ => None,
        }
    }

    pub(super) fn check(self, request: &Request, usages: &[String]) -> Result<(), Breach> {
        let is_host = |(kind, _): &(NameKind, _)| matches!(kind, NameKind::Dns | NameKind::Address);
        match self {
            Self::LegacyUnknown => Ok(()),
            Self::Client => check_usages(usages, &[CLIENT]),
            _ if request.organizations != ["system:nodes"] => Err(Breach::Organization),
            _ if !request.common_name.starts_with("system:node:") => Err(Breach::CommonName),
            Self::KubeletClient if !request.names.is_empty() => Err(Breach::ClientNames),
            Self::KubeletClient => check_usages(usages, &[SIGNATURE, CLIENT]),
            Self::KubeletServing if request.names.is_empty() || !request.names.iter().all(is_host) => {
                Err(Breach::ServingNames)
            }
            Self::KubeletServing => check_usages(usages, &[SIGNATURE, SERVER]),
        }
    }
}

fn check_usages(usages: &[String], needed: &[&'static str]) -> Result<(), Breach> {
    let is_allowed = |usage: &str| needed.contains(&usage) || [SIGNATURE, ENCIPHERMENT].contains(&usage);
    if let Some(stray) = usages.iter().find(|usage| !is_allowed(usage)) {
        return Err(Breach::StrayUsage(stray.clone()));
    }
    let missing = needed.iter().find(|needed| !usages.iter().any(|usage| usage == *needed));
    missing.map_or(Ok(()), |missing| Err(Breach::MissingUsage(missing)))
}
