//! The key that signs tokens.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::Signer;
use serde::Serialize;
use serde_json::json;

use super::{KeyError, PublicKey, split_der, without_leading_zeros};
use crate::BoxError;

/// Ring signs with no larger RSA key.
const UNSUPPORTED: KeyError = KeyError::Unsupported(4096);
/// RS256, ES256 and ES384, under their names in TLS.
const SCHEMES: &[SignatureScheme] = &[
    SignatureScheme::RSA_PKCS1_SHA256,
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
];

#[derive(Clone)]
pub(crate) struct SigningKey {
    signer: Arc<dyn Signer>,
    public: PublicKey,
}

impl SigningKey {
    /// The first private key in a file, in PKCS #1, SEC 1 or PKCS #8 form.
    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let first = PrivateKeyDer::pem_slice_iter(pem).next().ok_or(KeyError::Missing("private key"))?;
        Self::from_der(first.or(Err(KeyError::Pem))?)
    }

    /// A new P-256 key.
    pub(crate) fn generate() -> Result<Self, BoxError> {
        let made = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        let made = made.or(Err("the system gives no random numbers"))?;
        Ok(Self::from_der(PrivateKeyDer::Pkcs8(made.as_ref().into()))?)
    }

    pub(super) fn from_der(der: PrivateKeyDer) -> Result<Self, KeyError> {
        let key = rustls::crypto::ring::sign::any_supported_type(&der).or(Err(UNSUPPORTED))?;
        let signer = key.choose_scheme(SCHEMES).ok_or(UNSUPPORTED)?.into();
        Ok(Self { signer, public: PublicKey::from_key_info(&key.public_key().ok_or(UNSUPPORTED)?)? })
    }

    pub(crate) fn public(&self) -> &PublicKey {
        &self.public
    }

    /// A token with these claims.
    pub(crate) fn sign(&self, claims: &impl Serialize) -> Result<String, BoxError> {
        let header = json!({"alg": self.public.algorithm().name(), "kid": self.public.id()});
        let mut token = URL_SAFE_NO_PAD.encode(header.to_string()) + ".";
        URL_SAFE_NO_PAD.encode_string(serde_json::to_vec(claims)?, &mut token);
        let mut signature = self.signer.sign(token.as_bytes())?;
        if let Some(curve) = self.public.curve() {
            signature = side_by_side(&signature, curve.width()).ok_or("the signature has the wrong form")?;
        }
        Ok(token + "." + &URL_SAFE_NO_PAD.encode(signature))
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("SigningKey").field(&self.public.id()).finish()
    }
}

/// TLS has an ECDSA signature's two numbers in DER. A token has them side by side, each `width` bytes long.
pub(super) fn side_by_side(der: &[u8], width: usize) -> Option<Vec<u8>> {
    let (r, rest) = split_der(split_der(der)?.0)?;
    let mut fixed = Vec::with_capacity(2 * width);
    for number in [r, split_der(rest)?.0].map(without_leading_zeros) {
        fixed.extend(std::iter::repeat_n(0, width.checked_sub(number.len())?));
        fixed.extend_from_slice(number);
    }
    Some(fixed)
}
