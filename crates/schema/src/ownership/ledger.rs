//! The entries of `managedFields`.
//!
//! A set stays text until a write can affect it. Every stored one is spelled as [`FieldSet::to_json`] does.

use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;
use setpoint_api::{RawJson, Time};

use super::guide::{Division, Guide};
use super::set::FieldSet;

pub(super) const APPLY: &str = "Apply";
pub(super) const UPDATE: &str = "Update";
const FORMAT: &str = "FieldsV1";

/// Beyond this many entries of updates, the oldest are folded into one for each version.
const MAX_UPDATERS: usize = 10;
const FOLDED: &str = "ancient-changes";

/// An entry that owns nothing yet.
pub(super) fn entry(manager: &str, operation: &str, api_version: &str, subresource: &str) -> Entry {
    Entry {
        manager: manager.into(),
        operation: operation.into(),
        api_version: api_version.into(),
        fields_type: FORMAT.into(),
        subresource: subresource.into(),
        ..Entry::default()
    }
}

/// What makes two entries one manager's. An applier stays the same in every version; an updater does not.
pub(super) fn identity(entry: &Entry) -> [&str; 4] {
    let version = if entry.operation == APPLY { "" } else { &entry.api_version };
    [&entry.manager, &entry.operation, version, &entry.subresource]
}

pub(super) fn text(entry: &Entry) -> &str {
    entry.fields_v1.as_ref().map_or("{}", RawJson::as_str)
}

/// Sets are checked before they are stored, so this one can be read.
pub(super) fn fields(entry: &Entry) -> FieldSet<'_> {
    FieldSet::parse(text(entry)).unwrap_or_default()
}

pub(super) fn spelled(set: &FieldSet) -> Option<RawJson> {
    RawJson::parse(set.to_json().as_bytes()).ok()
}

/// Lets `change` work on an entry's set, and keeps the result if it says that there is one.
pub(super) fn edit(entry: &mut Entry, change: impl FnOnce(&mut FieldSet) -> bool) {
    let mut set = fields(entry);
    if change(&mut set) {
        entry.fields_v1 = spelled(&set);
    }
}

pub(super) fn drop_empty(entries: &mut Vec<Entry>) {
    entries.retain(|entry| text(entry) != "{}");
}

/// The entries that a write starts from: those that the client `sent`, if it sent usable ones, else the `stored`.
/// A single blank entry asks for none.
pub fn starting_entries(sent: Vec<Entry>, stored: &[Entry]) -> Vec<Entry> {
    match sent.as_slice() {
        [only] if *only == Entry::default() => Vec::new(),
        [] => stored.to_vec(),
        unchanged if unchanged == stored => sent,
        _ => checked(sent).unwrap_or_else(|| stored.to_vec()),
    }
}

fn checked(mut entries: Vec<Entry>) -> Option<Vec<Entry>> {
    for entry in &mut entries {
        let is_known = [APPLY, UPDATE].contains(&&*entry.operation) && entry.fields_type == FORMAT;
        if !is_known || entry.api_version.is_empty() {
            return None;
        }
        entry.fields_v1 = Some(spelled(&FieldSet::parse(text(entry)).ok()?)?);
    }
    Some(without_repeats(entries))
}

/// Of one manager's entries, the last counts.
pub(super) fn without_repeats(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.reverse();
    entries.sort_by(|first, second| identity(first).cmp(&identity(second)));
    entries.dedup_by(|repeat, kept| identity(repeat) == identity(kept));
    entries
}

/// Where a schema has made something atomic, whoever owned a part of it comes to own it whole.
pub(super) fn fit_to_schema(set: &mut FieldSet, guide: Guide) -> bool {
    let mut has_changed = false;
    for (step, child) in set.children.iter_mut().filter(|(_, child)| !child.children.is_empty()) {
        let guide = guide.under(step);
        if guide.division() == Division::Whole {
            (*child, has_changed) = (FieldSet::MEMBER, true);
        } else {
            has_changed |= fit_to_schema(child, guide);
        }
    }
    has_changed
}

pub(super) fn sort(entries: &mut [Entry]) {
    fn rank(entry: &Entry) -> (&str, i64, [&str; 3]) {
        (&entry.operation, entry.time.map_or(0, Time::unix), [&entry.manager, &entry.api_version, &entry.subresource])
    }
    entries.sort_by(|first, second| rank(first).cmp(&rank(second)));
}

/// Keeps the number of updaters in bounds. `entries` are sorted, and stay so.
pub(super) fn fold_oldest(entries: &mut Vec<Entry>) {
    let first = entries.partition_point(|entry| entry.operation == APPLY);
    let mut excess = (entries.len() - first).saturating_sub(MAX_UPDATERS);
    if excess == 0 {
        return;
    }
    let is_fold = |entry: &Entry| entry.manager == FOLDED && entry.subresource.is_empty();
    let (earlier_folds, updaters): (Vec<_>, Vec<_>) = entries.drain(first..).partition(is_fold);
    let mut groups = Vec::from_iter(earlier_folds.into_iter().map(|fold| vec![fold]));
    for updater in updaters {
        match groups.iter_mut().find(|group| group[0].api_version == updater.api_version) {
            _ if excess == 0 => entries.push(updater),
            Some(group) => {
                group.push(updater);
                excess -= 1;
            }
            None => groups.push(vec![updater]),
        }
    }
    for mut group in groups {
        match group.as_slice() {
            [_, .., newest] => entries.push(Entry {
                time: newest.time,
                fields_v1: spelled(&FieldSet::union(group.iter().map(fields))),
                ..entry(FOLDED, UPDATE, &newest.api_version, "")
            }),
            _ => entries.append(&mut group),
        }
    }
    sort(entries);
}

/// Whether two lists of entries give everyone the same fields, whatever their times.
pub(super) fn same_but_for_times(ours: &[Entry], theirs: &[Entry]) -> bool {
    fn timeless(entries: &[Entry]) -> Vec<([&str; 4], &str, &str)> {
        let mut all = Vec::from_iter(entries.iter().map(|it| (identity(it), it.api_version.as_str(), text(it))));
        all.sort_unstable();
        all
    }
    ours.len() == theirs.len() && timeless(ours) == timeless(theirs)
}
