//! Lets caches that are shown the same version of an object hold one copy of it, which is decoded once.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use memchr::{memchr, memmem};
use parking_lot::Mutex;
use setpoint_api::Object;

use super::objects::Shared;
use super::trim;
use crate::Error;

/// The newest version of each object that any of the caches holds.
#[derive(Default)]
pub(super) struct Twins {
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// By a hash of the uid, each with its revision.
    newest: HashMap<u64, (u64, Weak<dyn Object>)>,
    /// How many were left by the last sweep.
    swept: usize,
}

impl Twins {
    /// The object that `json` spells: the copy that a cache holds already, or else what `decode` gives.
    pub(super) fn get_or(&self, json: &[u8], decode: impl FnOnce() -> Result<Shared, Error>) -> Result<Shared, Error> {
        let Some((uid, revision)) = identity(json) else { return decode() };
        let slot = self.hasher.hash_one(uid);
        let find = |table: &Table| {
            let (_, held) = table.newest.get(&slot).filter(|(held, _)| *held == revision)?;
            held.upgrade().filter(|held| held.metadata().uid == uid)
        };
        if let Some(twin) = find(&self.table.lock()) {
            return Ok(twin);
        }
        let (object, table) = (decode()?, &mut *self.table.lock());
        // Another cache may have been quicker.
        if let Some(twin) = find(table) {
            return Ok(twin);
        }
        if table.newest.get(&slot).is_none_or(|(held, other)| *held <= revision || other.strong_count() == 0) {
            table.newest.insert(slot, (revision, Arc::downgrade(&object)));
        }
        // A cache that has stopped leaves its entries behind.
        if table.newest.len() > 2 * table.swept + 1024 {
            table.newest.retain(|_, (_, held)| held.strong_count() > 0);
            table.swept = table.newest.len();
        }
        Ok(object)
    }

    /// For a deleted object, since even a weak reference keeps a part of its memory.
    pub(super) fn forget(&self, uid: &str) {
        let table = &mut *self.table.lock();
        table.newest.remove(&self.hasher.hash_one(uid));
        table.swept = table.swept.min(table.newest.len());
        trim(&mut table.newest);
    }
}

/// The uid and the revision, where servers put them. Only strings come before, and a quote in one is escaped.
fn identity(json: &[u8]) -> Option<(&str, u64)> {
    const UID: &[u8] = br#""uid":""#;
    fn quoted(text: &[u8]) -> Option<(&str, &[u8])> {
        let (inside, rest) = text.split_at(memchr(b'"', text)?);
        Some((str::from_utf8(inside).ok()?, rest))
    }
    let (uid, rest) = quoted(&json[memmem::find(json, UID)? + UID.len()..])?;
    let (version, _) = quoted(rest.strip_prefix(br#"","resourceVersion":""#)?)?;
    Some((uid, version.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use setpoint_api::core::v1::Pod;
    use setpoint_api::json;

    use super::*;

    fn text(uid: &str, revision: u64) -> String {
        format!(r#"{{"metadata":{{"name":"web","uid":"{uid}","resourceVersion":"{revision}"}}}}"#)
    }

    fn read(twins: &Twins, text: &str) -> Shared {
        twins.get_or(text.as_bytes(), || Ok(Arc::new(json::from_slice::<Pod>(text.as_bytes()).unwrap()))).unwrap()
    }

    #[test]
    fn only_the_same_version_of_the_same_object_is_shared() {
        let twins = Twins::default();
        let first = read(&twins, &text("a", 5));
        assert!(Arc::ptr_eq(&first, &read(&twins, &text("a", 5))));
        assert_eq!(read(&twins, &text("b", 5)).metadata().uid, "b");
        assert_eq!(read(&twins, &text("a", 6)).metadata().resource_version, "6");
    }

    #[test]
    fn a_cache_that_is_behind_does_not_displace_the_newest() {
        let twins = Twins::default();
        let (newest, older) = (read(&twins, &text("a", 6)), read(&twins, &text("a", 5)));
        assert_eq!(older.metadata().resource_version, "5");
        assert!(Arc::ptr_eq(&newest, &read(&twins, &text("a", 6))));
    }

    #[test]
    fn what_no_cache_holds_is_forgotten() {
        let twins = Twins::default();
        (0..5000).for_each(|number| drop(read(&twins, &text(&number.to_string(), 1))));
        assert!(twins.table.lock().newest.len() < 1100);
        let (held, before) = (read(&twins, &text("a", 1)), twins.table.lock().newest.len());
        twins.forget("a");
        assert_eq!((twins.table.lock().newest.len(), Arc::weak_count(&held)), (before - 1, 0));
    }
}
