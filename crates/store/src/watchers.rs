//! Finds the watches that a change concerns, without looking at the others.

use std::collections::HashMap;
use std::sync::Arc;

use crate::watch::Cursor;
use crate::{Change, Object, Revision, Scope};

/// The part of its scope that a watch is filed under: the one that is likely to match least.
#[derive(Clone, Copy)]
enum Facet {
    Key,
    Name,
    Node,
    Namespace,
    Everything,
}

impl Facet {
    const ALL: [Self; 5] = [Self::Key, Self::Name, Self::Node, Self::Namespace, Self::Everything];

    fn of_scope(scope: &Scope) -> (Self, String) {
        match (&scope.namespace, &scope.name, &scope.node) {
            (Some(namespace), Some(name), _) => (Self::Key, format!("{namespace}/{name}")),
            (None, Some(name), _) => (Self::Name, name.clone()),
            (_, None, Some(node)) => (Self::Node, node.clone()),
            (Some(namespace), None, None) => (Self::Namespace, namespace.clone()),
            (None, None, None) => (Self::Everything, String::new()),
        }
    }

    fn of_object(self, object: &Object) -> Option<&str> {
        match self {
            Self::Key => Some(object.key()),
            Self::Name => Some(object.name()),
            Self::Node => object.index().node(),
            Self::Namespace => Some(object.namespace()),
            Self::Everything => Some(""),
        }
    }
}

/// A collection's open watches.
#[derive(Default)]
pub(crate) struct Watchers([HashMap<String, Vec<Arc<Cursor>>>; Facet::ALL.len()]);

impl Watchers {
    pub(crate) fn insert(&mut self, cursor: Arc<Cursor>) {
        let (facet, value) = Facet::of_scope(cursor.scope());
        self.0[facet as usize].entry(value).or_default().push(cursor);
    }

    pub(crate) fn remove(&mut self, cursor: &Arc<Cursor>) {
        let (facet, value) = Facet::of_scope(cursor.scope());
        let filed = &mut self.0[facet as usize];
        if let Some(cursors) = filed.get_mut(&value) {
            cursors.retain(|other| !Arc::ptr_eq(other, cursor));
            if cursors.is_empty() {
                filed.remove(&value);
            }
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Cursor>> {
        self.0.iter().flat_map(HashMap::values).flatten()
    }

    /// Tells the watches that `change` concerns, and adds those that had nothing to read to `sleepers`.
    /// `previous` is the revision of the collection's change before it.
    pub(crate) fn tell(&self, change: &Change, previous: Revision, sleepers: &mut Vec<Arc<Cursor>>) {
        for (facet, filed) in Facet::ALL.into_iter().zip(&self.0).filter(|(_, filed)| !filed.is_empty()) {
            let [before, after] = [&change.before, &change.after].map(|side| facet.of_object(side.as_deref()?));
            let values = after.into_iter().chain(before.filter(|_| before != after));
            for cursors in values.filter_map(|value| filed.get(value)) {
                sleepers.extend(cursors.iter().filter(|cursor| cursor.note(change, previous, cursors.len())).cloned());
            }
        }
    }
}
