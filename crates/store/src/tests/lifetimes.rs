//! What the passing of time does: objects expire, and kept snapshots are let go.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::{PausedClock, SMALL_HISTORY, Table, committed, events, ready, show_changes};
use crate::embedded::{NoDisk, Sqlite};
use crate::{Options, Scope, Store};

const SECOND: Duration = Duration::from_secs(1);

fn in_memory(options: Options) -> (Table, PausedClock) {
    let time = PausedClock::default();
    (Table::new(&Store::start(Box::new(NoDisk(None)), options, time.clock()).unwrap(), "events"), time)
}

fn on_disk(folder: &Path, time: &PausedClock) -> Store {
    Store::start(Box::new(Sqlite::open(folder).unwrap()), Options::default(), time.clock()).unwrap()
}

async fn put_for(table: &Table, key: &str, lifetime: Duration) {
    committed(table.store.commit(table.putting(key, "1", Some(lifetime))).await);
}

#[tokio::test]
async fn an_object_is_deleted_when_its_lifetime_ends_and_not_before() {
    let (table, time) = in_memory(Options::default());
    time.advance(&table.store, SECOND / 2).await;
    put_for(&table, "a", 10 * SECOND).await;
    put_for(&table, "b", 10 * SECOND).await;
    put_for(&table, "forever", Duration::MAX).await;
    let mut watch = table.collection.watch(table.store.revision(), Scope::default()).unwrap();

    time.advance(&table.store, 10 * SECOND - Duration::from_millis(1)).await;
    assert_eq!(events(&mut watch), [""; 0]);
    time.advance(&table.store, SECOND).await;
    let changes = ready(&mut watch, 10).unwrap();
    assert_eq!(show_changes(&changes), ["a: 1 > -", "b: 1 > -"]);
    assert!(changes[0].revision < changes[1].revision);
}

#[tokio::test]
async fn each_write_replaces_the_lifetime() {
    let (table, time) = in_memory(Options::default());
    for key in ["extended", "made-permanent", "recreated"] {
        put_for(&table, key, 10 * SECOND).await;
    }
    time.advance(&table.store, 5 * SECOND).await;
    put_for(&table, "extended", 10 * SECOND).await;
    table.put("made-permanent", "1").await;
    table.delete("recreated").await;
    table.put("recreated", "1").await;

    time.advance(&table.store, 9 * SECOND).await;
    assert_eq!(table.contents(), ["extended=1", "made-permanent=1", "recreated=1"]);
    time.advance(&table.store, SECOND).await;
    assert_eq!(table.contents(), ["made-permanent=1", "recreated=1"]);
}

#[tokio::test]
async fn replaced_lifetimes_do_not_hold_up_the_others() {
    let (table, time) = in_memory(Options::default());
    // More than one batch of expiries can take.
    for name in (0..600).map(|name: u16| name.to_string()) {
        put_for(&table, &name, SECOND).await;
        table.put(&name, "permanent").await;
    }
    put_for(&table, "last", 2 * SECOND).await;
    time.advance(&table.store, 2 * SECOND).await;
    assert_eq!((table.get("last"), table.collection.snapshot().len()), (None, 600));
}

#[tokio::test]
async fn the_writer_wakes_by_itself_for_an_expiry() {
    let table = Table::new(&Store::in_memory(), "events");
    let (mut watch, mut changes) = (table.collection.watch(table.store.revision(), Scope::default()).unwrap(), vec![]);
    put_for(&table, "a", Duration::ZERO).await;
    while changes.len() < 2 {
        watch.next(&mut changes, 10).await.unwrap();
    }
    assert_eq!(show_changes(&changes), ["a: - > 1", "a: 1 > -"]);
}

#[tokio::test]
async fn lifetimes_run_on_while_the_store_is_closed() {
    let (folder, time) = (TempDir::new().unwrap(), PausedClock::default());
    let table = Table::new(&on_disk(folder.path(), &time), "events");
    put_for(&table, "short", 10 * SECOND).await;
    put_for(&table, "long", 30 * SECOND).await;
    put_for(&table, "forever", Duration::MAX).await;
    table.store.close().await;
    time.advance(&table.store, 20 * SECOND).await;

    let table = Table::new(&on_disk(folder.path(), &time), "events");
    time.advance(&table.store, 9 * SECOND).await;
    assert_eq!(table.contents(), ["forever=1", "long=1"]);
    time.advance(&table.store, SECOND).await;
    assert_eq!(table.contents(), ["forever=1"]);
}

#[tokio::test]
async fn a_kept_snapshot_is_let_go_two_minutes_after_its_last_use() {
    let (table, time) = in_memory(SMALL_HISTORY);
    let revision = table.put("a", "1").await;
    table.collection.keep(&table.collection.snapshot());
    table.churn("a").await;
    for (seconds, kept) in [(119, true), (119, true), (120, false)] {
        time.advance(&table.store, seconds * SECOND).await;
        assert_eq!(table.collection.snapshot_at(revision).is_ok(), kept);
    }
}

#[tokio::test]
async fn a_kept_snapshot_is_let_go_soon_after_the_last_of_its_lists() {
    let (table, time) = in_memory(SMALL_HISTORY);
    let (revision, snapshot) = (table.put("a", "1").await, table.collection.snapshot());
    [&snapshot; 2].into_iter().for_each(|snapshot| table.collection.keep(snapshot));
    table.churn("a").await;
    for (seconds, kept) in [(60, true), (4, true), (5, false)] {
        table.collection.release(&snapshot);
        time.advance(&table.store, seconds * SECOND).await;
        assert_eq!(table.collection.snapshot_at(revision).is_ok(), kept, "{seconds}");
    }
}
