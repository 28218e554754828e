//! Leader election on a Lease, by the rules of Kubernetes' own programs, so that either can stand by for the other.

mod ballot;
mod fence;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ballot::{Rival, holder};
use fence::Deadline;
pub use fence::Fence;
use setpoint_api::MicroTime;
use setpoint_api::coordination::v1::Lease;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::meter::Candidacy;
use crate::{Cache, CancellationToken, Client, Error, Key, Note, Query, Recorder, Write};

/// How long a leader that stops waits for its last writes, and then to give up the Lease.
const STEPPING_DOWN: Duration = Duration::from_secs(2);

/// One candidate's terms. Each duration must be longer than the next.
#[derive(Clone, Debug)]
pub struct Election {
    /// The Lease that all candidates compete for.
    pub lease: Key,
    /// This candidate's name, which no other may have, even after a restart.
    pub identity: String,
    /// How long others wait for a silent leader.
    pub lease_duration: Duration,
    /// How long after its last renewal a leader may still write.
    pub renew_deadline: Duration,
    /// The time between renewals.
    pub retry_period: Duration,
}

/// The Lease was taken from a leader.
#[derive(Debug, thiserror::Error)]
#[error("lost the Lease {lease}, whose holder is now {holder:?}")]
pub struct Deposed {
    lease: Key,
    holder: String,
}

impl Election {
    /// Waits to be elected, and then runs `work` until that ends, until `shutdown`, or until another has the Lease.
    ///
    /// `work` must write only through clients behind the [`Fence`] that it is given; `client` must not be one of them.
    /// While the Lease cannot be renewed, those writes wait, and they go on if nobody has taken it meanwhile.
    /// At `shutdown` the Lease is given up, and a standby takes over at once.
    pub async fn lead<F: Future<Output = ()>>(
        &self,
        client: Client,
        shutdown: CancellationToken,
        work: impl FnOnce(Fence) -> F,
    ) -> Result<(), Deposed> {
        let watching = CancellationToken::new();
        let mut candidate = Candidate::new(self, client, watching.clone());
        let _stop_watching = watching.drop_guard();
        let candidacy = Candidacy::for_lease(self.lease.name());
        if shutdown.run_until_cancelled(candidate.win()).await.is_some() {
            candidacy.won();
            let fence = candidate.fence.clone();
            let mut work = pin!(work(fence.clone()));
            let (outcome, is_working) = tokio::select! {
                deposed = candidate.hold() => (Err(deposed), true),
                () = &mut work => (Ok(()), false),
                () = shutdown.cancelled() => (Ok(()), true),
            };
            fence.close();
            outcome?;
            // A write that lands after the successor has filled its caches could be made twice.
            let drained = async {
                tokio::select! {
                    () = fence.drained() => {}
                    () = &mut work, if is_working => fence.drained().await,
                }
            };
            if timeout(STEPPING_DOWN, drained).await.is_err() {
                tracing::warn!(lease = %self.lease, "some writes are unanswered, so the Lease is left to run out");
                return Ok(());
            }
        }
        if let Err(error) = within(STEPPING_DOWN, candidate.release()).await {
            tracing::warn!(lease = %self.lease, %error, "cannot give up the Lease; it will run out");
        }
        Ok(())
    }
}

struct Candidate<'a> {
    election: &'a Election,
    client: Client,
    fence: Fence,
    /// Rings when the Lease changes, unless this candidate holds it.
    changed: Arc<Notify>,
    /// Whether a claim has been sent, with whatever outcome.
    may_hold: bool,
    /// The last error that was logged, so that an outage is told once.
    told: String,
}

impl<'a> Candidate<'a> {
    fn new(election: &'a Election, client: Client, stop: CancellationToken) -> Self {
        let changed = Arc::new(Notify::new());
        let (bell, me) = (Arc::clone(&changed), election.identity.clone());
        let query = Query::named(&election.lease);
        Cache::<Lease>::start(client.clone(), query, stop).on_change(move |_, after| {
            if after.is_none_or(|lease| holder(lease) != me) {
                bell.notify_one();
            }
        });
        Self { election, client, fence: Fence::default(), changed, may_hold: false, told: String::new() }
    }

    async fn win(&mut self) {
        let Election { lease: key, identity, renew_deadline, retry_period, .. } = self.election;
        let mut rival = Rival::default();
        let lease = loop {
            let attempt = async {
                let found = self.client.get::<Lease>(key).await?;
                match rival.remaining(found.as_ref(), identity, Instant::now()) {
                    Duration::ZERO => self.claim(found).await.map(Ok),
                    remaining => Ok(Err(remaining)),
                }
            };
            let outcome = within(*renew_deadline, attempt).await;
            if outcome.as_ref().is_err_and(|error| !error.is_conflict()) {
                rival.excuse(*retry_period * 2);
            }
            match self.tell(outcome) {
                Some(Ok(lease)) => break lease,
                Some(Err(remaining)) => self.pause(remaining.min(*retry_period)).await,
                None => self.pause(*retry_period).await,
            }
        };
        tracing::info!(lease = %key, identity, "elected");
        let note = Note::normal(&lease, "LeaderElection", format!("{identity} became leader"));
        Recorder::core(self.client.clone(), key.name(), "").record(note);
    }

    async fn hold(&mut self) -> Deposed {
        let Election { lease: key, identity, renew_deadline, retry_period, .. } = self.election;
        loop {
            self.pause(*retry_period).await;
            let attempt = async {
                match self.client.get::<Lease>(key).await? {
                    Some(lease) if holder(&lease) != identity => Ok(Some(holder(&lease).to_owned())),
                    found => self.claim(found).await.map(|_| None),
                }
            };
            // Half the deadline, so that one lost request leaves time for another.
            let outcome = within(*renew_deadline / 2, attempt).await;
            if let Some(Some(holder)) = self.tell(outcome) {
                return Deposed { lease: key.clone(), holder };
            }
        }
    }

    /// Takes or renews the Lease, if it is still as it was `found`.
    async fn claim(&mut self, found: Option<Lease>) -> Result<Lease, Error> {
        // From before the request, since others count from when they see it.
        let deadline = Deadline::after(self.election.renew_deadline);
        let write = if found.is_some() { Write::update } else { Write::create };
        self.may_hold = true;
        let reply = self.client.write(&write(ballot::claimed(found, self.election, MicroTime::now()))).await?;
        self.fence.open_until(deadline);
        reply.decode()
    }

    async fn release(&self) -> Result<(), Error> {
        while self.may_hold
            && let Some(lease) = self.client.get::<Lease>(&self.election.lease).await?
            && holder(&lease) == self.election.identity
        {
            match self.client.write(&Write::update(ballot::released(lease, MicroTime::now()))).await {
                // The last renewal was still on its way.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    /// The watch only hastens things, so a candidate that may not watch is still elected.
    async fn pause(&self, longest: Duration) {
        let _ = timeout(longest, self.changed.notified()).await;
    }

    fn tell<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        let failure = outcome.as_ref().err().filter(|error| !error.is_conflict());
        let failure = failure.map(Error::to_string).unwrap_or_default();
        if !failure.is_empty() && failure != self.told {
            tracing::warn!(lease = %self.election.lease, error = failure, "cannot take or renew the Lease; trying again");
        }
        self.told = failure;
        outcome.ok()
    }
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(limit, request).await.unwrap_or(Err(Error::Timeout(limit)))
}
