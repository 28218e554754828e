//! The algorithms of TLS, and how a client judges a server's certificate where the web's rules do not fit.
//!
//! A [`Judge`] decides only whether a certificate will do. That the server holds its key is checked here, once for all.

mod pin;
mod serving;

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};

pub use pin::Pin;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
pub use serving::Serving;

/// A rule for servers' certificates.
pub trait Judge: Debug + Send + Sync + 'static {
    /// Whether the server that was called as `name` may show this certificate, and these that signed it.
    fn judge(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error>;
}

/// The algorithms.
pub fn crypto() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the post-quantum provider needs aws-lc, whose first key costs 40 ms or more")]
    static RING: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        use rustls::crypto::ring::{default_provider, kx_group};
        // A client begins with the first, which by default is P-384, and ten times as dear.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        Arc::new(CryptoProvider { kx_groups, ..default_provider() })
    });
    Arc::clone(&RING)
}

/// Trusts the servers that `judge` accepts.
pub fn judged_by(judge: impl Judge) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Verifier(Some(Box::new(judge))))
}

/// Trusts every server. With no certificate judged, a signature by one would prove nothing, so none is checked.
pub fn anyone() -> Arc<dyn ServerCertVerifier> {
    Arc::new(Verifier(None))
}

/// The settings of a client that shows no certificate.
pub fn client(verifier: Arc<dyn ServerCertVerifier>) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct Verifier(Option<Box<dyn Judge>>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.iter().try_for_each(|judge| judge.judge(shown, issuers, name, now))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.0 {
            Some(_) => verify_tls12_signature(message, shown, signature, &crypto().signature_verification_algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.0 {
            Some(_) => verify_tls13_signature(message, shown, signature, &crypto().signature_verification_algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto().signature_verification_algorithms.supported_schemes()
    }
}
