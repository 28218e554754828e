//! The objects of one cache, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use setpoint_api::core::v1::Pod;
use setpoint_api::{Object, Selector};

use crate::Key;

pub(super) type Shared = Arc<dyn Object>;

#[derive(Default)]
pub(super) struct Objects {
    /// In order, which makes it the index by namespace.
    pub(super) by_key: BTreeMap<Key, Shared>,
    /// One for each [`By`], built on first use, so a cache pays only for what its readers ask.
    indexes: [OnceLock<Index>; 4],
}

/// What objects can be looked up by.
#[derive(Clone, Copy)]
pub(super) enum By {
    Owner,
    Node,
    Label,
    Uid,
}

impl By {
    const ALL: [Self; 4] = [Self::Owner, Self::Node, Self::Label, Self::Uid];

    fn terms(self, object: &dyn Object) -> Vec<String> {
        let metadata = object.metadata();
        match self {
            Self::Owner => metadata.owner_references.iter().map(|owner| owner.uid.clone()).collect(),
            Self::Node => node_of(object).map(str::to_owned).into_iter().collect(),
            Self::Label => metadata.labels.iter().map(|(key, value)| label_term(key, value)).collect(),
            Self::Uid => vec![metadata.uid.clone()],
        }
    }

    fn is_same(self, one: &dyn Object, other: &dyn Object) -> bool {
        match self {
            Self::Owner => one.metadata().owner_references == other.metadata().owner_references,
            Self::Node => node_of(one) == node_of(other),
            Self::Label => one.metadata().labels == other.metadata().labels,
            Self::Uid => one.metadata().uid == other.metadata().uid,
        }
    }
}

fn node_of(object: &dyn Object) -> Option<&str> {
    object.downcast_ref::<Pod>().map(|pod| pod.spec.node_name.as_str())
}

fn label_term(key: &str, value: &str) -> String {
    [key, "=", value].concat()
}

#[derive(Default)]
struct Index(HashMap<String, BTreeSet<Key>>);

impl Index {
    fn add(&mut self, by: By, key: &Key, object: &dyn Object) {
        for term in by.terms(object) {
            self.0.entry(term).or_default().insert(key.clone());
        }
    }

    fn remove(&mut self, by: By, key: &Key, object: &dyn Object) {
        for term in by.terms(object) {
            if self.0.get_mut(&term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(&term);
            }
        }
    }
}

impl Objects {
    /// Stores or removes the object at `key`, and returns the one that was there.
    pub(super) fn set(&mut self, key: Key, after: Option<&Shared>) -> Option<Shared> {
        // The map and the indexes share one copy of the key's text.
        let key = self.by_key.get_key_value(&key).map_or(key, |(held, _)| held.clone());
        let before = match after {
            Some(object) => self.by_key.insert(key.clone(), Arc::clone(object)),
            None => self.by_key.remove(&key),
        };
        for (by, index) in By::ALL.into_iter().zip(&mut self.indexes) {
            let Some(index) = index.get_mut() else { continue };
            if before.as_deref().zip(after).is_some_and(|(before, after)| by.is_same(before, after.as_ref())) {
                continue;
            }
            if let Some(before) = &before {
                index.remove(by, &key, before.as_ref());
            }
            if let Some(after) = after {
                index.add(by, &key, after.as_ref());
            }
        }
        before
    }

    pub(super) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Shared> {
        Span::of(namespace).with(|range| self.by_key.range::<str, _>(range)).map(|(_, object)| object)
    }

    pub(super) fn find(&self, by: By, term: &str) -> impl Iterator<Item = &Shared> {
        self.index(by).0.get(term).into_iter().flatten().filter_map(|key| self.by_key.get(key))
    }

    /// Looks only at the objects that meet the selector's rarest demand for a value, if it makes one.
    pub(super) fn select(&self, namespace: &str, selector: &Selector) -> Vec<&Shared> {
        let matches = |object: &&Shared| selector.matches(&object.metadata().labels);
        let candidates = selector.requirements().iter().filter_map(|requirement| {
            let terms = requirement.allowed_values()?.iter().map(|value| label_term(requirement.key(), value));
            Some(terms.filter_map(|term| self.index(By::Label).0.get(&term)).collect::<Vec<_>>())
        });
        let Some(rarest) = candidates.min_by_key(|sets| sets.iter().map(|keys| keys.len()).sum::<usize>()) else {
            return self.in_namespace(namespace).filter(matches).collect();
        };
        let span = Span::of(namespace);
        let keys = rarest.into_iter().flat_map(|keys| span.with(|range| keys.range::<str, _>(range)));
        keys.filter_map(|key| self.by_key.get(key)).filter(matches).collect()
    }

    fn index(&self, by: By) -> &Index {
        self.indexes[by as usize].get_or_init(|| {
            let mut index = Index::default();
            self.by_key.iter().for_each(|(key, object)| index.add(by, key, object.as_ref()));
            index
        })
    }
}

/// The keys of one namespace: from `namespace/` up to the same with the character after the slash.
struct Span(String, String);

impl Span {
    fn of(namespace: &str) -> Self {
        Self([namespace, "/"].concat(), [namespace, "0"].concat())
    }

    fn with<T>(&self, look: impl FnOnce((Bound<&str>, Bound<&str>)) -> T) -> T {
        look((Bound::Included(&self.0), Bound::Excluded(&self.1)))
    }
}
