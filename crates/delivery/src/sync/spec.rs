//! What users write in a Sync and a Cluster. The definitions in `install/` describe each field.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::{Selector, json};

use crate::spec::{DriftPolicy, Folder, Named, Span};

/// A canary that is never judged would be none.
const WAVE_PATIENCE: Span = Span(Duration::from_secs(600));

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) source: Source,
    pub(super) interval: Span,
    pub(super) service_account_name: String,
    pub(super) target_namespace: Option<String>,
    #[serde(default)]
    pub(super) prune: bool,
    #[serde(default)]
    pub(super) allow_empty: bool,
    #[serde(default)]
    pub(super) drift: DriftPolicy,
    rollback_after: Option<Span>,
    #[serde(default)]
    pub(super) suspend: bool,
    #[serde(default)]
    pub(super) depends_on: Vec<Named>,
    #[serde(default)]
    pub(super) waves: Vec<Wave>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Source {
    #[serde(flatten)]
    pub(super) folder: Folder,
    pub(super) helm: Option<Helm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Helm {
    pub(super) values_files: Vec<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(super) values: Value,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Wave {
    pub(super) name: String,
    selector: Value,
    pub(super) check: Option<Check>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Check {
    pub(super) url: String,
    pub(super) query: String,
    pub(super) min: Option<f64>,
    pub(super) max: Option<f64>,
    #[serde(rename = "for")]
    pub(super) lasting: Option<Span>,
    pub(super) secret_ref: Option<Named>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClusterSpec {
    pub(super) secret_ref: Named,
}

impl Spec {
    /// How long a commit has to become healthy.
    pub(super) fn patience(&self) -> Option<Span> {
        self.rollback_after.or((!self.waves.is_empty()).then_some(WAVE_PATIENCE))
    }
}

impl Wave {
    pub(super) fn selector(&self) -> Result<Selector, String> {
        let faulty =
            |cause: &dyn std::fmt::Display| format!("the selector of the wave {} is invalid: {cause}", self.name);
        let selector: LabelSelector = json::from_value(self.selector.clone()).map_err(|cause| faulty(&cause))?;
        Selector::try_from(&selector).map_err(|cause| faulty(&cause))
    }
}
