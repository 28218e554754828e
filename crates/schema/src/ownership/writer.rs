//! What any write does to the other managers, and what an update does for its own.

use std::collections::BTreeSet;

use serde_json::Value;
use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;
use setpoint_api::reflect::View;
use setpoint_api::{Object, Time};

use super::changes::Changes;
use super::guide::Guide;
use super::ledger::{self, UPDATE};
use super::set::FieldSet;
use super::{Error, Versions, scope, tree};
use crate::Schema;

/// Who writes, where and when.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    /// The name under which its fields are recorded.
    pub manager: &'a str,
    /// Empty at a resource's own URL.
    pub subresource: &'a str,
    /// The version of the objects that it is handed.
    pub api_version: &'a str,
    /// Their schema.
    pub schema: &'a Schema,
    /// What it cannot change, and so does not come to own: paths of field names, joined by dots.
    pub reset_fields: &'a [&'a str],
    /// The versions in which others may have written.
    pub versions: &'a dyn Versions,
    /// The time to record.
    pub now: Time,
}

/// Is shown each manager, with what a write changes in that manager's version.
type Affect<'v> = &'v mut dyn FnMut(&mut Entry, &Changes);

impl<'a> Writer<'a> {
    /// Gives the writer whatever differs between `old` and `new`, and takes it from everyone else.
    ///
    /// Ownership is lost altogether if the objects have a list whose items cannot be told apart.
    pub fn update(&self, old: &dyn Object, new: &dyn Object, entries: &mut Vec<Entry>) -> Result<(), Error> {
        match self.record(old.view(), new.view(), entries) {
            Err(Error::Unfit(_)) => entries.clear(),
            other => other?,
        }
        Ok(())
    }

    pub(super) fn record(&self, old: View, new: View, entries: &mut Vec<Entry>) -> Result<(), Error> {
        let changes = self.changes(old, new, self.guide())?;
        self.affect(old, new, &changes, entries, &mut |entry, changes| give_up(entry, changes))?;
        if !changes.written.is_empty() {
            let mut own = Entry { time: Some(self.now), ..self.entry(UPDATE) };
            own.fields_v1 = match take_entry(entries, &own) {
                Some(earlier) => ledger::spelled(&FieldSet::union([ledger::fields(&earlier), changes.written])),
                None => ledger::spelled(&changes.written),
            };
            entries.push(own);
        }
        ledger::drop_empty(entries);
        ledger::sort(entries);
        ledger::fold_oldest(entries);
        Ok(())
    }

    /// Brings the sets in line with schemas that may have changed since they were written.
    pub fn refit(&self, entries: &mut [Entry]) {
        for entry in entries {
            if let Some(guide) = self.guide_in(&entry.api_version) {
                ledger::edit(entry, |set| ledger::fit_to_schema(set, guide));
            }
        }
    }

    pub(super) fn entry(&self, operation: &str) -> Entry {
        ledger::entry(self.manager, operation, self.api_version, self.subresource)
    }

    pub(super) fn guide(&self) -> Guide<'a> {
        Guide::new(self.schema)
    }

    /// `None` if the kind has no such version.
    pub(super) fn guide_in(&self, api_version: &str) -> Option<Guide<'a>> {
        if api_version == self.api_version {
            Some(self.guide())
        } else {
            self.versions.schema(api_version).map(Guide::new)
        }
    }

    pub(super) fn confine(&self, set: &mut FieldSet) {
        self.reset_fields.iter().for_each(|path| scope::exclude(set, path));
        scope::strip_identity(set);
    }

    pub(super) fn changes<'v>(&self, old: View<'v>, new: View<'v>, guide: Guide<'v>) -> Result<Changes<'v>, Error> {
        let mut changes = Changes::between(old, new, guide)?;
        self.confine(&mut changes.written);
        self.confine(&mut changes.removed);
        Ok(changes)
    }

    /// Drops the managers whose version is gone, and shows the others what the write changes.
    pub(super) fn affect(
        &self,
        old: View,
        new: View,
        changes: &Changes,
        entries: &mut Vec<Entry>,
        affect: Affect,
    ) -> Result<(), Error> {
        entries.retain(|entry| self.guide_in(&entry.api_version).is_some());
        if changes.is_empty() {
            return Ok(());
        }
        let mut affect_in = |version: &str, changes: &Changes, entries: &mut [Entry]| {
            entries.iter_mut().filter(|entry| entry.api_version == version).for_each(|entry| affect(entry, changes));
        };
        affect_in(self.api_version, changes, entries);
        for version in other_versions(entries, self.api_version) {
            let Some(guide) = self.guide_in(&version) else { continue };
            let (old, new) = (self.convert(old, &version)?, self.convert(new, &version)?);
            affect_in(&version, &self.changes(View::Any(&old), View::Any(&new), guide)?, entries);
        }
        Ok(())
    }

    pub(super) fn convert(&self, object: View, api_version: &str) -> Result<Value, Error> {
        self.versions.convert(serde_json::to_value(object).unwrap_or_default(), api_version)
    }
}

pub(super) fn other_versions(entries: &[Entry], than: &str) -> BTreeSet<String> {
    entries.iter().filter(|entry| entry.api_version != than).map(|entry| entry.api_version.clone()).collect()
}

/// Removes and returns the entry of the same manager as `like`.
pub(super) fn take_entry(entries: &mut Vec<Entry>, like: &Entry) -> Option<Entry> {
    let position = entries.iter().position(|entry| ledger::identity(entry) == ledger::identity(like))?;
    Some(entries.remove(position))
}

pub(super) fn give_up(entry: &mut Entry, changes: &Changes) {
    if changes.written.may_meet(ledger::text(entry)) || changes.removed.may_meet(ledger::text(entry)) {
        ledger::edit(entry, |set| set.subtract(&changes.written) | set.subtract(&changes.removed));
    }
}

/// Gives `new` the entries of `old` if their times are all that sets the two apart, so that the write changes nothing.
pub fn ignore_mere_times(new: &mut dyn Object, old: &dyn Object) {
    let (ours, theirs) = (&new.metadata().managed_fields, &old.metadata().managed_fields);
    if ours != theirs && ledger::same_but_for_times(ours, theirs) {
        let ours = std::mem::replace(&mut new.metadata_mut().managed_fields, theirs.clone());
        if !tree::same(old.view(), new.view()) {
            new.metadata_mut().managed_fields = ours;
        }
    }
}
