use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, SanType,
    SignatureAlgorithm,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use super::approver::rights_that_approve;
use super::request::{Request, Unreadable};
use super::signer::decide;
use super::*;
use crate::fixtures::{at, object};

const CLIENT: &str = "kube-apiserver-client";
const KUBELET: &str = "kube-apiserver-client-kubelet";
const SERVING: &str = "kubelet-serving";
const NODE: &str = "O=system:nodes/CN=system:node:a";
/// The start of 2032, when the authorities of these tests expire.
const AUTHORITY_END: i64 = 1_956_528_000;

fn signing_with(algorithm: &'static SignatureAlgorithm) -> (Signing, CertificateDer<'static>) {
    let (key, mut params) = (KeyPair::generate_for(algorithm).unwrap(), CertificateParams::default());
    (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), rcgen::date_time_ymd(2032, 1, 1));
    let certificate = CertificateDer::from(params.self_signed(&key).unwrap());
    let key = rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from(key)).unwrap();
    let (pair, mut signing) = (Arc::new(CertifiedKey::new(vec![certificate.clone()], key)), Signing::default());
    signing.fall_back_on(&Issuer::new(move || pair.clone()));
    (signing, certificate)
}

fn signing() -> Signing {
    signing_with(&rcgen::PKCS_ECDSA_P256_SHA256).0
}

/// `subject` is such as `O=a/O2=b/CN=c`, and a name with `@` is an email address.
fn params(subject: &str, names: &[&str]) -> CertificateParams {
    let (emails, hosts): (Vec<_>, Vec<_>) = names.iter().map(ToString::to_string).partition(|name| name.contains('@'));
    let mut params = CertificateParams::new(hosts).unwrap();
    params.subject_alt_names.extend(emails.into_iter().map(|name| SanType::Rfc822Name(name.try_into().unwrap())));
    params.distinguished_name = DistinguishedName::new();
    for (part, value) in subject.split('/').filter_map(|part| part.split_once('=')) {
        let part = match part {
            "CN" => DnType::CommonName,
            "O" => DnType::OrganizationName,
            _ => DnType::CustomDnType(vec![2, 5, 4, 10]),
        };
        params.distinguished_name.push(part, value);
    }
    params
}

fn approved_with(key: &KeyPair, signer: &str, params: &CertificateParams, usages: &str) -> CertificateSigningRequest {
    let request = STANDARD.encode(params.serialize_request(key).unwrap().pem().unwrap());
    let (signer, usages) = (format!("kubernetes.io/{signer}"), Vec::from_iter(usages.split(", ")));
    object(json!({
        "spec": {"signerName": signer, "request": request, "usages": usages},
        "status": {"conditions": [{"type": "Approved", "status": "True"}]},
    }))
}

fn approved(signer: &str, params: &CertificateParams, usages: &str) -> CertificateSigningRequest {
    approved_with(&KeyPair::generate().unwrap(), signer, params, usages)
}

fn written(csr: &CertificateSigningRequest, signing: &Signing) -> Option<CertificateSigningRequest> {
    decide(csr, signing, at(0)).writes().next()?.object().cloned()
}

fn inspect<T>(csr: &CertificateSigningRequest, signing: &Signing, look: impl FnOnce(X509Certificate) -> T) -> T {
    let der = CertificateDer::from_pem_slice(&written(csr, signing).unwrap().status.certificate.0).unwrap();
    look(x509_parser::parse_x509_certificate(&der).unwrap().1)
}

#[test]
fn each_signer_has_its_rules() {
    let (signing, of_client, of_server) =
        (signing(), "digital signature, client auth", "digital signature, server auth");
    for (signer, subject, names, usages, refusal) in [
        (CLIENT, "CN=dana", &["a.example", "a@example"][..], "client auth", ""),
        (CLIENT, "CN=dana", &[], "key encipherment, digital signature, client auth", ""),
        (CLIENT, "CN=dana", &[], "digital signature", "needs the usage \"client auth\""),
        (CLIENT, "CN=dana", &[], "client auth, cert sign", "does not allow the usage \"cert sign\""),
        (KUBELET, NODE, &[], of_client, ""),
        (KUBELET, NODE, &[], "client auth", "needs the usage \"digital signature\""),
        (KUBELET, NODE, &["a.example"], of_client, "no subjectAltName"),
        (KUBELET, "O=system:nodes/O2=system:masters/CN=system:node:a", &[], of_client, "only organization"),
        (KUBELET, "O=system:nodes/CN=admin", &[], of_client, "common name"),
        (SERVING, NODE, &["a.example", "10.0.0.1"], of_server, ""),
        (SERVING, NODE, &[], of_server, "needs DNS names"),
        (SERVING, NODE, &["a.example", "a@example"], of_server, "no other"),
        (SERVING, NODE, &["a.example"], "digital signature, server auth, client auth", "does not allow"),
        (SERVING, "CN=system:node:a", &["a.example"], of_server, "only organization"),
        ("legacy-unknown", "", &["a@example"], "code signing", ""),
    ] {
        let status = written(&approved(signer, &params(subject, names), usages), &signing).unwrap().status;
        assert_eq!(status.certificate.0.is_empty(), !refusal.is_empty(), "{signer} {subject} {usages}");
        if let Some(failed) = status.conditions.get(1) {
            assert_eq!([&failed.type_, &failed.reason], ["Failed", "SignerValidationFailure"]);
            assert!(failed.message.contains(refusal), "{}", failed.message);
        }
    }
}

