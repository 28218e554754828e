//! Work that runs beside a controller's turns, because it waits on something slow.

use std::time::Duration;

use setpoint_reconcile::{Bucket, Key, Queue, RateLimit, keep_running};
use setpoint_telemetry::trace;
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// Ends when it is dropped, and starts again after a panic.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn start<F>(controller: &'static str, run: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self(tokio::spawn(trace::within(None, keep_running(controller, run))))
    }

    /// Returns once it can do nothing more.
    pub(crate) async fn stop(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Gives one object another turn.
#[derive(Clone)]
pub(crate) struct Waker {
    pub(crate) queue: Queue,
    pub(crate) key: Key,
}

impl Waker {
    pub(crate) fn wake(&self) {
        self.queue.add(self.key.clone());
    }
}

/// Pauses that double with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// After `failures`, of which there has been at least one.
    pub(crate) fn pause(self, failures: u32) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(self.longest)
    }

    pub(crate) fn due(self, failures: u32) -> Instant {
        Instant::now() + self.pause(failures)
    }
}

/// Slows a fight with another writer, which would otherwise run as fast as the server.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Corrections(Option<(u32, Instant)>);

impl Corrections {
    /// After this many with no quiet time between them, there is a pause before each.
    const FREE: u32 = 20;
    const QUIET: Duration = Duration::from_secs(60);
    const PAUSE: Duration = Duration::from_secs(2);

    pub(crate) fn count(&mut self) {
        let earlier = self.0.filter(|(_, last)| last.elapsed() < Self::QUIET).map_or(0, |(count, _)| count);
        self.0 = Some((earlier.saturating_add(1), Instant::now()));
    }

    /// The end of the pause, while one lasts.
    pub(crate) fn pause(self) -> Option<Instant> {
        self.0
            .filter(|(count, last)| *count >= Self::FREE && last.elapsed() < Self::PAUSE)
            .map(|(_, last)| last + Self::PAUSE)
    }
}

/// Spaces out turns that do not stop coming.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace(Option<Bucket>);

impl Pace {
    const BURST: u32 = 100;
    const STEP: Duration = Duration::from_millis(250);

    /// Takes a turn, or gives the time at which there is one.
    pub(crate) fn take(&mut self) -> Option<Instant> {
        let (limit, now) = (RateLimit::every(Self::STEP, Self::BURST), Instant::now());
        let bucket = self.0.get_or_insert(Bucket::full(now));
        let wait = bucket.wait(limit, now);
        if wait.is_zero() {
            bucket.take(limit, now);
        }
        (!wait.is_zero()).then(|| now + wait)
    }
}

/// For ever, if there is no such time.
pub(crate) async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_are_spaced_out_after_a_burst() {
        let mut pace = Pace::default();
        for _ in 0..2 {
            assert!((0..Pace::BURST).all(|_| pace.take().is_none()));
            assert_eq!([pace.take(), pace.take()], [Some(Instant::now() + Pace::STEP); 2]);
            tokio::time::advance(Pace::STEP).await;
            assert_eq!([pace.take(), pace.take()], [None, Some(Instant::now() + Pace::STEP)]);
            tokio::time::advance(Duration::from_secs(3600)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fight_is_slowed_until_it_has_been_quiet() {
        let mut corrections = Corrections::default();
        for _ in 0..Corrections::FREE {
            assert_eq!(corrections.pause(), None);
            corrections.count();
        }
        assert_eq!(corrections.pause(), Some(Instant::now() + Corrections::PAUSE));
        tokio::time::advance(Corrections::QUIET).await;
        corrections.count();
        assert_eq!(corrections.pause(), None);
    }
}
