//! A collection's objects in groups, such as the pods of each node, with some facts about each object.
//!
//! Nothing is built before the first question, and each question first catches up with the store. An object is
//! decoded only when a question reaches it, and then once for each version.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::OnceLock;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use setpoint_store::{Collection, Object, Revision};

pub(super) struct Groups<Fact> {
    pub(super) collection: Collection,
    group_of: fn(&Object) -> Option<String>,
    facts_of: fn(&Object) -> Vec<Fact>,
    index: RwLock<Index<Fact>>,
}

struct Index<Fact> {
    /// The revision that it shows. `None` before the first question.
    seen: Option<Revision>,
    groups: HashMap<String, Members<Fact>>,
}

/// By key. They hold no objects, which would keep old versions alive while nobody asks.
type Members<Fact> = BTreeMap<Box<str>, OnceLock<Box<[Fact]>>>;

impl<Fact: Ord> Groups<Fact> {
    pub(super) fn new(
        collection: Collection,
        group_of: fn(&Object) -> Option<String>,
        facts_of: fn(&Object) -> Vec<Fact>,
    ) -> Self {
        Self { collection, group_of, facts_of, index: RwLock::new(Index { seen: None, groups: HashMap::new() }) }
    }

    /// Whether `test` passes for a fact about a member of `group`, in one namespace or in any. It is also given the
    /// member's namespace.
    pub(super) fn any(&self, group: &str, within: Option<&str>, test: impl Fn(&str, &Fact) -> bool) -> bool {
        let (index, prefix) = (self.current(), within.map(|namespace| format!("{namespace}/")).unwrap_or_default());
        let Some(members) = index.groups.get(group) else { return false };
        let onward = members.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        onward.take_while(|(key, _)| key.starts_with(&prefix)).any(|(key, facts)| {
            let (namespace, name) = key.split_once('/').unwrap_or(("", key));
            facts.get_or_init(|| self.read(group, namespace, name)).iter().any(|fact| test(namespace, fact))
        })
    }

    fn read(&self, group: &str, namespace: &str, name: &str) -> Box<[Fact]> {
        // Since the index caught up, an object of another group may have taken the name.
        let member = self.collection.get(namespace, name).filter(|it| (self.group_of)(it).as_deref() == Some(group));
        let mut facts = member.map(|member| (self.facts_of)(&member)).unwrap_or_default();
        facts.sort_unstable();
        facts.dedup();
        facts.into()
    }

    fn current(&self) -> RwLockReadGuard<'_, Index<Fact>> {
        let index = self.index.read();
        if index.seen.is_some_and(|seen| self.collection.changed_at() <= seen) {
            return index;
        }
        drop(index);
        let mut index = self.index.write();
        if let Some(difference) = index.seen.and_then(|seen| self.collection.changes_since(seen).ok()) {
            for change in &difference.changes {
                change.before.iter().for_each(|object| self.remove(&mut index, object));
                change.after.iter().for_each(|object| self.add(&mut index, object));
            }
            index.seen = Some(difference.revision);
        } else {
            let snapshot = self.collection.snapshot();
            *index = Index { seen: Some(snapshot.revision()), groups: HashMap::new() };
            snapshot.iter().for_each(|object| self.add(&mut index, &object));
        }
        RwLockWriteGuard::downgrade(index)
    }

    fn add(&self, index: &mut Index<Fact>, object: &Object) {
        if let Some(group) = (self.group_of)(object) {
            index.groups.entry(group).or_default().insert(object.key().into(), OnceLock::new());
        }
    }

    fn remove(&self, index: &mut Index<Fact>, object: &Object) {
        if let Some(group) = (self.group_of)(object)
            && let Some(members) = index.groups.get_mut(&group)
        {
            members.remove(object.key());
            if members.is_empty() {
                index.groups.remove(&group);
            }
        }
    }
}
