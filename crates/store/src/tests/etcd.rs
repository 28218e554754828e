//! What only a store in etcd does: other writers, and etcd's own failures.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use testbed::Etcd;

use super::{Plain, Table, committed, events, ready, show_changes};
use crate::{Ended, EtcdSettings, Failure, Options, Outcome, Scope, Store};

pub(super) fn settings(urls: &str) -> EtcdSettings {
    let endpoints = urls.split(',').map(|url| url.parse().unwrap()).collect();
    EtcdSettings { endpoints, tls: None, compaction_interval: Duration::ZERO }
}

fn pods(urls: &str) -> Table {
    Table::new(&Store::connect(&settings(urls), Options::default()).unwrap(), "pods")
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.unwrap();
}

fn value(text: &str) -> String {
    String::from_utf8(super::draft(text).json.into()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn after_a_barrier_each_store_shows_the_others_writes_and_keys_of_others_are_left_alone() {
    let etcd = Etcd::start(1, &[]).unwrap();
    let foreign = ["/elsewhere", "/registry/unknown/a", "/registry/pods/a/b/c"];
    let stores = [pods(&etcd.urls()), pods(&etcd.urls())];
    for round in 0..30 {
        let (writer, reader) = (&stores[round % 2], &stores[(round + 1) % 2]);
        let revision = writer.put("a/b", &round.to_string()).await;
        if let Some(key) = foreign.get(round) {
            etcd.ctl(&["put", key, "theirs"]).unwrap();
        }
        reader.store.barrier().await.unwrap();
        assert_eq!(
            (reader.contents(), reader.get("a/b").unwrap().revision()),
            (vec![format!("a/b={round}")], revision)
        );
    }
    assert_eq!(pods(&etcd.urls()).contents(), ["a/b=29"]);
    assert_eq!(foreign.map(|key| etcd.ctl(&["get", key, "--print-value-only"]).unwrap()), ["theirs"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn many_pages_load_whole_and_a_lifetime_ends() {
    let etcd = Etcd::start(1, &[]).unwrap();
    let first = pods(&etcd.urls());
    for number in 0..400 {
        first.put(&format!("a/{number}"), "1").await;
    }
    assert_eq!(pods(&etcd.urls()).contents(), first.contents());
    committed(first.store.commit(first.putting("a/0", "2", Some(Duration::from_secs(1)))).await);
    until(async || first.get("a/0").is_none()).await;
    assert_eq!(first.contents().len(), 399);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_store_that_has_missed_a_compaction_reads_all_again_and_ends_its_watches() {
    let mut etcd = Etcd::start(3, &[]).unwrap();
    let urls = etcd.urls();
    let (own, others) = urls.split_once(',').unwrap();
    let (behind, ahead) = (pods(own), pods(others));
    for key in ["a/changed", "a/gone", "a/same"] {
        behind.put(key, "1").await;
    }
    let (same, start) = (behind.get("a/same").unwrap(), behind.store.revision());
    let mut watch = behind.collection.watch(start, Scope { name: Some("brief".into()), ..Scope::default() }).unwrap();
    etcd.stop(0).unwrap();
    assert!(matches!(behind.store.barrier().await, Err(Failure::Unreachable(_))) && behind.store.health().is_err());
    assert!(matches!(
        behind.store.commit(behind.putting("a/x", "1", None)).await,
        Outcome::Failed(Failure::Unreachable(_))
    ));

    ahead.store.barrier().await.unwrap();
    for key in ["a/brief", "a/changed", "a/new"] {
        ahead.put(key, "2").await;
    }
    ahead.delete("a/brief").await;
    let last = ahead.delete("a/gone").await;
    etcd.ctl(&["compact", &last.to_string()]).unwrap();
    etcd.revive(0).unwrap();
    until(async || behind.store.barrier().await.is_ok()).await;

    assert_eq!(behind.contents(), ["a/changed=2", "a/new=2", "a/same=1"]);
    assert!(Arc::ptr_eq(&same, &behind.get("a/same").unwrap()));
    assert!(matches!(ready(&mut watch, 10), Err(Ended::TooOld(_))) && watch.progress() == start);
    assert!(behind.collection.changes_since(start).is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_write_to_a_member_that_has_frozen_is_unknown_and_the_watch_goes_on_at_another() {
    let etcd = Etcd::start(3, &[]).unwrap();
    let pods = pods(&etcd.urls());
    let mut watch = pods.collection.watch(pods.put("a/b", "1").await, Scope::default()).unwrap();
    etcd.signal(0, Signal::STOP).unwrap();
    let outcome = pods.store.commit(pods.putting("a/doubtful", "1", None)).await;
    assert!(matches!(outcome, Outcome::Unknown(Failure::Unreachable(_))), "{outcome:?}");
    until(async || pods.store.barrier().await.is_ok()).await;
    pods.put("a/b", "2").await;
    assert_eq!((events(&mut watch), pods.store.health()), (vec!["a/b: 1 > 2".to_owned()], Ok(())));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_full_quota_refuses_writes_by_name_serves_reads_and_deletions_and_ends_with_its_alarm() {
    let etcd = Etcd::start(1, &["--quota-backend-bytes=4000000"]).unwrap();
    let (pods, large) = (pods(&etcd.urls()), "x".repeat(100_000));
    let outcome = pods.store.commit(pods.putting("a/huge", &large.repeat(16), None)).await;
    assert!(matches!(outcome, Outcome::Failed(Failure::TooLargeForEtcd(_))), "{outcome:?}");
    pods.put("a/kept", "1").await;
    for round in 0.. {
        let text = format!("{round}{large}");
        match pods.store.commit(pods.putting("a/b", &text, None)).await {
            Outcome::Committed { .. } | Outcome::Unknown(Failure::EtcdFull) => {}
            outcome => {
                assert_eq!(outcome, Outcome::Failed(Failure::EtcdFull));
                assert_ne!(super::value(&pods.get("a/b").unwrap()), text);
                break;
            }
        }
    }
    let expect = crate::Expect::unchanged(pods.get("a/b").as_deref());
    let deletion = crate::Commit::new().delete(&pods.collection, "a", "b", expect).noting(Some("by me".into()));
    let last = committed(pods.store.commit(deletion).await);
    assert_eq!((pods.store.barrier().await, pods.contents()), (Ok(()), vec!["a/kept=1".to_owned()]));
    for words in [&["compact", "--physical", &last.to_string()][..], &["defrag"], &["alarm", "disarm"]] {
        etcd.ctl(words).unwrap();
    }
    pods.put("a/b", "2").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_value_that_cannot_be_read_fails_its_own_reads_until_it_is_mended() {
    let etcd = Etcd::start(1, &[]).unwrap();
    let pods = pods(&etcd.urls());
    let mut watch = pods.collection.watch(pods.put("a/b", "1").await, Scope::default()).unwrap();
    etcd.ctl(&["put", "/registry/pods/a/b", "garbage"]).unwrap();
    pods.put("a/c", "1").await;
    let readable =
        || [("a", "b"), ("", ""), ("z", "")].map(|(space, name)| pods.collection.check_readable(space, name).is_ok());
    assert_eq!((readable(), pods.contents().len()), ([false, false, true], 2));
    assert!(matches!(pods.store.commit(pods.putting("a/b", "2", None)).await, Outcome::Failed(Failure::Unreadable(_))));
    assert!(matches!(ready(&mut watch, 10), Err(Ended::TooOld(_))));
    let second = Store::connect(&settings(&etcd.urls()), Options::default()).unwrap();
    assert!(
        second.collection("/registry/pods/", Arc::new(Plain)).unwrap_err().to_string().contains("/registry/pods/a/b")
    );

    etcd.ctl(&["put", "/registry/pods/a/b", &value("3")]).unwrap();
    until(async || readable() == [true; 3]).await;
    let start = pods.store.revision();
    pods.put("a/b", "4").await;
    assert_eq!(show_changes(&pods.collection.changes_since(start).unwrap().changes), ["a/b: 3 > 4"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn old_history_is_compacted_and_members_of_two_clusters_are_refused() {
    let (etcd, other) = (Etcd::start(1, &[]).unwrap(), Etcd::start(1, &[]).unwrap());
    let compacting = EtcdSettings { compaction_interval: Duration::from_millis(100), ..settings(&etcd.urls()) };
    let pods = Table::new(&Store::connect(&compacting, Options::default()).unwrap(), "pods");
    let old = format!("--rev={}", pods.put("a/b", "1").await);
    until(async || etcd.ctl(&["get", "any", &old]).is_err_and(|error| error.to_string().contains("compacted"))).await;
    pods.put("a/b", "2").await;

    let mixed = Store::connect(&settings(&format!("{},{}", etcd.urls(), other.urls())), Options::default());
    assert!(mixed.unwrap_err().to_string().contains("another cluster"));
}
