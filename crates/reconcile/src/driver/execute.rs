//! Carries out one decision.

use std::fmt::Display;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::written::Written;
use crate::client::Head;
use crate::decision::Owner;
use crate::meter::Ending;
use crate::{Caches, Client, Decision, Error, Failure, Note, Recorder, Verb, Write};

/// How many writes of one controller are under way at once: enough for a store to commit them in large groups.
const IN_FLIGHT: usize = 128;
/// Creates tend to fail alike, as over a quota, so they go in batches that start at one and grow by this factor.
const SLOW_START: usize = 4;

pub(super) struct Executor {
    pub(super) name: &'static str,
    pub(super) client: Client,
    pub(super) caches: Caches,
    recorder: Recorder,
    in_flight: Semaphore,
}

/// What came of a decision.
#[derive(Default)]
pub(super) struct Report {
    pub(super) written: Written,
    /// Any but a success is tried again.
    pub(super) ending: Ending,
    /// The least time before the retry.
    pub(super) pause: Option<Duration>,
    pub(super) failure: Option<Failure>,
    /// A create was refused because its namespace is being deleted.
    pub(super) terminating: bool,
}

impl Report {
    pub(super) fn ended_by(&mut self, error: &Error) {
        self.ending = self.ending.max(if error.is_conflict() { Ending::Conflict } else { Ending::Failure });
        self.pause = self.pause.max(error.retry_after());
    }
}

impl Executor {
    pub(super) fn new(name: &'static str, client: Client, caches: Caches, recorder: Recorder) -> Self {
        Self { name, client, caches, recorder, in_flight: Semaphore::new(IN_FLIGHT) }
    }

    pub(super) async fn carry_out(&self, decision: Decision) -> Result<Report, Error> {
        if let Some(owner) = &decision.owner
            && !self.is_live(owner).await?
        {
            // The change that the cache has yet to show will bring the key back.
            return Ok(Report::default());
        }
        let report = Mutex::<Report>::default();
        for stage in &decision.stages {
            if !self.send_stage(stage, &report).await {
                break;
            }
        }
        let instead = decision.status_if_terminating.as_ref().filter(|_| report.lock().terminating);
        if let Some(status) = instead.or(decision.status.as_ref()) {
            self.send_all([status], &report).await;
        }
        decision.notes.into_iter().for_each(|note| self.recorder.record(note));
        Ok(report.into_inner())
    }

    async fn is_live(&self, owner: &Owner) -> Result<bool, Error> {
        let fresh = self.client.get_metadata(&owner.resource, &owner.key).await?;
        Ok(fresh.is_some_and(|fresh| fresh.metadata.uid == owner.uid && !fresh.metadata.is_deleting()))
    }

    /// Returns whether the next stage may follow.
    async fn send_stage(&self, stage: &[Write], report: &Mutex<Report>) -> bool {
        let (creates, others): (Vec<_>, Vec<_>) =
            stage.iter().partition(|write| write.verb() == Verb::Create && write.subresource.is_none());
        let create = async {
            let (mut rest, mut size) = (creates.as_slice(), 1);
            while !rest.is_empty() {
                let (batch, later) = rest.split_at(size.min(rest.len()));
                if !self.send_all(batch.iter().copied(), report).await {
                    return false;
                }
                (rest, size) = (later, size.saturating_mul(SLOW_START));
            }
            true
        };
        let (created, changed) = tokio::join!(create, self.send_all(others, report));
        created && changed
    }

    async fn send_all(&self, writes: impl IntoIterator<Item = &Write>, report: &Mutex<Report>) -> bool {
        let mut sending = FuturesUnordered::new();
        for write in writes {
            sending.push(async move {
                let _permit = self.in_flight.acquire().await;
                // Boxed, so that a write that waits for its permit is small.
                Box::pin(self.send(write, report)).await
            });
        }
        let mut all = true;
        while let Some(succeeded) = sending.next().await {
            all &= succeeded;
        }
        all
    }

    /// Returns whether the world is now as the write wanted it.
    async fn send(&self, write: &Write, report: &Mutex<Report>) -> bool {
        let creates = write.verb() == Verb::Create;
        // Noted before the write, since by its end the cache may hold a successor of the same name.
        let mirrors = self.caches.mirrors(&write.resource).into_iter();
        let mirrors: Vec<_> =
            mirrors.map(|mirror| (if creates { None } else { mirror.uid_at(&write.key) }, mirror)).collect();
        let revision = match self.client.write(write).await {
            Ok(reply) => {
                let stored = Head::of(reply.bytes()).unwrap_or_default().metadata;
                for note in write.success_notes() {
                    let name = if creates && write.subresource.is_none() { &stored.name } else { write.key.name() };
                    self.record(note, if write.success_names_object { name } else { "" });
                }
                match stored.resource_version.parse::<u64>() {
                    Ok(revision) => Some(revision),
                    Err(_) if write.verb() == Verb::Delete && stored.resource_version.is_empty() => None,
                    Err(_) => return true,
                }
            }
            Err(error) if error.is_not_found() && !creates => None,
            // Everything in the namespace is about to go, the object that this decision is for as well.
            Err(error) if error.is_namespace_terminating() => {
                report.lock().terminating = true;
                return false;
            }
            Err(error) => {
                let report = &mut report.lock();
                mirrors.into_iter().for_each(|(_, mirror)| report.written.failed(mirror, write, &error));
                self.fail(write, &error, report);
                return false;
            }
        };
        let written = &mut report.lock().written;
        for (uid, mirror) in mirrors {
            match (revision, uid) {
                (Some(revision), _) => written.stored(mirror, revision),
                (None, Some(uid)) => written.removed(mirror, write.key.clone(), uid),
                (None, None) => {}
            }
        }
        true
    }

    fn fail(&self, write: &Write, error: &Error, report: &mut Report) {
        report.ended_by(error);
        if report.failure.is_none() {
            log_failure(self.name, write, error);
        }
        if error.is_conflict() {
            return;
        }
        let message = error.to_string();
        if let Some(note) = &write.failure {
            self.record(note, &message);
        }
        report.failure.get_or_insert(Failure { verb: write.verb(), message });
    }

    fn record(&self, note: &Note, ending: &str) {
        let mut note = note.clone();
        note.message.push_str(ending);
        self.recorder.record(note);
    }
}

pub(super) fn log_failure(controller: &str, what: impl Display, error: &Error) {
    if error.is_conflict() {
        tracing::debug!(controller, %error, "cannot {what} from an old view; trying again");
    } else {
        tracing::warn!(controller, %error, "cannot {what}; trying again");
    }
}
