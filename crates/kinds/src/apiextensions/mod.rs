//! CustomResourceDefinition.

mod schema;
mod spec;
mod versions;

use serde_json::Value;
use setpoint_api::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, CustomResourceDefinitionCondition, JSONSchemaProps,
};
use setpoint_api::{RawJson, Time};
use setpoint_schema::custom::value_of;

use crate::columns::Column;
use crate::custom::CLEANUP_FINALIZER;
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

impl Rules for CustomResourceDefinition {
    const BARE_FINALIZERS: bool = true;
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
        let conversion = self.spec.conversion.get_or_insert_with(none);
        conversion.webhook.take_if(|it| it.client_config.is_none() && it.conversion_review_versions().is_empty());
        let client = conversion.webhook.as_mut().and_then(|webhook| webhook.client_config.as_mut());
        if let Some(service) = client.and_then(|client| client.service.as_mut()) {
            service.port.get_or_insert(443);
        }
        let schemas = self.spec.versions_mut().iter_mut().flat_map(|version| &mut version.schema);
        schemas.flat_map(|schema| &mut schema.open_api_v3_schema).for_each(|root| respell_values(root));
        if self.status.stored_versions().is_empty() {
            remember_storage_version(self);
        }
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

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        spec::validate(self, old, problems);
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

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        spec::validate_names(&self.status.accepted_names, &problems.at("status.acceptedNames"));
    }
}

fn remember_storage_version(definition: &mut CustomResourceDefinition) {
    if let Some(version) = definition.spec.versions().iter().find(|version| version.storage)
        && !definition.status.stored_versions().contains(&version.name)
    {
        definition.status.stored_versions.get_or_insert_default().push(version.name.clone());
    }
}

/// Gives each value in a schema one spelling, so that a change in the order of its keys is no new generation.
fn respell_values(node: &mut JSONSchemaProps) {
    for raw in node.default.iter_mut().chain(&mut node.example).chain(&mut node.enum_) {
        if !raw.as_str().starts_with('"')
            && let Some(Ok(respelled)) = value_of(raw).map(|value| RawJson::parse(value.to_string().as_bytes()))
        {
            *raw = respelled;
        }
    }
    let item = node.items.iter_mut().flat_map(|items| items.schema.as_deref_mut());
    let others = node.additional_properties.iter_mut().flat_map(|others| others.schema.as_deref_mut());
    let alternatives = [&mut node.all_of, &mut node.any_of, &mut node.one_of].into_iter().flatten();
    let parts = node.properties.values_mut().chain(item).chain(others);
    parts.chain(alternatives).chain(node.not.as_deref_mut()).for_each(respell_values);
}
