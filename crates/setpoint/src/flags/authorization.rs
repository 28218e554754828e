//! The flags that choose the authorizers.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use setpoint_apiserver::{Authorization, AuthorizationWebhook, ConfigError};

use super::values;

const WEBHOOK_FILE: &str = "authorization_webhook_config_file";

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Authorization")]
#[group(skip)]
pub(super) struct Authorizers {
    /// Who decides what a caller may do, in order: Node, RBAC, Webhook, AlwaysAllow or AlwaysDeny
    #[arg(long, value_name = "MODES", value_delimiter = ',', default_value = "Node,RBAC")]
    authorization_mode: Vec<String>,
    /// The same as an AuthorizationConfiguration, which can have several webhooks, and is reloaded when it changes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["authorization_mode", WEBHOOK_FILE])]
    authorization_config: Option<PathBuf>,
    /// The kubeconfig of the server that the mode Webhook asks
    #[arg(long, value_name = "FILE")]
    authorization_webhook_config_file: Option<PathBuf>,
    /// The version of the SubjectAccessReviews that it gets: v1 or v1beta1
    #[arg(long, value_name = "VERSION", default_value = "v1beta1", conflicts_with = "authorization_config")]
    authorization_webhook_version: String,
    /// How long its allowances are remembered
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "5m")]
    #[arg(conflicts_with = "authorization_config")]
    authorization_webhook_cache_authorized_ttl: Duration,
    /// How long its other answers are remembered
    #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, default_value = "30s")]
    #[arg(conflicts_with = "authorization_config")]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

impl Authorizers {
    pub(super) fn config(&self) -> Result<Authorization, ConfigError> {
        if let Some(path) = &self.authorization_config {
            return Authorization::from_file(path);
        }
        let webhook = self.authorization_webhook_config_file.clone().map(|config_file| AuthorizationWebhook {
            config_file,
            version: self.authorization_webhook_version.clone(),
            authorized_ttl: self.authorization_webhook_cache_authorized_ttl,
            unauthorized_ttl: self.authorization_webhook_cache_unauthorized_ttl,
        });
        Authorization::from_modes(&self.authorization_mode, webhook.as_ref())
    }

    /// Whether anybody who gets in may do anything.
    pub(super) fn allow_all(&self) -> bool {
        self.has("AlwaysAllow")
    }

    /// Whether nodes have the rights that they need without a binding.
    pub(super) fn serve_nodes(&self) -> bool {
        self.has("Node") || self.allow_all()
    }

    pub(super) fn make_serve_nodes(&mut self) {
        if !self.serve_nodes() {
            self.authorization_mode.insert(0, "Node".into());
        }
    }

    fn has(&self, mode: &str) -> bool {
        self.authorization_mode.iter().any(|given| given.trim() == mode)
    }
}
