//! What the `--service-account-*` flags say.

use std::path::{Path, PathBuf};
use std::time::Duration;

use setpoint_api::core::v1::ServiceAccount;

use super::legacy;
use crate::authn::jwt::{PublicKey, SigningKey};
use crate::config_file::ConfigFile;
use crate::{BoxError, ConfigError};

/// How the tokens of ServiceAccounts are issued and verified.
#[derive(Clone, Debug)]
pub struct ServiceAccountTokens {
    /// The issuers whose tokens are accepted. New tokens name the first.
    pub issuers: Vec<String>,
    /// Without one, the server makes a key that lasts as long as it runs.
    pub signer: Option<TokenSigner>,
    /// The keys that verify tokens, besides the signer's.
    pub keys: TokenKeys,
    /// Where the discovery document says that the keys are, if not at the advertised address.
    pub jwks_uri: Option<String>,
    /// Whether a legacy token is good only while its Secret and its account exist.
    pub lookup: bool,
    /// A request for a longer-lived token gets one that lives this long.
    pub max_lifetime: Option<Duration>,
    /// Whether the token that is mounted in a pod by default works for a year, for programs that never read it again.
    pub extend_lifetime: bool,
}

impl Default for ServiceAccountTokens {
    fn default() -> Self {
        Self {
            issuers: vec!["https://kubernetes.default.svc.cluster.local".into()],
            signer: None,
            keys: TokenKeys::default(),
            jwks_uri: None,
            lookup: true,
            max_lifetime: None,
            extend_lifetime: true,
        }
    }
}

/// Public keys that verify tokens.
#[derive(Clone, Debug, Default)]
pub struct TokenKeys(pub(super) Vec<PublicKey>);

impl TokenKeys {
    /// Reads the files that `--service-account-key-file` names: public keys, certificates or private keys.
    pub fn read(paths: &[PathBuf]) -> Result<Self, ConfigError> {
        let mut keys = Vec::new();
        for file in paths.iter().map(|path| ConfigFile::new("--service-account-key-file", path)) {
            keys.extend(PublicKey::all_in_pem(&file.read()?).map_err(|cause| file.error(cause))?);
        }
        Ok(Self(keys))
    }
}

/// A private key that signs tokens. Cheap to clone.
#[derive(Clone, Debug)]
pub struct TokenSigner(pub(super) SigningKey);

impl TokenSigner {
    /// Reads the file that `flag` names, which starts with its dashes.
    pub fn read(flag: &'static str, path: &Path) -> Result<Self, ConfigError> {
        let file = ConfigFile::new(flag, path);
        Self::from_pem(&file.read()?).map_err(|cause| file.error(cause))
    }

    /// From an RSA or ECDSA key in PKCS #1, SEC 1 or PKCS #8 form.
    pub fn from_pem(pem: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(SigningKey::from_pem(pem)?))
    }

    /// A token for `account` that never expires, and is good while the Secret named `secret` holds it.
    pub fn legacy_token(&self, account: &ServiceAccount, secret: &str) -> Result<String, BoxError> {
        self.0.sign(&legacy::Claims::new(&account.metadata, secret))
    }
}
