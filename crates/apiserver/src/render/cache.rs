//! Other forms of stored objects, each built once for all its readers.

use bytes::Bytes;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use setpoint_store::{Object, Revision};

use crate::error::ApiError;

const LATEST_BYTES: u64 = 32 << 20;
/// It need only span the time between a change's first watcher and its last.
const CHANGES_BYTES: u64 = 8 << 20;
/// Only sizes the cache's bookkeeping.
const EXPECTED_ENTRIES: usize = 2048;
/// Few, since an entry must fit in one.
const SHARDS: usize = 2;
const BYTES_PER_ENTRY: u64 = 192;

pub(crate) struct RenderCache {
    /// For gets and lists. A version replaces the one before, so rewriting objects does not fill it.
    latest: Cache<Slot, (Version, Bytes), BySize>,
    /// For watches, whose readers are at different versions.
    changes: Cache<Slot, (Version, Bytes), BySize>,
}

/// One version of one object, shown at one revision.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Version {
    pub(super) written: Revision,
    shown: Revision,
    /// That of its key, which all its versions share. An address is reused in time, but never within one commit.
    address: usize,
    is_change: bool,
}

impl Version {
    pub(super) fn of(object: &Object, shown: Revision) -> Self {
        Self { written: object.revision(), shown, address: object.key().as_ptr().addr(), is_change: false }
    }

    pub(super) fn changed(self) -> Self {
        Self { is_change: true, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Product {
    /// A custom object in its endpoint's version. The others are made from it.
    Presented,
    ConvertedJson,
    Message,
    MetadataMessage,
}

/// The number is the endpoint's.
type Key = (Version, usize, Product);

/// The same, with the address for the version, and the revision that it is shown at only if it is a change.
type Slot = (usize, Option<Revision>, usize, Product);

#[derive(Clone)]
struct BySize;

impl Weighter<Slot, (Version, Bytes)> for BySize {
    fn weight(&self, _: &Slot, (_, bytes): &(Version, Bytes)) -> u64 {
        bytes.len() as u64 + BYTES_PER_ENTRY
    }
}

impl Default for RenderCache {
    fn default() -> Self {
        let [latest, changes] = [LATEST_BYTES, CHANGES_BYTES].map(|bytes| {
            let mut options = OptionsBuilder::new();
            match options.estimated_items_capacity(EXPECTED_ENTRIES).weight_capacity(bytes).shards(SHARDS).build() {
                Ok(it) => Cache::with_options(it, BySize, DefaultHashBuilder::default(), DefaultLifecycle::default()),
                Err(_) => unreachable!("both capacities are set"),
            }
        });
        Self { latest, changes }
    }
}

impl RenderCache {
    fn place(&self, (version, endpoint, product): Key) -> (&Cache<Slot, (Version, Bytes), BySize>, Slot) {
        let cache = if version.is_change { &self.changes } else { &self.latest };
        (cache, (version.address, version.is_change.then_some(version.shown), endpoint, product))
    }

    /// Looks in both parts, so that a conversion webhook is not asked again for what a watcher has seen.
    pub(super) fn get(&self, &(version, endpoint, product): &Key) -> Option<Bytes> {
        [version.is_change, !version.is_change].into_iter().find_map(|is_change| {
            let wanted = Version { is_change, ..version };
            let (cache, slot) = self.place((wanted, endpoint, product));
            cache.get(&slot).filter(|(held, _)| *held == wanted).map(|(_, bytes)| bytes)
        })
    }

    pub(super) fn insert(&self, key: Key, value: Bytes) {
        let (cache, slot) = self.place(key);
        cache.insert(slot, (key.0, value));
    }

    pub(super) fn get_or_build(
        &self,
        key: Key,
        build: impl FnOnce() -> Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        if let Some(held) = self.get(&key) {
            return Ok(held);
        }
        // Copied, since an encoder's buffer has room to spare that the budget would not see.
        let built = Bytes::copy_from_slice(&build()?);
        self.insert(key, built.clone());
        Ok(built)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_get_keeps_one_version_of_an_object_and_a_watch_keeps_each() {
        for (is_change, expected) in [(false, [None, Some("2")]), (true, [Some("1"), Some("2")])] {
            let (cache, revisions) = (RenderCache::default(), [1, 2].map(Revision::new));
            let keys =
                revisions.map(|at| (Version { written: at, shown: at, address: 1, is_change }, 0, Product::Message));
            keys.iter().for_each(|key| cache.insert(*key, key.0.written.to_string().into()));
            assert_eq!(keys.map(|key| cache.get(&key)), expected.map(|text| text.map(Bytes::from)));
        }
    }
}
