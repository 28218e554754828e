//! Things that only some nodes can reach, filed so that a node looks only at those that it might.
//!
//! A cluster with local disks has a few volumes or pools for each node, so a plain list would cost nodes squared.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use setpoint_api::core::v1::Node;

/// Labels, of which a node must have at least one. With none, any node may do.
pub(super) type Pins<'a> = Vec<(&'a str, &'a str)>;

pub(super) struct Nearby<K, V> {
    anywhere: BTreeMap<K, Arc<V>>,
    /// By a label's key and value.
    pinned: BTreeMap<String, HashMap<String, BTreeMap<K, Arc<V>>>>,
}

impl<K: Clone + Ord, V> Nearby<K, V> {
    pub(super) fn insert(&mut self, pins: &Pins, key: K, thing: V) {
        let thing = Arc::new(thing);
        for &(label, value) in pins {
            let shelf = self.pinned.entry(label.into()).or_default().entry(value.into()).or_default();
            shelf.insert(key.clone(), Arc::clone(&thing));
        }
        if pins.is_empty() {
            self.anywhere.insert(key, thing);
        }
    }

    pub(super) fn remove(&mut self, pins: &Pins, key: &K) {
        self.anywhere.remove(key);
        for &(label, value) in pins {
            let Some(shelves) = self.pinned.get_mut(label) else { continue };
            if shelves.get_mut(value).is_some_and(|shelf| shelf.remove(key).is_some() && shelf.is_empty()) {
                shelves.remove(value);
            }
            if shelves.is_empty() {
                self.pinned.remove(label);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.anywhere.is_empty() && self.pinned.is_empty()
    }

    /// The least thing from `floor` on that is near `node` and will do.
    pub(super) fn least(&self, node: &Node, floor: &K, will_do: impl Fn(&V) -> bool) -> Option<&V> {
        let pinned = self.pinned.iter().filter_map(|(label, shelves)| shelves.get(node.metadata.labels.get(label)?));
        let firsts = pinned.chain([&self.anywhere]).filter_map(|shelf| shelf.range(floor..).find(|it| will_do(it.1)));
        firsts.min_by_key(|(key, _)| *key).map(|(_, thing)| thing.as_ref())
    }
}

impl<K, V> Default for Nearby<K, V> {
    fn default() -> Self {
        Self { anywhere: BTreeMap::new(), pinned: BTreeMap::new() }
    }
}
