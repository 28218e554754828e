//! The journal's table. It is made when it is first needed, so a database without one is of the same format.

use rusqlite::{Connection, params};

use super::super::disk::Write;
use super::{signed, unsigned};
use crate::Revision;
use crate::journal::{self, Entry, MOST_ENTRIES};

const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS journal (place TEXT NOT NULL, revision INTEGER NOT NULL, note BLOB NOT NULL) STRICT;
    CREATE INDEX IF NOT EXISTS journal_by_place ON journal (place);";

/// In an open transaction, and after [`trim`] has been called once.
pub(super) fn add(connection: &Connection, writes: &[Write]) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO journal VALUES (?1, ?2, ?3)")?;
    for Write { collection, change, note, .. } in writes {
        if let Some((note, object)) = note.as_ref().zip(change.sides().next()) {
            let place = journal::place(collection.prefix(), object.key());
            insert.execute(params![place, signed(change.revision.get())?, &**note])?;
        }
    }
    Ok(())
}

pub(super) fn trim(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(TABLE)?;
    let mut all = connection.prepare("SELECT rowid, place, length(note) FROM journal ORDER BY rowid")?;
    let all = all.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get(1)?, row.get::<_, u32>(2)? as usize)))?;
    let mut delete = connection.prepare("DELETE FROM journal WHERE rowid = ?1")?;
    journal::surplus(all.collect::<Result<_, _>>()?).into_iter().try_for_each(|row| delete.execute([row]).map(drop))
}

/// Newest first.
pub(super) fn read(connection: &Connection, place: &str) -> rusqlite::Result<Vec<Entry>> {
    if !connection.table_exists(None, "journal")? {
        return Ok(Vec::new());
    }
    let query = "SELECT revision, note FROM journal WHERE place = ?1 ORDER BY rowid DESC LIMIT ?2";
    let mut query = connection.prepare_cached(query)?;
    let entries = query.query_map(params![place, MOST_ENTRIES as u32], |row| {
        Ok(Entry { revision: Revision::new(unsigned(row.get(0)?)?), note: row.get::<_, Vec<u8>>(1)?.into() })
    });
    entries?.collect()
}
