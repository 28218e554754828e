//! The URLs of a custom kind.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use setpoint_api::autoscaling::v1::Scale;
use setpoint_api::json::Stray;
use setpoint_api::meta::v1::{TableColumnDefinition, TableRow};
use setpoint_api::reflect::Struct;
use setpoint_api::{Object, Time, Untyped, reflect};
use setpoint_schema::Schema;

use super::version::{Compiled, Version};
use super::{Part, table};
use crate::endpoint::{typed, typed_mut, unboxed};
use crate::{Claim, Context, Endpoint, Findings, Habits, Refusal, Stored, metadata};

pub(super) struct Custom {
    pub(super) version: Arc<Version>,
    pub(super) part: Part,
}

impl Stored for Version {
    fn habits(&self) -> Habits {
        Habits { update_needs_version: true, ..Habits::USUAL }
    }

    fn blank(&self) -> Box<dyn Object> {
        Box::<Untyped>::default()
    }

    fn field_position(&self, field: &str) -> Option<usize> {
        self.compiled().selectable.iter().position(|path| path.label() == field)
    }

    fn field_values<'a>(&self, object: &'a dyn Object) -> Vec<Cow<'a, str>> {
        self.compiled().selectable.iter().map(|path| path.text(typed(object))).collect()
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

impl Custom {
    fn compiled(&self) -> &Compiled {
        self.version.compiled()
    }

    fn scale_of(&self, stored: &dyn Object) -> Scale {
        self.compiled().scale.as_ref().map(|scale| scale.show(typed(stored))).unwrap_or_default()
    }

    /// Keeps the status apart, if it has its own URL, and counts the generations.
    fn accept_whole(&self, mut new: Untyped, old: Option<&Untyped>) -> Untyped {
        if self.compiled().has_status {
            set_status(&mut new, old.and_then(|old| old.content.get("status")).cloned());
            if old.is_none() {
                // What is stored is read without being defaulted again.
                self.compiled().schema.apply_defaults(&mut new);
            }
        }
        new.metadata.generation = old.map_or(1, |old| old.metadata.generation + i64::from(new.content != old.content));
        new
    }

    fn accept_scale(&self, sent: Scale, old: &Untyped) -> Result<Untyped, Refusal> {
        let mut new = old.clone();
        self.compiled().scale.as_ref().ok_or(Refusal::Missing)?.set_replicas(&mut new, sent.spec.replicas)?;
        // The path may lead to a field that the schema does not have, or make an object that has defaults.
        drop(self.compiled().schema.prune(&mut new));
        self.compiled().schema.apply_defaults(&mut new);
        Ok(self.accept_whole(new, Some(old)))
    }
}

fn accept_status(mut sent: Untyped, old: &Untyped) -> Untyped {
    let mut new = old.clone();
    set_status(&mut new, sent.content.remove("status"));
    new.metadata.managed_fields = sent.metadata.managed_fields;
    new
}

fn set_status(object: &mut Untyped, status: Option<Value>) {
    match status {
        Some(status) => object.content.insert("status".into(), status),
        None => object.content.remove("status"),
    };
}

impl Endpoint for Custom {
    fn stored(&self) -> &dyn Stored {
        &*self.version
    }

    fn shows_stored(&self) -> bool {
        self.part != Part::Scale
    }

    fn blank(&self) -> Box<dyn Object> {
        if self.shows_stored() { self.version.blank() } else { Box::<Scale>::default() }
    }

    fn show(&self, stored: Box<dyn Object>) -> Box<dyn Object> {
        if self.shows_stored() { stored } else { Box::new(self.scale_of(&*stored)) }
    }

    fn check_showable(&self, stored: &dyn Object) -> Result<(), String> {
        let scale = (!self.shows_stored()).then(|| self.compiled().scale.as_ref()).flatten();
        scale.map_or(Ok(()), |scale| scale.require_replicas(typed(stored)))
    }

    fn schema(&self) -> &Schema {
        if self.shows_stored() { &self.compiled().schema } else { Schema::of(Scale::default().facts()) }
    }

    fn prune(&self, sent: &mut dyn Object) -> Result<Vec<Stray>, String> {
        let Some(sent) = sent.downcast_mut() else { return Ok(Vec::new()) };
        self.compiled().schema.prune(sent).map_err(|malformed| malformed.to_string())
    }

    fn apply_defaults(&self, sent: &mut dyn Object) {
        if self.shows_stored() {
            self.compiled().schema.apply_defaults(typed_mut(sent));
        }
    }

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
        reflect::normalize(sent.metadata_mut());
        Ok(Box::new(match (self.part, old.map(typed)) {
            (Part::Whole, old) => self.accept_whole(unboxed(sent), old),
            (Part::Status, Some(old)) => accept_status(unboxed(sent), old),
            (Part::Scale, Some(old)) => self.accept_scale(unboxed(sent), old)?,
            (_, None) => return Err(Refusal::Missing),
        }))
    }

    fn validate(&self, new: &dyn Object, old: Option<&dyn Object>, _: &Context) -> Findings {
        Findings::collect(|root| self.compiled().validate(self.part, typed(new), old.map(typed), root))
    }

    fn columns(&self) -> Vec<TableColumnDefinition> {
        if self.shows_stored() { self.compiled().table.columns() } else { table::SCALE.columns() }
    }

    fn row(&self, stored: &dyn Object, now: Time) -> TableRow {
        let cells = match self.part {
            Part::Scale => table::SCALE.cells(&self.scale_of(stored), now),
            Part::Whole | Part::Status => self.compiled().table.cells(stored, now),
        };
        TableRow { cells: Some(cells), ..TableRow::default() }
    }

    fn field_position(&self, field: &str) -> Option<usize> {
        self.version.field_position(field)
    }
}
