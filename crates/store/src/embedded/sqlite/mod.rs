//! The disk as an SQLite database, with one row for each live key.

mod check;
mod format;
mod journal;
pub(super) mod records;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, ffi, params};

use super::disk::{Disk, Write, WriteError};
use crate::folder::Folder;
use crate::journal::{TRIM_AFTER, cost};
use crate::mirror::Row;
use crate::{Entry, Failure, OpenError, Revision};

/// A page of loaded rows ends once it holds this many bytes.
const PAGE_BYTES: usize = 256 << 10;
/// Free pages, of 4 KiB, that are left for reuse however small the database is.
const SPARE_PAGES: i64 = 256;

const PUT: &str = "
    INSERT INTO objects (key, revision, expires_at, value) VALUES (?1 || ?2, ?3, ?4, ?5)
    ON CONFLICT (key) DO UPDATE SET revision = ?3, expires_at = ?4, value = ?5";
const DELETE: &str = "DELETE FROM objects WHERE key = ?1 || ?2";
const MARK: &str = "
    INSERT INTO collections (prefix, changed_at) VALUES (?1, ?2)
    ON CONFLICT (prefix) DO UPDATE SET changed_at = ?2";

pub(crate) struct Sqlite {
    /// Dropped first: closing it folds the log into the database, which must happen under the folder's lock.
    connection: Connection,
    opened_at: Revision,
    /// Dropped after `connection`, whose locks it would end.
    check: check::Check,
    folder: Folder,
    /// What has been added to the journal since it was last trimmed.
    noted: usize,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path) -> Result<Self, OpenError> {
        Self::open_checking(folder, check::LARGE)
    }

    fn open_checking(folder: &Path, large: u64) -> Result<Self, OpenError> {
        let folder = Folder::lock(folder)?;
        let (connection, opened_at, check) = format::open(&folder, large)?;
        Ok(Self { connection, opened_at, check, folder, noted: TRIM_AFTER })
    }

    fn read_page(&self, prefix: &str, after: &str) -> rusqlite::Result<Vec<Row>> {
        // The prefix ends in `/`, and `0` is the byte that follows it.
        let end = format!("{}0", prefix.strip_suffix('/').unwrap_or(prefix));
        let mut statement = self.connection.prepare_cached(
            "SELECT key, revision, expires_at, value FROM objects WHERE key > ?1 AND key < ?2 ORDER BY key",
        )?;
        let mut rows = statement.query([[prefix, after].concat(), end])?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let key = row.get_ref(0)?.as_str()?;
            let value: Vec<u8> = row.get(3)?;
            bytes += key.len() + value.len();
            page.push(Row {
                key: setpoint_heap::apart(|| key.strip_prefix(prefix).map(Into::into))
                    .ok_or_else(|| out_of_order(key))?,
                revision: Revision::new(unsigned(row.get(1)?)?),
                expires_at: row.get::<_, Option<i64>>(2)?.map(unsigned).transpose()?,
                value: value.into(),
            });
        }
        Ok(page)
    }

    /// Opens a transaction and does all of its work but the commit.
    fn stage(&self, writes: &[Write], trims: bool) -> rusqlite::Result<()> {
        self.run("BEGIN IMMEDIATE")?;
        if writes.is_empty() {
            // Setting a header field writes its page even if the value is the same.
            return self.connection.pragma_update(None, "user_version", format::VERSION);
        }
        let (mut put, mut delete) = (self.connection.prepare_cached(PUT)?, self.connection.prepare_cached(DELETE)?);
        let mut changed_at = BTreeMap::new();
        let mut freed_some = trims;
        if trims {
            journal::trim(&self.connection)?;
        }
        if writes.iter().any(|write| write.note.is_some()) {
            journal::add(&self.connection, writes)?;
        }
        for Write { collection, change, persisted, .. } in writes {
            let (prefix, revision) = (collection.prefix(), signed(change.revision.get())?);
            changed_at.insert(prefix, revision);
            if let Some(after) = &change.after {
                let expires_at = after.expires_at().map(signed).transpose()?;
                put.execute(params![prefix, after.key(), revision, expires_at, &**persisted])?;
            } else if let Some(before) = &change.before {
                delete.execute([prefix, before.key()])?;
            }
            let [before, after] = [&change.before, &change.after].map(|side| side.as_ref().map(|o| o.json().len()));
            freed_some |= after.unwrap_or(0) < before.unwrap_or(0) / 2;
        }
        let mut mark = self.connection.prepare_cached(MARK)?;
        for (prefix, revision) in changed_at {
            mark.execute(params![prefix, revision])?;
        }
        if freed_some { self.shrink() } else { Ok(()) }
    }

    /// Gives back the free pages beyond an eighth of the file. Done as they appear, this is little work each time.
    fn shrink(&self) -> rusqlite::Result<()> {
        let count = |name| self.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        let excess = count("freelist_count")? - SPARE_PAGES.max(count("page_count")? / 8);
        if excess > 0 {
            // It frees one page for each row that is read from it.
            self.connection.pragma(None, "incremental_vacuum", excess, |_| Ok(()))?;
        }
        Ok(())
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }
}

