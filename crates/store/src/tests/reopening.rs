//! What a data folder holds from one run to the next, and which folders are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rusqlite::Connection;
use tempfile::TempDir;

use super::{Plain, Table, events};
use crate::{Codec, CodecError, Draft, OpenError, Scope, Store};

fn pods(folder: impl AsRef<Path>) -> Table {
    Table::new(&Store::open(folder).unwrap(), "pods")
}

/// A closed folder whose database spans many pages.
async fn used_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let table = pods(&folder);
    for name in 0..8 {
        table.put(&format!("a/{name}"), &"x".repeat(3000)).await;
    }
    folder
}

/// Some of a folder's files as they are now, which is how a killed process would leave them.
fn copy(folder: &TempDir, names: &[&str]) -> TempDir {
    let copy = TempDir::new().unwrap();
    for name in names {
        fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
    }
    copy
}

/// Checks that the refusal names the folder, gives advice, and leaves the database as it was.
#[track_caller]
fn refusal(folder: &Path) -> OpenError {
    let database = || fs::read(folder.join("store.db")).ok();
    let before = database();
    let error = Store::open(folder).unwrap_err();
    let message = error.to_string();
    let (what, advice) = message.split_once("\n  ").unwrap();
    assert!(what.contains(folder.to_str().unwrap()) && advice.contains("--data-dir"), "{message}");
    assert!(database() == before, "the database was changed");
    error
}

#[tokio::test]
async fn objects_come_back_as_they_were() {
    let folder = TempDir::new().unwrap();
    let table = pods(&folder);
    // Enough for several pages of loading.
    for key in ["a/b", "a/gone", "a-b/c", "é/it's \"%_\0", "node", "z/z"] {
        table.put(key, "old").await;
        table.put(key, &format!("{}@n", "x".repeat(100_000))).await;
    }
    table.delete("a/gone").await;
    table.store.close().await;

    assert_eq!(table.collection.snapshot().len(), 5);
    assert!(pods(&folder).collection.snapshot().iter().eq(table.collection.snapshot().iter()));
}

#[tokio::test]
async fn an_acknowledged_write_needs_no_clean_close() {
    let folder = TempDir::new().unwrap();
    let table = pods(&folder);
    let revision = table.put("a/b", "1").await;
    let killed = copy(&folder, &["lock", "store.db", "store.db-wal"]);
    let survivor = pods(&killed);
    assert_eq!((survivor.contents(), survivor.store.revision()), (table.contents(), revision));
    let without_log = copy(&killed, &["store.db"]);
    assert_eq!(pods(&without_log).contents(), ["a/b=1"], "the recovered log is folded in at once");
}

#[tokio::test]
async fn the_revision_of_a_deletion_is_not_used_again() {
    let folder = TempDir::new().unwrap();
    let table = pods(&folder);
    table.put("a/b", "1").await;
    let deleted = table.delete("a/b").await;
    drop(table);

    let other = Table::new(&Store::open(&folder).unwrap(), "leases");
    assert_eq!(other.store.revision(), deleted);
    assert!(other.put("a/b", "1").await > deleted);
}

#[tokio::test]
async fn a_watch_resumes_across_a_restart_only_if_it_missed_nothing() {
    let folder = TempDir::new().unwrap();
    let table = pods(&folder);
    let created = table.put("a/b", "1").await;
    let deleted = table.delete("a/b").await;
    Table::new(&table.store, "leases").put("a/b", "1").await;
    drop(table);

    let table = pods(&folder);
    assert_eq!(table.collection.watch(created, Scope::default()).unwrap_err().oldest, deleted);
    let mut watch = table.collection.watch(deleted, Scope::default()).unwrap();
    table.put("a/c", "1").await;
    assert_eq!(events(&mut watch), ["a/c: - > 1"]);
}

#[tokio::test]
async fn rows_of_other_prefixes_are_left_alone() {
    let folder = TempDir::new().unwrap();
    let neighbours = ["pod", "pods.x", "pods0", "podsets"];
    let store = Store::open(&folder).unwrap();
    for resource in neighbours {
        Table::new(&store, resource).put("a/b", resource).await;
    }
    drop(store);

    let table = pods(&folder);
    assert_eq!(table.contents(), [""; 0]);
    table.put("a/b", "1").await;
    table.delete("a/b").await;
    for resource in neighbours {
        assert_eq!(Table::new(&table.store, resource).contents(), [format!("a/b={resource}")]);
    }
}

