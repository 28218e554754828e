//! What a new server is given, and its seal.

use std::str::FromStr;
use std::{fmt, io};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use crate::keys::Keys;

/// The names, among the keys, of the files of `--etcd-cafile`, `--etcd-certfile` and `--etcd-keyfile`.
pub(super) const ETCD_FILES: [&str; 3] = ["etcd-ca.crt", "etcd-client.crt", "etcd-client.key"];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Parcel {
    pub(super) keys: Keys,
    pub(super) etcd: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct SealKey([u8; 32]);

impl Parcel {
    /// Each seal has a new key, so its nonce can be constant.
    pub(super) fn seal(&self) -> io::Result<(Vec<u8>, SealKey)> {
        let failed = |_| io::Error::other("there is no source of randomness");
        let (key, mut sealed) =
            (SealKey(generate(&SystemRandom::new()).map_err(failed)?.expose()), serde_json::to_vec(self)?);
        key.cipher()
            .and_then(|cipher| cipher.seal_in_place_append_tag(nonce(), Aad::empty(), &mut sealed))
            .map_err(failed)?;
        Ok((sealed, key))
    }

    pub(super) fn open(mut sealed: Vec<u8>, key: &SealKey) -> Option<Self> {
        serde_json::from_slice(key.cipher().ok()?.open_in_place(nonce(), Aad::empty(), &mut sealed).ok()?).ok()
    }
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key(Default::default())
}

impl SealKey {
    pub(crate) fn reveal(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0)
    }

    fn cipher(&self) -> Result<LessSafeKey, ring::error::Unspecified> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.0).map(LessSafeKey::new)
    }
}

impl FromStr for SealKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("expected the 43 characters that `setpoint token --server` printed")
    }
}

impl fmt::Debug for SealKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SealKey").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_opens_a_parcel_that_is_whole() {
        let parcel = Parcel { keys: [("ca.key".into(), b"secret".to_vec())].into(), etcd: vec!["http://a:1".into()] };
        let ((sealed, key), (_, other)) = (parcel.seal().unwrap(), parcel.seal().unwrap());
        assert_eq!([Parcel::open(sealed.clone(), &other), Parcel::open(sealed[1..].into(), &key)], [None, None]);
        assert_eq!(Parcel::open(sealed, &key.reveal().parse().unwrap()), Some(parcel));
    }
}
