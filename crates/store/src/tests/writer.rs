//! The writer, over a disk that finishes each write only when and how the test says.

use std::pin::{Pin, pin};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Poll;
use std::time::Duration;

use super::{PausedClock, Table, committed, draft, events, poll_once};
use crate::embedded::{Disk, NoDisk, QUEUE_BYTES, Write, WriteError};
use crate::mirror::Row;
use crate::{Commit, Draft, Expect, Failure, Options, Outcome, Revision, Scope, Store};

type Verdict = Result<(), WriteError>;
const FULL: Verdict = Err(WriteError::Refused(Failure::Full));

struct GatedDisk {
    arrivals: Sender<usize>,
    verdicts: Receiver<Verdict>,
}

impl Disk for GatedDisk {
    fn opened_at(&self) -> Revision {
        NoDisk(None).opened_at()
    }

    fn changed_at(&self, prefix: &str) -> Result<Revision, Failure> {
        NoDisk(None).changed_at(prefix)
    }

    fn page(&self, prefix: &str, after: &str) -> Result<Vec<Row>, Failure> {
        NoDisk(None).page(prefix, after)
    }

    fn write(&mut self, writes: &[Write]) -> Verdict {
        let _ = self.arrivals.send(writes.len());
        self.verdicts.recv().unwrap_or(Ok(()))
    }
}

struct Rig {
    /// Dropped first, which opens the gate for good and lets the store close.
    verdicts: Sender<Verdict>,
    arrivals: Receiver<usize>,
    time: PausedClock,
    table: Table,
}

impl Rig {
    fn new() -> Self {
        let ((arrived, arrivals), (verdicts, decided), time) = (channel(), channel(), PausedClock::default());
        let disk = Box::new(GatedDisk { arrivals: arrived, verdicts: decided });
        let table = Table::new(&Store::start(disk, Options::default(), time.clock()).unwrap(), "pods");
        Self { verdicts, arrivals, time, table }
    }

    /// Hands a commit to the store, and checks that it is not answered at once.
    fn queue(&self, commit: Commit) -> Pin<Box<impl Future<Output = Outcome>>> {
        let mut outcome = Box::pin(self.table.store.commit(commit));
        assert_eq!(poll_once(outcome.as_mut()), Poll::Pending);
        outcome
    }

    fn put<'a>(&'a self, key: &str) -> Pin<Box<impl Future<Output = Outcome> + use<'a>>> {
        self.queue(self.table.putting(key, "1", None))
    }

    /// Keeps the writer busy with the key `first` until the next verdict, so that what follows shares a batch.
    fn hold(&self) -> Pin<Box<impl Future<Output = Outcome>>> {
        let first = self.put("first");
        assert_eq!(self.arrivals.recv(), Ok(1));
        first
    }

    fn decide(&self, verdicts: impl IntoIterator<Item = Verdict>) {
        verdicts.into_iter().for_each(|verdict| self.verdicts.send(verdict).unwrap());
    }

    /// The number of changes in each write since the last call.
    fn batches(&self) -> Vec<usize> {
        self.arrivals.try_iter().collect()
    }
}

#[tokio::test]
async fn nothing_is_shown_or_answered_before_it_is_on_disk() {
    let rig = Rig::new();
    let Table { store, collection } = &rig.table;
    let (start, mut watch) = (store.revision(), collection.watch(store.revision(), Scope::default()).unwrap());
    let mut first = rig.hold();

    assert_eq!(poll_once(first.as_mut()), Poll::Pending);
    assert_eq!((rig.table.get("first"), store.revision(), events(&mut watch)), (None, start, vec![]));
    rig.decide([Ok(())]);
    committed(first.await);
    assert_eq!(events(&mut watch), ["first: - > 1"]);
}

#[tokio::test]
async fn commits_that_wait_together_share_one_sync() {
    let rig = Rig::new();
    let first = rig.hold();
    let others: Vec<_> = (0..200).map(|name| rig.put(&name.to_string())).collect();
    rig.decide([Ok(()), Ok(())]);
    assert_eq!(rig.arrivals.recv(), Ok(200));

    let mut previous = committed(first.await);
    for outcome in others {
        previous = previous.next();
        assert_eq!(committed(outcome.await), previous);
    }
}

#[tokio::test]
async fn a_conflict_within_a_batch_is_answered_only_once_its_cause_is_visible() {
    let rig = Rig::new();
    let (_first, _winner, mut loser) = (rig.hold(), rig.put("a"), rig.put("a"));
    rig.decide([Ok(())]);
    assert_eq!(rig.arrivals.recv(), Ok(1));
    assert_eq!(poll_once(loser.as_mut()), Poll::Pending);

    rig.decide([Ok(())]);
    assert_eq!(loser.await, Outcome::Conflict { operation: 0 });
    assert_eq!(rig.table.contents(), ["a=1", "first=1"]);
}