#[tokio::test]
async fn the_codec_decides_what_is_on_disk() {
    /// Binds a value to its key, as encryption does.
    struct Reversed;
    impl Codec for Reversed {
        fn decode(&self, key: &str, persisted: Bytes) -> Result<Draft, CodecError> {
            let reversed = persisted.strip_prefix(key.as_bytes()).ok_or("it is another key's")?;
            Plain.decode(key, reversed.iter().rev().copied().collect())
        }
        fn encode(&self, key: &str, draft: &Draft) -> Result<Bytes, CodecError> {
            Ok(key.bytes().chain(draft.json.iter().rev().copied()).collect())
        }
    }
    let folder = TempDir::new().unwrap();
    let open = |codec: Arc<dyn Codec>| {
        let store = Store::open(&folder).unwrap();
        store.collection("/registry/secrets/", codec).map(|collection| Table { store, collection })
    };
    open(Arc::new(Reversed)).unwrap().put("a/b", "secret").await;

    let error = open(Arc::new(Plain)).err().unwrap();
    assert_eq!(error.to_string(), "cannot decode the stored object /registry/secrets/a/b: it has no value");
    assert_eq!(open(Arc::new(Reversed)).unwrap().contents(), ["a/b=secret"]);
}

#[tokio::test]
async fn the_folder_and_its_files_are_private() {
    let parent = TempDir::new().unwrap();
    let folder = parent.path().join("new/data?mode=ro");
    let table = pods(&folder);
    table.put("a/b", "1").await;

    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&folder), 0o700);
    let modes: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(modes, [0o600; 4]);
}

#[tokio::test]
async fn opening_and_closing_write_nothing_to_the_database() {
    let folder = used_folder().await;
    let read = |name| fs::read(folder.path().join(name)).unwrap_or_default();
    let before = read("store.db");
    let table = pods(&folder);
    assert_eq!(read("store.db-wal").len(), 0);
    table.store.close().await;
    assert!(read("store.db") == before);
}

#[tokio::test]
async fn a_creation_that_was_cut_short_starts_over() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("store.db.new"), "half a database").unwrap();
    pods(&folder).put("a/b", "1").await;
    assert_eq!(pods(&folder).contents(), ["a/b=1"]);
}

#[tokio::test]
async fn a_folder_in_use_is_refused_until_it_is_closed() {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&folder).unwrap();
    let message = refusal(folder.path()).to_string();
    assert!(message.contains(&format!("is in use by another setpoint (pid {})", std::process::id())), "{message}");
    store.close().await;
    assert!(Store::open(&folder).is_ok());
}

#[test]
fn an_unwritable_folder_is_refused() {
    // Permissions do not stop root, so these are in the way by their type.
    let parent = TempDir::new().unwrap();
    fs::write(parent.path().join("file"), "").unwrap();
    fs::create_dir_all(parent.path().join("a/lock")).unwrap();
    fs::create_dir_all(parent.path().join("b/store.db/inner")).unwrap();
    for folder in ["file", "file/data", "a", "b"] {
        let error = refusal(&parent.path().join(folder));
        assert!(matches!(error, OpenError::Unwritable { .. }), "{error}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let folder = used_folder().await;
    let newer = Connection::open(folder.path().join("store.db")).unwrap();
    newer.pragma_update(None, "user_version", 2).unwrap();
    let killed = copy(&folder, &["store.db", "store.db-wal"]);
    drop(newer);
    for folder in [folder, killed] {
        assert!(matches!(refusal(folder.path()), OpenError::NewerFormat { found: 2, supported: 1, .. }));
    }
}

#[tokio::test]
async fn a_damaged_database_is_refused() {
    const PAGE: usize = 4096;
    let whole = fs::read(used_folder().await.path().join("store.db")).unwrap();
    let overwritten = |start: usize, length| [&whole[..start], &vec![0; length], &whole[start + length..]].concat();
    for (damage, name, bytes) in [
        ("emptied", "store.db", Vec::new()),
        ("one byte", "store.db", vec![b'S']),
        ("not a database", "store.db", b"some text ".repeat(1000)),
        ("cut in half", "store.db", whole[..whole.len() / 2].to_vec()),
        ("no header", "store.db", overwritten(0, 100)),
        ("another program's", "store.db", overwritten(68, 4)),
        ("a page lost", "store.db", overwritten(whole.len() - PAGE, PAGE)),
        ("only the log is left", "store.db-wal", vec![1; 100]),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), bytes).unwrap();
        let error = refusal(folder.path());
        assert!(matches!(error, OpenError::Damaged { .. }), "{damage}: {error}");
    }
}
