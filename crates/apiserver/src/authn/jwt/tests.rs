//! The files in `samples` were made by OpenSSL for these tests, and protect nothing.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

const RSA: &str = include_str!("samples/rsa-pkcs1.pem");
const RSA_PUBLIC: &str = include_str!("samples/rsa-public.pem");
const P384: &str = include_str!("samples/p384-sec1.pem");
const P256_CERTIFICATE: &str = include_str!("samples/p256-certificate.pem");
/// One for each algorithm.
const TOKENS: &str = include_str!("samples/tokens.txt");

fn keys(pem: &str) -> Result<Vec<PublicKey>, KeyError> {
    PublicKey::all_in_pem(pem.as_bytes())
}

fn sample_keys() -> Vec<PublicKey> {
    keys(&[RSA_PUBLIC, P384, P256_CERTIFICATE].concat().replace('\n', "\r\n")).unwrap()
}

fn verify(token: &str, keys: &[PublicKey]) -> Result<Value, JwtError> {
    Jwt::parse(token)?.verify(keys)
}

#[test]
fn each_algorithm_verifies_with_keys_from_pem_and_from_a_key_set() {
    let mut set = Vec::from_iter(sample_keys().iter().map(PublicKey::to_jwk));
    set.extend([
        json!({"kty": "oct", "k": "AA"}),
        json!({"kty": "EC", "crv": "P-256", "x": "AA", "y": "AA"}),
        json!(1),
    ]);
    let published = PublicKey::all_in_key_set(json!({"keys": set}).to_string().as_bytes()).unwrap();
    assert_eq!(published, sample_keys());
    let algorithms = TOKENS.lines().map(|token| Jwt::parse(token).unwrap().algorithm().unwrap());
    assert_eq!(Vec::from_iter(algorithms), Algorithm::ALL);
    for token in TOKENS.lines() {
        assert_eq!(verify(token, &published), Ok(json!({"iss": "sample"})));
        assert_eq!(verify(token, &[SigningKey::generate().unwrap().public().clone()]), Err(JwtError::Signature));
    }
}

#[test]
fn a_key_has_the_same_id_in_every_form() {
    for pem in [RSA, RSA_PUBLIC, include_str!("samples/rsa-pkcs8.pem")] {
        assert_eq!(keys(pem).unwrap()[0].id(), "DtVDgSB2PterHc5JOa4LrRQ6057_cK3lpcmS43mNjMU");
    }
}

#[test]
fn each_kind_of_private_key_signs() {
    for pem in [RSA, P384, &format!("{P256_CERTIFICATE}{RSA}")] {
        let token = SigningKey::from_pem(pem.as_bytes()).unwrap().sign(&json!({"n": 1})).unwrap();
        assert_eq!(verify(&token, &sample_keys()), Ok(json!({"n": 1})));
    }
}

#[test]
fn a_key_that_cannot_be_used_says_why() {
    for (pem, expected) in [
        ("", KeyError::Missing("key or certificate")),
        (&RSA[..200], KeyError::Pem),
        (include_str!("samples/rsa-1024-public.pem"), KeyError::Unsupported(8192)),
        (include_str!("samples/p521-public.pem"), KeyError::Unsupported(8192)),
        (&rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap().serialize_pem(), KeyError::Unsupported(4096)),
    ] {
        assert_eq!(keys(pem), Err(expected));
    }
    assert_eq!(SigningKey::from_pem(RSA_PUBLIC.as_bytes()).err(), Some(KeyError::Missing("private key")));
    assert_eq!(PublicKey::all_in_key_set(b"[]"), Err(KeyError::KeySet));
}

#[test]
fn a_header_cannot_weaken_the_check() {
    let (_, rest) = TOKENS.lines().next().unwrap().split_once('.').unwrap();
    for (header, expected) in [
        (json!({"alg": "none"}), JwtError::Algorithm),
        (json!({"alg": "HS256"}), JwtError::Algorithm),
        (json!({"alg": "RS256"}), JwtError::Signature),
        (json!({"alg": "ES256", "kid": "other"}), JwtError::UnknownKey),
        (json!({"alg": "ES256", "crit": ["b64"]}), JwtError::Critical),
        (json!(["ES256", null, null]), JwtError::Malformed),
    ] {
        let token = format!("{}.{rest}", URL_SAFE_NO_PAD.encode(header.to_string()));
        assert_eq!(verify(&token, &sample_keys()), Err(expected), "{header}");
    }
}

#[test]
fn a_short_number_in_a_signature_is_padded() {
    let der = [0x30, 8, 2, 1, 7, 2, 3, 0, 0x80, 9];
    assert_eq!(signing_key::side_by_side(&der, 2), Some(vec![0, 7, 0x80, 9]));
    assert_eq!(signing_key::side_by_side(&der, 1), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_token_verifies_until_a_character_changes(text in ".{0,20}", at: prop::sample::Index, other in "[ -~]") {
        let key = SigningKey::generate().unwrap();
        let (token, keys) = (key.sign(&json!({"text": text})).unwrap(), [key.public().clone()]);
        prop_assert_eq!(verify(&token, &keys), Ok(json!({"text": text})));
        let (mut changed, at) = (token.clone(), at.index(token.len()));
        changed.replace_range(at..=at, &other);
        prop_assert_eq!(verify(&changed, &keys).is_ok(), changed == token);
    }

    #[test]
    fn a_key_that_is_cut_short_is_refused(which in 0..2_usize, at: prop::sample::Index) {
        use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
        let pem = [RSA_PUBLIC.into(), rcgen::KeyPair::generate().unwrap().public_key_pem()];
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem[which].as_bytes()).unwrap();
        prop_assert!(PublicKey::from_key_info(&der).is_ok());
        prop_assert!(PublicKey::from_key_info(&der[..at.index(der.len())]).is_err());
    }
}
