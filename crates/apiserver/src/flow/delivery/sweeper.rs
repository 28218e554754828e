//! Cutting off the replies that are not being read. It runs only while something is on its way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::super::tally::Tally;
use super::{MAX_UNSENT, Meter, Source};

const TICK: Duration = Duration::from_millis(200);
/// How long a reply may go unread while it costs memory that nothing else bounds.
pub(super) const SHORT_PATIENCE: Duration = TICK.saturating_mul(2);
/// A reply that is still on its way after this long is taken to have a slow link.
const SLOW: Duration = Duration::from_secs(3);

/// All the replies of one listener.
pub(crate) struct Deliveries {
    pub(super) unsent: Tally,
    patience: Duration,
    /// Those that have begun since the last sweep.
    fresh: Mutex<Vec<Weak<Meter>>>,
    is_awake: AtomicBool,
    alarm: Notify,
}

struct Followed {
    meter: Weak<Meter>,
    began: Instant,
    /// How much was sent when it was first seen to be stuck, and when that was.
    stuck: Option<(u64, Instant)>,
}

impl Deliveries {
    pub(crate) fn new(patience: Duration) -> Arc<Self> {
        let (unsent, fresh) = Default::default();
        Arc::new(Self { unsent, patience, fresh, is_awake: false.into(), alarm: Notify::new() })
    }

    pub(super) fn follow(&self, meter: &Arc<Meter>) {
        self.fresh.lock().push(Arc::downgrade(meter));
        self.rouse();
    }

    /// Asks for a sweep.
    pub(super) fn rouse(&self) {
        if !self.is_awake.load(Ordering::SeqCst) && !self.is_awake.swap(true, Ordering::SeqCst) {
            self.alarm.notify_one();
        }
    }

    /// Never returns.
    pub(crate) async fn sweep(&self) {
        let mut all = Vec::new();
        loop {
            self.alarm.notified().await;
            tokio::time::sleep(TICK).await;
            self.is_awake.store(false, Ordering::SeqCst);
            let (now, fresh) = (Instant::now(), std::mem::take(&mut *self.fresh.lock()));
            let unfinished = fresh.into_iter().filter(|meter| meter.strong_count() > 0);
            all.extend(unfinished.map(|meter| Followed { meter, began: now, stuck: None }));
            all.retain_mut(|followed| {
                followed.meter.upgrade().map(|meter| self.check(followed, &meter, now)).is_some()
            });
        }
    }

    fn check(&self, followed: &mut Followed, meter: &Meter, now: Instant) {
        meter.unblock();
        let sent = meter.sent.load(Ordering::SeqCst);
        let before = followed.stuck.filter(|(then, _)| *then == sent);
        followed.stuck = (meter.outstanding() > 0).then(|| before.unwrap_or((sent, now)));
        let unread_for = followed.stuck.map_or(Duration::ZERO, |(_, since)| now - since);
        // It is locked while its next chunk is being made.
        let Some(mut source) = meter.source.try_lock() else { return self.rouse() };
        let is_brief = source.as_ref().is_some_and(Source::is_brief);
        if is_brief || followed.stuck.is_some() {
            self.rouse();
        }

        let is_stalled = unread_for >= SHORT_PATIENCE;
        if is_stalled || (followed.stuck.is_some() && now - followed.began >= SLOW) {
            source.iter().flat_map(|source| &source.pass).for_each(|pass| pass.make_way());
        }
        let hoards = is_stalled && meter.account.unsent.get() > MAX_UNSENT;
        let is_outdated = || source.as_ref().and_then(|it| it.tether.as_ref()).is_some_and(|it| it.is_outdated());
        let is_late = unread_for >= self.patience || (is_brief && now - followed.began >= self.patience);
        // Else a crowd of watchers could each keep an old snapshot by reading a little now and then.
        let creeps = followed.stuck.is_some() && meter.is_crowded();
        // A long list in a busy cluster outlasts the history, and its reader may pause. Seats bound how many there are.
        let lags = if is_brief { unread_for >= SLOW } else { is_stalled || creeps };
        if hoards || is_late || (lags && is_outdated()) {
            *source = None;
            meter.waker.wake();
            // What HTTP/2 holds of a stream goes only with the connection, which may serve other requests too.
            if meter.link.is_idle() || hoards || unread_for >= self.patience.saturating_mul(2) {
                meter.link.hang_up.cancel();
            }
        }
    }
}
