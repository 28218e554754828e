//! One key, and the stored form that it gives a value: `k8s:enc:PROVIDER:v1:NAME:`, a nonce, and the ciphertext.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::consts::U12;
use aes::cipher::{BlockCipher, BlockDecryptMut, BlockEncryptMut, KeyInit, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, Nonce, Payload};
use crypto_secretbox::XSalsa20Poly1305;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

/// What every encrypted value starts with.
const MARK: &str = "k8s:enc:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    AesGcm,
    AesCbc,
    Secretbox,
}

#[derive(Clone)]
pub(super) struct Key {
    provider: Provider,
    prefix: String,
    secret: Vec<u8>,
    /// Tells it from other keys. It is never zero.
    pub(super) stamp: u64,
}

#[derive(Clone, Copy)]
enum Way {
    Seal,
    Open,
}

impl Provider {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::AesGcm => "aesgcm",
            Self::AesCbc => "aescbc",
            Self::Secretbox => "secretbox",
        }
    }

    fn nonce_bytes(self) -> usize {
        match self {
            Self::AesGcm => 12,
            Self::AesCbc => 16,
            Self::Secretbox => 24,
        }
    }
}

impl Key {
    pub(super) fn new(provider: Provider, name: &str, secret: Vec<u8>) -> Result<Self, String> {
        match (provider, secret.len()) {
            (_, 32) | (Provider::AesGcm | Provider::AesCbc, 16 | 24) => {}
            (Provider::Secretbox, length) => return Err(format!("must be 32 bytes long, and is {length}")),
            (_, length) => return Err(format!("must be 16, 24 or 32 bytes long, and is {length}")),
        }
        let prefix = format!("{MARK}{}:v1:{name}:", provider.name());
        let hash = digest(&SHA256, &[prefix.as_bytes(), &secret].concat());
        let stamp = hash.as_ref().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) | 1;
        Ok(Self { provider, prefix, secret, stamp })
    }

    /// `place` is the value's key in the store. Only aesgcm ties the value to it.
    pub(super) fn seal(&self, place: &str, plain: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = vec![0; self.provider.nonce_bytes()];
        SystemRandom::new().fill(&mut nonce).ok()?;
        Some([self.prefix.as_bytes(), &nonce, &self.run(Way::Seal, &nonce, place, plain)?].concat())
    }

    /// As [`named_by`] gives it.
    pub(super) fn name(&self) -> String {
        named_by(self.prefix.as_bytes()).unwrap_or_default()
    }

    /// Whether `stored` gives this key's provider and name.
    pub(super) fn is_named_by(&self, stored: &[u8]) -> bool {
        stored.starts_with(self.prefix.as_bytes())
    }

    pub(super) fn open(&self, place: &str, stored: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) =
            stored.strip_prefix(self.prefix.as_bytes())?.split_at_checked(self.provider.nonce_bytes())?;
        self.run(Way::Open, nonce, place, sealed)
    }

    fn run(&self, way: Way, nonce: &[u8], place: &str, msg: &[u8]) -> Option<Vec<u8>> {
        let (secret, tied) = (&self.secret, Payload { msg, aad: place.as_bytes() });
        match (self.provider, secret.len()) {
            (Provider::AesGcm, 16) => aead::<AesGcm<Aes128, U12>>(way, secret, nonce, tied),
            (Provider::AesGcm, 24) => aead::<AesGcm<Aes192, U12>>(way, secret, nonce, tied),
            (Provider::AesGcm, _) => aead::<AesGcm<Aes256, U12>>(way, secret, nonce, tied),
            (Provider::AesCbc, 16) => chained::<Aes128>(way, secret, nonce, msg),
            (Provider::AesCbc, 24) => chained::<Aes192>(way, secret, nonce, msg),
            (Provider::AesCbc, _) => chained::<Aes256>(way, secret, nonce, msg),
            (Provider::Secretbox, _) => aead::<XSalsa20Poly1305>(way, secret, nonce, msg.into()),
        }
    }
}

fn aead<C: Aead + KeyInit>(way: Way, secret: &[u8], nonce: &[u8], payload: Payload) -> Option<Vec<u8>> {
    let (cipher, nonce) = (C::new_from_slice(secret).ok()?, Nonce::<C>::from_exact_iter(nonce.iter().copied())?);
    match way {
        Way::Seal => cipher.encrypt(&nonce, payload).ok(),
        Way::Open => cipher.decrypt(&nonce, payload).ok(),
    }
}

