//! Other forms of stored objects, each built once for all its readers.

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use setpoint_store::{Object, Revision};

use crate::error::ApiError;

const BUDGET_BYTES: u64 = 32 << 20;
/// Only sizes the cache's shards and bookkeeping.
const EXPECTED_ENTRIES: usize = 2048;
const BYTES_PER_ENTRY: u64 = 128;

pub(crate) struct RenderCache(Cache<Key, Bytes, BySize>);

/// One version of one object, shown at one revision.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Version {
    pub(super) written: Revision,
    shown: Revision,
    /// An address is reused in time, but never by two objects of one commit.
    address: usize,
}

impl Version {
    pub(super) fn of(object: &Object, shown: Revision) -> Self {
        Self { written: object.revision(), shown, address: std::ptr::from_ref(object).addr() }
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

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Bytes> for BySize {
    fn weight(&self, _: &Key, value: &Bytes) -> u64 {
        value.len() as u64 + BYTES_PER_ENTRY
    }
}

impl Default for RenderCache {
    fn default() -> Self {
        Self(Cache::with_weighter(EXPECTED_ENTRIES, BUDGET_BYTES, BySize))
    }
}

impl RenderCache {
    pub(super) fn get(&self, key: &Key) -> Option<Bytes> {
        self.0.get(key)
    }

    pub(super) fn insert(&self, key: Key, value: Bytes) {
        self.0.insert(key, value);
    }

    pub(super) fn get_or_build(
        &self,
        key: Key,
        build: impl FnOnce() -> Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        // Copied, since an encoder's buffer has room to spare that the budget would not see.
        self.0.get_or_insert_with(&key, || build().map(|bytes| Bytes::copy_from_slice(&bytes)))
    }
}
