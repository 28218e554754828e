//! What keeps a leader from writing once it cannot be sure that it leads.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use setpoint_api::MicroTime;
use tokio::sync::{RwLock, RwLockReadGuard, watch};
use tokio::time::Instant;

/// Lets the writes of [fenced clients](crate::Client::fenced) pass only while the lease is certain. Cheap to clone.
///
/// Each write looks at the clock itself. So a process that wakes from a pause sends nothing, even before its election
/// has had a turn.
#[derive(Clone, Default)]
pub struct Fence(Arc<Shared>);

#[derive(Default)]
struct Shared {
    open_until: watch::Sender<Option<Deadline>>,
    /// Each write holds a share until it is answered.
    under_way: RwLock<()>,
}

/// By two clocks, since the steady one stops while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Instant, MicroTime);

impl Deadline {
    pub(super) fn after(time: Duration) -> Self {
        Self(Instant::now() + time, MicroTime::now() + time)
    }

    fn is_ahead(self) -> bool {
        Instant::now() < self.0 && MicroTime::now() < self.1
    }
}

impl Fence {
    /// Runs `write` once the lease is certain. `None` if the deadline passes first: a write that is still connecting
    /// must not go out when the server is back, since another may lead by then.
    pub(crate) async fn guard<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let (_share, mut write) = (self.pass().await, pin!(write));
        // A leader that steps down closes the fence with no deadline, and waits for its answers.
        let has_lapsed = || self.0.open_until.borrow().is_some_and(|deadline| !deadline.is_ahead());
        poll_fn(|context| if has_lapsed() { Poll::Ready(None) } else { write.as_mut().poll(context).map(Some) }).await
    }

    async fn pass(&self) -> RwLockReadGuard<'_, ()> {
        let mut changes = self.0.open_until.subscribe();
        loop {
            let share = self.0.under_way.read().await;
            if changes.borrow_and_update().is_some_and(Deadline::is_ahead) {
                return share;
            }
            drop(share);
            // This fails only without a sender, and `self` holds one.
            let _ = changes.changed().await;
        }
    }

    pub(super) fn open_until(&self, deadline: Deadline) {
        self.0.open_until.send_replace(Some(deadline));
    }

    pub(super) fn close(&self) {
        self.0.open_until.send_replace(None);
    }

    /// Waits until every write that has passed is answered.
    pub(super) async fn drained(&self) {
        drop(self.0.under_way.write().await);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_write_goes_on_only_while_the_lease_is_renewed() {
        for (connecting, is_sent) in [(14, true), (16, false)] {
            let (fence, mut sent) = (Fence::default(), false);
            let renew_once = async {
                for _ in 0..2 {
                    fence.open_until(Deadline::after(Duration::from_secs(10)));
                    sleep(Duration::from_secs(5)).await;
                }
            };
            let write = fence.guard(async {
                sleep(Duration::from_secs(connecting)).await;
                sent = true;
            });
            let ((), outcome) = tokio::join!(renew_once, write);
            assert_eq!((sent, outcome.is_some()), (is_sent, is_sent), "after {connecting} s");
        }
    }
}
