//! Knowing a party by its key.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};

/// The hash of a public key, written `sha256:HEX` as kubeadm does. It outlasts a renewal of the certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin([u8; 32]);

impl Pin {
    /// `key_info` is a SubjectPublicKeyInfo, as DER.
    pub fn of_key(key_info: &[u8]) -> Self {
        let hash = digest(&SHA256, key_info);
        Self(std::array::from_fn(|at| hash.as_ref()[at]))
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let digits =
                text.trim().strip_prefix("sha256:")?.chars().map(|digit| u8::try_from(digit.to_digit(16)?).ok());
            let digits: [u8; 64] = digits.collect::<Option<Vec<_>>>()?.try_into().ok()?;
            Some(Self(std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1])))
        };
        parse().ok_or("expected sha256: and 64 hexadecimal digits")
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("sha256:")?;
        self.0.iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}
