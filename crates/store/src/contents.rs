//! A collection's objects, by key, by node and by the labels that lists ask for.

use std::sync::Arc;

use crate::{Index, Object};

/// A persistent map: a clone is free, and shares all that neither side changes afterwards.
pub(crate) type Map = imbl::OrdMap<Arc<str>, Arc<Object>>;

/// Free to clone, like its maps.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) by_key: Map,
    /// Each node lists its own pods, which must not cost a pass over everyone's.
    pub(crate) by_node: Groups,
    /// A few labels' keys, oldest first, each with the objects by its value.
    pub(crate) by_label: Vec<(Arc<str>, Groups)>,
}

impl Contents {
    /// Puts `new` in the place of `old`, which is what its key holds now.
    pub(crate) fn replace(&mut self, old: Option<&Arc<Object>>, new: Option<&Arc<Object>>) {
        match (old, new) {
            (_, Some(new)) => drop(self.by_key.insert(new.shared_key().clone(), new.clone())),
            (Some(old), None) => drop(self.by_key.remove(old.key())),
            (None, None) => {}
        }
        self.by_node.replace(old, new, Index::node);
        for (key, groups) in &mut self.by_label {
            groups.replace(old, new, |index| index.label(key));
        }
    }

    /// `None` if that label has no index.
    pub(crate) fn labelled(&self, key: &str) -> Option<&Groups> {
        self.by_label.iter().find(|(indexed, _)| **indexed == *key).map(|(_, groups)| groups)
    }
}

/// Objects by a term that each may have. No map in it is empty.
#[derive(Clone, Default)]
pub(crate) struct Groups(imbl::OrdMap<Arc<str>, Map>);

impl Groups {
    pub(crate) fn get(&self, term: &str) -> Map {
        self.0.get(term).cloned().unwrap_or_default()
    }

    pub(crate) fn replace<'a>(
        &mut self,
        old: Option<&'a Arc<Object>>,
        new: Option<&'a Arc<Object>>,
        term_of: impl Fn(&'a Index) -> Option<&'a str>,
    ) {
        let [left, joined] = [old, new].map(|side| side.and_then(|object| term_of(object.index())));
        if let Some((old, term)) = old.zip(left).filter(|_| left != joined)
            && self.0.get_mut(term).is_some_and(|others| others.remove(old.key()).is_some() && others.is_empty())
        {
            self.0.remove(term);
        }
        let Some((new, term)) = new.zip(joined) else { return };
        match self.0.get_mut(term) {
            Some(others) => drop(others.insert(new.shared_key().clone(), new.clone())),
            None => drop(self.0.insert(term.into(), Map::unit(new.shared_key().clone(), new.clone()))),
        }
    }
}
