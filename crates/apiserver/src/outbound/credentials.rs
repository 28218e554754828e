//! How the server proves who it is to those that it calls.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use parking_lot::Mutex;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::config_file::{ConfigError, ConfigFile};
use crate::transport::crypto;

/// A file of credentials is read again when it is used, if it was last read this long ago.
const FRESH: Duration = Duration::from_secs(5);

/// By default, none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credentials {
    pub(super) certificate: Option<Arc<Renewed<Arc<CertifiedKey>>>>,
    authorization: Option<Arc<Renewed<HeaderValue>>>,
}

/// Where a certificate, key or token is.
pub(crate) enum Source {
    File(ConfigFile),
    /// Written out in this file.
    Within(ConfigFile, Vec<u8>),
}

impl Source {
    pub(super) fn read(&self) -> Result<Vec<u8>, ConfigError> {
        match self {
            Self::File(file) => file.read(),
            Self::Within(_, content) => Ok(content.clone()),
        }
    }

    pub(super) fn error(&self, cause: impl Display) -> ConfigError {
        let (Self::File(file) | Self::Within(file, _)) = self;
        file.error(cause)
    }
}

impl Credentials {
    /// A PEM certificate and key that are in no file, and stand in for those of `flag`.
    pub(crate) fn issued(flag: &'static str, certificate: String, key: String) -> Result<Self, ConfigError> {
        let source = |pem: String| Source::Within(ConfigFile::new(flag, ""), pem.into());
        Self::default().with_certificate(source(certificate), source(key))
    }

    /// Both are PEM.
    pub(crate) fn with_certificate(self, chain: Source, key: Source) -> Result<Self, ConfigError> {
        Ok(Self { certificate: Some(Renewed::new(move || certified(&chain, &key))?), ..self })
    }

    pub(super) fn with_token(self, token: Source) -> Result<Self, ConfigError> {
        let read = move || match token.read()?.trim_ascii() {
            [] => Err(token.error("the token is empty")),
            text => secret_header(&[b"Bearer ", text].concat(), &token),
        };
        Ok(Self { authorization: Some(Renewed::new(read)?), ..self })
    }

    /// `pair` is `name:password`.
    pub(super) fn with_password(self, pair: Source) -> Result<Self, ConfigError> {
        let read = move || secret_header(format!("Basic {}", STANDARD.encode(pair.read()?)).as_bytes(), &pair);
        Ok(Self { authorization: Some(Renewed::new(read)?), ..self })
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        self.authorization.as_deref().map(Renewed::current)
    }
}

fn secret_header(text: &[u8], source: &Source) -> Result<HeaderValue, ConfigError> {
    let mut value = HeaderValue::from_bytes(text).map_err(|_| source.error("the token has a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn certified(chain: &Source, key: &Source) -> Result<Arc<CertifiedKey>, ConfigError> {
    let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(&chain.read()?).flatten());
    let leaf = certificates.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
    let (_, leaf) = leaf.ok_or_else(|| chain.error("the client certificate is not a PEM certificate"))?;
    let private = PrivateKeyDer::from_pem_slice(&key.read()?).map_err(|_| key.error("the client key is not PEM"))?;
    let signer = crypto().key_provider.load_private_key(private).map_err(|cause| key.error(cause))?;
    // Compared here, because rustls cannot read a certificate of version 1.
    if signer.public_key().is_some_and(|public| *public != *leaf.tbs_certificate.subject_pki.raw) {
        return Err(key.error("the client key does not belong to the client certificate"));
    }
    Ok(Arc::new(CertifiedKey::new(certificates, signer)))
}

/// A secret that may be replaced while the server runs. One that cannot be read leaves the last good one in use.
pub(super) struct Renewed<T> {
    read: Box<dyn Fn() -> Result<T, ConfigError> + Send + Sync>,
    last: Mutex<(Instant, T)>,
}

impl<T: Clone> Renewed<T> {
    fn new(read: impl Fn() -> Result<T, ConfigError> + Send + Sync + 'static) -> Result<Arc<Self>, ConfigError> {
        Ok(Arc::new(Self { last: Mutex::new((Instant::now(), read()?)), read: Box::new(read) }))
    }

    fn current(&self) -> T {
        self.at(Instant::now())
    }

    fn at(&self, now: Instant) -> T {
        let (read_at, secret) = &mut *self.last.lock();
        if now.saturating_duration_since(*read_at) >= FRESH {
            *read_at = now;
            match (self.read)() {
                Ok(renewed) => *secret = renewed,
                Err(error) => tracing::warn!(%error, "going on with the credentials that were read before"),
            }
        }
        secret.clone()
    }
}

impl<T> fmt::Debug for Renewed<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(secret)")
    }
}

impl ResolvesClientCert for Renewed<Arc<CertifiedKey>> {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_token_is_taken_up_and_a_broken_one_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}first\r\n").unwrap();
        let credentials = Credentials::default().with_token(Source::File(ConfigFile::new("--x", file.path()))).unwrap();
        assert!(!format!("{credentials:?}").contains("first"));
        let (token, start) = (credentials.authorization.unwrap(), Instant::now());
        assert_eq!(token.at(start), "Bearer first");
        std::fs::write(&file, "second").unwrap();
        assert_eq!(token.at(start + FRESH), "Bearer second");
        std::fs::write(&file, "").unwrap();
        assert_eq!(token.at(start + 2 * FRESH), "Bearer second");
    }

    #[test]
    fn a_key_must_be_the_certificates_own() {
        let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["a".into()]).unwrap());
        let source = |pem: String| Source::Within(ConfigFile::new("--x", "x"), pem.into());
        let pair = |key: &rcgen::KeyPair| certified(&source(own.cert.pem()), &source(key.serialize_pem()));
        assert!(pair(&own.signing_key).is_ok());
        assert!(pair(&other.signing_key).unwrap_err().to_string().contains("does not belong"));
    }
}
