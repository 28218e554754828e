//! The store's tests, and what they share. `contract` holds the promises that every back end keeps.

mod contract;
#[cfg(target_os = "linux")]
mod etcd;
mod labels;
mod lifetimes;
mod reopening;
mod writer;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::coop::unconstrained;

use crate::clock::Clock;
use crate::{
    Change, Codec, CodecError, Collection, Commit, Draft, Ended, Expect, Index, Object, Outcome, Revision, Store, Watch,
};

const HEAD: &str = r#"{"metadata":{"uid":"u""#;

/// A draft that holds `value`. What follows an `@` in it is its node.
pub(crate) fn draft(value: &str) -> Draft {
    let node = value.split_once('@').map_or("", |(_, node)| node);
    let index = Index::new([("value", value)], [node]).with_node(0);
    Draft { json: format!(r#"{HEAD}}},"value":"{value}"}}"#).into(), version_at: HEAD.len(), index, stamp: 0 }
}

pub(crate) fn value(object: &Object) -> &str {
    object.index().label("value").unwrap()
}

/// Reads back what [`draft`] makes.
pub(crate) struct Plain;

impl Codec for Plain {
    fn decode(&self, _: &str, persisted: Bytes) -> Result<Draft, CodecError> {
        let (_, rest) = str::from_utf8(&persisted)?.split_once(r#""value":""#).ok_or("it has no value")?;
        Ok(draft(rest.trim_end_matches("\"}")))
    }
}

/// A store and one of its collections, written to by whole keys such as `shop/web`.
#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) store: Store,
    pub(crate) collection: Collection,
}

impl Table {
    pub(crate) fn new(store: &Store, resource: &str) -> Self {
        let collection = store.collection(&format!("/registry/{resource}/"), Arc::new(Plain)).unwrap();
        Self { store: store.clone(), collection }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Arc<Object>> {
        let (namespace, name) = crate::key::split(key);
        self.collection.get(namespace, name)
    }

    /// A commit that creates or replaces whatever is there now.
    pub(crate) fn putting(&self, key: &str, value: &str, lifetime: Option<Duration>) -> Commit {
        let (namespace, name) = crate::key::split(key);
        let expect = Expect::unchanged(self.get(key).as_deref());
        Commit::new().put(&self.collection, namespace, name, expect, draft(value), lifetime)
    }

    pub(crate) async fn put(&self, key: &str, value: &str) -> Revision {
        committed(self.store.commit(self.putting(key, value, None)).await)
    }

    pub(crate) async fn delete(&self, key: &str) -> Revision {
        let (namespace, name) = crate::key::split(key);
        let expect = Expect::unchanged(self.get(key).as_deref());
        committed(self.store.commit(Commit::new().delete(&self.collection, namespace, name, expect)).await)
    }

    /// Writes far more than a [`SMALL_HISTORY`] holds.
    pub(crate) async fn churn(&self, key: &str) {
        for round in 0..12 {
            self.put(key, &format!("{round:0>2000}")).await;
        }
    }

    pub(crate) fn contents(&self) -> Vec<String> {
        show_objects(self.collection.snapshot().iter())
    }
}

pub(crate) const SMALL_HISTORY: crate::Options = crate::Options { history_bytes: 16 << 10 };

#[track_caller]
pub(crate) fn committed(outcome: Outcome) -> Revision {
    match outcome {
        Outcome::Committed { revision, .. } => revision,
        other => panic!("not committed: {other:?}"),
    }
}

/// Each as `key=value`.
fn show_objects(objects: impl Iterator<Item = Arc<Object>>) -> Vec<String> {
    objects.map(|object| format!("{}={}", object.key(), value(&object))).collect()
}

/// Each as `key: before > after`, with `-` for no object.
fn show_changes(changes: &[Change]) -> Vec<String> {
    let show = |change: &Change| {
        let [before, after] = [&change.before, &change.after].map(|side| side.as_deref().map_or("-", value));
        format!("{}: {before} > {after}", change.sides().next().unwrap().key())
    };
    changes.iter().map(show).collect()
}

fn poll_once<T>(future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    pin!(unconstrained(future)).poll(&mut Context::from_waker(Waker::noop()))
}

/// What a watch has ready, without waiting.
fn ready(watch: &mut Watch, limit: usize) -> Result<Vec<Change>, Ended> {
    let mut changes = Vec::new();
    let polled = poll_once(pin!(watch.next(&mut changes, limit)));
    assert_eq!(changes.is_empty(), polled != Poll::Ready(Ok(())), "a watch returns exactly when it has changes");
    match polled {
        Poll::Ready(Err(ended)) => Err(ended),
        _ => Ok(changes),
    }
}

fn events(watch: &mut Watch) -> Vec<String> {
    show_changes(&ready(watch, usize::MAX).unwrap())
}

/// A clock that moves only when it is told to.
#[derive(Clone, Default)]
struct PausedClock(Arc<AtomicU64>);

impl PausedClock {
    fn clock(&self) -> Clock {
        let millis = self.0.clone();
        Arc::new(move || Duration::from_millis(millis.load(Ordering::SeqCst)))
    }

    /// Moves the clock, and returns once the writer has seen the new time: it looks at the start of each batch.
    async fn advance(&self, store: &Store, by: Duration) {
        self.0.fetch_add(by.as_millis().try_into().unwrap(), Ordering::SeqCst);
        for _ in ["a batch that may have started earlier", "one that cannot have"] {
            let _ = store.commit(Commit::new()).await;
        }
    }
}
