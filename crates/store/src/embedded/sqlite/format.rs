//! The database file: its tables, how it is first made, and what is checked before it is trusted.

use std::error::Error;
use std::path::Path;
use std::{fs, io};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::check::{self, Check};
use crate::folder::{Folder, open_private};
use crate::{OpenError, Revision};

pub(super) const DATABASE: &str = "store.db";
pub(super) const LOG: &str = "store.db-wal";
const UNFINISHED: &str = "store.db.new";

/// The format that this release writes, kept in SQLite's `user_version`.
pub(super) const VERSION: u32 = 1;
/// "SETP", kept in SQLite's `application_id`.
const APPLICATION: u32 = 0x5345_5450;
/// In `collections`, the mark of a restore, which has changed them all.
pub(super) const EVERY_PREFIX: &str = "";

/// `objects` has row ids, since a table without them is slow for values this large. `collections` remembers what
/// `objects` cannot, the revision of a deletion; its greatest `changed_at` is the store's revision.
const TABLES: &str = "
    CREATE TABLE objects (
        key        TEXT NOT NULL PRIMARY KEY,
        revision   INTEGER NOT NULL,
        expires_at INTEGER,
        value      BLOB NOT NULL
    ) STRICT;
    CREATE TABLE collections (
        prefix     TEXT NOT NULL PRIMARY KEY,
        changed_at INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;";

/// Reads are served from memory, so the page cache (in KiB) only has to hold the upper levels of the trees. The log
/// is folded in at about 4 MiB, and cut back only if a large batch has stretched it. `fullfsync` is for macOS, where
/// a plain sync stops at the drive's cache.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -2048;
    PRAGMA journal_size_limit = 8388608;";

/// Opens the folder's database, or makes one, and gives the store's revision. From `large` bytes on, the check of its
/// pages is only started.
pub(super) fn open(folder: &Folder, large: u64) -> Result<(Connection, Revision, Check), OpenError> {
    let path = folder.join(DATABASE);
    if exists(folder.given())? {
        // SQLite would fall back to reading only.
        open_private(&path).map_err(|cause| folder.unwritable(cause))?;
    } else {
        Draft::begin(folder).and_then(|draft| draft.finish(folder)).map_err(|cause| folder.unwritable(cause))?;
    }

    let refused = |error| refusal(folder.given(), error);
    let connection = connect(&path).map_err(refused)?;
    // A database that is refused stays as it was found.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(refused)?;
    recognise(&connection, folder.given())?;
    connection.execute_batch(SETTINGS).map_err(refused)?;
    let is_large = fs::metadata(&path).is_ok_and(|file| file.len() >= large);
    if !is_large {
        check::run(&connection).map_err(refused)?.map_err(|cause| folder.damaged(cause))?;
    }
    let revision = revision(&connection).map_err(refused)?;
    if is_large {
        return Ok((connection, revision, Check::start(&path).map_err(OpenError::Thread)?));
    }
    accept(&connection).map_err(refused)?;
    Ok((connection, revision, Check::passed()))
}

/// Whether `folder` has a database. The remains of one are refused.
pub(super) fn exists(folder: &Path) -> Result<bool, OpenError> {
    let (path, damaged) =
        (folder.join(DATABASE), |how: &str| Err(OpenError::damaged(folder, format!("{DATABASE} is {how}"))));
    match fs::metadata(&path) {
        // SQLite would take an empty file for a new database, and delete its log.
        Ok(file) if file.len() == 0 => damaged("empty"),
        Ok(_) => Ok(true),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(OpenError::unwritable(folder, cause)),
        Err(_) if path.is_symlink() => damaged("a link to nothing"),
        Err(_) if fs::metadata(folder.join(LOG)).is_ok_and(|log| log.len() > 0) => {
            damaged(&format!("missing, though its log {LOG} is there"))
        }
        Err(_) => Ok(false),
    }
}

/// Whether the header is that of this format.
pub(super) fn recognise(connection: &Connection, folder: &Path) -> Result<(), OpenError> {
    let header = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let header = |name| header(name).map_err(|error| refusal(folder, error));
    match (header("application_id")?, header("user_version")?) {
        (APPLICATION, VERSION) => Ok(()),
        (APPLICATION, found) if found > VERSION => {
            Err(OpenError::NewerFormat { folder: folder.into(), found, supported: VERSION })
        }
        _ => Err(OpenError::damaged(folder, format!("{DATABASE} was not written by setpoint"))),
    }
}

pub(super) fn revision(connection: &Connection) -> rusqlite::Result<Revision> {
    connection.query_row("SELECT coalesce(max(changed_at), 0) FROM collections", [], |row| {
        Ok(Revision::new(super::unsigned(row.get(0)?)?).max(Revision::FIRST))
    })
}

/// For a database that has passed its checks, and may be changed from now on.
pub(super) fn accept(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    // A process that was killed may have left a commit in the log that was never synced, and is about to be shown.
    checkpoint(connection);
    Ok(())
}

/// Syncs the log and folds it into the database. If there is no room for that, the log still holds everything.
pub(super) fn checkpoint(connection: &Connection) {
    if let Err(error) = connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(())) {
        tracing::debug!("cannot fold the store's log into its database: {error}");
    }
}

/// A database that is built under another name and then moved into place, so that a crash leaves none or a whole one.
/// That also needs no journal, and a single sync of the file.
pub(super) struct Draft {
    pub(super) connection: Connection,
    file: fs::File,
}

impl Draft {
    pub(super) fn begin(folder: &Folder) -> Result<Self, Box<dyn Error>> {
        let path = folder.join(UNFINISHED);
        // SQLite gives the log the permissions of the database.
        let file = open_private(&path)?;
        file.set_len(0)?;
        let connection = connect(&path)?;
        connection.execute_batch(&format!(
            "PRAGMA synchronous = OFF;
             PRAGMA journal_mode = OFF;
             PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA application_id = {APPLICATION};
             PRAGMA user_version = {VERSION};
             BEGIN;
             {TABLES}"
        ))?;
        Ok(Self { connection, file })
    }

    pub(super) fn finish(self, folder: &Folder) -> Result<(), Box<dyn Error>> {
        self.connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")?;
        self.connection.close().map_err(|(_, error)| error)?;
        self.file.sync_all()?;
        fs::rename(folder.join(UNFINISHED), folder.join(DATABASE))?;
        Ok(folder.sync()?)
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

pub(super) fn refusal(folder: &Path, error: rusqlite::Error) -> OpenError {
    use ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, PermissionDenied, ReadOnly, SystemIoFailure};
    match error.sqlite_error_code() {
        Some(CannotOpen | DatabaseBusy | DiskFull | PermissionDenied | ReadOnly | SystemIoFailure) => {
            OpenError::unwritable(folder, error)
        }
        _ => OpenError::damaged(folder, error),
    }
}
