//! The database's rows as a whole, for backups and checks.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, params};

use super::{MARK, check, failure, format, signed, unsigned};
use crate::folder::Folder;
use crate::records::{Record, RecordsError};
use crate::{OpenError, Revision};

/// A folder's database as it was at one moment. A store may have it open and go on writing. Every call blocks.
pub struct FolderRecords {
    connection: Connection,
    folder: PathBuf,
    revision: Revision,
}

impl FolderRecords {
    /// The database's files. The first is there if the folder has one.
    pub const FILES: [&str; 3] = [format::DATABASE, format::LOG, "store.db-shm"];

    /// Checks every page, and refuses what a store would refuse.
    ///
    /// Not for a process that has the store open, since closing these files would end its locks.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        format::exists(folder)?;
        let refused = |error| format::refusal(folder, error);
        let path = std::path::absolute(folder).map_err(|cause| OpenError::unwritable(folder, cause))?;
        let connection = Connection::open_with_flags(path.join(format::DATABASE), OpenFlags::SQLITE_OPEN_READ_ONLY);
        let connection = connection.map_err(refused)?;
        connection.execute_batch("BEGIN").map_err(refused)?;
        format::recognise(&connection, folder)?;
        check::run(&connection).map_err(refused)?.map_err(|cause| OpenError::damaged(folder, cause))?;
        let revision = format::revision(&connection).map_err(refused)?;
        Ok(Self { connection, folder: folder.into(), revision })
    }

    /// The store's revision at that moment.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Gives each key, in order.
    pub fn each<E: From<RecordsError>>(&self, mut visit: impl FnMut(Record) -> Result<(), E>) -> Result<(), E> {
        let refused = |error| RecordsError::Open(format::refusal(&self.folder, error));
        let statement = self.connection.prepare("SELECT key, revision, expires_at, value FROM objects ORDER BY key");
        let mut statement = statement.map_err(refused)?;
        let records = statement.query_map([], |row| {
            Ok(Record {
                key: row.get(0)?,
                revision: Revision::new(unsigned(row.get(1)?)?),
                expires_at: row.get::<_, Option<i64>>(2)?.map(unsigned).transpose()?,
                value: row.get::<_, Vec<u8>>(3)?.into(),
            })
        });
        records.map_err(refused)?.try_for_each(|record| visit(record.map_err(refused)?))
    }

    /// Makes a whole database or none, in a folder that has none. `records` were taken at the revision `taken_at`,
    /// which becomes `floor`, and no watch can start before that.
    pub fn create<E: From<RecordsError>>(
        folder: &Folder,
        [taken_at, floor]: [Revision; 2],
        records: impl Iterator<Item = Result<Record, E>>,
    ) -> Result<(), E> {
        let unwritable = |cause: Box<dyn std::error::Error>| RecordsError::Open(folder.unwritable(cause));
        let failed = |error| RecordsError::Failed(failure(error));
        let draft = format::Draft::begin(folder).map_err(unwritable)?;
        let mut insert = draft.connection.prepare("INSERT INTO objects VALUES (?1, ?2, ?3, ?4)").map_err(failed)?;
        for record in records {
            let Record { key, revision, expires_at, value } = record?;
            let revision = signed(floor.get() - taken_at.get().saturating_sub(revision.get())).map_err(failed)?;
            let expires_at = expires_at.map(signed).transpose().map_err(failed)?;
            insert.execute(params![key, revision, expires_at, &*value]).map_err(failed)?;
        }
        drop(insert);
        draft
            .connection
            .execute(MARK, params![format::EVERY_PREFIX, signed(floor.get()).map_err(failed)?])
            .map_err(failed)?;
        Ok(draft.finish(folder).map_err(unwritable)?)
    }
}
