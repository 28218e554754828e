//! The keys that verify tokens, from PEM files and from key sets (RFC 7517).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::pki_types::{PrivateKeyDer, alg_id};
use serde_json::{Value, json};

use super::{Algorithm, KeyError, SigningKey, split_der, without_leading_zeros};

/// What ring verifies.
const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;
const UNSUPPORTED: KeyError = KeyError::Unsupported(*RSA_BITS.end());
/// The first byte of a point that has both its coordinates.
const UNCOMPRESSED: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PublicKey {
    id: String,
    material: Material,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Material {
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    Point(Curve, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Curve {
    P256,
    P384,
}

impl Curve {
    fn name(self) -> &'static str {
        match self {
            Self::P256 => "P-256",
            Self::P384 => "P-384",
        }
    }

    /// The bytes in a coordinate, and in each half of a signature.
    pub(super) fn width(self) -> usize {
        match self {
            Self::P256 => 32,
            Self::P384 => 48,
        }
    }
}

impl PublicKey {
    /// The key of each public key, certificate and private key in a file.
    pub(crate) fn all_in_pem(pem: &[u8]) -> Result<Vec<Self>, KeyError> {
        let mut keys = Vec::new();
        for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(pem) {
            match section.or(Err(KeyError::Pem))? {
                (SectionKind::PublicKey, der) => keys.push(Self::from_key_info(&der)?),
                (SectionKind::Certificate, der) => {
                    let (_, certificate) = x509_parser::parse_x509_certificate(&der).or(Err(KeyError::Pem))?;
                    keys.push(Self::from_key_info(certificate.public_key().raw)?);
                }
                (kind, der) => {
                    let key = PrivateKeyDer::from_pem(kind, der).map(SigningKey::from_der).transpose()?;
                    keys.extend(key.map(|key| key.public().clone()));
                }
            }
        }
        if keys.is_empty() { Err(KeyError::Missing("key or certificate")) } else { Ok(keys) }
    }

    /// The keys of a set that can verify a token. An issuer may publish others, which are passed over.
    pub(crate) fn all_in_key_set(json: &[u8]) -> Result<Vec<Self>, KeyError> {
        let set: Value = serde_json::from_slice(json).or(Err(KeyError::KeySet))?;
        Ok(set["keys"].as_array().ok_or(KeyError::KeySet)?.iter().filter_map(Self::from_jwk).collect())
    }

    fn from_jwk(jwk: &Value) -> Option<Self> {
        let bytes = |field: &str| URL_SAFE_NO_PAD.decode(jwk[field].as_str()?.trim_end_matches('=')).ok();
        let material = match jwk["kty"].as_str().filter(|_| jwk["use"] != "enc")? {
            "RSA" => Material::rsa(&bytes("n")?, &bytes("e")?),
            "EC" => {
                let curve = [Curve::P256, Curve::P384].into_iter().find(|curve| jwk["crv"] == curve.name())?;
                Material::point(curve, &[vec![UNCOMPRESSED], bytes("x")?, bytes("y")?].concat())
            }
            _ => None,
        };
        Some(Self { id: jwk["kid"].as_str().unwrap_or_default().into(), material: material? })
    }

    /// From a SubjectPublicKeyInfo, whose hash is the key's id, as in Kubernetes.
    pub(super) fn from_key_info(der: &[u8]) -> Result<Self, KeyError> {
        let material = Material::from_key_info(der).ok_or(UNSUPPORTED)?;
        Ok(Self { id: URL_SAFE_NO_PAD.encode(digest(&SHA256, der)), material })
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn curve(&self) -> Option<Curve> {
        match self.material {
            Material::Rsa { .. } => None,
            Material::Point(curve, _) => Some(curve),
        }
    }

    /// What Kubernetes signs with when it has such a key.
    pub(crate) fn algorithm(&self) -> Algorithm {
        match self.curve() {
            None => Algorithm::Rs256,
            Some(Curve::P256) => Algorithm::Es256,
            Some(Curve::P384) => Algorithm::Es384,
        }
    }

    /// As a member of a key set.
    pub(crate) fn to_jwk(&self) -> Value {
        let (text, id, algorithm) = (|bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes), &self.id, self.algorithm().name());
        match &self.material {
            Material::Rsa { modulus, exponent } => {
                let (n, e) = (text(modulus), text(exponent));
                json!({"use": "sig", "kty": "RSA", "kid": id, "alg": algorithm, "n": n, "e": e})
            }
            Material::Point(curve, point) => {
                let (x, y) = point[1..].split_at(curve.width());
                let (x, y, curve) = (text(x), text(y), curve.name());
                json!({"use": "sig", "kty": "EC", "kid": id, "alg": algorithm, "crv": curve, "x": x, "y": y})
            }
        }
    }

    pub(super) fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Rsa { modulus: n, exponent: e } => {
                let parameters = match algorithm {
                    Algorithm::Rs256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::Rs384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::Rs512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::Ps256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::Ps384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::Ps512 => &signature::RSA_PSS_2048_8192_SHA512,
                    Algorithm::Es256 | Algorithm::Es384 => return false,
                };
                RsaPublicKeyComponents { n, e }.verify(parameters, message, signature).is_ok()
            }
            Material::Point(curve, point) => {
                let parameters = match (curve, algorithm) {
                    (Curve::P256, Algorithm::Es256) => &signature::ECDSA_P256_SHA256_FIXED,
                    (Curve::P384, Algorithm::Es384) => &signature::ECDSA_P384_SHA384_FIXED,
                    _ => return false,
                };
                UnparsedPublicKey::new(parameters, point).verify(message, signature).is_ok()
            }
        }
    }
}

impl Material {
    fn rsa(modulus: &[u8], exponent: &[u8]) -> Option<Self> {
        let (modulus, exponent) = (without_leading_zeros(modulus), without_leading_zeros(exponent));
        RSA_BITS
            .contains(&(modulus.len() * 8))
            .then(|| Self::Rsa { modulus: modulus.into(), exponent: exponent.into() })
    }

    fn point(curve: Curve, point: &[u8]) -> Option<Self> {
        let is_whole = point.first() == Some(&UNCOMPRESSED) && point.len() == 1 + 2 * curve.width();
        is_whole.then(|| Self::Point(curve, point.into()))
    }

    fn from_key_info(der: &[u8]) -> Option<Self> {
        let (algorithm, rest) = split_der(split_der(der)?.0)?;
        let ([0, key @ ..], _) = split_der(rest)? else { return None };
        if *algorithm == *alg_id::RSA_ENCRYPTION {
            let (modulus, rest) = split_der(split_der(key)?.0)?;
            return Self::rsa(modulus, split_der(rest)?.0);
        }
        let curves = [(alg_id::ECDSA_P256, Curve::P256), (alg_id::ECDSA_P384, Curve::P384)];
        Self::point(curves.iter().find(|(id, _)| **id == *algorithm)?.1, key)
    }
}
