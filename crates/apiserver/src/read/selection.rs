//! The objects that a query selects.

use std::sync::Arc;

use setpoint_store::{Object, Objects, Snapshot};

use super::filter::Filter;
use crate::server::Call;

/// In the order of their keys. A clone goes through them again.
#[derive(Clone)]
pub(crate) enum Selection {
    Found(std::vec::IntoIter<Arc<Object>>),
    /// They are found as they are asked for, so that a list of any length takes the same memory.
    Walk(Objects, Arc<Filter>),
}

impl Selection {
    /// All after the key `after` that pass [`Filter::matches`].
    pub(super) fn of(call: &Call, snapshot: &Snapshot, filter: &Arc<Filter>, after: Option<&str>) -> Self {
        let namespace = if call.served.resource().namespaced { filter.scope.namespace.as_deref() } else { Some("") };
        match (namespace, &filter.scope.name, after) {
            (Some(namespace), Some(name), None) => {
                Vec::from_iter(snapshot.get(namespace, name).filter(|object| filter.matches(object)).cloned()).into()
            }
            _ => Self::Walk(snapshot.labelled(&filter.scope, &filter.required_labels(), after), filter.clone()),
        }
    }

    /// Has the store index a label that lists like this one, of `snapshot`, keep walking far for.
    pub(super) async fn shorten_later_walks(&self, call: &Call, snapshot: &Snapshot) {
        let (Self::Walk(walk, filter), collection) = (self, call.served.collection()) else { return };
        if let Some(key) = collection.note_walk(snapshot, &filter.required_labels(), walk) {
            call.server.offload.run(usize::MAX, || collection.index_label(key)).await;
        }
    }

    /// What is left to look at, whether it matches or not.
    pub(super) fn unread(&self) -> Option<Objects> {
        let Self::Walk(objects, _) = self else { return None };
        (!objects.is_empty()).then(|| objects.clone())
    }
}

impl From<Vec<Arc<Object>>> for Selection {
    fn from(objects: Vec<Arc<Object>>) -> Self {
        Self::Found(objects.into_iter())
    }
}

impl Iterator for Selection {
    type Item = Arc<Object>;

    fn next(&mut self) -> Option<Arc<Object>> {
        match self {
            Self::Found(objects) => objects.next(),
            Self::Walk(objects, filter) => objects.find(|object| filter.matches(object)),
        }
    }
}
