//! Whom a `caBundle` vouches for.
//!
//! Go also trusts a server whose own certificate is in the bundle, whoever signed it. envtest relies on that, and so
//! does every webhook with a self-signed certificate. And Go lets a server show a certificate that is marked as an
//! authority's, which is what `openssl req -x509 -CA` makes by default.

use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};
use setpoint_tls::Judge;
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

use crate::BoxError;
use crate::transport::crypto;

#[derive(Debug)]
pub(super) struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
}

impl Bundle {
    pub(super) fn new(pem: &[u8]) -> Result<Self, BoxError> {
        let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
        trusting(certificates.iter()).ok_or("its caBundle holds no certificate")?;
        Ok(Self { certificates })
    }

    /// Those that may sign at `now`. The web's rules would take any of them as a bare key.
    fn authorities(&self, now: i64) -> impl Iterator<Item = (&CertificateDer<'static>, X509Certificate<'_>)> {
        let parsed = self.certificates.iter().filter_map(|der| Some((der, parse_x509_certificate(der).ok()?.1)));
        parsed.filter(move |(_, it)| {
            let (from, until) = (it.validity().not_before.timestamp(), it.validity().not_after.timestamp());
            (it.is_ca() || it.version() == X509Version::V1) && (from..=until).contains(&now)
        })
    }

    /// Whether an authority in the bundle that has no name constraints signed it, with nobody between.
    fn has_signed(&self, shown: &X509Certificate, now: i64) -> bool {
        let algorithms = crypto().signature_verification_algorithms.all;
        let (content, signature) = (shown.tbs_certificate.as_ref(), &shown.signature_value.data);
        self.authorities(now).any(|(_, issuer)| {
            let key = &issuer.public_key().subject_public_key.data;
            issuer.subject().as_raw() == shown.issuer().as_raw()
                && matches!(issuer.name_constraints(), Ok(None))
                && algorithms.iter().any(|it| it.verify_signature(key, content, signature).is_ok())
        })
    }
}

fn trusting<'a>(certificates: impl Iterator<Item = &'a CertificateDer<'static>>) -> Option<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.cloned());
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), crypto()).build().ok()
}

impl Judge for Bundle {
    fn judge(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let seconds = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        let is_vouched_for =
            |it: &X509Certificate| self.certificates.contains(shown) || (it.is_ca() && self.has_signed(it, seconds));
        let Some((_, parsed)) = parse_x509_certificate(shown).ok().filter(|(_, it)| is_vouched_for(it)) else {
            let web = trusting(self.authorities(seconds).map(|(der, _)| der)).ok_or(CertificateError::UnknownIssuer)?;
            return web.verify_server_cert(shown, issuers, name, &[], now).map(drop);
        };
        let purposes = parsed.extended_key_usage().or(Err(CertificateError::BadEncoding))?;
        match seconds {
            now if now < parsed.validity().not_before.timestamp() => Err(CertificateError::NotValidYet.into()),
            now if now > parsed.validity().not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ if purposes.is_some_and(|it| !it.value.server_auth && !it.value.any) => {
                Err(CertificateError::InvalidPurpose.into())
            }
            _ => verify_server_name(&ParsedCertificate::try_from(shown)?, name),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
    use rcgen::{
        BasicConstraints, CertificateParams, DnType, GeneralSubtree, IsCa, Issuer, KeyPair, NameConstraints,
        date_time_ymd,
    };

    use super::*;

    #[test]
    fn a_server_is_trusted_through_its_authority_or_its_own_certificate() {
        let key = || KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["hook".into()]).unwrap();
        (params.not_before, params.not_after) = (date_time_ymd(1980, 1, 1), date_time_ymd(1990, 1, 1));
        let (mut root, root_key) = (params.clone(), key());
        root.distinguished_name.push(DnType::CommonName, "root");
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let (mut marked, mut constrained) = (root.clone(), root.clone());
        marked.distinguished_name.push(DnType::CommonName, "hook");
        let permitted_subtrees = vec![GeneralSubtree::DnsName("other".into())];
        constrained.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        let (mut expired, mut plain) = (root.clone(), root.clone());
        (expired.not_after, plain.is_ca) = (date_time_ymd(1982, 1, 1), IsCa::ExplicitNoCa);
        let [expired, plain] = [expired, plain].map(|params| params.self_signed(&root_key).unwrap());
        let (constrained, namesake) = (constrained.self_signed(&root_key).unwrap(), root.self_signed(&key()).unwrap());
        let (authority, issuer) = (root.self_signed(&root_key).unwrap(), Issuer::new(root, root_key));
        let marked = marked.signed_by(&key(), &issuer).unwrap();
        let [server, sibling, client] = [ServerAuth, ServerAuth, ClientAuth].map(|purpose| {
            params.extended_key_usages = vec![purpose];
            params.signed_by(&key(), &issuer).unwrap()
        });
        // The bundle, what the server shows, the name that is called, the year, and whether it is trusted.
        let cases = [
            (&authority, &server, "hook", 1985, true),
            (&server, &server, "hook", 1985, true),
            (&authority, &authority, "hook", 1985, true),
            (&authority, &marked, "hook", 1985, true),
            (&authority, &marked, "other", 1985, false),
            (&authority, &marked, "hook", 1995, false),
            (&namesake, &marked, "hook", 1985, false),
            (&constrained, &marked, "hook", 1985, false),
            (&expired, &server, "hook", 1981, true),
            (&expired, &server, "hook", 1985, false),
            (&expired, &marked, "hook", 1985, false),
            (&plain, &server, "hook", 1985, false),
            (&server, &sibling, "hook", 1985, false),
            (&server, &server, "other", 1985, false),
            (&server, &server, "hook", 1975, false),
            (&server, &server, "hook", 1995, false),
            (&client, &client, "hook", 1985, false),
        ];
        for (case, (bundle, shown, name, year, is_trusted)) in cases.into_iter().enumerate() {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 365 * 24 * 3600));
            let bundle = Bundle::new(bundle.pem().as_bytes()).unwrap();
            let verdict = bundle.judge(shown.der(), &[], &name.try_into().unwrap(), now);
            assert_eq!(verdict.is_ok(), is_trusted, "case {case}: {verdict:?}");
        }
    }
}
