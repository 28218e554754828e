//! One issuer, as the `--oidc-*` flags give it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::file::{ClaimMappings, ClaimOrExpression, ClaimRule, Configuration, Entry, Party};
use super::{Compiled, Oidc, Source};
use crate::ConfigError;
use crate::authn::Authentication;
use crate::authn::jwt::Algorithm;
use crate::config_file::ConfigFile;

/// The flag to blame for each field.
const FLAGS: [(&str, &str); 5] = [
    ("issuer.url", "--oidc-issuer-url"),
    ("issuer.audiences", "--oidc-client-id"),
    ("issuer.certificateAuthority", "--oidc-ca-file"),
    ("claimMappings.username", "--oidc-username-claim"),
    ("claimValidationRules", "--oidc-required-claim"),
];

/// The values of the `--oidc-*` flags, each under its flag's name.
#[derive(Clone, Debug)]
pub struct OidcFlags {
    /// What a token's `iss` must be, and where the issuer's keys are found.
    pub issuer_url: String,
    /// What a token's `aud` must include.
    pub client_id: String,
    /// Who vouches for the issuer's certificate, if not the machine's authorities.
    pub ca_file: Option<PathBuf>,
    /// The claim that names the user.
    pub username_claim: String,
    /// `-` for none. If it is empty, any claim but `email` gets the issuer's URL and `#`.
    pub username_prefix: String,
    /// The claim that lists the user's groups, or empty.
    pub groups_claim: String,
    /// What is put before each group.
    pub groups_prefix: String,
    /// Claims that a token must have, with their values.
    pub required_claims: BTreeMap<String, String>,
    /// The signature algorithms that are accepted.
    pub signing_algs: Vec<String>,
}

impl Authentication {
    /// The same, with the one issuer that `flags` describe.
    pub fn with_oidc_flags(self, flags: OidcFlags) -> Result<Self, ConfigError> {
        let algorithms = flags.algorithms()?;
        let written = Configuration { jwt: vec![flags.into_entry()?], anonymous: None };
        let compiled = Compiled::new(written, &algorithms, &self.service_accounts.issuers, None).map_err(|causes| {
            let first = causes.into_iter().next().unwrap_or_default();
            let flag = FLAGS.iter().find(|(field, _)| first.field.contains(field));
            ConfigError::of_flag(flag.map_or(&first.field, |(_, flag)| flag), first.message)
        })?;
        Ok(Self { oidc: Oidc(Some(Source::Flags(compiled.into()))), ..self })
    }
}

impl OidcFlags {
    fn algorithms(&self) -> Result<Vec<Algorithm>, ConfigError> {
        let mut algorithms = Vec::new();
        for name in &self.signing_algs {
            match name.parse() {
                Ok(algorithm) => algorithms.push(algorithm),
                Err(_) if name == "ES512" && self.signing_algs.len() > 1 => {
                    tracing::warn!("--oidc-signing-algs: ES512 is not supported, so such tokens are refused");
                }
                Err(_) => {
                    let known = Algorithm::ALL.map(Algorithm::name).join(", ");
                    return Err(ConfigError::of_flag("--oidc-signing-algs", format!("{name:?} is not one of {known}")));
                }
            }
        }
        Ok(algorithms)
    }

    fn into_entry(self) -> Result<Entry, ConfigError> {
        let mut certificate_authority = String::new();
        if let Some(file) = self.ca_file.map(|path| ConfigFile::new("--oidc-ca-file", path)) {
            certificate_authority = String::from_utf8_lossy(&file.read()?).into();
            // It would stand for the machine's authorities.
            if certificate_authority.is_empty() {
                return Err(file.error("it is empty"));
            }
        }
        let username_prefix = match self.username_prefix.as_str() {
            "" if self.username_claim != "email" => format!("{}#", self.issuer_url),
            "-" => String::new(),
            _ => self.username_prefix,
        };
        let by_claim = |claim, prefix| ClaimOrExpression { claim, prefix: Some(prefix), expression: String::new() };
        let required = |(claim, required_value)| ClaimRule { claim, required_value, ..ClaimRule::default() };
        let (url, audiences) = (self.issuer_url, vec![self.client_id]);
        Ok(Entry {
            issuer: Party { url, audiences, certificate_authority, ..Party::default() },
            claim_validation_rules: self.required_claims.into_iter().map(required).collect(),
            claim_mappings: ClaimMappings {
                username: by_claim(self.username_claim, username_prefix),
                groups: by_claim(self.groups_claim, self.groups_prefix),
                ..ClaimMappings::default()
            },
            user_validation_rules: Vec::new(),
        })
    }
}
