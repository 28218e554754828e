//! Keeps wake-ups that stand for a time of day from being late.
//!
//! A queue's timers run on a clock that stands still while the machine sleeps, and ignores it when the time is set. A
//! timer that rings early does no harm, as its key asks again. For those that would ring late, this looks at the wall
//! clock now and then, but only while a key is waiting, and wakes no key before its time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::MicroTime;
use setpoint_reconcile::{Decision, Key, Queue, Turn};
use tokio::sync::Notify;

/// When each waiting key is due. Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Alarms(Arc<Shared>);

#[derive(Default)]
struct Shared {
    due: Mutex<BTreeMap<Key, MicroTime>>,
    added: Notify,
}

impl Alarms {
    /// Takes note of when `decision` wants the next one, and passes it on.
    pub(crate) fn set(&self, key: &Key, turn: &Turn, decision: Decision) -> Decision {
        match decision.wake() {
            Some(delay) => self.set_at(key.clone(), turn.now + delay),
            None => drop(self.0.due.lock().remove(key)),
        }
        decision
    }

    pub(crate) fn set_at(&self, key: Key, due: MicroTime) {
        self.0.due.lock().insert(key, due);
        self.0.added.notify_one();
    }

    /// Sees to it that no key is more than `lateness` late, until it is dropped.
    pub(crate) async fn ring(self, queue: Queue, lateness: Duration, clock: impl Fn() -> MicroTime) {
        loop {
            while self.0.due.lock().is_empty() {
                self.0.added.notified().await;
            }
            tokio::time::sleep(lateness).await;
            let now = clock();
            self.0.due.lock().extract_if(.., |_, due| *due <= now).for_each(|(key, _)| queue.add(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

    use tokio::time::timeout;

    use super::*;
    use crate::fixtures::at;

    #[tokio::test(start_paused = true)]
    async fn a_jump_of_the_clock_wakes_the_keys_that_it_passes_and_no_key_means_no_looks() {
        static SECONDS: AtomicI64 = AtomicI64::new(0);
        static LOOKS: AtomicU32 = AtomicU32::new(0);
        let clock = || {
            LOOKS.fetch_add(1, Relaxed);
            at(SECONDS.load(Relaxed)).into()
        };
        let (alarms, queue, turn) = (Alarms::default(), Queue::default(), Turn::at(at(0)));
        tokio::spawn(alarms.clone().ring(queue.clone(), Duration::from_secs(10), clock));
        let next = async || timeout(Duration::from_secs(15), queue.next()).await.ok();
        assert_eq!((next().await, LOOKS.load(Relaxed)), (None, 0));

        let [hourly, daily] = [("hourly", 3600), ("daily", 86_400)].map(|(name, seconds)| {
            let key = Key::new("shop", name);
            let _ = alarms.set(&key, &turn, Decision::default().wake_after(Duration::from_secs(seconds)));
            key
        });
        assert_eq!(next().await, None);
        SECONDS.store(7200, Relaxed);
        assert_eq!([next().await, next().await], [Some(hourly), None]);

        let _ = alarms.set(&daily, &turn, Decision::default());
        assert_eq!(next().await, None);
        let looks = LOOKS.load(Relaxed);
        assert_eq!((next().await, LOOKS.load(Relaxed)), (None, looks));
    }
}
