//! The port's own key, and the certificates of its callers.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoClientAuth, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};
use setpoint_api::authentication::v1::UserInfo;
use setpoint_tls::Pin;
use setpoint_tls::Serving;

use super::{Error, Settings};

pub(super) const HTTP2: &[u8] = b"h2";
const KEY_FILE: &str = "serving.key";

pub(super) struct Tls {
    pub(super) serving: Serving,
    pub(super) trust: Arc<Trust>,
    /// The hash of the serving key.
    pub(super) pin: String,
}

impl Tls {
    /// `names` are for a certificate that is made here.
    pub(super) fn new(settings: &Settings, folder: &Path, names: Vec<String>) -> Result<Self, Error> {
        let shown = match &settings.certificate {
            Some(given) => given.clone(),
            None => Arc::new(self_signed(&own_key(folder)?, names)?),
        };
        let (_, leaf) =
            x509_parser::parse_x509_certificate(shown.end_entity_cert().map_err(Error::tls)?).map_err(Error::tls)?;
        let pin = Pin::of_key(leaf.public_key().raw).to_string();
        let trust = Arc::new(Trust::new(&settings.client_authorities)?);
        let serving = Serving::new(|builder| {
            let resolver = Arc::new(SingleCertAndKey::from(shown.clone()));
            let mut config = builder.with_client_cert_verifier(trust.clone()).with_cert_resolver(resolver);
            config.alpn_protocols = vec![HTTP2.into(), b"http/1.1".into()];
            config.send_tls13_tickets = 0;
            config
        });
        Ok(Self { serving: serving.map_err(Error::tls)?, trust, pin })
    }
}

/// A lost or damaged key is replaced, since the Node then names the new one. So it needs no sync.
fn own_key(folder: &Path) -> Result<KeyPair, Error> {
    let path = folder.join(KEY_FILE);
    if let Some(key) = fs::read_to_string(&path).ok().and_then(|pem| KeyPair::from_pem(&pem).ok()) {
        return Ok(key);
    }
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(Error::tls)?;
    let save = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(key.serialize_pem().as_bytes())
    };
    save().map(|()| key).map_err(|cause| Error::Key { path, cause })
}

fn self_signed(key: &KeyPair, names: Vec<String>) -> Result<CertifiedKey, Error> {
    let mut params = CertificateParams::new(names).map_err(Error::tls)?;
    params.distinguished_name.push(DnType::CommonName, "setpoint-node");
    let chain = vec![params.self_signed(key).map_err(Error::tls)?.into()];
    CertifiedKey::from_der(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()), &setpoint_tls::crypto())
        .map_err(Error::tls)
}

/// In the handshake a client only proves that it holds its certificate's key. The certificate is judged for each
/// request, so that a bad one gets a 401 that says why, and one that expires stops working on an open connection.
#[derive(Debug)]
pub(super) struct Trust(Arc<dyn ClientCertVerifier>);

impl Trust {
    fn new(pem: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        if pem.is_empty() {
            return Ok(Self(Arc::new(NoClientAuth)));
        }
        WebPkiClientVerifier::builder_with_provider(roots.into(), setpoint_tls::crypto())
            .build()
            .map(Self)
            .map_err(Error::tls)
    }

    pub(super) fn user(&self, leaf: &CertificateDer, issuers: &[CertificateDer]) -> Result<UserInfo, String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_kept_until_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let pin = || Tls::new(&Settings::default(), folder.path(), vec!["one".into()]).unwrap().pin;
        let first = pin();
        assert_eq!(pin(), first);
        fs::write(folder.path().join(KEY_FILE), "").unwrap();
        assert_ne!(pin(), first);
    }
}