impl Disk for Sqlite {
    fn opened_at(&self) -> Revision {
        self.opened_at
    }

    fn changed_at(&self, prefix: &str) -> Result<Revision, Failure> {
        let found = self
            .connection
            .prepare_cached("SELECT coalesce(max(changed_at), 0) FROM collections WHERE prefix IN (?1, ?2)")
            .and_then(|mut statement| statement.query_row([prefix, format::EVERY_PREFIX], |row| unsigned(row.get(0)?)));
        found.map(Revision::new).map_err(failure)
    }

    fn page(&self, prefix: &str, after: &str) -> Result<Vec<Row>, Failure> {
        self.read_page(prefix, after).map_err(failure)
    }

    fn keeps_journal(&self) -> bool {
        true
    }

    fn journal(&self, place: &str) -> Result<Vec<Entry>, Failure> {
        journal::read(&self.connection, place).map_err(failure)
    }

    fn verify(&mut self) -> Result<(), OpenError> {
        self.check.verdict(&self.connection).map_err(|cause| self.folder.damaged(cause))
    }

    fn write(&mut self, writes: &[Write]) -> Result<(), WriteError> {
        self.check
            .verdict(&self.connection)
            .map_err(|cause| WriteError::Refused(Failure::Disk(format!("it is damaged: {cause}"))))?;
        let noted: usize = writes.iter().flat_map(|write| &write.note).map(|note| cost(note.len())).sum();
        let trims = noted > 0 && self.noted >= TRIM_AFTER;
        let written = match self.stage(writes, trims) {
            Ok(()) => self.run("COMMIT").map_err(failed_commit),
            Err(error) => Err(WriteError::Refused(failure(error))),
        };
        if written.is_ok() {
            self.noted = noted + if trims { 0 } else { self.noted };
        }
        // Some errors end the transaction and some leave it open.
        if !self.connection.is_autocommit() {
            self.run("ROLLBACK").map_err(|error| WriteError::Unknown(error.to_string()))?;
        }
        if let Err(WriteError::Refused(Failure::Full)) = written {
            // Once the log is folded in, its space is used again, so that deletions can make room on a full disk.
            format::checkpoint(&self.connection);
        }
        written
    }
}

/// The record that commits a transaction is the last one written to the log, so if writing failed, it is not there.
/// After any other error, a failed sync above all, it may be.
fn failed_commit(error: rusqlite::Error) -> WriteError {
    match error.sqlite_error().map(|error| error.extended_code.get()) {
        Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE) => WriteError::Refused(failure(error)),
        _ => WriteError::Unknown(error.to_string()),
    }
}

fn failure(error: rusqlite::Error) -> Failure {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Failure::Full,
        _ => Failure::Disk(error.to_string()),
    }
}

fn out_of_order(key: &str) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(format!("the key {key} is out of order")))
}

fn signed(number: u64) -> rusqlite::Result<i64> {
    i64::try_from(number).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn unsigned(number: i64) -> rusqlite::Result<u64> {
    u64::try_from(number).map_err(|_| rusqlite::Error::IntegralValueOutOfRange(0, number))
}
