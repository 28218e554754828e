//! Values that others have written to etcd and this server cannot read, such as under a key that it lacks so far.
//!
//! To drop such an object would have the garbage collector delete its dependents, and to stop would let one bad value
//! halt every server. So the object keeps its last version, and reads that would show it fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::collection::CollectionId;
use crate::mirror::Row;
use crate::{Collection, Object};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Faults {
    /// Each row with what is wrong with it.
    rows: BTreeMap<(CollectionId, Arc<str>), (Collection, Row, String)>,
    /// The collections whose faults have changed since the last publication.
    troubled: BTreeMap<CollectionId, Collection>,
    tried: Option<Instant>,
}

impl Faults {
    pub(super) fn decode(&mut self, collection: &Collection, mut row: Row) -> Option<Arc<Object>> {
        // All versions of an object share one allocation for their key.
        row.key = collection.get_key(&row.key).map_or(row.key, |held| held.shared_key().clone());
        self.forget(collection, &row.key);
        let why = match row.clone().decode(collection.prefix(), collection.codec()) {
            Ok(object) => return Some(object),
            Err(error) => super::with_advice(error).to_string(),
        };
        tracing::error!("{why}");
        // At once, so that no read sees the revision before the fault.
        collection.unreadable().write().insert(row.key.clone(), why.clone());
        self.troubled.insert(collection.id(), collection.clone());
        self.rows.insert((collection.id(), row.key.clone()), (collection.clone(), row, why));
        None
    }

    pub(super) fn forget(&mut self, collection: &Collection, key: &Arc<str>) {
        if self.rows.remove(&(collection.id(), key.clone())).is_some() {
            self.troubled.insert(collection.id(), collection.clone());
        }
    }

    pub(super) fn retain(&mut self, collection: &Collection, exists: impl Fn(&str) -> bool) {
        let keys = Vec::from_iter(collection.unreadable().read().keys().filter(|key| !exists(key)).cloned());
        keys.iter().for_each(|key| self.forget(collection, key));
    }

    /// The objects that can be read by now.
    pub(super) fn try_again(&mut self) -> Vec<(Collection, Arc<Object>)> {
        let mut mended = Vec::new();
        if !self.rows.is_empty() && self.tried.is_none_or(|tried| tried.elapsed() >= RETRY) {
            self.tried = Some(Instant::now());
            self.rows.retain(|_, (collection, row, _)| {
                let object = row.clone().decode(collection.prefix(), collection.codec());
                object.map(|object| mended.push((collection.clone(), object))).is_err()
            });
        }
        self.troubled.extend(mended.iter().map(|(collection, _)| (collection.id(), collection.clone())));
        mended
    }

    pub(super) fn take_troubled(&mut self) -> Vec<Collection> {
        std::mem::take(&mut self.troubled).into_values().collect()
    }

    /// Lets reads through again for what has been mended and published.
    pub(super) fn announce(&self, collection: &Collection) {
        let own = self.rows.iter().filter(|((id, _), _)| *id == collection.id());
        *collection.unreadable().write() = own.map(|((_, key), (.., why))| (key.clone(), why.clone())).collect();
    }
}
