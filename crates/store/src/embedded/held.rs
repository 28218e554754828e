//! The disk of a store in memory that begins with objects.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use parking_lot::Mutex;

use super::disk::{Disk, Write, WriteError};
use crate::mirror::Row;
use crate::{Failure, Revision};

const PAGE_ROWS: usize = 256;

/// Persisted values by their whole keys. Each is given out once, so that it is not held twice.
pub(crate) struct Held(pub(crate) Mutex<BTreeMap<String, Bytes>>);

impl Disk for Held {
    fn opened_at(&self) -> Revision {
        Revision::FIRST
    }

    fn changed_at(&self, _: &str) -> Result<Revision, Failure> {
        Ok(Revision::default())
    }

    fn page(&self, prefix: &str, _: &str) -> Result<Vec<Row>, Failure> {
        let mut values = self.0.lock();
        let keys = values.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)).map(|(key, _)| key);
        let keys = Vec::from_iter(keys.take_while(|key| key.starts_with(prefix)).take(PAGE_ROWS).cloned());
        let row = |key: String| {
            let value = values.remove(&key)?;
            Some(Row { key: key[prefix.len()..].into(), revision: Revision::FIRST, expires_at: None, value })
        };
        Ok(keys.into_iter().filter_map(row).collect())
    }

    fn write(&mut self, _: &[Write]) -> Result<(), WriteError> {
        Ok(())
    }
}
