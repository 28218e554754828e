use super::watches::scope;
use super::{Fixture, Open, on_every_back_end};
use crate::tests::{SMALL_HISTORY, committed, draft, show_changes, show_objects};
use crate::{Commit, Expect, Options, Revision, Snapshot, SnapshotError};

on_every_back_end!(
    a_snapshot_does_not_move,
    ranges_follow_the_bytes_of_the_key,
    a_long_walk_yields_and_counts_each_object_once,
    a_node_has_its_objects_of_that_moment,
    an_earlier_snapshot_undoes_every_kind_of_change,
    a_snapshot_out_of_reach_is_refused,
    a_kept_snapshot_outlasts_the_history,
    only_the_most_recently_used_snapshots_are_kept,
    a_difference_leads_up_to_the_current_revision,
);

async fn a_snapshot_does_not_move(open: Open) {
    let Fixture { pods, nodes, .. } = &open(Options::default());
    pods.put("a/b", "1").await;
    let elsewhere = nodes.put("n", "1").await;
    let (snapshot, first) = (pods.collection.snapshot(), pods.get("a/b"));
    let walk = snapshot.iter();
    pods.put("a/b", "2").await;
    pods.put("a/c", "1").await;

    assert_eq!((snapshot.revision(), snapshot.len(), snapshot.get("a", "b")), (elsewhere, 1, first.as_ref()));
    assert_eq!(show_objects(walk), ["a/b=1"]);
}

async fn ranges_follow_the_bytes_of_the_key(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    for key in ["b/x", "a0/x", "a/y", "a/x", "a-b/x"] {
        pods.put(key, "").await;
    }
    for (namespace, after, expected) in [
        (None, None, "a-b/x a/x a/y a0/x b/x"),
        (Some(""), None, "a-b/x a/x a/y a0/x b/x"),
        (None, Some("a/x"), "a/y a0/x b/x"),
        (None, Some("a/xx"), "a/y a0/x b/x"),
        (None, Some("b/x"), ""),
        (Some("a"), None, "a/x a/y"),
        (Some("a"), Some("a/x"), "a/y"),
        (Some("a"), Some("a"), "a/x a/y"),
        (Some("a"), Some("a0/a"), ""),
        (Some("c"), None, ""),
    ] {
        let range = pods.collection.snapshot().range(namespace, after);
        let keys: Vec<_> = range.map(|object| object.key().to_owned()).collect();
        assert_eq!(keys.join(" "), expected, "in {namespace:?} after {after:?}");
    }
}

async fn a_long_walk_yields_and_counts_each_object_once(open: Open) {
    let Fixture { store, pods, .. } = &open(Options::default());
    let names: Vec<_> = (0..600).map(|n| format!("{n:03}")).collect();
    for names in names.chunks(Commit::MAX_OPERATIONS) {
        let put =
            |commit: Commit, name: &String| commit.put(&pods.collection, "a", name, Expect::Absent, draft(""), None);
        committed(store.commit(names.iter().fold(Commit::new(), put)).await);
    }
    pods.put("b/other", "").await;

    let snapshot = pods.collection.snapshot();
    let mut walk = snapshot.range(Some("a"), None);
    for (position, name) in names.iter().enumerate() {
        assert_eq!(walk.next().unwrap().name(), name);
        assert_eq!(walk.clone().count(), names.len() - position - 1);
        let resumed = snapshot.range(Some("a"), Some(&format!("a/{name}-"))).next();
        assert_eq!(resumed, walk.clone().next());
    }
    assert_eq!((walk.next(), walk.next()), (None, None));
}

async fn an_earlier_snapshot_undoes_every_kind_of_change(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let history = [
        (store.revision(), ""),
        (nodes.put("a", "1").await, "a=1"),
        (nodes.put("b", "1").await, "a=1 b=1"),
        (nodes.put("a", "2").await, "a=2 b=1"),
        (nodes.delete("a").await, "b=1"),
        (nodes.put("a", "3").await, "a=3 b=1"),
    ];
    for (revision, expected) in history {
        let snapshot = nodes.collection.snapshot_at(revision).unwrap();
        assert_eq!((snapshot.revision(), &*show_objects(snapshot.iter()).join(" ")), (revision, expected));
    }
}

