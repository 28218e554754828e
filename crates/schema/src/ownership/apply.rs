//! Server-side apply.

use serde_json::Value;
use setpoint_api::Object;
use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;
use setpoint_api::reflect::View;

use super::config::{check, named_fields};
use super::ledger::{self, APPLY};
use super::merge::{Claims, merge, prune};
use super::set::FieldSet;
use super::writer::{give_up, other_versions, take_entry};
use super::{Conflicts, Error, Writer, last_applied, scope, tree};

/// Owns all that an object had when ownership began to be tracked.
const FIRST_OWNER: &str = "before-first-apply";

/// One request to apply.
#[derive(Clone, Copy)]
pub struct Apply<'a> {
    /// The fields that the manager wants.
    pub config: &'a Value,
    /// Whether it takes those that others own, instead of failing.
    pub force: bool,
    /// The object as it is, or `None` to create it.
    pub live: Option<&'a dyn Object>,
    /// An object of the same kind with nothing set.
    pub blank: &'a dyn Object,
}

impl Writer<'_> {
    /// Gives the object with the configuration applied, but without defaults and `managedFields`. After an error,
    /// discard `entries`.
    pub fn apply(&self, request: Apply, entries: &mut Vec<Entry>) -> Result<Value, Error> {
        let Apply { config, force, live, blank } = request;
        check(config, self.guide()).map_err(|misfit| Error::Unfit(misfit.to_string()))?;
        if let Some(live) = live.filter(|_| entries.is_empty()) {
            Self { manager: FIRST_OWNER, ..*self }.record(blank.view(), live.view(), entries)?;
        }
        let live = tree::without_managed_fields(live.unwrap_or(blank));
        let mut wanted = named_fields(config, self.guide())?;
        self.reset_fields.iter().for_each(|path| scope::exclude(&mut wanted, path));
        let mut own = self.entry(APPLY);
        let former = take_entry(entries, &own);

        let mut new = live.clone();
        merge(&mut new, config, self.guide())?;
        let mut recorded = wanted.clone();
        scope::strip_identity(&mut recorded);
        own.fields_v1 = ledger::spelled(&recorded);
        // Mostly a manager applies the same fields as last time.
        let is_repeat = |it: &&Entry| it.api_version == own.api_version && it.fields_v1 == own.fields_v1;
        if let Some(former) = former.as_ref().filter(|former| !is_repeat(former)) {
            new = self.without_abandoned(new, former, wanted, entries)?;
        }

        self.take_over(&live, &new, force, entries)?;
        own.time =
            if tree::same(View::Any(&live), View::Any(&new)) { former.and_then(|it| it.time) } else { Some(self.now) };
        entries.push(own);
        ledger::drop_empty(entries);
        ledger::sort(entries);
        if self.manager == last_applied::KUBECTL {
            last_applied::refresh(&mut new, config);
        }
        Ok(new)
    }

    /// Takes what changes from the other managers, if it may.
    fn take_over(&self, live: &Value, new: &Value, force: bool, entries: &mut Vec<Entry>) -> Result<(), Error> {
        let (old, new, mut contested) = (View::Any(live), View::Any(new), Vec::new());
        self.affect(old, new, &self.changes(old, new, self.guide())?, entries, &mut |entry, changes| {
            if !force && changes.written.may_meet(ledger::text(entry)) {
                let fields = ledger::fields(entry).intersection(&changes.written).into_owned();
                contested.extend((!fields.is_empty()).then(|| (entry.clone(), fields)));
            }
            give_up(entry, changes);
        })?;
        if self.manager == last_applied::KUBECTL && !contested.is_empty() {
            let own = last_applied::fields(live, self.api_version, self.guide()).unwrap_or_default();
            contested.iter_mut().for_each(|(_, fields)| _ = fields.subtract(&own));
            contested.retain(|(_, fields)| !fields.is_empty());
        }
        if contested.is_empty() { Ok(()) } else { Err(Error::Conflicts(Conflicts::new(contested))) }
    }

    /// `merged` without what the applier's `former` entry had and nobody has now. That is judged in the entry's version.
    fn without_abandoned(
        &self,
        merged: Value,
        former: &Entry,
        wanted: FieldSet,
        others: &[Entry],
    ) -> Result<Value, Error> {
        let home = former.api_version.as_str();
        let Some(guide) = self.guide_in(home) else { return Ok(merged) };
        let owned_in = |version: &str| {
            let theirs = others.iter().filter(|entry| entry.api_version == version).map(ledger::fields);
            FieldSet::union(theirs.chain((version == self.api_version).then(|| wanted.clone())))
        };
        let moved =
            |object, from: &str, to: &str| if from == to { Ok(object) } else { self.versions.convert(object, to) };
        let without = |mut object, former: &FieldSet, present: &FieldSet, guide| {
            prune(&mut object, Claims { former, present, is_abandoned: false }, guide).map(|()| object)
        };
        let mut elsewhere = other_versions(others, home);
        elsewhere.extend((self.api_version != home).then(|| self.api_version.to_owned()));
        let (merged, former, mut present) =
            (moved(merged, self.api_version, home)?, ledger::fields(former), owned_in(home));

        // What managers own in other versions has other names, so see there what is left, and bring that back.
        for (version, their_guide) in elsewhere.iter().filter_map(|it| Some((it, self.guide_in(it)?))) {
            let pruned = without(merged.clone(), &former, &present, guide)?;
            if pruned == merged {
                break;
            }
            let (whole, pruned) = (moved(merged.clone(), home, version)?, moved(pruned, home, version)?);
            let kept = FieldSet::union([named_fields(&pruned, their_guide)?, owned_in(version)]);
            let restored = without(whole.clone(), &named_fields(&whole, their_guide)?, &kept, their_guide)?;
            present = FieldSet::union([present, named_fields(&moved(restored, version, home)?, guide)?.into_owned()]);
        }
        moved(without(merged, &former, &present, guide)?, home, self.api_version)
    }
}
