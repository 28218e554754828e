use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use super::{Fixture, Open, on_every_back_end};
use crate::tests::{SMALL_HISTORY, Table, committed, draft, events, ready, show_changes};
use crate::{Ended, Expect, Options, Revision, Scope, Watch};

on_every_back_end!(
    a_watch_replays_and_then_follows,
    a_write_wakes_exactly_the_watches_it_concerns,
    a_move_concerns_the_node_on_each_side,
    a_limit_never_splits_a_commit,
    scattered_changes_come_in_order_however_many_wait,
    progress_never_passes_an_unread_change,
    a_watch_can_start_ahead_of_the_store,
    a_slow_watch_ends_instead_of_skipping,
    a_watch_with_nothing_unread_never_falls_behind,
    a_busy_collection_leaves_a_quiet_one_its_history,
    the_history_frees_what_it_evicts,
    the_history_grows_with_the_live_objects,
    a_reader_racing_the_writer_misses_nothing,
    closing_ends_a_watch_after_its_last_change,
);

/// A scope written as `namespace/name@node`, where `*` is any.
pub(super) fn scope(pattern: &str) -> Scope {
    let mut parts = pattern.split(['/', '@']).map(|part| (part != "*").then(|| part.to_owned()));
    let mut part = || parts.next().unwrap();
    Scope { namespace: part(), name: part(), node: part() }
}

fn watch_from_now(table: &Table, pattern: &str) -> Watch {
    table.collection.watch(table.store.revision(), scope(pattern)).unwrap()
}

/// Whether `action` wakes a task that is waiting on `watch`.
async fn wakes(watch: &mut Watch, action: impl Future) -> bool {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (flag, mut changes) = (Arc::new(Flag(false.into())), Vec::new());
    let mut next = pin!(watch.next(&mut changes, 1));
    assert!(next.as_mut().poll(&mut Context::from_waker(&Waker::from(flag.clone()))).is_pending());
    action.await;
    flag.0.load(Ordering::SeqCst)
}

async fn a_watch_replays_and_then_follows(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    let start = pods.put("a/b", "1").await;
    let updated = pods.put("a/b", "2").await;
    let mut watch = pods.collection.watch(start, Scope::default()).unwrap();
    let deleted = pods.delete("a/b").await;

    let changes = ready(&mut watch, 10).unwrap();
    assert_eq!(show_changes(&changes), ["a/b: 1 > 2", "a/b: 2 > -"]);
    assert_eq!([changes[0].revision, changes[1].revision], [updated, deleted]);
    assert_eq!(events(&mut watch), [""; 0]);
    pods.put("a/b", "3").await;
    assert_eq!(events(&mut watch), ["a/b: - > 3"]);
}

async fn a_write_wakes_exactly_the_watches_it_concerns(open: Open) {
    let Fixture { pods, nodes, .. } = &open(Options::default());
    let concerned = ["*/*@*", "/*@*", "a/*@*", "*/b@*", "/b@*", "a/b@*", "*/*@n", "a/*@n", "*/b@n", "a/b@n"];
    let others = ["x/*@*", "*/x@*", "a/x@*", "x/b@*", "*/*@x", "*/*@", "x/*@n", "*/b@x", "a/b@x"];
    for pattern in concerned.into_iter().chain(others) {
        let (mut watch, expected) = (watch_from_now(pods, pattern), concerned.contains(&pattern));
        assert!(!wakes(&mut watch, nodes.put("a/b", "@n")).await, "{pattern}");
        assert_eq!(wakes(&mut watch, pods.put("a/b", "@n")).await, expected, "{pattern}");
        // The wait was cancelled after its wake-up, and that must lose nothing.
        assert_eq!(events(&mut watch).len(), usize::from(expected), "{pattern}");
    }
}

async fn a_move_concerns_the_node_on_each_side(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    let [mut unbound, mut bound] = ["*/*@", "*/*@n"].map(|pattern| watch_from_now(pods, pattern));
    pods.put("a/b", "1").await;
    pods.put("a/b", "2@n").await;
    pods.delete("a/b").await;
    assert_eq!(events(&mut unbound), ["a/b: - > 1", "a/b: 1 > 2@n"]);
    assert_eq!(events(&mut bound), ["a/b: 1 > 2@n", "a/b: 2@n > -"]);
}

async fn a_limit_never_splits_a_commit(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let mut watch = watch_from_now(nodes, "*/*@*");
    nodes.put("a", "1").await;
    let pair = nodes.putting("b", "1", None).put(&nodes.collection, "", "c", Expect::Absent, draft("1"), None);
    committed(store.commit(pair).await);
    for name in ["d", "e", "f"] {
        nodes.put(name, "1").await;
    }
    assert_eq!([0, 1, 2, 2, 2].map(|limit| ready(&mut watch, limit).unwrap().len()), [1, 2, 2, 1, 0]);
}

async fn progress_never_passes_an_unread_change(open: Open) {
    let Fixture { pods, nodes, .. } = &open(Options::default());
    let mut watch = watch_from_now(pods, "a/*@*");
    let quiet = nodes.put("n", "1").await;
    assert_eq!(watch.progress(), quiet);

    let (first, second) = (pods.put("a/b", "1").await, pods.put("a/b", "2").await);
    let last = pods.put("x/b", "1").await;
    assert!((quiet..first).contains(&watch.progress()));
    ready(&mut watch, 1).unwrap();
    assert!((first..second).contains(&watch.progress()));
    ready(&mut watch, 1).unwrap();
    assert_eq!(watch.progress(), last);
}

