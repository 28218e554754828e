//! Which client certificates are trusted.
//!
//! The web's rules refuse two kinds that Kubernetes takes, and that plain `openssl` commands make: version 1, and a
//! leaf that is marked as an authority. Such a certificate is trusted here if a root has signed it directly.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Extension, X509Version};

use super::jwt::split_der as split;
use crate::BoxError;

/// As a [`ClientCertVerifier`] it only makes the client prove that it holds its certificate's key. The certificate is
/// judged after the handshake, so that a bad one gets a 401 that says why, and not a broken connection.
#[derive(Debug)]
pub(crate) struct Trust {
    roots: Arc<RootCertStore>,
    web: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(crate) fn new(roots: RootCertStore, provider: Arc<CryptoProvider>) -> Result<Self, BoxError> {
        let (roots, algorithms) = (Arc::new(roots), provider.signature_verification_algorithms);
        Ok(Self {
            web: WebPkiClientVerifier::builder_with_provider(roots.clone(), provider).build()?,
            roots,
            algorithms,
        })
    }

    /// The parsed leaf, if the chain is good at `now`.
    pub(super) fn judge<'a>(
        &self,
        leaf: &'a CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<X509Certificate<'a>, BoxError> {
        let parsed = parse(leaf)?;
        if parsed.version() != X509Version::V1 && !parsed.is_ca() {
            self.web.verify_client_cert(leaf, intermediates, now)?;
            return Ok(parsed);
        }
        let validity = parsed.validity();
        if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now.as_secs().try_into()?) {
            return Err(format!("it is valid from {} to {}", validity.not_before, validity.not_after).into());
        }
        if !parsed.extensions().iter().all(allows_clients) {
            return Err("its extensions do not allow a client to use it".into());
        }
        if !self.is_signed_by_root(&parsed, leaf).unwrap_or(false) {
            return Err("a certificate of version 1, or with CA:TRUE, must be signed by a trusted root itself".into());
        }
        Ok(parsed)
    }

    fn is_signed_by_root(&self, parsed: &X509Certificate, der: &[u8]) -> Option<bool> {
        let (_, after_body) = split(split(der)?.0)?;
        let (algorithm_id, issuer) = (split(after_body)?.0, split(parsed.issuer().as_raw())?.0);
        let (body, signature) = (parsed.tbs_certificate.as_ref(), &parsed.signature_value.data);
        // Constraints on names would go unchecked here, so such a root does not count.
        let mut roots =
            self.roots.roots.iter().filter(|root| *root.subject == *issuer && root.name_constraints.is_none());
        Some(roots.any(|root| {
            let mut named =
                self.algorithms.all.iter().filter(|algorithm| *algorithm.signature_alg_id() == *algorithm_id);
            named.any(|algorithm| verifies(*algorithm, &root.subject_public_key_info, body, signature))
        }))
    }
}

fn allows_clients(extension: &X509Extension) -> bool {
    match extension.parsed_extension() {
        ParsedExtension::ExtendedKeyUsage(usage) => usage.any || usage.client_auth,
        ParsedExtension::ParseError { .. } => false,
        ParsedExtension::BasicConstraints(_) | ParsedExtension::KeyUsage(_) => true,
        _ => !extension.critical,
    }
}

/// `key_info` is the content of a SubjectPublicKeyInfo: an algorithm, then a string of whole bytes.
fn verifies(algorithm: &dyn SignatureVerificationAlgorithm, key_info: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let key =
        split(key_info).filter(|(id, _)| *algorithm.public_key_alg_id() == **id).and_then(|(_, rest)| split(rest));
    matches!(key, Some(([0, key @ ..], _)) if algorithm.verify_signature(key, message, signature).is_ok())
}

fn parse<'a>(certificate: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    match X509Certificate::from_der(certificate) {
        Ok(([], parsed)) => Ok(parsed),
        _ => Err(CertificateError::BadEncoding.into()),
    }
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.web.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (key_info, _) =
            split(parse(certificate)?.tbs_certificate.subject_pki.raw).ok_or(CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        let holds_key = algorithms.any(|algorithm| verifies(*algorithm, key_info, message, signed.signature()));
        holds_key.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key_info = parse(certificate)?.tbs_certificate.subject_pki.raw;
        verify_tls13_signature_with_raw_key(message, &key_info.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
