//! The cluster's own certificate authorities.
//!
//! The key is the only file that cannot be made again. A client trusts the authority's name and key, so `ca.crt` can
//! be signed anew, when it is lost or grows old, and every copy of an older one still verifies.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use setpoint_api::Time;
use time::OffsetDateTime;

use super::{DAY, PkiError, new_key};
use crate::files::{self, Outlives};

pub(crate) const CLUSTER: Role = Role { name: "setpoint-ca", stem: "ca", key_outlives: Outlives::PowerCut };
/// Those who trust it follow a ConfigMap, so a key that is lost can be replaced.
pub(super) const FRONT_PROXY: Role =
    Role { name: "setpoint-front-proxy-ca", stem: "front-proxy-ca", key_outlives: Outlives::Process };
const AUTHORITY_LIFETIME: i64 = 3650 * DAY;
pub(super) const LIFETIME: i64 = 365 * DAY;
/// A certificate is valid from this long before it is issued, for clients whose clocks are behind.
const BACKDATING: i64 = 3600;

/// What an authority is for.
pub(crate) struct Role {
    name: &'static str,
    /// The name of its files, without an extension.
    stem: &'static str,
    key_outlives: Outlives,
}

/// An authority's files that are not on disk yet. Saving them can share its wait with the rest of start-up.
#[must_use]
#[derive(Default)]
pub(crate) struct Unsaved(Vec<(PathBuf, Vec<u8>, Outlives)>);

impl Unsaved {
    pub(crate) fn save(self) -> Result<(), PkiError> {
        Ok(self.0.iter().try_for_each(|(path, content, outlives)| files::replace(path, content, *outlives))?)
    }
}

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
    #[cfg(test)]
    pub(crate) fn open(folder: &Path, now: Time) -> Result<Self, PkiError> {
        let (authority, unsaved) = Self::prepare(folder, &CLUSTER, now)?;
        unsaved.save().map(|()| authority)
    }

    /// Loads the authority in `folder`, or makes it. The caller holds the folder's lock.
    pub(crate) fn prepare(folder: &Path, role: &Role, now: Time) -> Result<(Self, Unsaved), PkiError> {
        let [key_path, certificate_path] = ["key", "crt"].map(|it| folder.join(role.stem).with_extension(it));
        let unusable = |path: &Path, cause: &dyn Display| PkiError::Authority {
            path: path.into(),
            cause: cause.to_string(),
            stem: role.stem,
        };
        let read = |path| match files::read(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            content => content.map(Some).map_err(|cause| unusable(path, &cause)),
        };
        let (mut key, mut pem, mut unsaved) = (read(&key_path)?, read(&certificate_path)?, Unsaved::default());
        if role.key_outlives == Outlives::Process && key.as_ref().is_none_or(Vec::is_empty) {
            (key, pem) = (None, None);
        }
        let key = match key {
            Some(key) => KeyPair::from_pem(&String::from_utf8_lossy(&key))
                .map_err(|_| unusable(&key_path, &"it holds no PKCS #8 key in PEM form"))?,
            None if pem.is_some() => return Err(unusable(&key_path, &"it is missing")),
            None => {
                let key = new_key()?;
                unsaved.0.push((key_path, key.serialize_pem().into(), role.key_outlives));
                key
            }
        };
        if let Some(pem) = pem
            && let Ok(certificate) = CertificateDer::from_pem_slice(&pem)
            && let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&certificate)
        {
            if parsed.public_key().raw != key.subject_public_key_info() {
                return Err(unusable(&certificate_path, &format_args!("it does not belong to {}.key", role.stem)));
            }
            let (from, until) = (parsed.validity().not_before.timestamp(), parsed.validity().not_after.timestamp());
            // Only a certificate that was signed here is sure to come out with the same name again.
            let is_ours = parsed.subject().to_string() == format!("CN={}", role.name);
            if !is_ours || (from..until - LIFETIME).contains(&now.unix()) {
                return Ok((Self { issuer: Issuer::from_ca_cert_der(&certificate, key)?, certificate, pem }, unsaved));
            }
        }
        let authority = Self::self_signed(role.name, key, now)?;
        unsaved.0.push((certificate_path, authority.pem.clone(), Outlives::Process));
        Ok((authority, unsaved))
    }

    fn self_signed(name: &str, key: KeyPair, now: Time) -> Result<Self, PkiError> {
        let mut params = params(name, now, AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let certificate = params.self_signed(&key)?;
        Ok(Self { issuer: Issuer::new(params, key), pem: certificate.pem().into(), certificate: certificate.into() })
    }

    /// The same authority, for the controllers to sign certificate requests with.
    pub(crate) fn for_requests(&self) -> Result<setpoint_controllers::Issuer, PkiError> {
        let key = PrivateKeyDer::Pkcs8(self.issuer.key().serialized_der().into());
        let key = rustls::crypto::ring::sign::any_supported_type(&key)?;
        let pair = Arc::new(CertifiedKey::new(vec![self.certificate.clone()], key));
        Ok(setpoint_controllers::Issuer::new(move || pair.clone()))
    }

    /// A client certificate for `user` in `group`.
    pub(crate) fn client(&self, user: &str, group: &str, now: Time) -> Result<Issued, PkiError> {
        let mut params = params(user, now, LIFETIME)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A client certificate that lasts as long as an authority's.
    pub(super) fn lasting_client(&self, name: &str, now: Time) -> Result<Issued, PkiError> {
        self.issue(params(name, now, AUTHORITY_LIFETIME)?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// What the API server shows to nodes. Its key never leaves memory, so a short life would protect nothing.
    ///
    /// It is no administrator's, since a Node's status can name any server that trusts this authority.
    pub(crate) fn caller_of_nodes(&self, now: Time) -> Result<Issued, PkiError> {
        self.lasting_client(setpoint_apiserver::NODE_CALLER, now)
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
        let key = new_key()?;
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
