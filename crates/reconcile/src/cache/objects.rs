//! The objects of one cache, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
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
    /// Those that readers have added, also built on first use.
    added: Vec<(Terms, OnceLock<Index>)>,
}

pub(super) type Terms = Box<dyn Fn(&dyn Object) -> Vec<String> + Send + Sync>;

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
    fn of(objects: &BTreeMap<Key, Shared>, terms: impl Fn(&dyn Object) -> Vec<String>) -> Self {
        let mut index = Self::default();
        objects.iter().for_each(|(key, object)| index.add(key, terms(object.as_ref())));
        index
    }

    fn add(&mut self, key: &Key, terms: Vec<String>) {
        for term in terms {
            self.0.entry(term).or_default().insert(key.clone());
        }
    }

    fn remove(&mut self, key: &Key, terms: Vec<String>) {
        for term in terms {
            if self.0.get_mut(&term).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(&term);
                super::trim(&mut self.0);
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
                index.remove(&key, by.terms(before.as_ref()));
            }
            if let Some(after) = after {
                index.add(&key, by.terms(after.as_ref()));
            }
        }
        for (terms, index) in &mut self.added {
            let Some(index) = index.get_mut() else { continue };
            let [old, new] = [before.as_ref(), after].map(|object| object.map_or(Vec::new(), |it| terms(it.as_ref())));
            if old != new {
                index.remove(&key, old);
                index.add(&key, new);
            }
        }
        before
    }

    /// Returns its position, for [`find_in`](Self::find_in).
    pub(super) fn add_index(&mut self, terms: Terms) -> usize {
        // A reader's fault must not leave the cache half changed.
        let guarded = move |object: &dyn Object| catch_unwind(AssertUnwindSafe(|| terms(object))).unwrap_or_default();
        self.added.push((Box::new(guarded), OnceLock::new()));
        self.added.len() - 1
    }

    pub(super) fn find_in(&self, position: usize, term: &str) -> impl Iterator<Item = &Shared> {
        let index = self.added.get(position).map(|(terms, index)| index.get_or_init(|| Index::of(&self.by_key, terms)));
        index.and_then(|index| index.0.get(term)).into_iter().flatten().filter_map(|key| self.by_key.get(key))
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
        self.indexes[by as usize].get_or_init(|| Index::of(&self.by_key, |object| by.terms(object)))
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
