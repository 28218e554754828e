//! A collection as it was at one revision.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use crate::contents::{Contents, Map};
use crate::{Object, Revision, Scope, key};

/// How many objects an iterator takes for each search of the map.
const CHUNK: usize = 128;

/// Every object of a collection at one revision. It is free to take and to clone, and holds up no writer.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) revision: Revision,
    pub(crate) objects: Contents,
}

impl Snapshot {
    /// The store's revision that this shows. A watch that starts after it misses nothing and repeats nothing.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The number of objects, in all namespaces.
    pub fn len(&self) -> usize {
        self.objects.by_key.len()
    }

    /// Whether there is no object.
    pub fn is_empty(&self) -> bool {
        self.objects.by_key.is_empty()
    }

    /// One object. An object without a namespace has the empty one.
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.objects.by_key.get(&*key::join(namespace, name)?)
    }

    /// All objects, in the order of their keys.
    pub fn iter(&self) -> Objects {
        self.range(None, None)
    }

    /// The objects in `namespace` whose [`Object::key`] comes after `after`, in order.
    ///
    /// With no namespace, or the empty one, it covers all.
    pub fn range(&self, namespace: Option<&str>, after: Option<&str>) -> Objects {
        Objects::of(self.objects.by_key.clone(), namespace, after)
    }

    /// The same for the namespace and the node of `scope`, without looking at others. Its name is not considered.
    pub fn within(&self, scope: &Scope, after: Option<&str>) -> Objects {
        self.labelled(scope, &[], after)
    }

    /// The same, but it may leave out objects that lack any of `labels`, as far as their keys are
    /// [indexed](crate::Collection::index_label). The caller must still look at the labels of the rest.
    pub fn labelled(&self, scope: &Scope, labels: &[(&str, &str)], after: Option<&str>) -> Objects {
        let objects = match &scope.node {
            Some(node) => self.objects.by_node.get(node),
            None => {
                let groups = labels.iter().filter_map(|(key, value)| Some(self.objects.labelled(key)?.get(value)));
                groups.min_by_key(Map::len).unwrap_or_else(|| self.objects.by_key.clone())
            }
        };
        Objects::of(objects, scope.namespace.as_deref(), after)
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Snapshot({} objects at {})", self.len(), self.revision)
    }
}

/// An ordered walk over a [`Snapshot`]. It borrows nothing, so a response can hold it while it streams.
#[derive(Clone)]
pub struct Objects {
    objects: Map,
    /// Where the keys that are not yet in `taken` begin.
    start: Bound<Arc<str>>,
    end: Option<String>,
    taken: VecDeque<Arc<Object>>,
}

impl Objects {
    fn of(objects: Map, namespace: Option<&str>, after: Option<&str>) -> Self {
        let (first, end) = match namespace {
            // `0` is the byte that follows `/`.
            Some(namespace) if !namespace.is_empty() => (format!("{namespace}/"), Some(format!("{namespace}0"))),
            _ => (String::new(), None),
        };
        let start = match after {
            Some(after) if *after >= *first => Bound::Excluded(after.into()),
            _ => Bound::Included(first.into()),
        };
        Self { objects, start, end, taken: VecDeque::new() }
    }

    /// Whether none is left.
    pub fn is_empty(&self) -> bool {
        self.taken.is_empty() && self.untaken().next().is_none()
    }

    fn untaken(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects
            .range::<_, str>((self.start.as_ref().map(|key| &**key), Bound::Unbounded))
            .take_while(|(key, _)| self.end.as_deref().is_none_or(|end| ***key < *end))
            .map(|(_, object)| object)
    }
}

impl Iterator for Objects {
    type Item = Arc<Object>;

    fn next(&mut self) -> Option<Arc<Object>> {
        if self.taken.is_empty() {
            let mut taken = std::mem::take(&mut self.taken);
            taken.extend(self.untaken().take(CHUNK).cloned());
            self.start = Bound::Excluded(taken.back()?.shared_key().clone());
            self.taken = taken;
        }
        self.taken.pop_front()
    }

    /// Counts without touching the objects, since a page of a list reports how many remain.
    fn count(self) -> usize {
        self.taken.len() + self.untaken().count()
    }
}