fn chained<C>(way: Way, secret: &[u8], start: &[u8], message: &[u8]) -> Option<Vec<u8>>
where
    C: BlockCipher + BlockEncryptMut + BlockDecryptMut + KeyInit,
{
    match way {
        Way::Seal => {
            Some(cbc::Encryptor::<C>::new_from_slices(secret, start).ok()?.encrypt_padded_vec_mut::<Pkcs7>(message))
        }
        Way::Open => {
            cbc::Decryptor::<C>::new_from_slices(secret, start).ok()?.decrypt_padded_vec_mut::<Pkcs7>(message).ok()
        }
    }
}

/// Such as `the aesgcm key "old"`. `None` for a value that is not encrypted.
pub(super) fn named_by(stored: &[u8]) -> Option<String> {
    let head = stored.strip_prefix(MARK.as_bytes())?;
    let head = String::from_utf8_lossy(&head[..head.len().min(300)]);
    let mut parts = head.split(':');
    Some(format!("the {} key {:?}", parts.next().unwrap_or_default(), parts.nth(1).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;

    use super::*;

    const KINDS: [(Provider, usize); 7] = [
        (Provider::AesGcm, 16),
        (Provider::AesGcm, 24),
        (Provider::AesGcm, 32),
        (Provider::AesCbc, 16),
        (Provider::AesCbc, 24),
        (Provider::AesCbc, 32),
        (Provider::Secretbox, 32),
    ];

    fn key((provider, length): (Provider, usize)) -> Key {
        Key::new(provider, "one", vec![b'k'; length]).unwrap()
    }

    /// Each value is what kube-apiserver 1.34 stored for an empty object.
    #[test]
    fn values_that_kubernetes_stored_open() {
        for (kind, resource, stored) in [
            (
                KINDS[1],
                "configmaps",
                "azhzOmVuYzphZXNnY206djE6b25lOuq5+xybqwN0aHFECprTVF88iXEYeKrp/Rvlq5VY4ICy9TScHiYbqz7QrZzlWHZPmJP0\
                 1dI65QGBsGZs65Xb9DqU8NNMEZEZ2a4udWdw4AwAMqHkTM5uykwSUmnHlHspS1l5/gvSgvG4NrUqjCRf11BZ+yfbTN5CpplSpVNv",
            ),
            (
                KINDS[5],
                "limitranges",
                "azhzOmVuYzphZXNjYmM6djE6b25lOq5lPcVQO52JokLU3YyB20lbZOciUfwHy1LdfXz6v14YMXhKoknmBxz9bCD+2cqDwyt4\
                 kwcf1Nn7YLAWBJj+l0Nrgpgi96CZItDyVGnlLZAEKdXQ5daUSGaCFfC9zfymhB4RMV4bKXO8ehIe3kkkkKF0Ei5mBx7fKJM+\
                 ouf+agqy",
            ),
            (
                KINDS[6],
                "resourcequotas",
                "azhzOmVuYzpzZWNyZXRib3g6djE6b25lOk6/ecaW3KTJPeVFcoTis2mXgn+TUKdRsWo5rNN2ybSXCse1+k3ieLFMF1N5Ns0D\
                 Raxx8Fp6obgcTAEq1osLYqqu0+hZV79vueU5GbEc1fgFGfXi4m289go24517vLZ4wl5tzoLUl7KxumwmRzd6XSh1xByAzhnz\
                 pBpRRJVjCPQr/j0cnQadq6NZgmoyN71Si8I=",
            ),
        ] {
            let plain = key(kind).open(&format!("/registry/{resource}/default/a"), &STANDARD.decode(stored).unwrap());
            assert!(plain.unwrap().starts_with(b"k8s\0"), "{resource}");
        }
    }

    #[test]
    fn aesgcm_ties_a_value_to_its_place() {
        let stored = key(KINDS[2]).seal("/a", b"text").unwrap();
        assert_eq!(key(KINDS[2]).open("/b", &stored), None);
        assert_eq!(named_by(&stored).unwrap(), r#"the aesgcm key "one""#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_sealed_opens_and_no_part_of_it_does(
            kind in proptest::sample::select(&KINDS[..]),
            plain in proptest::collection::vec(any::<u8>(), 0..80),
            cut in any::<proptest::sample::Index>(),
        ) {
            let key = key(kind);
            let stored = key.seal("/a", &plain).unwrap();
            prop_assert_ne!(&stored, &key.seal("/a", &plain).unwrap());
            prop_assert_eq!(key.open("/a", &stored), Some(plain.clone()));
            prop_assert_ne!(key.open("/a", &stored[..cut.index(stored.len())]), Some(plain));
        }
    }
}
