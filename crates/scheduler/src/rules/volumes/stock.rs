//! The rule's picture of the cluster's storage, and which changes to it may let a pod in.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use setpoint_api::storage::v1::{CSIDriver, CSIStorageCapacity, StorageClass};
use setpoint_placement::volumes::{class_of_volume, is_free};
use setpoint_reconcile::Key;

use super::attachments::Attachments;
use super::late::Supply;
use super::standing::Promise;
use super::{CLAIM, CLASS, DRIVER, VOLUME};
use crate::rule::{Change, Update};

#[derive(Default)]
pub(super) struct Stock {
    pub claims: HashMap<Key, Arc<PersistentVolumeClaim>>,
    pub volumes: HashMap<String, Arc<PersistentVolume>>,
    pub classes: HashMap<String, Arc<StorageClass>>,
    /// The volumes that point at each claim.
    pub kept: HashMap<Key, BTreeSet<String>>,
    /// By class.
    pub supplies: HashMap<String, Supply>,
    capacities: HashMap<Key, Arc<CSIStorageCapacity>>,
    /// The drivers that publish their capacity.
    pub metered: HashSet<String>,
    pub attachments: Attachments,
    /// The pods that have a node and use each claim.
    pub users: HashMap<Key, BTreeSet<Key>>,
    /// By claim.
    pub promises: HashMap<Key, Promise>,
    /// The volumes that those take, and for which claim.
    pub promised: HashMap<String, Key>,
}

impl Stock {
    pub(super) fn observe(&mut self, update: &Update, changes: &mut Vec<Change>) {
        let key = &update.key;
        if let Some(claim) = update.of() {
            put(&mut self.claims, key.clone(), claim);
            self.withdraw(key, Promise::is_overtaken, changes);
            changes.push(Change(CLAIM, key.clone()));
        } else if let Some(volume) = update.of() {
            self.put_volume(key, volume, changes);
            if let Some(claim) = self.promised.get(key.name()).cloned() {
                self.withdraw(&claim, Promise::is_overtaken, changes);
            }
        } else if let Some(class) = update.of() {
            put(&mut self.classes, key.name().into(), class);
            changes.push(Change(CLASS, key.clone()));
        } else if let Some(capacity) = update.of() {
            self.put_capacity(key, capacity, changes);
        } else if let Some(driver) = update.of::<CSIDriver>() {
            if driver.is_some_and(|driver| driver.spec.storage_capacity == Some(true)) {
                self.metered.insert(key.name().into());
            } else if self.metered.remove(key.name()) {
                changes.push(Change::any(DRIVER));
            }
        } else {
            self.attachments.observe(update, changes);
        }
    }

    fn put_volume(&mut self, key: &Key, after: Option<Arc<PersistentVolume>>, changes: &mut Vec<Change>) {
        let name = key.name();
        let claim_of =
            |volume: &PersistentVolume| volume.spec.claim_ref.as_ref().map(|it| Key::new(&it.namespace, &it.name));
        changes.push(Change(VOLUME, key.clone()));
        if let Some(before) = put(&mut self.volumes, name.into(), after.clone()) {
            if let Some(claim) = claim_of(&before) {
                unlist(&mut self.kept, &claim, &name.into());
                changes.push(Change(CLAIM, claim));
            }
            self.shrink(class_of_volume(&before), |supply| supply.remove_volume(&before));
        }
        let Some(volume) = after else { return };
        if let Some(claim) = claim_of(&volume) {
            self.kept.entry(claim.clone()).or_default().insert(name.into());
            changes.push(Change(CLAIM, claim));
        } else if is_free(&volume) {
            self.grow(class_of_volume(&volume), changes).add_volume(&volume);
        }
    }

    fn put_capacity(&mut self, key: &Key, after: Option<Arc<CSIStorageCapacity>>, changes: &mut Vec<Change>) {
        if let Some(before) = put(&mut self.capacities, key.clone(), after.clone()) {
            self.shrink(&before.storage_class_name, |supply| supply.remove_capacity(&before));
        }
        if let Some(capacity) = after {
            self.grow(&capacity.storage_class_name, changes).add_capacity(&capacity);
        }
    }

    fn grow(&mut self, class: &str, changes: &mut Vec<Change>) -> &mut Supply {
        changes.push(Change(CLASS, Key::cluster(class)));
        self.supplies.entry(class.into()).or_default()
    }

    fn shrink(&mut self, class: &str, take: impl FnOnce(&mut Supply)) {
        let Some(supply) = self.supplies.get_mut(class) else { return };
        take(supply);
        if supply.is_empty() {
            self.supplies.remove(class);
        }
    }
}

/// Stores or removes a value, and returns the one that was there.
pub(super) fn put<K: Eq + Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

/// Removes an item from a set, and the set if that empties it.
pub(super) fn unlist<K: Eq + Hash, V: Ord>(sets: &mut HashMap<K, BTreeSet<V>>, key: &K, item: &V) {
    if sets.get_mut(key).is_some_and(|set| set.remove(item) && set.is_empty()) {
        sets.remove(key);
    }
}
