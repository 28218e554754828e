//! Tokens from OpenID Connect issuers, and the file that configures them and anonymous access.
//!
//! The flags and the file are two ways to write one [`file::Entry`] for each issuer. That compiles to an [`Issuer`]:
//! its [`keys`], and a [`mapping`] from claims to a user.

mod file;
mod flags;
mod issuer;
mod keys;
mod mapping;
mod standard_claims;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use file::{Anonymous, Configuration};
pub use flags::OidcFlags;
use issuer::Issuer;
use setpoint_api::meta::v1::StatusCause;
use setpoint_kinds::Findings;

use super::Authentication;
use super::jwt::{Algorithm, Jwt};
use crate::config_file::ConfigFile;
use crate::reloaded::Reloaded;
use crate::{ConfigError, User};

const VERSIONS: [&str; 3] =
    ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1", "apiserver.config.k8s.io/v1alpha1"];
const MAX_ISSUERS: usize = 64;

/// The OpenID Connect issuers whose tokens are accepted. By default there are none.
#[derive(Clone, Default)]
pub struct Oidc(Option<Source>);

#[derive(Clone)]
enum Source {
    Flags(Arc<Compiled>),
    File(Arc<Reloaded<Compiled>>),
}

struct Compiled {
    issuers: Vec<Issuer>,
    anonymous: Option<Anonymous>,
}

impl Authentication {
    /// The same, with the issuers in the file that `--authentication-config` names, and what it says of anonymous
    /// callers. `anonymous_by_flag` tells that a flag has settled that already.
    pub fn with_config_file(mut self, path: &Path, anonymous_by_flag: bool) -> Result<Self, ConfigError> {
        let (file, own_issuers) =
            (ConfigFile::new("--authentication-config", path), self.service_accounts.issuers.clone());
        let reloaded = Reloaded::new(file.clone(), move |file, before| Compiled::read(file, &own_issuers, before))?;
        if let Some(anonymous) = &reloaded.get().anonymous {
            if anonymous_by_flag {
                return Err(file.error("anonymous: this field cannot be used with --anonymous-auth"));
            }
            self.anonymous = anonymous.enabled;
            self.anonymous_paths = anonymous.conditions.iter().map(|condition| condition.path.clone()).collect();
        }
        Ok(Self { oidc: Oidc(Some(Source::File(reloaded.into()))), ..self })
    }
}

impl Oidc {
    /// `None` unless `token` says that it is from one of the issuers.
    pub(super) async fn user(&self, token: &str) -> Result<Option<User>, String> {
        let Some(source) = &self.0 else { return Ok(None) };
        let Ok(jwt) = Jwt::parse(token) else { return Ok(None) };
        let Some(claimed) = jwt.issuer() else { return Ok(None) };
        let compiled = match source {
            Source::Flags(compiled) => compiled.clone(),
            Source::File(reloaded) => reloaded.get(),
        };
        let Some(issuer) = compiled.issuers.iter().find(|issuer| issuer.is_called(&claimed)) else { return Ok(None) };
        Box::pin(issuer.user(&jwt)).await.map(Some).map_err(|refusal| refusal.to_string())
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Oidc").finish_non_exhaustive()
    }
}

impl Compiled {
    fn read(file: &ConfigFile, own_issuers: &[String], before: Option<&Self>) -> Result<Self, ConfigError> {
        let written = file.object("AuthenticationConfiguration", &VERSIONS)?;
        Self::new(written, &Algorithm::ALL, own_issuers, before).map_err(|causes| {
            let lines = Vec::from_iter(causes.iter().map(|cause| format!("{}: {}", cause.field, cause.message)));
            file.error(lines.join("; "))
        })
    }

    /// Keys that were fetched `before` stay in use, so a reload locks nobody out while an issuer is down.
    fn new(
        written: Configuration,
        algorithms: &[Algorithm],
        own_issuers: &[String],
        before: Option<&Self>,
    ) -> Result<Self, Vec<StatusCause>> {
        let mut issuers = Vec::new();
        let findings = Findings::collect(|root| {
            let list = root.at("jwt");
            if list.at_most(written.jwt.len(), MAX_ISSUERS) {
                written.check(own_issuers, root);
                let known = before.map_or(&[][..], |before| &before.issuers);
                let compile = |(entry, at)| Issuer::compile(entry, algorithms, known, &at);
                issuers = list.each(&written.jwt).map(compile).collect();
            }
            if before.is_some_and(|before| before.anonymous != written.anonymous) {
                root.at("anonymous").forbidden("it can change only when the server starts");
            }
        });
        match issuers.into_iter().collect() {
            Some(issuers) if findings.causes.is_empty() => Ok(Self { issuers, anonymous: written.anonymous }),
            _ => Err(findings.causes),
        }
    }
}

#[cfg(test)]
mod tests;
