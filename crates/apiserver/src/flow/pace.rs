//! Turns on the cores, by user.
//!
//! The runtime is fair to tasks, so a user with thousands of them would put thousands before each step of anyone
//! else's request. Here a user's tasks run freely for a slice of time. The next one must then yield to everything that
//! is ready, new input included. While as many yield as there are workers, the rest stand in the user's own line, which
//! is outside the run queue. Nothing is held back while a core is idle.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::Link;

/// Short beside a request's patience, and long beside the system call that a yield costs.
const SLICE: Duration = Duration::from_millis(1);
/// A stream that leaves this many bytes to be sent lends its turn to its connection. Otherwise a crowd of watchers
/// would all encode before any is sent, and so count as unread and be given small pieces.
const WORTH_SENDING: usize = 8 << 10;

/// One user's.
pub(super) struct Pace {
    /// The nanoseconds that its tasks have run since one last yielded.
    spent: AtomicU64,
    /// For tasks that have yet to run, and for those that have. With one line, a reply of many steps would wait for all
    /// its user's new requests at each of them.
    lines: [Semaphore; 2],
}

impl Default for Pace {
    fn default() -> Self {
        let workers = Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers());
        Self { spent: AtomicU64::new(0), lines: [workers; 2].map(Semaphore::new) }
    }
}

impl Pace {
    fn is_spent(&self) -> bool {
        u128::from(self.spent.load(Ordering::Relaxed)) >= SLICE.as_nanos()
    }

    fn line(&self, has_run: bool) -> &Semaphore {
        &self.lines[usize::from(has_run)]
    }

    async fn turn(&self, has_run: bool) {
        let _place = self.line(has_run).acquire().await;
        if self.is_spent() {
            self.spent.store(0, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    }
}

/// A task of a connection, which runs in the turns of whomever that connection serves.
pub(crate) struct Paced<F> {
    work: Pin<Box<F>>,
    link: Arc<Link>,
    /// A stream of HTTP/2, and not the connection's own task.
    is_stream: bool,
    has_run: bool,
    turn: Option<BoxFuture<'static, ()>>,
}

impl<F> Paced<F> {
    pub(crate) fn new(work: F, link: Arc<Link>) -> Self {
        Self { work: Box::pin(work), link, is_stream: false, has_run: false, turn: None }
    }

    pub(crate) fn stream(work: F, link: Arc<Link>) -> Self {
        Self { is_stream: true, ..Self::new(work, link) }
    }
}

impl<F: Future> Future for Paced<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let account = self.link.account();
        let (pace, has_run) = (&account.pace, self.has_run);
        if !self.is_stream && self.link.has_output.swap(false, Ordering::Relaxed) {
            self.turn = None;
        } else if self.turn.is_none() && (pace.is_spent() || pace.line(has_run).available_permits() == 0) {
            let account = account.clone();
            self.turn = Some(async move { account.pace.turn(has_run).await }.boxed());
        }
        if let Some(turn) = &mut self.turn {
            ready!(turn.poll_unpin(context));
            self.turn = None;
        }
        self.has_run = true;
        let (start, unsent) = (Instant::now(), self.link.unsent.get());
        let outcome = self.work.as_mut().poll(context);
        pace.spent.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        if self.is_stream && self.link.unsent.get() >= unsent + WORTH_SENDING {
            self.link.has_output.store(true, Ordering::Relaxed);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use tokio::task::JoinSet;

    use super::super::account::Accounts;
    use super::*;
    use crate::User;

    #[tokio::test]
    async fn a_task_does_not_wait_for_another_users_backlog() {
        let (accounts, done, mut tasks) = (Accounts::default(), Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let [busy, quiet] = ["busy", "quiet"].map(|name| {
            let link = Link::new(&accounts);
            link.serve(&User::new(name, ["dev"]), &accounts);
            link
        });
        for done in std::iter::repeat_n(done.clone(), 20) {
            let work = async move {
                std::thread::sleep(SLICE);
                done.fetch_add(1, Ordering::Relaxed);
            };
            tasks.spawn(Paced::new(work, busy.clone()));
        }
        let seen = done.clone();
        assert_eq!(tokio::spawn(Paced::new(async move { seen.load(Ordering::Relaxed) }, quiet)).await.unwrap(), 1);
        tasks.join_all().await;
        assert_eq!(done.load(Ordering::Relaxed), 20);
    }

    #[tokio::test]
    async fn a_connection_skips_the_line_once_for_what_its_stream_has_made() {
        let link = Link::new(&Accounts::default());
        let _unsent = Paced::stream(async { link.unsent.add(WORTH_SENDING) }, link.clone()).await;
        link.account().pace.line(false).forget_permits(usize::MAX);
        let runs_at_once = || Paced::new(async {}, link.clone()).now_or_never().is_some();
        assert_eq!([runs_at_once(), runs_at_once()], [true, false]);
    }
}
