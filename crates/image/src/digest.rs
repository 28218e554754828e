//! The names that content has by its hash.

use std::fmt::{self, Write};
use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

use crate::error::{Failure, excerpt};

static ALGORITHMS: [(&str, &Algorithm); 2] = [("sha256", &SHA256), ("sha512", &SHA512)];

/// An algorithm's name, a colon and a hash in lower-case hexadecimal. So it is safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl Digest {
    /// The SHA-256 digest of `content`.
    pub(crate) fn of(content: &[u8]) -> Self {
        Hasher { name: "sha256", context: Context::new(&SHA256) }.with(content).finish()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// A hasher of this digest's algorithm.
    pub(crate) fn hasher(&self) -> Hasher {
        let (name, algorithm) = ALGORITHMS.iter().find(|(name, _)| self.0.starts_with(name)).unwrap_or(&ALGORITHMS[0]);
        Hasher { name, context: Context::new(algorithm) }
    }

    /// Fails unless `hasher` was given the content that this digest names.
    pub(crate) fn verify(&self, hasher: Hasher) -> Result<(), Failure> {
        let found = hasher.finish();
        if found == *self {
            return Ok(());
        }
        Err(Failure::Lasting(format!("the content's digest is {found}, but should be {self}")))
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, hash) = text.split_once(':').unwrap_or_default();
        let known =
            ALGORITHMS.iter().any(|(known, algorithm)| *known == name && hash.len() == algorithm.output_len() * 2);
        if known && hash.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Self(text));
        }
        Err(format!("{:?} is not a sha256 or sha512 digest", excerpt(text.as_bytes())))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub(crate) struct Hasher {
    name: &'static str,
    context: Context,
}

impl Hasher {
    pub(crate) fn add(&mut self, content: &[u8]) {
        self.context.update(content);
    }

    pub(crate) fn with(mut self, content: &[u8]) -> Self {
        self.add(content);
        self
    }

    fn finish(self) -> Digest {
        let mut text = format!("{}:", self.name);
        for byte in self.context.finish().as_ref() {
            let _ = write!(text, "{byte:02x}");
        }
        Digest(text)
    }
}

/// Hashes what is read through it.
pub(crate) struct Hashing<R> {
    pub(crate) source: R,
    pub(crate) hasher: Hasher,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.hasher.add(&buffer[..length]);
        Ok(length)
    }
}
