//! Lookups that a reader adds to a cache, so that no decision scans a whole kind.

use std::sync::Arc;

use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, Selector};

use super::{Cache, cast_all};

/// A cache's objects by terms of the reader's choice. It changes with the cache, in the same step. Cheap to clone.
pub struct Index<K> {
    cache: Cache<K>,
    position: usize,
}

/// A cache's objects by what their label selectors match. Cheap to clone.
pub struct Selectors<K> {
    index: Index<K>,
    selector: fn(&K) -> Option<Selector>,
}

impl<K: Kind> Cache<K> {
    /// Indexes each object under its `terms`, from the first lookup on, for as long as the cache runs.
    pub fn index(&self, terms: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Index<K> {
        let terms = Box::new(move |object: &dyn setpoint_api::Object| object.downcast_ref().map_or(Vec::new(), &terms));
        Index { cache: self.clone(), position: self.mirror.objects.write().add_index(terms) }
    }

    /// Indexes each object by its `selector`, which applies within its namespace. `None` selects nothing.
    pub fn selectors(&self, selector: fn(&K) -> Option<Selector>) -> Selectors<K> {
        let index = self.index(move |object| {
            let namespace = &object.metadata().namespace;
            selector(object).map_or(Vec::new(), |selector| selector_terms(namespace, &selector))
        });
        Selectors { index, selector }
    }
}

impl<K: Kind> Index<K> {
    /// The objects that have `term`, in the order of their keys.
    pub fn get(&self, term: &str) -> Vec<Arc<K>> {
        cast_all(self.cache.mirror.objects.read().find_in(self.position, term))
    }

    /// Whether any object has `term`.
    pub fn has(&self, term: &str) -> bool {
        self.cache.mirror.objects.read().find_in(self.position, term).next().is_some()
    }
}

impl<K: Kind> Selectors<K> {
    /// The objects in the namespace of `target` whose selectors match its labels.
    pub fn matching(&self, target: &ObjectMeta) -> Vec<Arc<K>> {
        let matches = |found: &Arc<K>| (self.selector)(found).is_some_and(|selector| selector.matches(&target.labels));
        label_terms(target).flat_map(|term| self.index.get(&term)).filter(matches).collect()
    }
}

/// The terms under which to look for the selectors that may match `target`.
pub fn label_terms(target: &ObjectMeta) -> impl Iterator<Item = String> {
    let labelled = target.labels.iter().map(|(key, value)| label_term(&target.namespace, key, value));
    labelled.chain([target.namespace.clone()])
}

/// The terms under which to file a selector, so that [`label_terms`] find it.
///
/// One demand for a value stands for the whole selector. An object has one value for a key, so it finds each once.
pub fn selector_terms(namespace: &str, selector: &Selector) -> Vec<String> {
    let demand = selector.requirements().iter().rev().find_map(|each| Some((each.key(), each.allowed_values()?)));
    match demand {
        Some((key, values)) => values.iter().map(|value| label_term(namespace, key, value)).collect(),
        None => vec![namespace.into()],
    }
}

fn label_term(namespace: &str, key: &str, value: &str) -> String {
    [namespace, "/", key, "=", value].concat()
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), position: self.position }
    }
}

impl<K> Clone for Selectors<K> {
    fn clone(&self) -> Self {
        Self { index: self.index.clone(), selector: self.selector }
    }
}
