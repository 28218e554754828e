//! CustomResourceDefinition.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, CustomResourceDefinitionCondition,
};

use crate::columns::Column;
use crate::custom::CLEANUP_FINALIZER;
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

impl Rules for CustomResourceDefinition {
    const HABITS: Habits = Habits { update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::new("Created At", "date", "When it was created.")];

    fn apply_defaults(&mut self) {
        let names = &mut self.spec.names;
        if names.singular.is_empty() {
            names.singular = names.kind.to_lowercase();
        }
        if names.list_kind.is_empty() && !names.kind.is_empty() {
            names.list_kind = format!("{}List", names.kind);
        }
        let none = || Box::new(CustomResourceConversion { strategy: "None".into(), webhook: None });
        self.spec.conversion.get_or_insert_with(none);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        (self.status, self.metadata.generation) = (Default::default(), 1);
        remember_storage_version(self);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        remember_storage_version(self);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        if self.metadata.name != format!("{}.{}", self.spec.names.plural, self.spec.group) {
            problems
                .at("metadata.name")
                .invalid(&self.metadata.name, "must be spec.names.plural, a dot and spec.group");
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.metadata.creation_timestamp.to_string().into()]
    }

    /// Until its first deletion, which leaves a finalizer to do the holding.
    fn is_held(&self) -> bool {
        !self.metadata.is_deleting()
    }

    fn mark_deleted(&mut self) {
        if !self.metadata.has_finalizer(CLEANUP_FINALIZER) {
            self.metadata.finalizers.push(CLEANUP_FINALIZER.into());
        }
        let conditions = self.status.conditions.get_or_insert_default();
        conditions.retain(|condition| condition.type_ != "Terminating");
        conditions.push(CustomResourceDefinitionCondition {
            type_: "Terminating".into(),
            status: "True".into(),
            last_transition_time: self.metadata.deletion_timestamp.unwrap_or_default(),
            reason: "InstanceDeletionPending".into(),
            message: "its objects are about to be deleted".into(),
        });
    }
}

impl StatusRules for CustomResourceDefinition {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, _: &Problems) {}
}

fn remember_storage_version(definition: &mut CustomResourceDefinition) {
    if let Some(version) = definition.spec.versions().iter().find(|version| version.storage)
        && !definition.status.stored_versions().contains(&version.name)
    {
        definition.status.stored_versions.get_or_insert_default().push(version.name.clone());
    }
}