async fn a_snapshot_out_of_reach_is_refused(open: Open) {
    let Fixture { store, pods, .. } = &open(SMALL_HISTORY);
    let early = pods.put("a/b", "1").await;
    pods.churn("a/c").await;

    let Err(SnapshotError::TooOld(too_old)) = pods.collection.snapshot_at(early) else { panic!("it is in reach") };
    assert_eq!(too_old.requested, early);
    assert!(pods.collection.snapshot_at(too_old.oldest).is_ok());
    let (current, requested) = (store.revision(), Revision::new(store.revision().get() + 1));
    assert_eq!(pods.collection.snapshot_at(requested).unwrap_err(), SnapshotError::Future { requested, current });
}

async fn a_kept_snapshot_outlasts_the_history(open: Open) {
    let Fixture { pods, nodes, .. } = &open(SMALL_HISTORY);
    let revision = pods.put("a/b", "1").await;
    pods.collection.keep(&pods.collection.snapshot());
    pods.churn("a/b").await;

    assert_eq!(show_objects(pods.collection.snapshot_at(revision).unwrap().iter()), ["a/b=1"]);
    assert!(nodes.collection.snapshot_at(revision).unwrap().is_empty());
}

async fn only_the_most_recently_used_snapshots_are_kept(open: Open) {
    let Fixture { pods, .. } = &open(SMALL_HISTORY);
    let mut revisions = Vec::new();
    for _ in 0..17 {
        revisions.push(pods.put("a/b", "1").await);
        pods.collection.keep(&pods.collection.snapshot());
        pods.collection.snapshot_at(revisions[0]).unwrap();
    }
    pods.churn("a/b").await;
    let lost: Vec<_> = revisions.iter().filter(|at| pods.collection.snapshot_at(**at).is_err()).collect();
    assert_eq!(lost, [&revisions[1]]);
}

async fn a_difference_leads_up_to_the_current_revision(open: Open) {
    let Fixture { pods, nodes, .. } = &open(SMALL_HISTORY);
    let start = pods.put("a/b", "1").await;
    pods.put("a/b", "2").await;
    pods.delete("a/b").await;
    let end = nodes.put("n", "1").await;

    let difference = pods.collection.changes_since(start).unwrap();
    assert_eq!(show_changes(&difference.changes), ["a/b: 1 > 2", "a/b: 2 > -"]);
    assert_eq!(difference.revision, end);
    pods.churn("a/b").await;
    assert!(pods.collection.changes_since(start).is_err());
}

async fn a_node_has_its_objects_of_that_moment(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    for (key, value) in [("a/x", "1"), ("a/y", "1@one"), ("b/x", "1@one"), ("b/y", "1@two")] {
        pods.put(key, value).await;
    }
    let earlier = pods.store.revision();
    pods.put("a/x", "2@one").await;
    pods.put("a/y", "2@one").await;
    pods.put("b/x", "2@three").await;
    pods.delete("b/y").await;

    let show = |snapshot: &Snapshot, pattern, after| show_objects(snapshot.within(&scope(pattern), after)).join(" ");
    let (now, then) = (pods.collection.snapshot(), pods.collection.snapshot_at(earlier).unwrap());
    for (pattern, after, expected) in [
        ("*/*@one", None, ["a/y=1@one b/x=1@one", "a/x=2@one a/y=2@one"]),
        ("*/*@one", Some("a/x"), ["a/y=1@one b/x=1@one", "a/y=2@one"]),
        ("b/*@one", None, ["b/x=1@one", ""]),
        ("*/*@two", None, ["b/y=1@two", ""]),
        ("*/*@three", None, ["", "b/x=2@three"]),
        ("*/*@", None, ["a/x=1", ""]),
    ] {
        assert_eq!([&then, &now].map(|snapshot| show(snapshot, pattern, after)), expected, "{pattern}");
    }
}
