//! JSON Web Tokens in compact form (RFC 7515 and 7519), signed with RSA or ECDSA.
//!
//! A token's claims can be read only by verifying it, apart from its issuer, which says whose keys to try.

mod public_key;
mod signing_key;

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub(crate) use public_key::PublicKey;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
pub(crate) use signing_key::SigningKey;

/// Why a token is refused. None of these quotes the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum JwtError {
    #[error("it is not a JSON Web Token")]
    Malformed,
    #[error("its signature algorithm is not supported")]
    Algorithm,
    #[error("its header has critical extensions")]
    Critical,
    #[error("it is signed by an unknown key")]
    UnknownKey,
    #[error("its signature is not valid")]
    Signature,
    #[error("its claims have the wrong types")]
    Claims,
}

/// Why a key cannot be used. None of these quotes the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("it is not valid PEM")]
    Pem,
    #[error("it is not a JSON Web Key Set")]
    KeySet,
    #[error("it holds no unencrypted {0} in PEM form")]
    Missing(&'static str),
    #[error("a key must be RSA of 2048 to {0} bits, or ECDSA on P-256 or P-384")]
    Unsupported(usize),
}

/// Neither `none` nor a shared secret is among them, so a token cannot choose a weaker check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Algorithm {
    Es256,
    Es384,
    Ps256,
    Ps384,
    Ps512,
    Rs256,
    Rs384,
    Rs512,
}

impl Algorithm {
    pub(crate) const ALL: [Self; 8] =
        [Self::Es256, Self::Es384, Self::Ps256, Self::Ps384, Self::Ps512, Self::Rs256, Self::Rs384, Self::Rs512];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Es256 => "ES256",
            Self::Es384 => "ES384",
            Self::Ps256 => "PS256",
            Self::Ps384 => "PS384",
            Self::Ps512 => "PS512",
            Self::Rs256 => "RS256",
            Self::Rs384 => "RS384",
            Self::Rs512 => "RS512",
        }
    }
}

impl FromStr for Algorithm {
    type Err = JwtError;

    fn from_str(name: &str) -> Result<Self, JwtError> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or(JwtError::Algorithm)
    }
}

/// A token that has the right shape, and is not trusted yet.
pub(crate) struct Jwt<'a> {
    header: Header,
    /// The header and the payload, as they were sent.
    signed: &'a str,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

impl<'a> Jwt<'a> {
    pub(crate) fn parse(token: &'a str) -> Result<Self, JwtError> {
        let decode = |part| URL_SAFE_NO_PAD.decode(part).or(Err(JwtError::Malformed));
        let (signed, signature) = token.rsplit_once('.').ok_or(JwtError::Malformed)?;
        let (header, payload) = signed.split_once('.').ok_or(JwtError::Malformed)?;
        let header = from_object(&decode(header)?).ok_or(JwtError::Malformed)?;
        Ok(Self { header, signed, payload: decode(payload)?, signature: decode(signature)? })
    }

    /// Who the token says has issued it.
    pub(crate) fn issuer(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Issued {
            iss: String,
        }
        from_object::<Issued>(&self.payload).map(|claims| claims.iss)
    }

    pub(crate) fn algorithm(&self) -> Result<Algorithm, JwtError> {
        self.header.alg.parse()
    }

    /// The claims, if one of `keys` has signed them. A token that names a key is tried with that key alone.
    pub(crate) fn verify<T: DeserializeOwned>(&self, keys: &[PublicKey]) -> Result<T, JwtError> {
        let algorithm = self.algorithm()?;
        if self.header.crit.is_some() {
            return Err(JwtError::Critical);
        }
        let named = self.header.kid.as_deref().filter(|id| !id.is_empty());
        let mut candidates = keys.iter().filter(|key| named.is_none_or(|id| key.id() == id)).peekable();
        candidates.peek().ok_or(JwtError::UnknownKey)?;
        if !candidates.any(|key| key.verifies(algorithm, self.signed.as_bytes(), &self.signature)) {
            return Err(JwtError::Signature);
        }
        from_object(&self.payload).ok_or(JwtError::Claims)
    }
}

/// Serde would also read a struct from an array.
fn from_object<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    json.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(json).ok()).flatten()
}

/// For `deserialize_with` on `aud`, which is one string or a list of them.
pub(crate) fn one_or_many<'de, D: Deserializer<'de>>(claim: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Strings {
        One(String),
        Many(Option<Vec<String>>),
    }
    Ok(match Strings::deserialize(claim)? {
        Strings::One(only) => vec![only],
        Strings::Many(all) => all.unwrap_or_default(),
    })
}

/// For `deserialize_with` on a time, which may have a fraction of a second.
pub(crate) fn whole_seconds<'de, D: Deserializer<'de>>(claim: D) -> Result<Option<i64>, D::Error> {
    Ok(Option::<f64>::deserialize(claim)?.map(|seconds| seconds as i64))
}

/// The content of the first DER value, and what follows that value.
pub(super) fn split_der(der: &[u8]) -> Option<(&[u8], &[u8])> {
    use x509_parser::asn1_rs::{Any, FromDer};
    Any::from_der(der).ok().map(|(rest, value)| (value.data, rest))
}

/// A big-endian number in its shortest form.
fn without_leading_zeros(number: &[u8]) -> &[u8] {
    number.split_at(number.iter().take_while(|&&byte| byte == 0).count()).1
}

#[cfg(test)]
mod tests;