#[test]
fn only_what_is_approved_and_open_is_signed() {
    let (csr, signing) = (approved(CLIENT, &params("CN=dana", &[]), "client auth"), signing());
    let pending = CertificateSigningRequest { status: Default::default(), ..csr.clone() };
    let foreign = approved("another", &params("CN=dana", &[]), "client auth");
    let ended = ["Denied", "Failed"].map(|type_| with_condition(&csr, [type_, "", ""], at(0)));
    for left_alone in ended.iter().chain([&pending, &foreign, &written(&csr, &signing).unwrap()]) {
        assert_eq!(written(left_alone, &signing), None);
    }
    assert_eq!(written(&csr, &Signing { client: None, ..signing }), None);
}

#[test]
fn any_authority_certifies_any_key() {
    let algorithms = [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519];
    for (signing, authority) in algorithms.map(signing_with) {
        let (_, authority) = x509_parser::parse_x509_certificate(&authority).unwrap();
        for key in algorithms.map(|algorithm| KeyPair::generate_for(algorithm).unwrap()) {
            inspect(&approved_with(&key, CLIENT, &params("CN=dana", &[]), "client auth"), &signing, |certificate| {
                certificate.verify_signature(Some(authority.public_key())).unwrap();
                assert_eq!(certificate.issuer(), authority.subject());
                assert_eq!(&*certificate.public_key().subject_public_key.data, key.public_key_raw());
            });
        }
    }
}

#[test]
fn an_rsa_key_and_a_subject_with_a_set_of_organizations_are_kept_byte_for_byte() {
    let mut csr = approved(CLIENT, &params("", &[]), "client auth");
    csr.spec.request = Some(setpoint_api::ByteString(include_bytes!("rsa.csr").into()));
    let request = Request::read(&csr.spec).unwrap();
    assert_eq!(request.organizations, ["a", "b"]);
    inspect(&csr, &signing(), |certificate| {
        assert_eq!((certificate.subject().as_raw(), certificate.public_key().raw), (&*request.subject, &*request.key));
    });
}

#[test]
fn the_subject_and_the_names_are_kept_and_no_other_extension() {
    let mut params = params("O=b/CN=dana/O2=a", &["a.example", "10.0.0.1"]);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // BasicConstraints, with CA:TRUE.
    params.custom_extensions = vec![rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 19], vec![48, 3, 1, 1, 255])];
    inspect(&approved(CLIENT, &params, "client auth, key encipherment"), &signing(), |certificate| {
        assert_eq!(certificate.subject().to_string(), "O=b, CN=dana, O=a");
        let names = &certificate.subject_alternative_name().unwrap().unwrap().value.general_names;
        assert_eq!(*names, [GeneralName::DNSName("a.example"), GeneralName::IPAddress(&[10, 0, 0, 1])]);
        let purposes = certificate.extended_key_usage().unwrap().unwrap().value;
        assert!(purposes.client_auth && !purposes.server_auth && !certificate.is_ca());
        assert_eq!(certificate.key_usage().unwrap().unwrap().value.to_string(), "Key Encipherment");
    });
    inspect(&approved("legacy-unknown", &params, "signing, decipher only, s/mime"), &signing(), |certificate| {
        assert_eq!(certificate.key_usage().unwrap().unwrap().value.to_string(), "Digital Signature, Decipher Only");
        assert!(certificate.extended_key_usage().unwrap().unwrap().value.email_protection);
    });
}

#[test]
fn a_lifetime_is_what_was_asked_within_the_limits() {
    let (mut csr, mut signing, now) = (approved(CLIENT, &params("CN=a", &[]), "client auth"), signing(), at(0).unix());
    for (asked, longest, expected) in [
        (Some(3600), 86_400, 3600),
        (Some(1), 86_400, 600),
        (Some(7200), 3600, 3600),
        (Some(28_800), 86_400, 28_500),
        (None, 86_400, 86_100),
        (None, 9_000_000_000, AUTHORITY_END - now),
    ] {
        (csr.spec.expiration_seconds, signing.duration) = (asked, Duration::from_secs(longest));
        let validity = inspect(&csr, &signing, |certificate| certificate.validity().clone());
        assert_eq!([validity.not_before, validity.not_after].map(|time| time.timestamp() - now), [-300, expected]);
    }
    let too_late = decide(&csr, &signing, Time::from_unix(AUTHORITY_END).unwrap());
    assert!(too_late.summary().is_empty() && too_late.wake().is_some());
}

#[test]
fn a_request_that_was_altered_is_not_believed() {
    let (csr, mut random) = (approved(CLIENT, &params("CN=dana", &["a.example"]), ""), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let mut spec = csr.spec.clone();
        let byte = &mut spec.request.as_mut().unwrap().0[random.usize(45..220)];
        if *byte != b'\n' {
            *byte ^= random.u8(1..);
            assert!(matches!(Request::read(&spec), Err(Unreadable::Malformed | Unreadable::Signature)));
        }
    }
}

#[test]
fn only_a_nodes_open_request_for_a_client_certificate_is_reviewed() {
    let pending = |signer, subject, user: &str| {
        let mut csr = approved(signer, &params(subject, &[]), "digital signature, client auth");
        (csr.spec.username, csr.status) = (user.into(), Default::default());
        csr
    };
    assert_eq!(rights_that_approve(&pending(KUBELET, NODE, "system:node:a")), ["selfnodeclient", "nodeclient"]);
    assert_eq!(rights_that_approve(&pending(KUBELET, NODE, "system:node:b")), ["nodeclient"]);
    let denied = with_condition(&pending(KUBELET, NODE, "system:node:a"), ["Denied", "", ""], at(0));
    for other in [pending(CLIENT, NODE, "system:node:a"), pending(KUBELET, "CN=dana", "dana"), denied] {
        assert!(rights_that_approve(&other).is_empty());
    }
}
