//! A collection's objects, by key and by node.

use std::sync::Arc;

use crate::Object;

/// A persistent map: a clone is free, and shares all that neither side changes afterwards.
pub(crate) type Map = imbl::OrdMap<Arc<str>, Arc<Object>>;

/// Free to clone, like its maps.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) by_key: Map,
    /// Each node lists its own pods, which must not cost a pass over everyone's. No map in it is empty.
    by_node: imbl::OrdMap<Arc<str>, Map>,
}

impl Contents {
    /// Puts `new` in the place of `old`, which is what its key holds now.
    pub(crate) fn replace(&mut self, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) {
        let [left, joined] = [old, new].map(|side| side.and_then(|object| object.index().node()));
        if let Some((old, node)) = old.zip(left).filter(|_| left != joined)
            && self.by_node.get_mut(node).is_some_and(|others| others.remove(old.key()).is_some() && others.is_empty())
        {
            self.by_node.remove(node);
        }
        let Some(new) = new else {
            old.inspect(|old| drop(self.by_key.remove(old.key())));
            return;
        };
        self.by_key.insert(new.shared_key().clone(), new.clone());
        let Some(node) = joined else { return };
        match self.by_node.get_mut(node) {
            Some(others) => drop(others.insert(new.shared_key().clone(), new.clone())),
            None => drop(self.by_node.insert(node.into(), Map::unit(new.shared_key().clone(), new.clone()))),
        }
    }

    /// Those whose [`Index::node`](crate::Index::node) is `node`.
    pub(crate) fn on_node(&self, node: &str) -> Map {
        self.by_node.get(node).cloned().unwrap_or_default()
    }
}
