//! The task that owns a connection, and when it ends.

use std::io;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::pipe::QUEUE;

/// Something is sent this often. It keeps proxies from hanging up, and finds a lost peer even while nothing is read.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// How long what is queued gets to be passed on, once a connection is not needed any more or the other side has gone.
const GRACE: Duration = Duration::from_secs(5);
/// How long a client gets to read the end of its output. To close first could reset the connection, and lose that.
const LINGER: Duration = Duration::from_secs(300);

/// A connection that sends messages of type `M`. Dropping this winds it down.
pub(crate) struct Link<M> {
    pub(crate) queue: mpsc::Sender<M>,
    lost: CancellationToken,
    _needed: DropGuard,
}

/// The sending half's view of a [`Link`].
pub(crate) struct Outbox<M> {
    queue: mpsc::Receiver<M>,
    unneeded: CancellationToken,
    heartbeat: Interval,
}

pub(crate) enum Next<M> {
    Send(M),
    Heartbeat,
}

impl<M: Send + 'static> Link<M> {
    /// Runs the two halves of a connection. The reading half may queue answers.
    pub(crate) fn start<R, W>(read: impl FnOnce(mpsc::Sender<M>) -> R, write: impl FnOnce(Outbox<M>) -> W) -> Self
    where
        R: Future<Output = io::Result<()>> + Send + 'static,
        W: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (queue, queued) = mpsc::channel(QUEUE);
        let (lost, unneeded) = (CancellationToken::new(), CancellationToken::new());
        let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (read, write) =
            (read(queue.clone()), write(Outbox { queue: queued, unneeded: unneeded.clone(), heartbeat }));
        let link = Self { queue, lost: lost.clone(), _needed: unneeded.clone().drop_guard() };
        tokio::spawn(async move {
            // What has arrived is still read after sending has failed.
            let write = async {
                write.await.unwrap_or_else(|_| lost.cancel());
                std::future::pending().await
            };
            let grace = async {
                unneeded.cancelled().await;
                tokio::time::sleep(GRACE).await;
                Ok(())
            };
            if let Err(error) = tokio::select! { end = read => end, end = write => end, end = grace => end } {
                tracing::debug!(%error, "a stream's connection broke");
            }
            lost.cancel();
        });
        link
    }

    /// Returns when the other side has gone.
    pub(crate) async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Returns a while after that. Clients hang up right after their last write, and count on it to arrive.
    pub(crate) async fn long_lost(&self) {
        self.lost().await;
        tokio::time::sleep(GRACE).await;
    }

    /// Leaves it to the other side to hang up.
    pub(crate) async fn linger(&self) {
        let _ = tokio::time::timeout(LINGER, self.lost()).await;
    }
}

impl<M> Outbox<M> {
    /// `None` once the link is dropped and all is sent.
    pub(crate) async fn next(&mut self) -> Option<Next<M>> {
        tokio::select! {
            biased;
            message = self.queue.recv() => message.map(Next::Send),
            () = self.unneeded.cancelled() => None,
            _ = self.heartbeat.tick() => Some(Next::Heartbeat),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}
