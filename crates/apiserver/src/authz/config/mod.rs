//! Which authorizers there are, from flags or from a file.

mod file;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Verdict;
use super::chain::Authorizer;
use super::webhook::{self, Conditions, Version, Webhook};
use crate::config_file::{ConfigError, ConfigFile};
use crate::outbound::Remote;
use crate::reloaded::Reloaded;

const MODE: &str = "--authorization-mode";
const WEBHOOK_FILE: &str = "--authorization-webhook-config-file";

type Chain = Vec<Authorizer>;

/// The authorizers that are asked about each request, in order. By default: Node, then RBAC.
#[derive(Clone)]
pub struct Authorization(Source);

#[derive(Clone)]
enum Source {
    Flags(Arc<Chain>),
    File(Arc<Reloaded<Chain>>),
}

/// The settings of the mode `Webhook`.
#[derive(Clone, Debug)]
pub struct AuthorizationWebhook {
    /// Where it is, in the format of a kubeconfig.
    pub config_file: PathBuf,
    /// Of the reviews that it gets: `v1` or `v1beta1`.
    pub version: String,
    /// How long an allowance is remembered. It may be zero.
    pub authorized_ttl: Duration,
    /// The same for any other answer.
    pub unauthorized_ttl: Duration,
}

impl AuthorizationWebhook {
    fn connect(&self) -> Result<Webhook, ConfigError> {
        let version = Version::named(&self.version);
        Ok(Webhook::new(webhook::Settings {
            name: "default".into(),
            version: version.map_err(|why| ConfigError::of_flag("--authorization-webhook-version", why))?,
            remote: Remote::from_kubeconfig(&ConfigFile::new(WEBHOOK_FILE, &self.config_file))?,
            timeout: webhook::LONGEST_TIMEOUT,
            ttls: webhook::Ttls { authorized: self.authorized_ttl, unauthorized: self.unauthorized_ttl },
            on_failure: Verdict::NoOpinion,
            conditions: Conditions::default(),
        }))
    }
}

impl Default for Authorization {
    fn default() -> Self {
        Self(Source::Flags(vec![Authorizer::Node, Authorizer::Rbac].into()))
    }
}

impl Authorization {
    /// From the names that `--authorization-mode` takes. `webhook` must be given just if `Webhook` is among them.
    pub fn from_modes(modes: &[impl AsRef<str>], webhook: Option<&AuthorizationWebhook>) -> Result<Self, ConfigError> {
        let refuse = |why: String| ConfigError::of_flag(MODE, why);
        let mut chain = Chain::new();
        for mode in modes.iter().map(|mode| mode.as_ref().trim()) {
            if has(&chain, mode) {
                return Err(refuse(format!("{mode} is in it twice")));
            }
            chain.push(match (mode, webhook) {
                ("Webhook", Some(webhook)) => Authorizer::Webhook(webhook.connect()?.into()),
                ("Webhook", None) => return Err(refuse(format!("Webhook needs {WEBHOOK_FILE}"))),
                _ => built_in(mode).map_err(refuse)?,
            });
        }
        if webhook.is_some() && !has(&chain, "Webhook") {
            return Err(ConfigError::of_flag(WEBHOOK_FILE, format_args!("Webhook is not in {MODE}")));
        }
        Ok(Self(Source::Flags(chain.into())))
    }

    /// From an `AuthorizationConfiguration`, whose changes count within a second.
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        let reloaded = Reloaded::new(ConfigFile::new("--authorization-config", path), file::load)?;
        Ok(Self(Source::File(reloaded.into())))
    }

    pub(super) fn chain(&self) -> Arc<Chain> {
        match &self.0 {
            Source::Flags(chain) => chain.clone(),
            Source::File(reloaded) => reloaded.get(),
        }
    }
}

impl fmt::Debug for Authorization {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.chain().iter().map(Authorizer::kind)).finish()
    }
}

fn has(chain: &[Authorizer], kind: &str) -> bool {
    chain.iter().any(|authorizer| authorizer.kind() == kind)
}

/// One of the authorizers that have no settings.
fn built_in(kind: &str) -> Result<Authorizer, String> {
    let all = [Authorizer::Node, Authorizer::Rbac, Authorizer::AlwaysAllow, Authorizer::AlwaysDeny];
    all.into_iter().find(|authorizer| authorizer.kind() == kind).ok_or_else(|| match kind {
        "ABAC" => "ABAC is not built; write its policies as RBAC roles".into(),
        _ => format!("{kind:?} is not one of Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_that_make_no_sense_are_refused_by_name() {
        let webhook = AuthorizationWebhook {
            config_file: "absent.yaml".into(),
            version: "v1".into(),
            authorized_ttl: Duration::ZERO,
            unauthorized_ttl: Duration::ZERO,
        };
        let newer = AuthorizationWebhook { version: "v2".into(), ..webhook.clone() };
        for (modes, webhook, expected) in [
            ("RBAC,ABAC", None, "ABAC is not built"),
            ("rbac", None, r#""rbac" is not one of"#),
            ("", None, r#""" is not one of"#),
            ("RBAC,Node,RBAC", None, "RBAC is in it twice"),
            ("Webhook", None, "needs --authorization-webhook-config-file"),
            ("RBAC", Some(&webhook), "Webhook is not in --authorization-mode"),
            ("Webhook", Some(&webhook), "absent.yaml"),
            ("Webhook", Some(&newer), "--authorization-webhook-version"),
        ] {
            let message =
                Authorization::from_modes(&Vec::from_iter(modes.split(',')), webhook).unwrap_err().to_string();
            assert!(message.contains(expected), "{modes}: {message}");
        }
    }
}
