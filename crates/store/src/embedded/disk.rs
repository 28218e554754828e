//! What the writer needs from a disk.

use bytes::Bytes;

use crate::mirror::Row;
use crate::{Change, Collection, Entry, Failure, OpenError, Revision};

/// One change, with all that is needed to persist it and to publish it.
pub(crate) struct Write {
    pub(crate) collection: Collection,
    pub(crate) change: Change,
    /// What the codec made of `change.after`. Empty for a deletion.
    pub(crate) persisted: Bytes,
    pub(crate) note: Option<Bytes>,
}

#[derive(Debug)]
pub(crate) enum WriteError {
    /// The disk holds what it held before.
    Refused(Failure),
    /// The disk may hold either state, as after a failed sync.
    Unknown(String),
}

/// Dropping a disk closes it.
pub(crate) trait Disk: Send {
    /// The store's revision when the disk was opened.
    fn opened_at(&self) -> Revision;

    /// The last revision that changed a collection, or zero.
    fn changed_at(&self, prefix: &str) -> Result<Revision, Failure>;

    /// Some of the next rows under `prefix`, in order, after the key `after`. There are none only at the end.
    fn page(&self, prefix: &str, after: &str) -> Result<Vec<Row>, Failure>;

    fn keeps_journal(&self) -> bool {
        false
    }

    /// Newest first.
    fn journal(&self, _place: &str) -> Result<Vec<Entry>, Failure> {
        Ok(Vec::new())
    }

    /// Waits for what is left of the checks that opening began. No write goes ahead before they have passed.
    fn verify(&mut self) -> Result<(), OpenError> {
        Ok(())
    }

    /// Persists and syncs all of `writes`, in order, or none. With no writes, it tests whether it could.
    fn write(&mut self, writes: &[Write]) -> Result<(), WriteError>;
}

/// Is told each change, with its collection's prefix.
pub(crate) type Witness = Box<dyn FnMut(&str, &Change) + Send>;

/// The disk of a store in memory, where the mirror is the only copy.
pub(crate) struct NoDisk(pub(crate) Option<Witness>);

impl Disk for NoDisk {
    fn opened_at(&self) -> Revision {
        Revision::FIRST
    }

    fn changed_at(&self, _: &str) -> Result<Revision, Failure> {
        Ok(Revision::default())
    }

    fn page(&self, _: &str, _: &str) -> Result<Vec<Row>, Failure> {
        Ok(Vec::new())
    }

    fn write(&mut self, writes: &[Write]) -> Result<(), WriteError> {
        if let Some(witness) = &mut self.0 {
            writes.iter().for_each(|write| witness(write.collection.prefix(), &write.change));
        }
        Ok(())
    }
}
