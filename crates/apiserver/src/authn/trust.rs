//! Which client certificates are trusted.
//!
//! The web's rules refuse two kinds that Kubernetes takes, and that plain `openssl` commands make: version 1, and a
//! leaf that is marked as an authority. Such a certificate is trusted here if a root has signed it directly.
//!
//! The web's rules also take a root as a bare key. Kubernetes holds it to the dates and purposes in its certificate.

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
    roots: Vec<Root>,
    subjects: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Root {
    certificate: CertificateDer<'static>,
    /// It knows this root alone.
    web: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    pub(crate) fn new(
        certificates: &[CertificateDer<'static>],
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, BoxError> {
        let mut roots = Vec::new();
        for certificate in certificates {
            let mut alone = RootCertStore::empty();
            alone.add(certificate.clone())?;
            let web = WebPkiClientVerifier::builder_with_provider(alone.into(), provider.clone()).build()?;
            roots.push(Root { certificate: certificate.clone(), web });
        }
        let subjects = roots.iter().flat_map(|root| root.web.root_hint_subjects()).cloned().collect();
        Ok(Self { roots, subjects, algorithms: provider.signature_verification_algorithms })
    }

    /// If the chain is good at `now`: the parsed leaf, and the last second at which all of the chain is valid.
    pub(super) fn judge<'a>(
        &self,
        leaf: &'a CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(X509Certificate<'a>, i64), BoxError> {
        let parsed = parse(leaf)?;
        let mut expires = valid_until(&parsed, now).map_err(|why| format!("it {why}"))?;
        let (is_unusual, mut refusal) = (parsed.version() == X509Version::V1 || parsed.is_ca(), None);
        let is_listed = self.roots.iter().any(|root| root.certificate == *leaf);
        if (is_unusual || is_listed) && !parsed.extensions().iter().all(allows_clients) {
            return Err("its extensions do not allow a client to use it".into());
        }
        if is_listed {
            return Ok((parsed, expires));
        }
        let (mut issuers, mut links) = (vec![parsed.issuer().as_raw().to_vec()], Vec::new());
        for der in intermediates {
            let Some(link) = parse(der).ok().filter(|link| depth_allowed(link).is_ok()) else { continue };
            let Ok(until) = valid_until(&link, now) else { continue };
            expires = expires.min(until);
            issuers.push(link.issuer().as_raw().into());
            links.push(der.clone());
        }
        // A renewed root has the name and the key of the old one, so each gets its turn.
        for root in self.roots.iter().filter(|root| issuers.iter().any(|issuer| root.is_called(issuer))) {
            let outcome = parse(&root.certificate).map_err(BoxError::from).and_then(|authority| {
                let depth = depth_allowed(&authority).map_err(|why| format!("its authority {why}"))?;
                if !is_unusual {
                    root.web.verify_client_cert(leaf, links.get(..depth).unwrap_or(&links), now)?;
                } else if !self.has_signed(&authority, &parsed, leaf).unwrap_or(false) {
                    return Err("one of version 1, or with CA:TRUE, must be signed by a trusted root itself".into());
                }
                Ok(valid_until(&authority, now).map_err(|why| format!("its authority {why}"))?)
            });
            match outcome {
                Ok(root_expires) => return Ok((parsed, expires.min(root_expires))),
                Err(why) => refusal = Some(why),
            }
        }
        Err(refusal.unwrap_or_else(|| "its issuer is unknown".into()))
    }

    fn has_signed(&self, root: &X509Certificate, parsed: &X509Certificate, der: &[u8]) -> Option<bool> {
        let (_, after_body) = split(split(der)?.0)?;
        let (algorithm_id, key_info) = (split(after_body)?.0, split(root.public_key().raw)?.0);
        let (body, signature) = (parsed.tbs_certificate.as_ref(), &parsed.signature_value.data);
        let mut named = self.algorithms.all.iter().filter(|algorithm| *algorithm.signature_alg_id() == *algorithm_id);
        // Constraints on names would go unchecked here, so such a root does not count.
        Some(
            root.subject().as_raw() == parsed.issuer().as_raw()
                && root.name_constraints().ok()?.is_none()
                && named.any(|algorithm| verifies(*algorithm, key_info, body, signature)),
        )
    }
}

impl Root {
    fn is_called(&self, name: &[u8]) -> bool {
        self.web.root_hint_subjects().iter().any(|subject| subject.as_ref() == name)
    }
}

fn valid_until(certificate: &X509Certificate, now: UnixTime) -> Result<i64, String> {
    let (from, until) = (certificate.validity().not_before, certificate.validity().not_after);
    match now.as_secs().try_into().is_ok_and(|now| (from.timestamp()..=until.timestamp()).contains(&now)) {
        true => Ok(until.timestamp()),
        false => Err(format!("is valid from {from} to {until}")),
    }
}

/// How many intermediates may stand between `root` and a client, if it may vouch for clients.
fn depth_allowed(root: &X509Certificate) -> Result<usize, &'static str> {
    let mut depth = (root.version() == X509Version::V1).then_some(u32::MAX);
    for extension in root.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(it) if it.ca => depth = it.path_len_constraint.or(Some(u32::MAX)),
            ParsedExtension::KeyUsage(usage) if !usage.key_cert_sign() => return Err("may not sign certificates"),
            ParsedExtension::ExtendedKeyUsage(_) if !allows_clients(extension) => return Err("is not for clients"),
            _ => {}
        }
    }
    depth.map(|depth| depth as usize).ok_or("does not have CA:TRUE")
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
        &self.subjects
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

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
        KeyUsagePurpose, date_time_ymd,
    };

    use super::*;

    type Made = CertifiedIssuer<'static, KeyPair>;
    type Adjust = fn(&mut CertificateParams);
    const CA: IsCa = IsCa::Ca(BasicConstraints::Unconstrained);

    fn make(name: &str, is_ca: IsCa, issuer: Option<&Made>, adjust: Adjust) -> Made {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = is_ca;
        adjust(&mut params);
        match issuer {
            Some(issuer) => Made::signed_by(params, key, issuer).unwrap(),
            None => Made::self_signed(params, key).unwrap(),
        }
    }

    fn judge(roots: &[&Made], chain: &[&Made]) -> Result<i64, String> {
        let [roots, chain] = [roots, chain].map(|all| Vec::from_iter(all.iter().map(|it| it.der().clone())));
        let trust = Trust::new(&roots, &crate::transport::crypto()).unwrap();
        let judged = trust.judge(&chain[0], &chain[1..], UnixTime::now());
        judged.map(|(_, expires)| expires).map_err(|why| why.to_string())
    }

    #[test]
    fn a_root_vouches_only_as_its_own_certificate_allows() {
        let flaws: [(Adjust, _); 6] = [
            (|root| root.not_after = date_time_ymd(2001, 1, 1), "is valid from"),
            (|root| root.not_before = date_time_ymd(4000, 1, 1), "is valid from"),
            (|root| root.is_ca = IsCa::ExplicitNoCa, "does not have CA:TRUE"),
            (|root| root.is_ca = IsCa::NoCa, "does not have CA:TRUE"),
            (|root| root.key_usages = vec![KeyUsagePurpose::DigitalSignature], "may not sign"),
            (|root| root.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth], "is not for clients"),
        ];
        let sound = make("root", CA, None, |root| root.not_after = date_time_ymd(3000, 1, 1));
        for (flaw, expected) in flaws {
            let root = make("root", CA, None, flaw);
            for is_ca in [IsCa::NoCa, CA] {
                let refusal = judge(&[&root], &[&make("ann", is_ca, Some(&root), |_| {})]).unwrap_err();
                assert!(refusal.contains(&format!("its authority {expected}")), "{refusal}");
                let expires = judge(&[&root, &sound], &[&make("ann", is_ca, Some(&sound), |_| {})]);
                assert_eq!(expires, Ok(date_time_ymd(3000, 1, 1).unix_timestamp()));
            }
        }
    }

    #[test]
    fn a_chain_is_no_longer_than_its_root_allows() {
        for (depth, expected) in [(0, false), (1, true)] {
            let root = make("root", IsCa::Ca(BasicConstraints::Constrained(depth)), None, |_| {});
            let middle = make("middle", CA, Some(&root), |_| {});
            assert_eq!(judge(&[&root], &[&make("ann", IsCa::NoCa, Some(&middle), |_| {}), &middle]).is_ok(), expected);
        }
    }

    #[test]
    fn an_intermediate_counts_only_while_it_may_sign() {
        let root = make("root", CA, None, |_| {});
        let through = |middle: Made| judge(&[&root], &[&make("ann", IsCa::NoCa, Some(&middle), |_| {}), &middle]);
        let brief = make("middle", CA, Some(&root), |it| it.not_after = date_time_ymd(3000, 1, 1));
        assert_eq!(through(brief), Ok(date_time_ymd(3000, 1, 1).unix_timestamp()));
        assert!(through(make("middle", CA, Some(&root), |it| it.key_usages = vec![KeyUsagePurpose::CrlSign])).is_err());
    }

    #[test]
    fn a_client_may_be_listed_itself_and_no_roots_trust_nobody() {
        let ann = make("ann", IsCa::ExplicitNoCa, Some(&make("root", CA, None, |_| {})), |_| {});
        assert!(judge(&[&ann], &[&ann]).is_ok());
        assert_eq!(judge(&[], &[&ann]).unwrap_err(), "its issuer is unknown");
    }
}
