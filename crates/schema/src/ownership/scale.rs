//! Ownership of the number of replicas, which an object shares with its `scale` subresource.

use std::collections::BTreeMap;

use setpoint_api::meta::v1::ManagedFieldsEntry as Entry;

use super::ledger;
use super::set::FieldSet;

const SCALE_VERSION: &str = "autoscaling/v1";

/// Where each version of a kind keeps its number of replicas.
pub struct Replicas<'a> {
    /// The version whose `scale` is written.
    pub api_version: &'a str,
    /// A version's path, such as `.spec.replicas`, if it has one.
    pub path: &'a dyn Fn(&str) -> Option<&'a str>,
}

impl Replicas<'_> {
    /// The path in a Scale, and in every built-in kind.
    pub const USUAL_PATH: &'static str = ".spec.replicas";

    /// The entries that the object's Scale has.
    pub fn of_scale(&self, of_object: &[Entry]) -> Vec<Entry> {
        let owners = of_object.iter().filter(|entry| self.owned_by(entry).is_some());
        ledger::without_repeats(owners.map(|entry| moved(entry, SCALE_VERSION, Self::USUAL_PATH)).collect())
    }

    /// The object's entries, after a write has left its Scale with `of_scale`.
    pub fn of_object(&self, mut of_object: Vec<Entry>, of_scale: &[Entry]) -> Vec<Entry> {
        let usual = field(Self::USUAL_PATH);
        let owners = of_scale.iter().filter(|entry| usual.is_subset(&ledger::fields(entry)));
        let owners = BTreeMap::from_iter(owners.map(|owner| (name(owner), owner)));
        let mut newcomers = owners.clone();
        for entry in &mut of_object {
            let Some(replicas) = self.owned_by(entry) else { continue };
            match owners.get(&name(entry)).copied() {
                Some(owner) => _ = newcomers.remove(&name(owner)),
                None => ledger::edit(entry, |set| set.subtract(&replicas)),
            }
        }
        if let Some(path) = (self.path)(self.api_version) {
            // Kubernetes records no time for them.
            of_object.extend(newcomers.values().map(|it| Entry { time: None, ..moved(it, self.api_version, path) }));
        }
        ledger::drop_empty(&mut of_object);
        ledger::sort(&mut of_object);
        of_object
    }

    fn owned_by(&self, entry: &Entry) -> Option<FieldSet<'_>> {
        let replicas = field((self.path)(&entry.api_version)?);
        (replicas.may_meet(ledger::text(entry)) && replicas.is_subset(&ledger::fields(entry))).then_some(replicas)
    }
}

fn name(entry: &Entry) -> [&str; 3] {
    [&entry.manager, &entry.operation, &entry.subresource]
}

fn field(path: &str) -> FieldSet<'_> {
    FieldSet::of_path(path.trim_start_matches('.').split('.'))
}

fn moved(entry: &Entry, api_version: &str, path: &str) -> Entry {
    let blank = ledger::entry(&entry.manager, &entry.operation, api_version, &entry.subresource);
    Entry { time: entry.time, fields_v1: ledger::spelled(&field(path)), ..blank }
}
