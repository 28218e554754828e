//! Certificates and keys from the files that flags name.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use setpoint_api::Time;
use setpoint_controllers::Issuer;

use super::PkiError;
use crate::{console, files};

const ITS_KEY: &str = "that certificate's key, unencrypted: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";

struct Source<'a> {
    flag: &'a str,
    path: &'a Path,
    wanted: &'static str,
}

impl Source<'_> {
    fn error(&self, cause: impl Display) -> PkiError {
        PkiError::Given {
            flag: self.flag.into(),
            path: self.path.into(),
            cause: cause.to_string(),
            wanted: self.wanted,
        }
    }

    /// Without a byte order mark.
    fn read(&self) -> Result<Vec<u8>, PkiError> {
        let pem = files::read(self.path).map_err(|cause| self.error(cause))?;
        Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).into())
    }

    /// At least one item.
    fn items<T: PemObject>(&self, noun: &str) -> Result<Vec<T>, PkiError> {
        match T::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, _>>() {
            Ok(items) if items.is_empty() => Err(self.error(format_args!("it holds no {noun}"))),
            Ok(items) => Ok(items),
            Err(_) => Err(self.error("it is cut short or garbled")),
        }
    }

    fn certificates(&self, now: Time) -> Result<Vec<CertificateDer<'static>>, PkiError> {
        let certificates: Vec<CertificateDer<'_>> = self.items("certificate")?;
        for (number, certificate) in (1..).zip(&certificates) {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
                .map_err(|_| self.error(format_args!("certificate {number} is malformed")))?;
            let expiry = parsed.validity().not_after;
            if expiry.timestamp() < now.unix() {
                console::warn(format_args!("certificate {number} in {} expired on {expiry}", self.path.display()));
            }
        }
        Ok(certificates)
    }
}

pub(crate) fn serving(chain: &Path, key: &Path, now: Time) -> Result<CertifiedKey, PkiError> {
    let chain = Source { flag: "--tls-cert-file", path: chain, wanted: "the server's certificate, then its issuers'" };
    let key = Source { flag: "--tls-private-key-file", path: key, wanted: ITS_KEY };
    let certificates = chain.certificates(now)?;
    if x509_parser::parse_x509_certificate(&certificates[0]).is_ok_and(|(_, leaf)| leaf.extensions().is_empty()) {
        return Err(chain.error("it has no subjectAltName, so no client could verify it"));
    }
    pair(certificates, &chain, &key)
}

/// From `--etcd-cafile`, and `--etcd-certfile` with `--etcd-keyfile`.
pub(crate) fn for_etcd(authorities: &Path, own: Option<(&Path, &Path)>) -> Result<ClientConfig, PkiError> {
    let (now, mut roots) = (Time::now(), RootCertStore::empty());
    let source = Source { flag: "--etcd-cafile", path: authorities, wanted: "the authorities of etcd's certificates" };
    source.certificates(now)?.into_iter().try_for_each(|root| roots.add(root)).map_err(|cause| source.error(cause))?;
    let builder = ClientConfig::builder_with_provider(setpoint_tls::crypto()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    let Some((chain, key)) = own else { return Ok(builder.with_no_client_auth()) };
    let chain = Source { flag: "--etcd-certfile", path: chain, wanted: "a client's certificate, then its issuers'" };
    let pair = pair(chain.certificates(now)?, &chain, &Source { flag: "--etcd-keyfile", path: key, wanted: ITS_KEY })?;
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair))))
}

/// An authority from the flags `PREFIX-cert-file` and `PREFIX-key-file`. It reads the files again for each signature.
pub(crate) fn issuer(prefix: &str, paths: [PathBuf; 2]) -> Result<Issuer, PkiError> {
    let flags = [format!("{prefix}-cert-file"), format!("{prefix}-key-file")];
    let read = move || {
        let chain = Source { flag: &flags[0], path: &paths[0], wanted: "the certificate of one authority" };
        let certificates = chain.certificates(Time::now())?;
        if certificates.len() > 1 {
            return Err(chain.error("it holds several certificates"));
        }
        pair(certificates, &chain, &Source { flag: &flags[1], path: &paths[1], wanted: ITS_KEY }).map(Arc::new)
    };
    let last = Mutex::new(read()?);
    Ok(Issuer::new(move || {
        let mut last = last.lock();
        match read() {
            Ok(current) => *last = current,
            Err(error) => console::warn(format_args!("signing with the authority as it was last read: {error}")),
        }
        last.clone()
    }))
}

fn pair(certificates: Vec<CertificateDer<'static>>, chain: &Source, key: &Source) -> Result<CertifiedKey, PkiError> {
    let private = key.items::<PrivateKeyDer<'_>>("private key")?.swap_remove(0);
    let signer = rustls::crypto::ring::sign::any_supported_type(&private)
        .map_err(|_| key.error("the key is malformed, or of an unsupported type"))?;
    let pair = CertifiedKey::new(certificates, signer);
    match pair.keys_match() {
        Ok(()) => Ok(pair),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(key.error(format_args!("it is not the key of {}", chain.path.display())))
        }
        Err(cause) => Err(chain.error(cause)),
    }
}

fn client_ca(path: &Path) -> Source<'_> {
    Source { flag: "--client-ca-file", path, wanted: "the certificates of one or more authorities" }
}

pub(crate) fn client_roots_text(path: &Path) -> Result<String, PkiError> {
    Ok(String::from_utf8_lossy(&client_ca(path).read()?).into())
}

pub(crate) fn client_roots(path: &Path, now: Time) -> Result<Vec<CertificateDer<'static>>, PkiError> {
    let source = client_ca(path);
    let roots = source.certificates(now)?;
    roots.iter().try_for_each(|root| RootCertStore::empty().add(root.clone())).map_err(|cause| source.error(cause))?;
    Ok(roots)
}

/// The file's own text, which is handed to others.
pub(crate) fn root_ca(path: &Path, now: Time) -> Result<Vec<u8>, PkiError> {
    let source = Source { flag: "--root-ca-file", path, wanted: "the certificates of authorities, and nothing else" };
    source.certificates(now)?;
    let pem = source.read()?;
    if holds_private_key(&pem) { Err(source.error("it holds a private key")) } else { Ok(pem) }
}

pub(crate) fn holds_private_key(pem: &[u8]) -> bool {
    String::from_utf8_lossy(pem).contains("PRIVATE KEY-----")
}
