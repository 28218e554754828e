//! The handle that joins the memory to the place where the data is kept.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::clock::{self, Clock};
use crate::embedded::{Disk, Embedded, Held, NoDisk, Sqlite};
use crate::etcd::Etcd;
use crate::mirror::Mirror;
use crate::{
    Change, Codec, Collection, Commit, Entry, EtcdSettings, Failure, LoadError, OpenError, Outcome, Revision, journal,
    key,
};

/// A store's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most memory for recent changes, shared by all collections: 256 MiB by default. It decides how far back a
    /// watch or a snapshot can start. Above 12 MiB it is used only as far as the live objects take as much, and above
    /// 32 MiB, 24 times as much. The last batch of writes is held even if it is larger.
    pub history_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { history_bytes: 256 << 20 }
    }
}

/// A set of collections under one rising revision. Clones share it.
///
/// Dropping the last clone does what [`Store::close`] does, but blocks the thread for it.
#[derive(Clone)]
pub struct Store {
    mirror: Arc<Mirror>,
    backend: Arc<Backend>,
}

enum Backend {
    Embedded(Box<Embedded>),
    Etcd(Etcd),
}

impl Store {
    /// Opens the store in `folder`, creating both if need be, and locks the folder against other stores.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        Self::open_with(folder, Options::default())
    }

    /// [`Store::open`], with settings.
    pub fn open_with(folder: impl AsRef<Path>, options: Options) -> Result<Self, OpenError> {
        Self::start(Box::new(Sqlite::open(folder.as_ref())?), options, clock::system())
    }

    /// Opens the store in etcd, and blocks for up to 20 s until that answers.
    pub fn connect(settings: &EtcdSettings, options: Options) -> Result<Self, OpenError> {
        let (etcd, mirror) = Etcd::connect(settings, &options)?;
        Ok(Self { mirror, backend: Arc::new(Backend::Etcd(etcd)) })
    }

    /// Whether it is in etcd, where other servers write too.
    pub fn is_shared(&self) -> bool {
        matches!(*self.backend, Backend::Etcd(_))
    }

    /// Whether it keeps the notes of commits. One in memory does not.
    pub fn keeps_journal(&self) -> bool {
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.keeps_journal,
            Backend::Etcd(_) => true,
        }
    }

    /// Up to the latest 100 [notes](Commit::noting) on one object, and on earlier ones of its name, newest first. Old
    /// ones give way once an object has 1 MiB of them, or all have 16 MiB.
    pub async fn journal(&self, collection: &Collection, namespace: &str, name: &str) -> Result<Vec<Entry>, Failure> {
        let Some(key) = key::join(namespace, name) else { return Ok(Vec::new()) };
        let place = journal::place(collection.prefix(), &key);
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.journal(place).await,
            Backend::Etcd(etcd) => etcd.journal(&place).await,
        }
    }

    /// A store that keeps nothing once it is dropped, and no journal. It is the same in every other way.
    ///
    /// # Panics
    /// If the system cannot start a thread.
    pub fn in_memory() -> Self {
        Self::in_memory_with(Options::default())
    }

    /// [`Store::in_memory`], with settings.
    pub fn in_memory_with(options: Options) -> Self {
        Self::start(Box::new(NoDisk(None)), options, clock::system()).expect("the system can start a thread")
    }

    /// A store in memory that begins with these persisted values, each under its whole key.
    pub fn in_memory_holding(values: impl Iterator<Item = (String, bytes::Bytes)>) -> Self {
        let disk = Held(parking_lot::Mutex::new(values.collect()));
        Self::start(Box::new(disk), Options::default(), clock::system()).expect("the system can start a thread")
    }

    /// A store in memory for simulations, which must repeat exactly. It has no thread: a commit's caller writes it,
    /// and with it ends the lifetimes that are over. `witness` is told each change in order, with its collection's
    /// prefix, and must not use the store.
    pub fn inline(witness: impl FnMut(&str, &Change) + Send + 'static) -> Self {
        let disk = Box::new(NoDisk(Some(Box::new(witness))));
        let mirror = Arc::new(Mirror::new(disk.opened_at(), Options::default().history_bytes, clock::system()));
        Self { backend: Arc::new(Backend::Embedded(Embedded::inline(disk, mirror.clone()).into())), mirror }
    }

    pub(crate) fn start(disk: Box<dyn Disk>, options: Options, clock: Clock) -> Result<Self, OpenError> {
        let mirror = Arc::new(Mirror::new(disk.opened_at(), options.history_bytes, clock));
        let backend = Embedded::start(disk, mirror.clone()).map_err(OpenError::Thread)?;
        Ok(Self { mirror, backend: Arc::new(Backend::Embedded(backend.into())) })
    }

    /// Registers the collection under `prefix`, such as `/registry/pods/`, and blocks while it loads.
    ///
    /// A prefix is registered once, and neither contains another nor lies inside one. Several threads can load at the
    /// same time, and writes go on meanwhile.
    pub fn collection(&self, prefix: &str, codec: Arc<dyn Codec>) -> Result<Collection, LoadError> {
        if !prefix.ends_with('/') {
            return Err(LoadError::Prefix(prefix.into()));
        }
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.load(prefix, codec),
            Backend::Etcd(etcd) => etcd.load(prefix, codec),
        }
    }

    /// Blocks until the database is known to be whole. A large one is checked while its collections load, so call this
    /// after loading them and before showing them to anyone.
    pub fn verify(&self) -> Result<(), OpenError> {
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.verify(),
            Backend::Etcd(_) => Ok(()),
        }
    }

    /// Applies all of `commit` or none of it, and answers once that is durable and visible.
    ///
    /// It waits while the queue of writes is full. If the future is dropped, the commit may still take effect.
    pub async fn commit(&self, commit: Commit) -> Outcome {
        match (commit.into_operations(&self.mirror), &*self.backend) {
            (Ok((operations, bytes)), Backend::Embedded(embedded)) => embedded.commit(operations, bytes).await,
            // Boxed, so that writes to a folder are no larger for it.
            (Ok((operations, bytes)), Backend::Etcd(etcd)) => Box::pin(etcd.commit(operations, bytes)).await,
            (Err(failure), _) => Outcome::Failed(failure),
        }
    }

    /// The newest revision that reads show. It is at least 1, and a restart never takes it back.
    pub fn revision(&self) -> Revision {
        self.mirror.revision()
    }

    /// Waits until reads show every write that was acknowledged before this call. A consistent read starts here.
    pub async fn barrier(&self) -> Result<(), Failure> {
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.barrier(),
            Backend::Etcd(etcd) => Box::pin(etcd.barrier()).await,
        }
    }

    /// Waits until reads show `revision`. It fails only if the store closes first.
    pub async fn wait_for(&self, revision: Revision) -> Result<(), Failure> {
        self.mirror.wait_for(revision).await
    }

    /// Whether the store can write. After a refused write it tries the disk each second, and recovers by itself.
    /// On etcd, it is whether the watch is alive.
    pub fn health(&self) -> Result<(), Failure> {
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.health(),
            Backend::Etcd(etcd) => etcd.health(),
        }
    }

    /// Ends when etcd has been silent for some seconds, so that memory may be out of date. `None` without etcd.
    pub fn silence(&self) -> Option<impl Future<Output = ()> + Send + use<>> {
        match &*self.backend {
            Backend::Embedded(_) => None,
            Backend::Etcd(etcd) => Some(etcd.silence()),
        }
    }

    /// Refuses new commits, finishes the queued ones, folds the log into the database, unlocks the folder and ends
    /// all watches. Collections can still be read.
    pub async fn close(&self) {
        match &*self.backend {
            Backend::Embedded(embedded) => embedded.close().await,
            Backend::Etcd(etcd) => etcd.close().await,
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Store(at {})", self.revision())
    }
}
