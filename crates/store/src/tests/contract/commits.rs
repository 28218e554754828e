use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use tokio::task::JoinSet;

use super::{Fixture, Open, on_every_back_end};
use crate::tests::{Plain, Table, committed, draft, poll_once, value};
use crate::{Codec, CodecError, Commit, Draft, Expect, Failure, LoadError, Options, Outcome, Revision, Store};

on_every_back_end!(
    a_put_is_published_with_its_revision,
    every_write_takes_a_newer_revision,
    an_unmet_expectation_is_a_conflict,
    one_conflict_stops_the_whole_commit,
    a_commit_spans_collections_under_one_revision,
    joined_commits_keep_their_own_revisions_and_share_their_fate,
    a_commit_that_only_checks_takes_no_revision,
    racing_writers_lose_nothing_and_see_what_beat_them,
    a_reader_never_sees_half_a_commit,
    a_malformed_commit_is_refused_whole,
    a_name_cannot_reach_into_a_namespace,
    prefixes_cannot_overlap,
    waiting_ends_when_the_revision_is_reached,
    a_closed_store_refuses_writes_and_serves_reads,
);

async fn a_put_is_published_with_its_revision(open: Open) {
    let Fixture { store, pods, .. } = &open(Options::default());
    assert!(store.revision() >= Revision::new(1));
    let outcome = store.commit(pods.putting("shop/web", "1", None)).await;

    let (object, revision) = (pods.get("shop/web").unwrap(), store.revision());
    assert_eq!(outcome, Outcome::Committed { revision, objects: vec![Some(object.clone())] });
    assert_eq!((object.namespace(), object.name(), object.revision()), ("shop", "web", revision));
    assert_eq!(object.json(), &format!(r#"{{"metadata":{{"uid":"u","resourceVersion":"{revision}"}},"value":"1"}}"#));
    assert_eq!((store.barrier().await, store.health()), (Ok(()), Ok(())));
}

async fn every_write_takes_a_newer_revision(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(Options::default());
    let revisions = [store.revision(), pods.put("a/b", "1").await, pods.delete("a/b").await, nodes.put("n", "1").await];
    assert!(revisions.is_sorted_by(|a, b| a < b), "{revisions:?}");
    assert_eq!([pods.collection.changed_at(), nodes.collection.changed_at()], revisions[2..]);
}

async fn an_unmet_expectation_is_a_conflict(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let (stale, current) = (nodes.put("there", "1").await, nodes.put("there", "2").await);
    for (name, expect) in [("there", Expect::Absent), ("there", Expect::At(stale)), ("missing", Expect::At(current))] {
        for commit in [
            Commit::new().put(&nodes.collection, "", name, expect, draft("3"), None),
            Commit::new().delete(&nodes.collection, "", name, expect),
            Commit::new().check(&nodes.collection, "", name, expect),
        ] {
            assert_eq!(store.commit(commit).await, Outcome::Conflict { operation: 0 }, "{name} {expect:?}");
        }
    }
    assert_eq!((nodes.contents(), store.revision()), (vec!["there=2".to_owned()], current));
}

async fn one_conflict_stops_the_whole_commit(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(Options::default());
    nodes.put("n", "1").await;
    let commit = pods.putting("a/b", "1", None).check(&nodes.collection, "", "n", Expect::Absent);
    assert_eq!(store.commit(commit).await, Outcome::Conflict { operation: 1 });
    assert_eq!(pods.get("a/b"), None);
}

async fn a_commit_spans_collections_under_one_revision(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(Options::default());
    let (old, kept) = (nodes.put("old", "1").await, nodes.put("kept", "1").await);
    let (deleted, checked) = (nodes.get("old"), nodes.get("kept"));
    let commit = (pods.putting("a/b", "1", None))
        .delete(&nodes.collection, "", "old", Expect::At(old))
        .check(&nodes.collection, "", "kept", Expect::At(kept))
        .check(&nodes.collection, "", "none", Expect::Absent);
    let outcome = store.commit(commit).await;

    let revision = store.revision();
    assert_eq!(outcome, Outcome::Committed { revision, objects: vec![pods.get("a/b"), deleted, checked, None] });
    assert_eq!([pods.collection.changed_at(), nodes.collection.changed_at()], [revision; 2]);
    assert_eq!(nodes.contents(), ["kept=1"]);
}

async fn joined_commits_keep_their_own_revisions_and_share_their_fate(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(Options::default());
    let before = nodes.put("n", "1").await;
    let part = |key, expect| pods.putting(key, "1", None).check(&nodes.collection, "", "n", expect);
    let joined = |key, expect| Commit::new().then(part("a/b", Expect::At(before))).then(part(key, expect));
    if store.is_shared() {
        let outcome = store.commit(joined("a/c", Expect::At(before))).await;
        return assert!(matches!(outcome, Outcome::Failed(Failure::Invalid(_))) && store.revision() == before);
    }
    assert_eq!(store.commit(joined("a/c", Expect::Absent)).await, Outcome::Conflict { operation: 3 });
    assert!(matches!(store.commit(joined("a/b", Expect::At(before))).await, Outcome::Failed(Failure::Invalid(_))));
    assert_eq!(store.revision(), before);

    let last = committed(store.commit(joined("a/c", Expect::At(before))).await);
    let [first, second] = ["a/b", "a/c"].map(|key| pods.get(key).unwrap().revision());
    assert!(before < first && first < second && second == last, "{before} {first} {second} {last}");
}

async fn a_commit_that_only_checks_takes_no_revision(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let revision = nodes.put("n", "1").await;
    let commit = Commit::new().check(&nodes.collection, "", "n", Expect::At(revision));
    assert_eq!(committed(store.commit(commit.delete(&nodes.collection, "", "x", Expect::Absent)).await), revision);
    assert_eq!(store.revision(), revision);
}

async fn racing_writers_lose_nothing_and_see_what_beat_them(open: Open) {
    async fn increment(Table { store, collection }: &Table) {
        loop {
            let read = collection.get("", "counter").unwrap();
            let next = draft(&(value(&read).parse::<u32>().unwrap() + 1).to_string());
            let commit = Commit::new().put(collection, "", "counter", Expect::At(read.revision()), next, None);
            match store.commit(commit).await {
                Outcome::Conflict { .. } => assert_ne!(collection.get("", "counter"), Some(read)),
                outcome => return assert!(committed(outcome) <= store.revision()),
            }
        }
    }
    let Fixture { nodes, .. } = &open(Options::default());
    nodes.put("counter", "0").await;
    let writers = (0..8).map(|_| nodes.clone()).map(|nodes| async move {
        for _ in 0..10 {
            increment(&nodes).await;
        }
    });
    writers.collect::<JoinSet<_>>().join_all().await;
    assert_eq!(nodes.contents(), ["counter=80"]);
}

async fn a_reader_never_sees_half_a_commit(open: Open) {
    let Fixture { store, pods, nodes, .. } = &open(Options::default());
    let (writing_pods, writing_nodes) = (pods.clone(), nodes.clone());
    let writer = tokio::spawn(async move {
        for _ in 0..100 {
            let expect = Expect::unchanged(writing_nodes.get("k").as_deref());
            let commit = writing_pods.putting("k", "1", None);
            let commit = commit.put(&writing_nodes.collection, "", "k", expect, draft("1"), None);
            committed(writing_pods.store.commit(commit).await);
        }
    });
    let seen = |table: &Table| table.get("k").map(|object| object.revision());
    while !writer.is_finished() {
        for (first, second) in [(pods, nodes), (nodes, pods)] {
            assert!(seen(first) <= seen(second));
            assert!(seen(first) <= Some(store.revision()));
        }
        std::thread::yield_now();
    }
    writer.await.unwrap();
}

async fn a_malformed_commit_is_refused_whole(open: Open) {
    struct Refusing;
    impl Codec for Refusing {
        fn decode(&self, key: &str, persisted: Bytes) -> Result<Draft, CodecError> {
            Plain.decode(key, persisted)
        }
        fn encode(&self, _: &str, _: &Draft) -> Result<Bytes, CodecError> {
            Err("there is no key to encrypt with".into())
        }
    }
    let Fixture { store, pods, .. } = &open(Options::default());
    let secrets = store.collection("/registry/secrets/", Arc::new(Refusing)).unwrap();
    let foreign = Table::new(&Store::in_memory(), "leases");
    let (here, sound) = (&pods.collection, || pods.putting("a/b", "1", None));
    let put = |collection, name, draft| sound().put(collection, "a", name, Expect::Absent, draft, None);
    let huge = Draft { json: vec![b' '; Commit::MAX_BYTES].into(), ..draft("1") };
    let many = (0..128).fold(sound(), |commit, n| commit.check(here, "a", &n.to_string(), Expect::Absent));

    for (commit, reason) in [
        (put(here, "b", draft("2")), "names /registry/pods/a/b twice"),
        (put(here, "", draft("1")), "is empty"),
        (put(here, "c/d", draft("1")), "has a slash"),
        (put(here, "c", Draft { version_at: 1000, ..draft("1") }), "byte 1000, is outside"),
        (put(here, "c", huge), "the limit is 16777216"),
        (put(&secrets, "c", draft("1")), "cannot encode /registry/secrets/a/c: there is no key"),
        (put(&foreign.collection, "c", draft("1")), "belongs to another store"),
        (many, "more than 128 operations"),
    ] {
        let outcome = store.commit(commit).await;
        assert!(matches!(&outcome, Outcome::Failed(failure) if failure.to_string().contains(reason)), "{outcome:?}");
        assert_eq!(pods.get("a/b"), None);
    }
}

async fn a_name_cannot_reach_into_a_namespace(open: Open) {
    let Fixture { pods, .. } = &open(Options::default());
    pods.put("a/b", "1").await;
    assert_eq!(pods.collection.get("", "a/b"), None);
    assert_eq!(pods.collection.snapshot().get("", "a/b"), None);
}

async fn prefixes_cannot_overlap(open: Open) {
    let Fixture { store, .. } = &open(Options::default());
    let register = |prefix| store.collection(prefix, Arc::new(Plain));
    for prefix in ["/registry/pods/", "/registry/", "/registry/pods/a/"] {
        assert!(matches!(register(prefix), Err(LoadError::Overlap { .. })), "{prefix}");
    }
    assert!(matches!(register("/registry/leases"), Err(LoadError::Prefix(_))));
    assert!(register("/registry/podsets/").is_ok());
}

async fn waiting_ends_when_the_revision_is_reached(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    let mut waiting = pin!(store.wait_for(Revision::new(store.revision().get() + 2)));
    nodes.put("n", "1").await;
    assert_eq!(poll_once(waiting.as_mut()), Poll::Pending);
    nodes.put("n", "2").await;
    assert_eq!(poll_once(waiting), Poll::Ready(Ok(())));
}

async fn a_closed_store_refuses_writes_and_serves_reads(open: Open) {
    let Fixture { store, nodes, .. } = &open(Options::default());
    nodes.put("n", "1").await;
    let mut waiting = pin!(store.wait_for(Revision::new(u64::MAX)));
    assert_eq!(poll_once(waiting.as_mut()), Poll::Pending);
    store.close().await;
    store.close().await;

    assert_eq!(poll_once(waiting), Poll::Ready(Err(Failure::Closed)));
    assert_eq!(store.commit(nodes.putting("n", "2", None)).await, Outcome::Failed(Failure::Closed));
    assert_eq!((store.health(), store.barrier().await), (Err(Failure::Closed), Err(Failure::Closed)));
    assert_eq!(nodes.contents(), ["n=1"]);
}
