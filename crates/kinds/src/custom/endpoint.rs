//! The URLs of a custom kind.

use std::borrow::Cow;

use setpoint_api::meta::v1::{TableColumnDefinition, TableRow};
use setpoint_api::{Object, Time, Untyped};
use setpoint_schema::Schema;

use crate::columns::{Column, age};
use crate::{Claim, Context, Endpoint, Findings, Habits, Refusal, Stored, metadata};

pub(super) struct Custom(pub std::sync::Arc<super::Definition>, pub String, pub std::sync::OnceLock<Schema>);

impl Stored for Custom {
    fn habits(&self) -> Habits {
        Habits { update_needs_version: true, ..Habits::USUAL }
    }

    fn blank(&self) -> Box<dyn Object> {
        Box::<Untyped>::default()
    }

    fn field_position(&self, _: &str) -> Option<usize> {
        None
    }

    fn field_values<'a>(&self, _: &'a dyn Object) -> Vec<Cow<'a, str>> {
        Vec::new()
    }

    fn claims(&self, _: &dyn Object) -> Vec<Claim> {
        Vec::new()
    }

    fn grace_period(&self, _: &dyn Object, _: Option<i64>) -> Option<i64> {
        None
    }

    fn is_held(&self, _: &dyn Object) -> bool {
        false
    }

    fn mark_deleted(&self, _: &mut dyn Object) {}
}

impl Endpoint for Custom {
    fn stored(&self) -> &dyn Stored {
        self
    }

    fn shows_stored(&self) -> bool {
        true
    }

    fn blank(&self) -> Box<dyn Object> {
        Stored::blank(self)
    }

    fn show(&self, stored: Box<dyn Object>) -> Box<dyn Object> {
        stored
    }

    fn schema(&self) -> &Schema {
        self.2.get_or_init(|| {
            let definition: setpoint_api::apiextensions::v1::CustomResourceDefinition =
                setpoint_api::json::from_slice(&self.0.json).unwrap_or_default();
            let version = definition.spec.versions().iter().find(|version| version.name == self.1);
            let source = version.and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_deref());
            source.map(Schema::of_custom_resource).unwrap_or_default()
        })
    }

    fn apply_defaults(&self, _: &mut dyn Object) {}

    fn accept(
        &self,
        mut sent: Box<dyn Object>,
        old: Option<&dyn Object>,
        context: &Context,
    ) -> Result<Box<dyn Object>, Refusal> {
        match old {
            None => metadata::prepare_create(sent.metadata_mut(), context.now),
            Some(old) => metadata::prepare_update(sent.metadata_mut(), old.metadata()),
        }
        Ok(sent)
    }

    fn validate(&self, new: &dyn Object, _: Option<&dyn Object>, _: &Context) -> Findings {
        let (meta, rule) = (new.metadata(), setpoint_api::names::dns_subdomain);
        Findings::collect(|problems| {
            metadata::validate(meta, rule, !meta.namespace.is_empty(), &problems.at("metadata"))
        })
    }

    fn columns(&self) -> Vec<TableColumnDefinition> {
        vec![Column::NAME.definition(), Column::AGE.definition()]
    }

    fn row(&self, stored: &dyn Object, now: Time) -> TableRow {
        TableRow {
            cells: Some(vec![stored.metadata().name.as_str().into(), age(stored.metadata(), now)]),
            ..Default::default()
        }
    }

    fn field_position(&self, field: &str) -> Option<usize> {
        Stored::field_position(self, field)
    }
}
