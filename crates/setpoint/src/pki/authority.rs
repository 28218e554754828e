//! The cluster's own certificate authority.
//!
//! Its key is the only file that cannot be made again. A client trusts the authority's name and key, so `ca.crt` can
//! be signed anew, when it is lost or grows old, and every copy of an older one still verifies.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::Time;
use time::OffsetDateTime;

use super::{DAY, PkiError};
use crate::files::{self, Outlives};

const NAME: &str = "setpoint-ca";
const AUTHORITY_LIFETIME: i64 = 3650 * DAY;
pub(super) const LIFETIME: i64 = 365 * DAY;
/// A certificate is valid from this long before it is issued, for clients whose clocks are behind.
const BACKDATING: i64 = 3600;

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) pem: Vec<u8>,
}

/// A certificate and its new P-256 key.
pub(crate) struct Issued {
    pub(crate) certificate: Certificate,
    pub(crate) key: KeyPair,
}

impl Authority {
    /// Loads the authority in `folder`, or makes it. The caller holds the folder's lock.
    pub(crate) fn open(folder: &Path, now: Time) -> Result<Self, PkiError> {
        let (key_path, certificate_path) = (folder.join("ca.key"), folder.join("ca.crt"));
        let pem = read_if_present(&certificate_path)?;
        let key = match read_if_present(&key_path)? {
            Some(key) => KeyPair::from_pem(&String::from_utf8_lossy(&key))
                .map_err(|_| unusable(&key_path, "it holds no PKCS #8 key in PEM form"))?,
            None if pem.is_some() => return Err(unusable(&key_path, "it is missing")),
            None => {
                let key = KeyPair::generate()?;
                files::replace(&key_path, key.serialize_pem().as_bytes(), Outlives::PowerCut)?;
                key
            }
        };
        if let Some(pem) = pem
            && let Ok(certificate) = CertificateDer::from_pem_slice(&pem)
            && let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&certificate)
        {
            if parsed.public_key().raw != key.subject_public_key_info() {
                return Err(unusable(&certificate_path, "it does not belong to ca.key"));
            }
            let (from, until) = (parsed.validity().not_before.timestamp(), parsed.validity().not_after.timestamp());
            // Only a certificate that was signed here is sure to come out with the same name again.
            let is_ours = parsed.subject().to_string() == format!("CN={NAME}");
            if !is_ours || (from..until - LIFETIME).contains(&now.unix()) {
                return Ok(Self { issuer: Issuer::from_ca_cert_der(&certificate, key)?, certificate, pem });
            }
        }
        let authority = Self::self_signed(key, now)?;
        files::replace(&certificate_path, &authority.pem, Outlives::Process)?;
        Ok(authority)
    }

    fn self_signed(key: KeyPair, now: Time) -> Result<Self, PkiError> {
        let mut params = params(NAME, now, AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let certificate = params.self_signed(&key)?;
        Ok(Self { issuer: Issuer::new(params, key), pem: certificate.pem().into(), certificate: certificate.into() })
    }

    /// A client certificate for `user` in `group`.
    pub(crate) fn client(&self, user: &str, group: &str, now: Time) -> Result<Issued, PkiError> {
        let mut params = params(user, now, LIFETIME)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A serving certificate for these DNS names and addresses.
    pub(super) fn server(&self, hosts: Vec<String>, now: Time) -> Result<Issued, PkiError> {
        let mut params = params("setpoint-apiserver", now, LIFETIME)?;
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Issued, PkiError> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Issued { certificate: params.signed_by(&key, &self.issuer)?, key })
    }
}

fn params(name: &str, now: Time, lifetime: i64) -> Result<CertificateParams, rcgen::Error> {
    let date =
        |offset| OffsetDateTime::from_unix_timestamp(now.plus_seconds(offset).unix()).or(Err(rcgen::Error::Time));
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    (params.not_before, params.not_after) = (date(-BACKDATING)?, date(lifetime)?);
    Ok(params)
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, PkiError> {
    match files::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        content => content.map(Some).map_err(|cause| unusable(path, cause)),
    }
}

fn unusable(path: &Path, cause: impl Display) -> PkiError {
    PkiError::Authority { path: path.into(), cause: cause.to_string() }
}
