//! What users write in a Module. The definition in `install/` describes each field.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::spec::{DriftPolicy, Folder, Named, Span};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) source: Folder,
    pub(super) interval: Span,
    pub(super) service_account_name: String,
    pub(super) image: String,
    #[serde(default)]
    pub(super) resources: Map<String, Value>,
    #[serde(default)]
    pub(super) variables: Map<String, Value>,
    #[serde(default)]
    pub(super) variables_from: Vec<SecretVariable>,
    #[serde(default)]
    pub(super) env_from: Vec<Environment>,
    #[serde(default)]
    pub(super) drift: DriftPolicy,
    #[serde(default)]
    pub(super) require_approval: bool,
    #[serde(default)]
    pub(super) approved_plan: String,
    #[serde(default)]
    pub(super) destroy_on_deletion: bool,
    #[serde(default)]
    pub(super) suspend: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecretVariable {
    pub(super) name: String,
    pub(super) secret_key_ref: SecretKey,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct SecretKey {
    pub(super) name: String,
    pub(super) key: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Environment {
    pub(super) secret_ref: Named,
}

impl Spec {
    /// The Secrets that the Job needs something of.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> {
        let variables = self.variables_from.iter().map(|it| &it.secret_key_ref.name);
        variables.chain(self.env_from.iter().map(|it| &it.secret_ref.name))
    }

    /// The least that the definition accepts, with the fields of `more`.
    #[cfg(test)]
    pub(super) fn example(more: Value) -> Self {
        let mut spec = serde_json::json!({
            "source": {"url": "https://git.example/a"}, "interval": "10m",
            "serviceAccountName": "tofu", "image": "tofu",
        });
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        serde_json::from_value(spec).unwrap()
    }
}
