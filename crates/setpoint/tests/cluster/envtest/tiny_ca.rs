//! Certificates with the fields that envtest gives its own.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use setpoint_api::Time;
use time::{Duration, OffsetDateTime};

/// A certificate and its PKCS #8 key, both in PEM form.
pub(super) struct Pair {
    pub(super) certificate: String,
    pub(super) key: String,
}

pub(super) struct TinyCa {
    pub(super) own: Pair,
    issuer: Issuer<'static, KeyPair>,
}

impl TinyCa {
    /// All of envtest's authorities have the same name.
    pub(super) fn new() -> Self {
        let (mut params, key) = (params("envtest-environment", "envtest", &[]), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params.serial_number = Some(0.into());
        let own = Pair { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() };
        Self { own, issuer: Issuer::new(params, key) }
    }

    pub(super) fn serving(&self) -> Pair {
        self.issue(params("localhost", "envtest", &["localhost", "127.0.0.1"]), ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(super) fn client(&self, user: &str, group: &str) -> Pair {
        self.issue(params(user, group, &[]), ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Pair {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        Pair { certificate: params.signed_by(&key, &self.issuer).unwrap().pem(), key: key.serialize_pem() }
    }
}

/// Valid for a week, from this very second.
fn params(name: &str, organization: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(ToString::to_string))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, organization);
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::DigitalSignature];
    params.not_before = OffsetDateTime::from_unix_timestamp(Time::now().unix()).unwrap();
    params.not_after = params.not_before + Duration::WEEK;
    params
}
