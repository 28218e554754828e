//! The back end for several servers. Each mirrors etcd through one watch, and commits by transactions.
//!
//! The [`follower`] alone publishes, so this server's own writes reach its memory as anyone else's do.

mod compactor;
mod contact;
mod faults;
mod follower;
mod journal;
mod leases;
mod pages;
pub(crate) mod records;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_etcd::messages::{RangeRequest, ResponseHeader};
use setpoint_etcd::{Client, Error};
use tokio::sync::futures::OwnedNotified;
use tokio::sync::{Notify, RwLock, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

pub use self::contact::EtcdSettings;
use self::contact::{Contact, Threads};
use self::leases::Leases;
use self::pages::Pages;
use crate::commit::Operation;
use crate::mirror::Mirror;
use crate::{Codec, Collection, Entry, Failure, LoadError, OpenError, Options, Outcome, Revision, clock};

/// All that Kubernetes keeps in etcd is under this.
const ROOT: &str = "/registry/";
/// What a member has to answer a small read in.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long the mirror may take to reach a revision that etcd has.
const CATCHING_UP: Duration = Duration::from_secs(5);
/// The store is unwell once its watch has given no sign of life for this long.
const SILENCE: Duration = Duration::from_secs(3);
/// After this long, which is more than an election takes, clients are better off at another server.
const LONG_SILENCE: Duration = Duration::from_secs(5);
/// Further commits wait their turn.
const MOST_IN_FLIGHT: usize = 512;

pub(crate) struct Etcd {
    link: Arc<Link>,
    tasks: Mutex<JoinSet<()>>,
    threads: Threads,
}

/// What the callers share with the follower.
struct Link {
    client: Client,
    mirror: Arc<Mirror>,
    /// What a restore has added to etcd's revisions, since no client can move those.
    offset: u64,
    /// A loader holds it so that the mirror stays at the revision which it reads. The follower takes it to publish.
    gate: Arc<RwLock<()>>,
    /// Has the follower ask for progress.
    behind: Notify,
    /// When the watch last gave news.
    heard: Mutex<Instant>,
    /// Is told each second that it has not, or that the store has ended.
    silent: Arc<Notify>,
    /// Why this store will never work again.
    ended: Mutex<Option<Failure>>,
    /// How many reads of etcd's revision have begun, and the number and outcome of the last that ended.
    asked: AtomicU64,
    answered: tokio::sync::Mutex<(u64, Result<Revision, Failure>)>,
    leases: Leases,
    trimming: journal::Trimming,
    in_flight: Semaphore,
}

impl Etcd {
    pub(crate) fn connect(settings: &EtcdSettings, options: &Options) -> Result<(Self, Arc<Mirror>), OpenError> {
        let Contact { threads, client, revision, offset } = Contact::make(settings)?;
        let offset = offset.ok_or(OpenError::HalfRestored)?;
        let revision = Revision::new(offset + revision.unsigned_abs());
        let mirror = Arc::new(Mirror::new(revision, options.history_bytes, clock::system()));
        let link = Arc::new(Link {
            client: client.clone(),
            mirror: mirror.clone(),
            offset,
            gate: Arc::default(),
            behind: Notify::new(),
            heard: Mutex::new(Instant::now()),
            silent: Arc::default(),
            ended: Mutex::default(),
            asked: 0.into(),
            answered: (0, Ok(revision)).into(),
            leases: Leases::default(),
            trimming: journal::Trimming::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn_on(follower::run(link.clone()), threads.handle());
        tasks.spawn_on(link.clone().report_silence(), threads.handle());
        let shared = link.clone();
        tasks.spawn_on(async move { shared.trimming.run(&shared.client).await }, threads.handle());
        if !settings.compaction_interval.is_zero() {
            tasks.spawn_on(compactor::run(client, settings.compaction_interval), threads.handle());
        }
        Ok((Self { link, tasks: Mutex::new(tasks), threads }, mirror))
    }

    pub(crate) fn load(&self, prefix: &str, codec: Arc<dyn Codec>) -> Result<Collection, LoadError> {
        let (link, unreadable) = (&self.link, |cause| LoadError::Read { prefix: prefix.into(), cause });
        if !prefix.starts_with(ROOT) {
            return Err(unreadable(Failure::Invalid(format!("on etcd, every prefix is under {ROOT}"))));
        }
        loop {
            let standing_still = self.threads.wait(link.gate.clone().read_owned());
            let (revision, mut is_compacted) = (link.mirror.revision(), false);
            let entries = Pages::new(&link.client, prefix, link.theirs(revision)).blocking(&self.threads);
            let rows = entries.filter_map(|entry| match entry {
                Ok(entry) => link.row(prefix, entry).map(Ok),
                Err(error) => {
                    is_compacted = error == Error::Compacted;
                    Some(Err(unreadable(link.failure(error))))
                }
            });
            // etcd does not say when the last deletion was, so history begins now.
            let loaded = link.mirror.register(prefix, codec.clone(), revision, rows);
            if !is_compacted {
                return loaded.map_err(with_advice);
            }
            drop(standing_still);
            let link = link.clone();
            self.threads.wait(async move { link.barrier().await }).map_err(unreadable)?;
        }
    }

    pub(crate) async fn commit(&self, operations: Vec<Operation>, bytes: usize) -> Outcome {
        let _room = self.link.in_flight.acquire().await;
        match self.link.unless_ended() {
            Ok(()) => transaction::commit(&self.link, operations, bytes).await,
            Err(failure) => Outcome::Failed(failure),
        }
    }

    pub(crate) async fn barrier(&self) -> Result<(), Failure> {
        self.link.barrier().await
    }

    pub(crate) async fn journal(&self, place: &str) -> Result<Vec<Entry>, Failure> {
        journal::read(&self.link, place).await
    }

    pub(crate) fn health(&self) -> Result<(), Failure> {
        self.link.unless_ended()?;
        match self.link.heard.lock().elapsed() {
            silence if silence < SILENCE => Ok(()),
            silence => Err(Failure::Unreachable(format!("it has sent nothing for {} s", silence.as_secs()))),
        }
    }

    pub(crate) fn silence(&self) -> OwnedNotified {
        self.link.silent.clone().notified_owned()
    }

    pub(crate) async fn close(&self) {
        *self.link.ended.lock() = Some(Failure::Closed);
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.link.mirror.close();
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.link.mirror.close();
    }
}

impl Link {
    fn ours(&self, revision: i64) -> Revision {
        Revision::new(self.offset + revision.unsigned_abs())
    }

    fn theirs(&self, revision: Revision) -> i64 {
        revision.get().saturating_sub(self.offset).try_into().unwrap_or(i64::MAX)
    }

    fn unless_ended(&self) -> Result<(), Failure> {
        self.ended.lock().clone().map_or(Ok(()), Err)
    }

    async fn report_silence(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.unless_ended().is_err() || self.heard.lock().elapsed() > LONG_SILENCE {
                self.silent.notify_waiters();
            }
        }
    }

    /// Going on would give one revision two meanings.
    fn end(&self, why: String) -> Failure {
        let mut ended = self.ended.lock();
        let first = ended.get_or_insert_with(|| {
            let failure = Failure::Replaced(why);
            tracing::error!("{failure}");
            failure
        });
        first.clone()
    }

    fn failure(&self, error: Error) -> Failure {
        match error {
            Error::OtherCluster(_) => self.end(error.to_string()),
            other => other.into(),
        }
    }

    async fn barrier(&self) -> Result<(), Failure> {
        self.unless_ended()?;
        self.reach(self.current_revision().await?).await
    }

    /// Callers share a read, but never one that began before their call.
    async fn current_revision(&self) -> Result<Revision, Failure> {
        let before = self.asked.load(Ordering::SeqCst);
        let mut answered = self.answered.lock().await;
        if answered.0 <= before {
            let (number, seen) = (self.asked.fetch_add(1, Ordering::SeqCst) + 1, self.mirror.revision());
            let request = RangeRequest { count_only: true, ..RangeRequest::of_key(ROOT) };
            let outcome = match self.client.read(&request, PATIENCE).await {
                Ok(reply) => match self.ours(ResponseHeader::revision_in(&reply.header)) {
                    current if current < seen => Err(self.end(format!("its revision fell from {seen} to {current}"))),
                    current => Ok(current),
                },
                Err(error) => Err(self.failure(error)),
            };
            *answered = (number, outcome);
        }
        answered.1.clone()
    }

    /// Keys outside the watch move etcd's revision too, and then only a report of progress moves the mirror.
    async fn reach(&self, revision: Revision) -> Result<(), Failure> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
        while began.elapsed() < CATCHING_UP {
            if let Ok(reached) = timeout(pause, self.mirror.wait_for(revision)).await {
                return reached;
            }
            self.unless_ended()?;
            self.behind.notify_one();
            pause = (pause * 2).min(Duration::from_millis(100));
        }
        Err(Failure::Unreachable(format!("its watch has not reached revision {revision}")))
    }
}

/// No server can delete what it cannot read.
fn with_advice(error: LoadError) -> LoadError {
    let LoadError::Decode { key, cause } = error else { return error };
    let cause = format!("{cause}\n  If nothing can read it, remove that key with `etcdctl del`.").into();
    LoadError::Decode { key, cause }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreachable(why) | Error::Unanswered(why) => Self::Unreachable(why),
            Error::Full => Self::EtcdFull,
            other => Self::Etcd(other.to_string()),
        }
    }
}
