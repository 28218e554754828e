//! The back end for a single server: a queue, one writer thread, and a disk.
//!
//! A back end loads collections into the [`Mirror`], decides commits, and publishes them once they are durable. The
//! store calls nothing on it but `load`, `verify`, `commit`, `barrier`, `journal`, `health` and `close`, and no read
//! of an object passes through it.

mod batch;
mod disk;
mod expiry;
mod held;
mod sqlite;
mod writer;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, iter};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};

pub(crate) use self::disk::{Disk, NoDisk};
#[cfg(test)]
pub(crate) use self::disk::{Write, WriteError};
pub(crate) use self::held::Held;
pub(crate) use self::sqlite::Sqlite;
pub use self::sqlite::records::FolderRecords;
use self::writer::{Message, Writer};
use crate::commit::Operation;
use crate::mirror::{Mirror, Row};
use crate::{Codec, Collection, Commit, Entry, Failure, LoadError, Outcome};

/// The most bytes of commits that are queued or being written. Further commits wait their turn.
pub(crate) const QUEUE_BYTES: usize = 2 * Commit::MAX_BYTES;
/// The least that a commit is charged, which also bounds their number.
const MIN_COMMIT_BYTES: usize = 4096;

/// What the callers' threads share with the writer's.
struct Common {
    mirror: Arc<Mirror>,
    /// `None` once it is closed.
    disk: Mutex<Option<Box<dyn Disk>>>,
    health: Mutex<Result<(), Failure>>,
}

impl Common {
    fn read<T>(&self, read: impl FnOnce(&dyn Disk) -> Result<T, Failure>) -> Result<T, Failure> {
        read(self.disk.lock().as_deref().ok_or(Failure::Closed)?)
    }
}

pub(crate) struct Embedded {
    common: Arc<Common>,
    /// Bounded by `room`. Taking the sender away tells the writer to finish what is queued and stop.
    queue: Mutex<Option<mpsc::Sender<Message>>>,
    room: Arc<Semaphore>,
    /// Carries no value: its sender is dropped when the writer has stopped.
    running: watch::Receiver<()>,
    thread: Option<JoinHandle<()>>,
    /// The writer, if it has no thread and is run by whoever sends it something.
    inline: Option<Mutex<Option<Writer>>>,
    pub(crate) keeps_journal: bool,
}

impl Embedded {
    pub(crate) fn start(disk: Box<dyn Disk>, mirror: Arc<Mirror>) -> io::Result<Self> {
        let (mut embedded, writer, alive) = Self::new(disk, mirror);
        let thread = thread::Builder::new().name("store-writer".into()).spawn(move || {
            writer.run();
            drop(alive);
        })?;
        embedded.thread = Some(thread);
        Ok(embedded)
    }

    pub(crate) fn inline(disk: Box<dyn Disk>, mirror: Arc<Mirror>) -> Self {
        let (mut embedded, writer, _) = Self::new(disk, mirror);
        embedded.inline = Some(Mutex::new(Some(writer)));
        embedded
    }

    fn new(disk: Box<dyn Disk>, mirror: Arc<Mirror>) -> (Self, Writer, watch::Sender<()>) {
        let keeps_journal = disk.keeps_journal();
        let common = Arc::new(Common { mirror, disk: Mutex::new(Some(disk)), health: Mutex::new(Ok(())) });
        let (sender, receiver) = mpsc::channel();
        let (alive, running) = watch::channel(());
        let (writer, room) = (Writer::new(common.clone(), receiver), Arc::new(Semaphore::new(QUEUE_BYTES)));
        (
            Self { common, queue: Mutex::new(Some(sender)), room, running, thread: None, inline: None, keeps_journal },
            writer,
            alive,
        )
    }

    pub(crate) fn load(&self, prefix: &str, codec: Arc<dyn Codec>) -> Result<Collection, LoadError> {
        let unreadable = |cause| LoadError::Read { prefix: prefix.into(), cause };
        let changed_at = self.common.read(|disk| disk.changed_at(prefix)).map_err(unreadable)?;
        let rows = self.rows(prefix).map(|row| row.map_err(unreadable));
        let collection = self.common.mirror.register(prefix, codec, changed_at, rows)?;
        if !collection.snapshot().is_empty() {
            self.send(Message::Loaded(collection.clone())).map_err(unreadable)?;
        }
        Ok(collection)
    }

    pub(crate) async fn journal(&self, place: String) -> Result<Vec<Entry>, Failure> {
        let common = self.common.clone();
        let reading = tokio::task::spawn_blocking(move || common.read(|disk| disk.journal(&place)));
        reading.await.unwrap_or(Err(Failure::Closed))
    }

    pub(crate) fn verify(&self) -> Result<(), crate::OpenError> {
        self.common.disk.lock().as_mut().map_or(Ok(()), |disk| disk.verify())
    }

    /// Reads a page at a time, so that the disk is free for the writer while the rows are decoded.
    fn rows(&self, prefix: &str) -> impl Iterator<Item = Result<Row, Failure>> {
        let mut page = Vec::new().into_iter();
        let mut after = Arc::<str>::default();
        iter::from_fn(move || {
            if page.len() == 0 {
                match self.common.read(|disk| disk.page(prefix, &after)) {
                    Ok(rows) => {
                        after = rows.last()?.key.clone();
                        page = rows.into_iter();
                    }
                    Err(failure) => return Some(Err(failure)),
                }
            }
            page.next().map(Ok)
        })
    }

    pub(crate) async fn commit(&self, operations: Vec<Operation>, bytes: usize) -> Outcome {
        let charge = bytes.clamp(MIN_COMMIT_BYTES, QUEUE_BYTES) as u32;
        let Ok(room) = self.room.clone().acquire_many_owned(charge).await else {
            return Outcome::Failed(Failure::Closed);
        };
        let (answer, outcome) = oneshot::channel();
        if let Err(failure) = self.send(Message::Commit { operations, answer, room }) {
            return Outcome::Failed(failure);
        }
        // The writer answers everything that it was sent, unless it panics.
        outcome.await.unwrap_or(Outcome::Unknown(Failure::Closed))
    }

    /// There is nothing to wait for: this process is the only writer, and it publishes before it acknowledges.
    pub(crate) fn barrier(&self) -> Result<(), Failure> {
        match self.health() {
            Err(Failure::Closed) => Err(Failure::Closed),
            _ => Ok(()),
        }
    }

    pub(crate) fn health(&self) -> Result<(), Failure> {
        self.common.health.lock().clone()
    }

    pub(crate) async fn close(&self) {
        self.room.close();
        self.queue.lock().take();
        drop(self.inline.as_ref().map(|writer| writer.lock().take()));
        let _stopped = self.running.clone().changed().await;
    }

    fn send(&self, message: Message) -> Result<(), Failure> {
        self.queue.lock().as_ref().and_then(|queue| queue.send(message).ok()).ok_or(Failure::Closed)?;
        if let Some(writer) = &self.inline {
            writer.lock().iter_mut().for_each(Writer::step);
        }
        Ok(())
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.queue.get_mut().take();
        // Joined so that the folder can be opened again at once. A panic there has already been printed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
