use std::fs;

use tempfile::TempDir;

use super::*;
use crate::tests::{Table, committed, draft};
use crate::{Commit, Expect, Options, Outcome, Store, clock};

#[test]
fn every_commit_is_synced_to_a_log() {
    let folder = TempDir::new().unwrap();
    let disk = Sqlite::open(folder.path()).unwrap();
    let mode: String = disk.connection.pragma_query_value(None, "journal_mode", |row| row.get(0)).unwrap();
    let level: u8 = disk.connection.pragma_query_value(None, "synchronous", |row| row.get(0)).unwrap();
    assert_eq!((&*mode, level), ("wal", 2));
}

#[test]
fn a_probe_really_writes() {
    let folder = TempDir::new().unwrap();
    let mut disk = Sqlite::open(folder.path()).unwrap();
    disk.write(&[]).unwrap();
    assert_ne!(fs::metadata(folder.path().join("store.db-wal")).unwrap().len(), 0);
}

#[test]
fn only_a_failure_to_write_proves_that_a_commit_did_not_happen() {
    for (code, certain) in [
        (ffi::SQLITE_FULL, true),
        (ffi::SQLITE_IOERR_WRITE, true),
        (ffi::SQLITE_IOERR_FSYNC, false),
        (ffi::SQLITE_IOERR_SHMSIZE, false),
        (ffi::SQLITE_NOMEM, false),
    ] {
        let error = failed_commit(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
        assert_eq!(matches!(error, WriteError::Refused(_)), certain, "{error:?}");
    }
}

#[tokio::test]
async fn a_full_database_takes_none_of_a_commit_and_carries_on() {
    assert_eq!(refuse_a_large_value("PRAGMA max_page_count = 20").await, Outcome::Failed(Failure::Full));
}

#[tokio::test]
async fn a_transaction_that_an_error_leaves_open_is_rolled_back() {
    let obstacle = "CREATE TEMP TRIGGER obstacle BEFORE INSERT ON objects WHEN length(new.value) > 1000
                    BEGIN SELECT raise(ABORT, 'no'); END";
    assert_eq!(refuse_a_large_value(obstacle).await, Outcome::Failed(Failure::Disk("no".into())));
}

/// Commits a small value and a large one past `obstacle`, and checks that only the commit after that one is stored.
async fn refuse_a_large_value(obstacle: &str) -> Outcome {
    let folder = TempDir::new().unwrap();
    let disk = Sqlite::open(folder.path()).unwrap();
    disk.connection.execute_batch(obstacle).unwrap();
    let pods = Table::new(&Store::start(Box::new(disk), Options::default(), clock::system()).unwrap(), "pods");

    let large = draft(&"x".repeat(100_000));
    let commit = pods.putting("small", "1", None).put(&pods.collection, "", "large", Expect::Absent, large, None);
    let outcome = pods.store.commit(commit).await;
    pods.put("next", "1").await;
    pods.store.close().await;
    assert_eq!(Table::new(&Store::open(&folder).unwrap(), "pods").contents(), ["next=1"]);
    outcome
}

#[tokio::test]
async fn the_file_shrinks_with_its_contents() {
    let folder = TempDir::new().unwrap();
    let size = || fs::metadata(folder.path().join("store.db")).unwrap().len();
    let open = || Table::new(&Store::open(&folder).unwrap(), "pods");
    let names = || (0..100).map(|name: u8| name.to_string());

    let Table { store, collection } = open();
    let value = draft(&"x".repeat(50_000));
    let fill =
        names().fold(Commit::new(), |all, name| all.put(&collection, "", &name, Expect::Absent, value.clone(), None));
    let filled = Expect::At(committed(store.commit(fill).await));
    store.close().await;
    assert!((5_000_000..6_000_000).contains(&size()), "{}", size());

    let Table { store, collection } = open();
    committed(store.commit(names().fold(Commit::new(), |all, name| all.delete(&collection, "", &name, filled))).await);
    store.close().await;
    assert!(size() < 1_200_000, "{}", size());
}

#[tokio::test]
async fn a_large_database_that_is_refused_keeps_its_log_as_it_was() {
    let (folder, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    Table::new(&Store::open(folder.path()).unwrap(), "pods").put("a/b", &"x".repeat(20_000)).await;
    // A copy of an open store is what a crash leaves: this write is only in the log.
    let nodes = Table::new(&Store::open(folder.path()).unwrap(), "nodes");
    nodes.put("one", "1").await;
    let read = |folder: &TempDir| ["store.db", "store.db-wal"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let [mut database, log] = read(&folder);
    let middle_of_value = database.len() - 2 * 4096;
    database[middle_of_value..][..4096].fill(0);
    fs::write(copy.path().join("store.db"), &database).unwrap();
    fs::write(copy.path().join("store.db-wal"), &log).unwrap();

    let mut disk = Sqlite::open_checking(copy.path(), 0).unwrap();
    assert!(matches!(disk.verify(), Err(OpenError::Damaged { .. })));
    drop(disk);
    assert!(!log.is_empty() && read(&copy) == [database, log]);
}

#[tokio::test]
async fn a_large_database_takes_no_write_until_it_is_known_to_be_whole() {
    let folder = TempDir::new().unwrap();
    Table::new(&Store::open(folder.path()).unwrap(), "pods").put("a/b", &"x".repeat(20_000)).await;
    let path = folder.path().join("store.db");
    for is_whole in [true, false] {
        let disk = Sqlite::open_checking(folder.path(), 0).unwrap();
        let store = Store::start(Box::new(disk), Options::default(), clock::system()).unwrap();
        let outcome = store.commit(Table::new(&store, "nodes").putting("one", "1", None)).await;
        assert_eq!(matches!(outcome, Outcome::Committed { .. }), is_whole, "{outcome:?}");
        assert_eq!(matches!(store.verify(), Err(OpenError::Damaged { .. })), !is_whole);
        drop(store);
        let mut bytes = fs::read(&path).unwrap();
        let middle_of_value = bytes.len() - 2 * 4096;
        bytes[middle_of_value..][..4096].fill(0);
        fs::write(&path, bytes).unwrap();
    }
}
