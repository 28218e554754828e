use std::mem;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{ObjectReference, ServiceAccount};

use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const MOUNTABLE_SECRETS: &str = "kubernetes.io/enforce-mountable-secrets";

impl Rules for ServiceAccount {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("Secrets", "How many Secrets it lists."), Column::AGE];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        // The rest of a reference could only point outside the namespace.
        for secret in &mut self.secrets {
            *secret = ObjectReference { name: mem::take(&mut secret.name), ..ObjectReference::default() };
        }
        Ok(())
    }

    fn prepare_update(&mut self, _: &Self, context: &Context) -> Result<(), Refusal> {
        self.prepare_create(context)
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let limits_secrets = |account: &Self| account.metadata.annotations.contains_key(MOUNTABLE_SECRETS);
        if limits_secrets(self) && !old.is_some_and(limits_secrets) {
            let advice = "deprecated; keep Secrets from pods by putting them in another namespace";
            problems.at("metadata.annotations").key(MOUNTABLE_SECRETS).warn(advice);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.secrets.len().into(), age(&self.metadata, now)]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::to_value;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::{create, update};

    #[test]
    fn a_secret_is_listed_by_name_alone() {
        let stored = create::<Whole<ServiceAccount>>(json!({"secrets": [{"name": "s", "namespace": "b"}]})).stored();
        assert_eq!(to_value(&stored)["secrets"], json!([{"name": "s"}]));
    }

    #[test]
    fn the_deprecated_annotation_is_warned_of_once() {
        let written =
            create::<Whole<ServiceAccount>>(json!({"metadata": {"annotations": {MOUNTABLE_SECRETS: "true"}}}));
        assert_eq!(written.findings.warnings.len(), 1);
        assert!(update::<Whole<ServiceAccount>>(&written.stored(), json!({})).findings.warnings.is_empty());
    }
}
