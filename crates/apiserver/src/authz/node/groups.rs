//! A collection's objects in groups, such as the pods of each node, with some facts about each object.
//!
//! Nothing is built before the first question, and each question first catches up with the store. An object is
//! decoded only when a question reaches it, and then once for each version.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::OnceLock;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use setpoint_store::{Collection, Object};

use crate::summary::Summary;

pub(super) struct Groups<Fact> {
    pub(super) collection: Collection,
    group_of: fn(&Object) -> Option<String>,
    facts_of: fn(&Object) -> Vec<Fact>,
    index: RwLock<Summary<Index<Fact>>>,
}

/// By group.
type Index<Fact> = HashMap<String, Members<Fact>>;

/// By key. They hold no objects, which would keep old versions alive while nobody asks.
type Members<Fact> = BTreeMap<Box<str>, OnceLock<Box<[Fact]>>>;

impl<Fact: Ord> Groups<Fact> {
    pub(super) fn new(
        collection: Collection,
        group_of: fn(&Object) -> Option<String>,
        facts_of: fn(&Object) -> Vec<Fact>,
    ) -> Self {
        Self { collection, group_of, facts_of, index: RwLock::default() }
    }

    /// Whether `test` passes for a fact about a member of `group`, in one namespace or in any. It is also given the
    /// member's namespace.
    pub(super) fn any(&self, group: &str, within: Option<&str>, test: impl Fn(&str, &Fact) -> bool) -> bool {
        let (index, prefix) = (self.current(), within.map(|namespace| format!("{namespace}/")).unwrap_or_default());
        let Some(members) = index.value.get(group) else { return false };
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

    fn current(&self) -> RwLockReadGuard<'_, Summary<Index<Fact>>> {
        let index = self.index.read();
        if index.is_current(&self.collection) {
            return index;
        }
        drop(index);
        let mut index = self.index.write();
        index.catch_up(&self.collection, |index, it| self.add(index, it), |index, it| self.remove(index, it));
        RwLockWriteGuard::downgrade(index)
    }

    fn add(&self, index: &mut Index<Fact>, object: &Object) {
        if let Some(group) = (self.group_of)(object) {
            index.entry(group).or_default().insert(object.key().into(), OnceLock::new());
        }
    }

    fn remove(&self, index: &mut Index<Fact>, object: &Object) {
        if let Some(group) = (self.group_of)(object)
            && let Some(members) = index.get_mut(&group)
        {
            members.remove(object.key());
            if members.is_empty() {
                index.remove(&group);
            }
        }
    }
}
