//! The one thread that writes: decide a batch, sync it, publish it, and only then answer.

use std::iter;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Common;
use super::batch::Batch;
use super::disk::WriteError;
use super::expiry::Schedule;
use crate::commit::Operation;
use crate::{Collection, Failure, Outcome};

/// How long after a refused write the writer tries the disk again of its own accord.
const RETRY: Duration = Duration::from_secs(1);
/// The most expiries in one batch, so that a backlog of them leaves room for commits.
const MAX_EXPIRIES: usize = 512;

pub(super) enum Message {
    Commit {
        operations: Vec<Operation>,
        answer: oneshot::Sender<Outcome>,
        /// Its place in the queue, held until it is answered even if the caller has gone.
        room: OwnedSemaphorePermit,
    },
    /// A collection was loaded, and some of its objects may have lifetimes.
    Loaded(Collection),
}

enum Condition {
    Sound,
    /// The last write was refused. Commits are still tried, but the writer's own work waits for this time.
    Refusing {
        retry_at: Duration,
    },
    /// The last write may or may not be on disk. Going on could give one revision two meanings.
    Halted(Failure),
}

pub(super) struct Writer {
    common: Arc<Common>,
    queue: Receiver<Message>,
    schedule: Schedule,
    condition: Condition,
}

impl Writer {
    pub(super) fn new(common: Arc<Common>, queue: Receiver<Message>) -> Self {
        Self { common, queue, schedule: Schedule::default(), condition: Condition::Sound }
    }

    /// Runs until the queue is closed and empty. With no deadline ahead, it sleeps until it is sent something.
    pub(super) fn run(mut self) {
        loop {
            let now = self.common.mirror.now();
            let deadline = self.own_work_at().into_iter().chain(self.common.mirror.release_snapshots(now)).min();
            let received = match deadline {
                Some(deadline) => self.queue.recv_timeout(deadline.saturating_sub(now)),
                None => self.queue.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Err(RecvTimeoutError::Disconnected) => return,
                received => self.run_batch(received.ok()),
            }
        }
    }

    /// Writes what is queued or due, and waits for nothing.
    pub(super) fn step(&mut self) {
        self.common.mirror.release_snapshots(self.common.mirror.now());
        self.run_batch(None);
    }

    /// When to write without being asked: to delete what has expired, or to see whether the disk has recovered.
    fn own_work_at(&self) -> Option<Duration> {
        match self.condition {
            Condition::Sound => self.schedule.next_deadline(),
            Condition::Refusing { retry_at } => Some(retry_at),
            Condition::Halted(_) => None,
        }
    }

    fn run_batch(&mut self, first: Option<Message>) {
        let now = self.common.mirror.now();
        let mut batch = Batch::new(self.common.mirror.revision(), now);
        let own_work = self.own_work_at().is_some_and(|at| at <= now);
        if own_work {
            // Each takes its own revision, so that a client can resume its watch between any two.
            for deletion in self.schedule.due(now).take(MAX_EXPIRIES) {
                let _nobody_waits = batch.add(vec![deletion]);
                if batch.is_full() {
                    break;
                }
            }
        }

        let mut waiting = Vec::new();
        for message in first.into_iter().chain(iter::from_fn(|| self.queue.try_recv().ok())) {
            match message {
                Message::Commit { operations, answer, room } => waiting.push((answer, batch.add(operations), room)),
                Message::Loaded(collection) => {
                    collection.snapshot().iter().for_each(|object| self.schedule.insert(&collection, &object));
                }
            }
            if batch.is_full() {
                break;
            }
        }

        let probe = own_work && matches!(self.condition, Condition::Refusing { .. });
        let failed = if batch.writes.is_empty() && !probe { None } else { self.persist(&batch, now).err() };
        if failed.is_none() && !batch.writes.is_empty() {
            self.publish(&batch);
        }
        for (answer, outcome, _room) in waiting {
            let _caller_may_be_gone = answer.send(failed.clone().unwrap_or(outcome));
        }
    }

    /// The error is the outcome of every commit in the batch.
    fn persist(&mut self, batch: &Batch, now: Duration) -> Result<(), Outcome> {
        if let Condition::Halted(failure) = &self.condition {
            return Err(Outcome::Failed(failure.clone()));
        }
        let written = match self.common.disk.lock().as_mut() {
            Some(disk) => disk.write(&batch.writes),
            None => Err(WriteError::Refused(Failure::Closed)),
        };
        match written {
            Ok(()) => {
                self.enter(Condition::Sound, Ok(()));
                Ok(())
            }
            Err(WriteError::Refused(failure)) => {
                self.enter(Condition::Refusing { retry_at: now + RETRY }, Err(failure.clone()));
                Err(Outcome::Failed(failure))
            }
            Err(WriteError::Unknown(cause)) => {
                let failure = Failure::Halted(cause);
                self.enter(Condition::Halted(failure.clone()), Err(failure.clone()));
                Err(Outcome::Unknown(failure))
            }
        }
    }

    fn enter(&mut self, condition: Condition, health: Result<(), Failure>) {
        self.condition = condition;
        if std::mem::replace(&mut *self.common.health.lock(), health.clone()) != health {
            match health {
                Ok(()) => tracing::info!("the store can write again"),
                Err(failure) => tracing::error!("the store cannot write: {failure}"),
            }
        }
    }

    fn publish(&mut self, batch: &Batch) {
        let changes = batch.writes.iter().map(|write| (&write.collection, &write.change));
        self.common.mirror.publish(changes.clone(), batch.revision);
        for (collection, change) in changes {
            change.before.iter().for_each(|before| self.schedule.remove(collection, before));
            change.after.iter().for_each(|after| self.schedule.insert(collection, after));
        }
    }
}

/// Also runs if the writer panics, so that no watch waits on a store that will never write again.
impl Drop for Writer {
    fn drop(&mut self) {
        *self.common.health.lock() = Err(Failure::Closed);
        self.common.mirror.close();
        self.common.disk.lock().take();
    }
}