async fn a_watch_can_start_ahead_of_the_store(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let start = Revision::new(store.revision().get() + 2);
    let mut watch = nodes.collection.watch(start, Scope::default()).unwrap();
    assert_eq!(watch.progress(), start);
    for value in ["1", "2", "3"] {
        nodes.put("n", value).await;
    }
    assert_eq!(events(&mut watch), ["n: 2 > 3"]);
}

async fn a_slow_watch_ends_instead_of_skipping(open: Open) {
    let Fixture { store, pods, .. } = &open(SMALL_HISTORY);
    let (start, mut watch) = (store.revision(), watch_from_now(pods, "a/*@*"));
    pods.put("a/b", "1").await;
    pods.churn("x/y").await;
    pods.put("a/b", "2").await;

    for _ in ["at first", "and for good"] {
        assert!(matches!(ready(&mut watch, 10), Err(Ended::TooOld(_))));
        assert_eq!(watch.progress(), start);
    }
    assert_eq!(pods.collection.watch(start, Scope::default()).unwrap_err().requested, start);
}

async fn a_watch_with_nothing_unread_never_falls_behind(open: Open) {
    let Fixture { store, pods, .. } = &open(SMALL_HISTORY);
    let start = store.revision();
    pods.put("x/y", "1").await;
    let mut watch = pods.collection.watch(start, scope("*/*@n")).unwrap();
    for name in ["a/b", "a/c"] {
        pods.churn("x/y").await;
        pods.put(name, "@n").await;
        assert_eq!(events(&mut watch), [format!("{name}: - > @n")]);
    }
}

async fn a_busy_collection_leaves_a_quiet_one_its_history(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(SMALL_HISTORY);
    let start = store.revision();
    nodes.put("n", "1").await;
    pods.churn("a/b").await;
    assert_eq!(events(&mut nodes.collection.watch(start, Scope::default()).unwrap()), ["n: - > 1"]);
}

async fn the_history_frees_what_it_evicts(open: Open) {
    let Fixture { pods, nodes, .. } = &open(SMALL_HISTORY);
    let _stalled = watch_from_now(pods, "*/*@*");
    let mut versions = Vec::new();
    for table in [pods, nodes].repeat(20) {
        table.put("k", &"x".repeat(1000)).await;
        versions.push(Arc::downgrade(&table.get("k").unwrap()));
    }
    // Each version holds its value twice, and two of them are live.
    let held = versions.iter().filter(|version| version.strong_count() > 0).count() - 2;
    assert!((4..=SMALL_HISTORY.history_bytes / 2000).contains(&held), "{held} old versions are held");
}

async fn the_history_grows_with_the_live_objects(open: Open) {
    let Fixture { store, pods, .. } = &open(Options::default());
    // Each version holds its value twice, so it takes 2 MiB.
    let large = "x".repeat(1 << 20);
    for (objects, is_remembered) in [(1, false), (12, true)] {
        for number in 0..objects {
            pods.put(&number.to_string(), &large).await;
        }
        let start = store.revision();
        for _ in 0..10 {
            pods.put("0", &large).await;
        }
        assert_eq!(pods.collection.changes_since(start).is_ok(), is_remembered, "{objects} objects");
    }
}

async fn a_reader_racing_the_writer_misses_nothing(open: Open) {
    let Fixture { store, pods, .. } = &open(Options::default());
    let (start, writing) = (store.revision(), pods.clone());
    let writer = tokio::spawn(async move {
        let mut written = Vec::new();
        for _ in 0..100 {
            written.push(writing.put("a/b", "1").await);
        }
        written
    });
    let (mut watch, mut changes) = (pods.collection.watch(start, Scope::default()).unwrap(), Vec::new());
    while changes.len() < 100 {
        watch.next(&mut changes, 3).await.unwrap();
        if changes.len() % 2 == 0 {
            watch = pods.collection.watch(watch.progress(), Scope::default()).unwrap();
        }
    }
    assert_eq!(changes.iter().map(|change| change.revision).collect::<Vec<_>>(), writer.await.unwrap());
}

async fn closing_ends_a_watch_after_its_last_change(open: Open) {
    let Fixture { store, pods, .. } = &open(Options::default());
    let [mut behind, mut asleep] = ["a/*@*", "x/*@*"].map(|pattern| watch_from_now(pods, pattern));
    pods.put("a/b", "1").await;
    assert!(wakes(&mut asleep, store.close()).await);

    assert_eq!(events(&mut behind), ["a/b: - > 1"]);
    for watch in [&mut behind, &mut asleep, &mut watch_from_now(pods, "*/*@*")] {
        assert_eq!(ready(watch, 1), Err(Ended::Closed));
    }
}

async fn scattered_changes_come_in_order_however_many_wait(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    let (mut watch, _other) = (watch_from_now(pods, "*/*@one"), watch_from_now(pods, "*/*@one"));
    let (mut written, mut seen) = (Vec::new(), Vec::new());
    for number in 0..100 {
        written.push(pods.put(&format!("a/{number}"), "@one").await);
        pods.put(&format!("b/{number}"), "@two").await;
        if number % 40 == 5 {
            seen.extend(ready(&mut watch, 3).unwrap());
        }
    }
    assert_eq!((seen.len(), watch.progress(), watch.audience()), (9, written[9].previous(), 2));
    seen.extend(ready(&mut watch, usize::MAX).unwrap());
    assert_eq!(Vec::from_iter(seen.iter().map(|change| change.revision)), written);
}
