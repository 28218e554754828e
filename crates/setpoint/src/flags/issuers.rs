//! The flags for tokens that others have issued: OpenID Connect, and the token webhook.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use setpoint_apiserver::{Authentication, ConfigError, OidcFlags, TokenWebhook};

use super::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Token issuers")]
#[group(skip)]
pub(super) struct Issuers {
    /// An AuthenticationConfiguration: OpenID Connect issuers, reloaded when it changes, and anonymous access
    #[arg(long, value_name = "FILE", conflicts_with = "Oidc")]
    authentication_config: Option<PathBuf>,
    #[command(flatten)]
    oidc: Oidc,
    /// Ask the server in this kubeconfig about tokens that are not accepted otherwise
    #[arg(long, value_name = "FILE")]
    authentication_token_webhook_config_file: Option<PathBuf>,
    /// The version of the TokenReviews that it is sent: v1 or v1beta1
    #[arg(long, value_name = "VERSION", default_value = "v1beta1")]
    authentication_token_webhook_version: String,
    /// How long its answers are remembered; 0 for not at all
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "2m")]
    authentication_token_webhook_cache_ttl: Duration,
}

#[derive(Clone, Debug, Args)]
#[group(requires_all = ["oidc_issuer_url", "oidc_client_id"])]
struct Oidc {
    /// Accept tokens from this OpenID Connect issuer
    #[arg(long, value_name = "URL")]
    oidc_issuer_url: Option<String>,
    /// The audience that its tokens must name
    #[arg(long, value_name = "ID")]
    oidc_client_id: Option<String>,
    /// The PEM authorities that vouch for the issuer's certificate [default: the machine's]
    #[arg(long, value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
    /// The claim that names the user
    #[arg(long, value_name = "CLAIM", default_value = "sub")]
    oidc_username_claim: String,
    /// What to put before user names, or - for nothing [default: ISSUER#, or nothing for the claim email]
    #[arg(long, value_name = "PREFIX")]
    oidc_username_prefix: Option<String>,
    /// The claim that lists the user's groups
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
    /// What to put before groups
    #[arg(long, value_name = "PREFIX")]
    oidc_groups_prefix: Option<String>,
    /// A claim that every token must have; may be repeated
    #[arg(long, value_name = "CLAIM=VALUE", value_parser = required_claim)]
    oidc_required_claim: Vec<(String, String)>,
    /// The signature algorithms to accept
    #[arg(long, value_name = "ALGORITHMS", value_delimiter = ',', default_value = "RS256")]
    oidc_signing_algs: Vec<String>,
}

impl Issuers {
    pub(super) fn add_to(
        &self,
        mut to: Authentication,
        anonymous_auth: Option<bool>,
    ) -> Result<Authentication, ConfigError> {
        if let Some(kubeconfig) = &self.authentication_token_webhook_config_file {
            let (version, ttl) =
                (&self.authentication_token_webhook_version, self.authentication_token_webhook_cache_ttl);
            to.webhook = TokenWebhook::read(kubeconfig, version, ttl)?;
        }
        match (&self.authentication_config, self.oidc.clone().into_flags()) {
            (Some(path), _) => to.with_config_file(path, anonymous_auth.is_some()),
            (None, Some(flags)) => to.with_oidc_flags(flags),
            (None, None) => Ok(to),
        }
    }
}

impl Oidc {
    fn into_flags(self) -> Option<OidcFlags> {
        let (issuer_url, client_id) = self.oidc_issuer_url.zip(self.oidc_client_id)?;
        // Both are empty where a template has left them so.
        (!issuer_url.is_empty() || !client_id.is_empty()).then(|| OidcFlags {
            issuer_url,
            client_id,
            ca_file: self.oidc_ca_file,
            username_claim: self.oidc_username_claim,
            username_prefix: self.oidc_username_prefix.unwrap_or_default(),
            groups_claim: self.oidc_groups_claim.unwrap_or_default(),
            groups_prefix: self.oidc_groups_prefix.unwrap_or_default(),
            required_claims: self.oidc_required_claim.into_iter().collect(),
            signing_algs: self.oidc_signing_algs,
        })
    }
}

fn required_claim(text: &str) -> Result<(String, String), &'static str> {
    let (claim, value) = text.split_once('=').ok_or("it looks like hd=example.com")?;
    Ok((claim.trim().into(), value.trim().into()))
}
