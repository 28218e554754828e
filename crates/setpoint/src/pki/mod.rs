//! Certificates: the cluster's own authority, the one that it serves with, and those that flags name.

mod authority;
pub(crate) mod front_proxy;
pub(crate) mod given;
mod serving;
pub(crate) mod token_key;

use std::path::PathBuf;

pub(crate) use authority::{Authority, CLUSTER, Unsaved};
pub(crate) use serving::{HostAddresses, OWN_NAME, Serving, host_addresses, usual_names};

use crate::files::WriteError;

const DAY: i64 = 24 * 3600;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PkiError {
    #[error("cannot use {path} as {flag}: {cause}\n  Give a readable PEM file that holds {wanted}.")]
    Given { flag: String, path: PathBuf, cause: String, wanted: &'static str },
    #[error(
        "cannot use the cluster's certificate authority: {path}: {cause}\n  \
         Restore the file, or remove {stem}.key and {stem}.crt to get a new authority, which ends all that it signed."
    )]
    Authority { path: PathBuf, cause: String, stem: &'static str },
    #[error(
        "cannot use the key that signs tokens: {path}: {cause}\n  \
         Restore the file, or remove it to get a new key, which ends all older tokens."
    )]
    TokenKey { path: PathBuf, cause: String },
    #[error(
        "there is no certificate to serve, and no data folder to keep an authority in\n  \
         Give --cert-dir a folder with apiserver.crt and apiserver.key, or give --tls-cert-file."
    )]
    NoCertificate,
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot load a certificate that was just issued: {0}")]
    Load(#[from] rustls::Error),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// P-256, which is several times faster than rcgen's default of P-384.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

#[cfg(test)]
mod tests;