#[tokio::test]
async fn a_refused_write_leaves_no_trace_and_causes_no_conflict() {
    let rig = Rig::new();
    let (first, winner, loser) = (rig.hold(), rig.put("a"), rig.put("a"));
    rig.decide([Ok(()), FULL]);
    let revision = committed(first.await);
    assert_eq!([winner.await, loser.await], [Outcome::Failed(Failure::Full), Outcome::Failed(Failure::Full)]);

    let Table { store, collection } = &rig.table;
    assert_eq!((rig.table.get("a"), store.revision()), (None, revision));
    assert_eq!(collection.changes_since(revision).unwrap().changes, []);
    assert_eq!((store.health(), store.barrier().await), (Err(Failure::Full), Ok(())));

    rig.decide([Ok(())]);
    assert_eq!(rig.table.put("a", "2").await, revision.next());
    assert_eq!(store.health(), Ok(()));
}

#[tokio::test]
async fn health_recovers_with_no_commit_to_prompt_it() {
    let rig = Rig::new();
    let (store, first) = (&rig.table.store, rig.hold());
    rig.decide([FULL, FULL, Ok(())]);
    assert_eq!(first.await, Outcome::Failed(Failure::Full));
    for (millis, probes, health) in
        [(999, 0, Err(Failure::Full)), (1, 1, Err(Failure::Full)), (1000, 1, Ok(())), (60_000, 0, Ok(()))]
    {
        rig.time.advance(store, Duration::from_millis(millis)).await;
        assert_eq!((rig.batches(), store.health()), (vec![0; probes], health));
    }
}

#[tokio::test]
async fn expiries_share_a_sync_and_are_tried_again_if_it_fails() {
    let rig = Rig::new();
    let (store, second) = (&rig.table.store, Duration::from_secs(1));
    rig.decide([Ok(()), Ok(()), Ok(()), FULL, Ok(())]);
    for key in ["a", "b", "c"] {
        committed(store.commit(rig.table.putting(key, "1", Some(second))).await);
    }
    rig.time.advance(store, second).await;
    assert_eq!((rig.batches(), rig.table.contents().len()), (vec![1, 1, 1, 3], 3));
    rig.time.advance(store, second).await;
    assert_eq!((rig.batches(), rig.table.contents().len()), (vec![3], 0));
}

#[tokio::test]
async fn a_failed_sync_is_unknown_and_halts_the_store() {
    let rig = Rig::new();
    let (store, first) = (&rig.table.store, rig.hold());
    rig.decide([Err(WriteError::Unknown("sync failed".into())), Ok(())]);
    let halted = Failure::Halted("sync failed".into());
    assert_eq!(first.await, Outcome::Unknown(halted.clone()));

    rig.time.advance(store, Duration::from_secs(60)).await;
    assert_eq!(store.commit(rig.table.putting("a", "1", None)).await, Outcome::Failed(halted.clone()));
    assert_eq!((store.health(), rig.table.contents(), rig.batches()), (Err(halted), vec![], vec![]));
}

#[tokio::test]
async fn closing_finishes_what_is_queued_even_if_its_caller_has_gone() {
    let rig = Rig::new();
    drop((rig.hold(), rig.put("abandoned")));
    let queued = rig.put("queued");
    let mut closing = pin!(rig.table.store.close());
    assert_eq!(poll_once(closing.as_mut()), Poll::Pending);
    rig.decide([Ok(()), Ok(())]);
    closing.await;

    committed(queued.await);
    assert_eq!(rig.table.contents(), ["abandoned=1", "first=1", "queued=1"]);
}

#[tokio::test]
async fn a_full_queue_holds_commits_back() {
    let rig = Rig::new();
    let large = Draft { json: vec![b' '; QUEUE_BYTES / 4].into(), ..draft("1") };
    drop(rig.hold());
    // A commit that is abandoned takes effect if it found room in the queue, and not if it was still waiting.
    for name in ["a", "b", "c", "d"] {
        drop(rig.queue(Commit::new().put(&rig.table.collection, "", name, Expect::Absent, large.clone(), None)));
    }
    rig.decide((0..5).map(|_| Ok(())));
    rig.table.store.close().await;
    assert_eq!(rig.table.contents(), ["a=1", "b=1", "c=1", "first=1"]);
    assert_eq!(rig.batches(), [1, 1, 1], "each is too large to share a batch");
}

#[test]
fn an_inline_store_commits_without_waiting_and_tells_its_witness() {
    let (sender, told) = channel();
    let store = Store::inline(move |prefix, change| sender.send((prefix.to_owned(), change.revision)).unwrap());
    let pods = Table::new(&store, "pods");
    assert!(poll_once(pin!(pods.put("shop/web", "1"))).is_ready());
    assert_eq!(Vec::from_iter(told.try_iter()), [("/registry/pods/".to_owned(), store.revision())]);
    assert!(poll_once(pin!(store.close())).is_ready());
    assert_eq!(store.health(), Err(Failure::Closed));
}
