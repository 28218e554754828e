//! Looks for damage on every page of the database. For a large one that takes seconds, so it runs beside the loading.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, OpenFlags};

/// A smaller database is checked before it is used at all.
pub(super) const LARGE: u64 = 64 << 20;

/// The error says what is wrong.
type Verdict = Result<(), String>;

pub(super) struct Check {
    running: Option<JoinHandle<Verdict>>,
    verdict: Verdict,
    /// Closing any descriptor of the database would give up SQLite's locks on it, so this outlives the connections.
    _file: Option<Arc<File>>,
}

impl Check {
    pub(super) fn passed() -> Self {
        Self { running: None, verdict: Ok(()), _file: None }
    }

    pub(super) fn start(database: &Path) -> std::io::Result<Self> {
        let (file, database) = (Arc::new(File::open(database)?), database.to_owned());
        let shared = file.clone();
        let running = thread::Builder::new().name("store-check".into()).spawn(move || {
            read_ahead(&shared);
            let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY);
            connection.and_then(|connection| run(&connection)).unwrap_or_else(|error| Err(error.to_string()))
        })?;
        Ok(Self { running: Some(running), verdict: Ok(()), _file: Some(file) })
    }

    /// Blocks until there is one. `connection` is the one that will write.
    pub(super) fn verdict(&mut self, connection: &Connection) -> Verdict {
        if let Some(running) = self.running.take() {
            let verdict = running.join().unwrap_or_else(|_| Err("its check did not finish".into()));
            self.verdict = verdict.and_then(|()| super::format::accept(connection).map_err(|error| error.to_string()));
        }
        self.verdict.clone()
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        // Or the thread would close its file when another store may have the database.
        self.running.take().map(JoinHandle::join);
    }
}

/// The check and the loading read pages in no order. After a reboot, it halves their time to fill the system's cache
/// from front to back.
fn read_ahead(mut file: &File) {
    let mut buffer = vec![0; 256 << 10];
    while file.read(&mut buffer).is_ok_and(|count| count > 0) {}
}

pub(super) fn run(connection: &Connection) -> rusqlite::Result<Verdict> {
    let said: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    Ok(if said == "ok" { Ok(()) } else { Err(said.lines().last().unwrap_or_default().into()) })
}
