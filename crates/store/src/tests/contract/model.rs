//! Random commits, snapshots and watches, compared with a model that is only a log of every change.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::Poll;

use fastrand::Rng;

use super::watches::scope;
use super::{Fixture, Open, on_every_back_end};
use crate::tests::{Table, draft, poll_once, ready, value};
use crate::{Change, Commit, Ended, Expect, Object, Options, Outcome, Revision, Scope, SnapshotError, Watch};

on_every_back_end!(the_store_agrees_with_a_log_of_its_changes);

const SEEDS: u64 = 6;
const STEPS: usize = 400;
/// The history of the odd seeds: small enough to overflow often, and to hold the last `SURELY_HELD` changes.
const HISTORY_BYTES: usize = 8 << 10;
const SURELY_HELD: usize = 4;

type Key = (&'static str, &'static str);
type Version = (Revision, String);

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    revision: Revision,
    key: String,
    before: Option<Version>,
    after: Option<Version>,
}

impl Entry {
    fn of(change: &Change) -> Self {
        let [before, after] = [&change.before, &change.after].map(|side| side.as_deref().map(version));
        Self { revision: change.revision, key: change.sides().next().unwrap().key().to_owned(), before, after }
    }

    fn concerns(&self, scope: &Scope) -> bool {
        let mut values = self.before.iter().chain(&self.after).map(|(_, value)| value);
        scope.namespace.as_ref().is_none_or(|namespace| self.key.starts_with(&format!("{namespace}/")))
            && scope.name.as_ref().is_none_or(|name| self.key.ends_with(&format!("/{name}")))
            && scope.node.as_ref().is_none_or(|node| values.any(|value| value.ends_with(&format!("@{node}"))))
    }
}

fn version(object: &Object) -> Version {
    (object.revision(), value(object).to_owned())
}

struct Follower {
    table: usize,
    scope: Scope,
    watch: Watch,
    /// Everything up to here was handed over.
    reached: Revision,
}

struct Run<'a> {
    random: Rng,
    tables: [&'a Table; 2],
    forgets: bool,
    revision: Revision,
    logs: [Vec<Entry>; 2],
    followers: Vec<Follower>,
}

