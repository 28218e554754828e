//! Admission webhooks: the mutating ones in turn, and the validating ones side by side.
//!
//! A write first brings the compiled webhooks up to date, so a configuration counts from the moment it is
//! acknowledged, and no task has to watch for it.

mod hook;
mod mutating;
mod patch;
mod roster;
mod validating;

use std::sync::Arc;

pub(super) use mutating::{Rounds, mutate};
pub(super) use patch::Draft;
use serde::Deserialize;
use setpoint_api::Kind;
use setpoint_api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
pub(super) use validating::validate;

use self::hook::Hook;
use self::roster::Roster;
use super::config::{Section, Sections};
use super::{Plugin, Request};
use crate::config_file::ConfigError;
use crate::error::ApiError;
use crate::outbound::Keyring;
use crate::registry::Registry;

/// In the order of their configurations' names, and then as they are listed.
type Hooks = Arc<[Arc<Hook>]>;

/// The stored webhooks.
pub(crate) struct Webhooks {
    mutating: Roster,
    validating: Roster,
}

/// The credentials with which webhooks are called.
#[derive(Clone, Debug, Default)]
pub(super) struct Keyrings {
    mutating: Keyring,
    validating: Keyring,
}

impl Webhooks {
    pub(crate) fn new(registry: &Registry, admission: &super::Admission) -> Self {
        let Keyrings { mutating, validating } = admission.keyrings.clone();
        Self {
            mutating: Roster::new(registry.of::<MutatingWebhookConfiguration>().collection().clone(), mutating),
            validating: Roster::new(registry.of::<ValidatingWebhookConfiguration>().collection().clone(), validating),
        }
    }
}

/// `None` if there are none, or if the write is not shown to any.
fn hooks_for(request: &Request, roster: &Roster) -> Result<Option<Hooks>, ApiError> {
    // Else a broken webhook could stand in the way of its own repair, or of the server's start.
    let is_exempt =
        || request.place.resource.group == MutatingWebhookConfiguration::RESOURCE.group || request.user.is_server();
    if roster.is_empty() || is_exempt() { Ok(None) } else { roster.current().map(Some) }
}

impl Keyrings {
    pub(super) fn read(sections: &mut Sections) -> Result<Self, ConfigError> {
        let mut read = |plugin| sections.take(plugin).as_ref().map_or_else(|| Ok(Keyring::default()), read_keyring);
        Ok(Self {
            mutating: read(Plugin::MutatingAdmissionWebhook)?,
            validating: read(Plugin::ValidatingAdmissionWebhook)?,
        })
    }
}

fn read_keyring(section: &Section) -> Result<Keyring, ConfigError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Settings {
        #[serde(default)]
        kube_config_file: String,
    }

    let settings: Settings = match section.document["kind"] == "WebhookAdmission" {
        true => section.object("WebhookAdmission", &["apiserver.config.k8s.io/v1alpha1"])?,
        false => section.object("WebhookAdmissionConfiguration", &["apiserver.config.k8s.io/v1"])?,
    };
    match settings.kube_config_file.as_str() {
        "" => Ok(Keyring::default()),
        path => Keyring::from_kubeconfig(&section.file.beside(path)),
    }
}
