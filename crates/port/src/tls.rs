//! The port's own certificate, and the certificates of its callers.

use std::sync::Arc;

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoClientAuth, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};
use setpoint_api::authentication::v1::UserInfo;
use setpoint_tls::{Pin, Serving};

use crate::{SelfSigned, Settings, TlsError};

pub(crate) const HTTP2: &[u8] = b"h2";

pub(crate) struct Tls {
    pub(crate) serving: Serving,
    pub(crate) trust: Arc<Trust>,
    /// The hash of the serving key.
    pub(crate) pin: Pin,
}

impl Tls {
    pub(crate) fn new(settings: &Settings, own: SelfSigned) -> Result<Self, TlsError> {
        let shown = match &settings.certificate {
            Some(given) => given.clone(),
            None => Arc::new(self_signed(own)?),
        };
        let (_, leaf) = x509_parser::parse_x509_certificate(shown.end_entity_cert().map_err(TlsError::new)?)
            .map_err(TlsError::new)?;
        let pin = Pin::of_key(leaf.public_key().raw);
        let trust = Arc::new(Trust::new(&settings.client_authorities)?);
        let serving = Serving::new(|builder| {
            let resolver = Arc::new(SingleCertAndKey::from(shown.clone()));
            let mut config = builder.with_client_cert_verifier(trust.clone()).with_cert_resolver(resolver);
            config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
            config.send_tls13_tickets = 0;
            config
        });
        Ok(Self { serving: serving.map_err(TlsError::new)?, trust, pin })
    }
}

fn self_signed(SelfSigned { key, names }: SelfSigned) -> Result<CertifiedKey, TlsError> {
    let key = key.map_or_else(KeyPair::generate, Ok).map_err(TlsError::new)?;
    let mut params = CertificateParams::new(names).map_err(TlsError::new)?;
    params.distinguished_name.push(DnType::CommonName, "setpoint");
    let chain = vec![params.self_signed(&key).map_err(TlsError::new)?.into()];
    CertifiedKey::from_der(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()), &setpoint_tls::crypto())
        .map_err(TlsError::new)
}

/// In the handshake a client only proves that it holds its certificate's key. The certificate is judged for each
/// request, so that a bad one gets a 401 that says why, and one that expires stops working on an open connection.
#[derive(Debug)]
pub(crate) struct Trust(Arc<dyn ClientCertVerifier>);

impl Trust {
    fn new(pem: &[u8]) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        if pem.is_empty() {
            return Ok(Self(Arc::new(NoClientAuth)));
        }
        WebPkiClientVerifier::builder_with_provider(roots.into(), setpoint_tls::crypto())
            .build()
            .map(Self)
            .map_err(TlsError::new)
    }

    pub(crate) fn user(&self, leaf: &CertificateDer, issuers: &[CertificateDer]) -> Result<UserInfo, String> {
        self.0.verify_client_cert(leaf, issuers, UnixTime::now()).map_err(|cause| cause.to_string())?;
        let (_, parsed) = x509_parser::parse_x509_certificate(leaf).map_err(|cause| cause.to_string())?;
        let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let username = name.filter(|name| !name.is_empty()).ok_or("it has no common name")?.into();
        let groups = parsed.subject().iter_organization().filter_map(|group| group.as_str().ok());
        let groups = groups.chain(["system:authenticated"]).map(String::from).collect();
        Ok(UserInfo { username, groups, ..UserInfo::default() })
    }
}

impl ClientCertVerifier for Trust {
    fn offer_client_auth(&self) -> bool {
        self.0.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