impl Run<'_> {
    fn state_at(&self, table: usize, revision: Revision) -> BTreeMap<String, Version> {
        let mut state = BTreeMap::new();
        for entry in self.logs[table].iter().take_while(|entry| entry.revision <= revision) {
            match &entry.after {
                Some(after) => state.insert(entry.key.clone(), after.clone()),
                None => state.remove(&entry.key),
            };
        }
        state
    }

    /// Checks that the store has the right to have forgotten a change after `revision`.
    fn assert_may_forget(&self, table: usize, revision: Revision) {
        let newer = self.logs[table].iter().filter(|entry| entry.revision > revision).count();
        assert!(self.forgets && newer > SURELY_HELD, "{revision} was refused with {newer} changes after it");
    }

    fn pick<const N: usize>(&mut self, choices: [&'static str; N]) -> &'static str {
        choices[self.random.usize(..N)]
    }

    fn some_revision(&mut self) -> Revision {
        Revision::new((self.revision.get() + 2).saturating_sub(self.random.u64(..40)).max(1))
    }

    /// Makes a commit, applies it to the model, and gives its revision or the operation in conflict.
    fn plan_commit(&mut self) -> (Commit, Result<Revision, usize>) {
        let (mut commit, mut conflict, mut entries) = (Commit::new(), None, Vec::new());
        let mut keys: Vec<(usize, Key)> = (0..self.random.usize(1..4))
            .map(|_| (self.random.usize(..2), (self.pick(["a", "a-b", "b"]), self.pick(["x", "y", "z"]))))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        for (position, (table, (namespace, name))) in keys.into_iter().enumerate() {
            let (collection, key) = (&self.tables[table].collection, format!("{namespace}/{name}"));
            let before = self.state_at(table, self.revision).remove(&key);
            let truth = before.as_ref().map_or(Expect::Absent, |(revision, _)| Expect::At(*revision));
            let expect = match self.random.u8(..20) {
                0 => Expect::Absent,
                1 => Expect::At(self.some_revision()),
                _ => truth,
            };
            conflict = conflict.or((expect != truth).then_some(position));
            let revision = self.revision.next();
            let after;
            (commit, after) = match self.random.u8(..6) {
                0 => (commit.check(collection, namespace, name, expect), before.clone()),
                1 => (commit.delete(collection, namespace, name, expect), None),
                _ => {
                    let value = format!("{}@{}", self.random.u8(..), self.pick(["", "m", "n"]));
                    (commit.put(collection, namespace, name, expect, draft(&value), None), Some((revision, value)))
                }
            };
            if before != after {
                entries.push((table, Entry { revision, key, before, after }));
            }
        }
        if let Some(position) = conflict {
            return (commit, Err(position));
        }
        for (table, entry) in entries {
            self.revision = entry.revision;
            self.logs[table].push(entry);
        }
        (commit, Ok(self.revision))
    }

    /// Queues several commits before waiting for any, so that some share a batch.
    async fn commit(&mut self) {
        let store = &self.tables[0].store;
        let mut queued = Vec::new();
        // etcd takes those that are sent together in any order.
        for _ in 0..self.random.usize(1..if store.is_shared() { 2 } else { 4 }) {
            let (commit, expected) = self.plan_commit();
            let mut future = Box::pin(store.commit(commit));
            queued.push((poll_once(pin!(&mut future)), future, expected));
        }
        for (polled, future, expected) in queued {
            let outcome = if let Poll::Ready(outcome) = polled { outcome } else { future.await };
            match outcome {
                Outcome::Committed { revision, .. } => assert_eq!(Ok(revision), expected),
                other => assert_eq!(other, Outcome::Conflict { operation: expected.unwrap_err() }),
            }
        }
        assert_eq!(store.revision(), self.revision);
    }

    fn compare_snapshot(&mut self) {
        let (table, revision) = (self.random.usize(..2), self.some_revision());
        match self.tables[table].collection.snapshot_at(revision) {
            Ok(snapshot) => {
                let found: Vec<_> = snapshot.iter().map(|object| (object.key().to_owned(), version(&object))).collect();
                assert_eq!(found, Vec::from_iter(self.state_at(table, revision)));
                assert!(revision <= self.revision);
            }
            Err(SnapshotError::Future { .. }) => assert!(revision > self.revision),
            Err(SnapshotError::TooOld(_)) => self.assert_may_forget(table, revision),
        }
    }

    fn start_watch(&mut self) {
        let (table, reached) = (self.random.usize(..2), self.some_revision());
        let parts = [self.pick(["*", "*", "a"]), self.pick(["*", "*", "x"]), self.pick(["*", "*", "n", ""])];
        let scope = scope(&format!("{}/{}@{}", parts[0], parts[1], parts[2]));
        match self.tables[table].collection.watch(reached, scope.clone()) {
            Ok(watch) => self.followers.push(Follower { table, scope, watch, reached }),
            Err(_) => self.assert_may_forget(table, reached),
        }
    }

    fn read_watch(&mut self) {
        let mut follower = self.followers.swap_remove(self.random.usize(..self.followers.len()));
        let Follower { table, ref scope, reached, .. } = follower;
        let owed = self.logs[table].iter().filter(|entry| entry.revision > reached && entry.concerns(scope));
        let owed: Vec<Entry> = owed.cloned().collect();
        let limit = self.random.usize(1..12);
        match ready(&mut follower.watch, limit) {
            Ok(changes) => {
                let progress = follower.watch.progress();
                let covered = owed.iter().take_while(|entry| entry.revision <= progress).cloned();
                assert_eq!(Vec::from_iter(changes.iter().map(Entry::of)), Vec::from_iter(covered));
                assert!(changes.len() >= limit.min(owed.len()) && progress >= reached);
                assert!(changes.len() < owed.len() || progress == self.revision.max(reached));
                follower.reached = progress;
                self.followers.push(follower);
            }
            Err(Ended::TooOld(_)) => self.assert_may_forget(table, owed[0].revision.previous()),
            Err(Ended::Closed) => panic!("the store is open"),
        }
    }
}

async fn the_store_agrees_with_a_log_of_its_changes(open: Open) {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let forgets = seed % 2 == 1;
        let options = if forgets { Options { history_bytes: HISTORY_BYTES } } else { Options::default() };
        let Fixture { store, pods, nodes, .. } = &open(options);
        let (random, revision) = (Rng::with_seed(seed), store.revision());
        let mut run =
            Run { random, tables: [pods, nodes], forgets, revision, logs: [vec![], vec![]], followers: vec![] };
        for _ in 0..STEPS {
            match run.random.u8(..10) {
                0..3 => run.commit().await,
                3 => run.compare_snapshot(),
                step if step == 4 || run.followers.is_empty() => run.start_watch(),
                _ => run.read_watch(),
            }
        }
    }
}
