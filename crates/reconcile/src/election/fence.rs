//! What keeps a leader from writing once it cannot be sure that it leads.

use std::sync::Arc;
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
    /// Waits until a write may be sent. Hold the result until it is answered.
    pub(crate) async fn pass(&self) -> RwLockReadGuard<'_, ()> {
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
