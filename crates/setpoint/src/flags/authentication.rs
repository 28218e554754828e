//! The flags for tokens, and for callers without credentials.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use http::Uri;
use setpoint_apiserver::{ConfigError, ServiceAccountTokens, TokenFile, TokenKeys, TokenSigner};

use super::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Authentication")]
pub(crate) struct Authentication {
    /// Let callers without credentials read health and version [default: true]
    #[arg(long, action = ArgAction::Set)]
    pub(crate) anonymous_auth: Option<bool>,
    /// Accept the tokens in this CSV file, whose lines are: token,user,uid,"group,group"
    #[arg(long, value_name = "FILE")]
    token_auth_file: Option<PathBuf>,
    /// Accept the tokens that Secrets of the type bootstrap.kubernetes.io/token in kube-system describe
    /// [default: true for `up`]
    #[arg(long, action = ArgAction::Set)]
    pub(crate) enable_bootstrap_token_auth: Option<bool>,
    /// A token must be meant for one of these [default: the issuers]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    api_audiences: Vec<String>,
    /// The issuer that new ServiceAccount tokens name; repeat it to accept former issuers too
    #[arg(long, value_name = "URL", value_parser = issuer, default_values_t = ServiceAccountTokens::default().issuers)]
    service_account_issuer: Vec<String>,
    /// Sign ServiceAccount tokens with this PEM key, RSA or ECDSA [default: sa.key in the data folder]
    #[arg(long, value_name = "FILE")]
    service_account_signing_key_file: Option<PathBuf>,
    /// Also accept ServiceAccount tokens from the keys or certificates in this PEM file; may be repeated
    #[arg(long, value_name = "FILE")]
    service_account_key_file: Vec<PathBuf>,
    /// Where others can fetch the keys that verify ServiceAccount tokens [default: this server]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    service_account_jwks_uri: Option<String>,
    /// Accept a Secret's token only while that Secret and its ServiceAccount exist
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    service_account_lookup: bool,
    /// The longest that a requested token lives, at least 1h; 0 sets no limit
    #[arg(long, value_name = "DURATION", value_parser = max_lifetime, default_value = "0")]
    service_account_max_token_expiration: Duration,
    /// Let the token that is mounted in a pod work for a year, for programs that never read it again
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    service_account_extend_token_expiration: bool,
}

impl Authentication {
    pub(super) fn settings(&self) -> Result<setpoint_apiserver::Authentication, ConfigError> {
        Ok(setpoint_apiserver::Authentication {
            anonymous: self.anonymous_auth.unwrap_or(true),
            token_file: self.token_auth_file.as_deref().map(TokenFile::read).transpose()?.unwrap_or_default(),
            bootstrap_tokens: self.enable_bootstrap_token_auth.unwrap_or(false),
            audiences: self.api_audiences.iter().filter(|audience| !audience.is_empty()).cloned().collect(),
            service_accounts: self.service_accounts()?,
            ..Default::default()
        })
    }

    fn service_accounts(&self) -> Result<ServiceAccountTokens, ConfigError> {
        let signing_key = self.service_account_signing_key_file.as_deref();
        Ok(ServiceAccountTokens {
            issuers: self.service_account_issuer.clone(),
            signer: signing_key
                .map(|path| TokenSigner::read("--service-account-signing-key-file", path))
                .transpose()?,
            keys: TokenKeys::read(&self.service_account_key_file)?,
            jwks_uri: self.service_account_jwks_uri.clone(),
            lookup: self.service_account_lookup,
            max_lifetime: Some(self.service_account_max_token_expiration).filter(|longest| !longest.is_zero()),
            extend_lifetime: self.service_account_extend_token_expiration,
        })
    }
}

fn issuer(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("give a name, such as https://kubernetes.default.svc.cluster.local"),
        "kubernetes/serviceaccount" => Err("that name is kept for the tokens in Secrets"),
        _ if text.contains("://") && text.parse::<Uri>().is_err() => Err("it is not a valid URL"),
        _ => Ok(text.into()),
    }
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let is_https = text.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    is_https.then(|| text.into()).ok_or("use a URL that starts with https://")
}

fn max_lifetime(text: &str) -> Result<Duration, &'static str> {
    let longest = values::duration_or_zero(text)?;
    let is_sound = longest.is_zero() || (3600..=1 << 32).contains(&longest.as_secs());
    is_sound.then_some(longest).ok_or("use from 1h to 2^32 seconds, or 0")
}
