//! The keys that need another look.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_telemetry::trace::{self, Context};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::Key;
use crate::backoff::Backoff;
use crate::meter::Meter;

const RETRY: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(300) };
/// Keeps a delay from an object's spec within the range of an instant. A key that wakes early asks again.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);
/// How many spans are kept as the causes of one turn.
const MOST_CAUSES: usize = 16;
/// After this many failures in a row, a retry begins a trace of its own.
const TRACED_RETRIES: u32 = 8;

/// Keys in the order in which they became due. Cheap to clone.
///
/// It holds a key once however often it is added, so its size is bounded by the number of objects. A key that has
/// been handed out is not handed out again until it is [`done`](Self::done).
pub struct Queue<K = Key>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    changed: Notify,
}

/// When a key is due, and a serial number to tell equal instants apart.
type Alarm = (Instant, u64);

struct State<K> {
    entries: HashMap<K, Entry>,
    ready: VecDeque<K>,
    alarms: BTreeMap<Alarm, K>,
    serial: u64,
    meter: Option<Arc<Meter>>,
}

#[derive(Default, PartialEq)]
struct Entry {
    /// Since when it is in `ready`, or is to go there when it is no longer `taken`.
    due: Option<Instant>,
    taken: bool,
    alarm: Option<Alarm>,
    failures: u32,
    /// The spans in which it was added since it was last taken.
    causes: Box<[Context]>,
}

impl Entry {
    fn note_cause(&mut self) {
        let Some(cause) = trace::current().filter(|cause| !self.causes.contains(cause)) else { return };
        // One that is not sampled is only of use as the first.
        if self.causes.is_empty() || (cause.is_sampled() && self.causes.len() < MOST_CAUSES) {
            self.causes = self.causes.iter().copied().chain([cause]).collect();
        }
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub(crate) fn metered(meter: Arc<Meter>) -> Self {
        let queue = Self::default();
        queue.0.state.lock().meter = Some(meter);
        queue
    }

    /// Makes `key` due now.
    pub fn add(&self, key: K) {
        if self.0.state.lock().make_due(key, Entry::note_cause) {
            self.0.changed.notify_waiters();
        }
    }

    /// Makes `key` due after `delay` at the latest. If it is handed out sooner, that counts as this wake-up too.
    pub fn add_after(&self, key: K, delay: Duration) {
        if delay.is_zero() {
            self.add(key);
        } else if self.0.state.lock().set_alarm(key, Instant::now() + delay.min(LONGEST_DELAY)) {
            self.0.changed.notify_waiters();
        }
    }

    /// Waits for a key that is due and not taken, and takes it. Safe to cancel.
    pub async fn next(&self) -> K {
        self.next_with_causes().await.0
    }

    pub(crate) async fn next_with_causes(&self) -> (K, Box<[Context]>) {
        loop {
            // Made before the look at the state, so that no change in between is missed.
            let changed = pin!(self.0.changed.notified());
            let alarm = match self.0.state.lock().take(Instant::now()) {
                Ok(taken) => return taken,
                Err(alarm) => alarm,
            };
            match alarm {
                Some(alarm) => drop(timeout_at(alarm, changed).await),
                None => changed.await,
            }
        }
    }

    /// Gives back a key whose work succeeded, and forgets its failures.
    pub fn done(&self, key: &K) {
        self.release(key, |_| 0);
    }

    /// Gives back a key whose work failed. It is due again in 5 ms, and after each further failure in twice as long,
    /// up to 5 minutes.
    pub fn failed(&self, key: &K) {
        let earlier = {
            let state = self.0.state.lock();
            state.meter.as_ref().map(|meter| meter.retries.inc());
            state.entries.get(key).map_or(0, |entry| entry.failures)
        };
        let cause = trace::current().filter(|_| earlier < TRACED_RETRIES);
        trace::enter(cause, || self.add_after(key.clone(), RETRY.delay(earlier)));
        self.release(key, |failures| failures.saturating_add(1));
    }

    fn release(&self, key: &K, failures: impl FnOnce(u32) -> u32) {
        let state = &mut *self.0.state.lock();
        let Some(entry) = state.entries.get_mut(key).filter(|entry| entry.taken) else { return };
        entry.taken = false;
        entry.failures = failures(entry.failures);
        if entry.due.is_some() {
            state.ready.push_back(key.clone());
            self.0.changed.notify_waiters();
        } else if *entry == Entry::default() {
            state.entries.remove(key);
            // A burst of keys would otherwise keep its memory for good.
            if state.entries.len() < state.entries.capacity() / 8 && state.entries.capacity() > 256 {
                state.entries.shrink_to_fit();
                state.ready.shrink_to_fit();
            }
        }
    }
}

impl<K: Clone + Eq + Hash> State<K> {
    /// Returns whether the key joined `ready`.
    fn make_due(&mut self, key: K, mark: fn(&mut Entry)) -> bool {
        let entry = self.entries.entry(key.clone()).or_default();
        mark(entry);
        if let Some(alarm) = entry.alarm.take() {
            self.alarms.remove(&alarm);
        }
        if entry.due.is_some() {
            return false;
        }
        entry.due = Some(Instant::now());
        if let Some(meter) = &self.meter {
            meter.adds.inc();
            meter.depth.inc();
        }
        if !entry.taken {
            self.ready.push_back(key);
        }
        !entry.taken
    }

    /// Returns whether this is now the first alarm.
    fn set_alarm(&mut self, key: K, at: Instant) -> bool {
        let entry = self.entries.entry(key.clone()).or_default();
        entry.note_cause();
        if entry.due.is_some() || entry.alarm.is_some_and(|(set, _)| set <= at) {
            return false;
        }
        self.serial += 1;
        let alarm = (at, self.serial);
        if let Some(later) = entry.alarm.replace(alarm) {
            self.alarms.remove(&later);
        }
        self.alarms.insert(alarm, key);
        self.alarms.keys().next() == Some(&alarm)
    }

    /// The next key, or else when the first alarm rings.
    fn take(&mut self, now: Instant) -> Result<(K, Box<[Context]>), Option<Instant>> {
        while let Some(rung) = self.alarms.first_entry().filter(|first| first.key().0 <= now) {
            let key = rung.remove();
            self.make_due(key, |_| {});
        }
        let key = self.ready.pop_front().ok_or_else(|| self.alarms.keys().next().map(|(at, _)| *at))?;
        let entry = self.entries.entry(key.clone()).or_default();
        entry.taken = true;
        if let (Some(since), Some(meter)) = (entry.due.take(), &self.meter) {
            meter.depth.dec();
            meter.waits.observe(now.saturating_duration_since(since).as_secs_f64());
        }
        Ok((key, std::mem::take(&mut entry.causes)))
    }
}

impl<K> Drop for State<K> {
    fn drop(&mut self) {
        if let Some(meter) = &self.meter {
            meter.depth.dec_by(self.entries.values().filter(|entry| entry.due.is_some()).count() as i64);
        }
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (entries, ready, alarms) = Default::default();
        let state = State { entries, ready, alarms, serial: 0, meter: None };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(number: usize, flags: u8) -> Option<Context> {
        Context::parse(format!("00-{number:032x}-{number:016x}-{flags:02x}").as_bytes())
    }

    #[tokio::test(start_paused = true)]
    async fn the_depth_counts_each_due_key_once_and_goes_with_its_queue() {
        let meter = Meter::of("deep");
        let queue = Queue::metered(meter.clone());
        [1, 2, 1].into_iter().for_each(|key| queue.add(key));
        tokio::time::advance(Duration::from_secs(3)).await;
        let taken = queue.next().await;
        assert_eq!((meter.depth.get(), meter.adds.get()), (1, 2));
        let text = setpoint_telemetry::metrics::of_process().text();
        assert!(text.contains("workqueue_queue_duration_seconds_sum{name=\"deep\"} 3"), "{text}");
        queue.add(taken);
        queue.failed(&taken);
        assert_eq!((meter.depth.get(), meter.retries.get()), (2, 1));
        drop(queue);
        assert_eq!(meter.depth.get(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_gets_the_first_of_its_causes_and_only_once() {
        let queue = Queue::default();
        for (number, flags) in [(1, 0), (2, 0), (3, 1), (3, 1)].into_iter().chain((4..99).map(|it| (it, 1))) {
            trace::enter(span(number, flags), || queue.add(1));
        }
        let (_, causes) = queue.next_with_causes().await;
        assert_eq!(
            (causes.len(), &causes[..3]),
            (MOST_CAUSES, &[span(1, 0), span(3, 1), span(4, 1)].map(Option::unwrap)[..])
        );
        for failures in 0..=TRACED_RETRIES {
            trace::enter(span(7, 1), || queue.failed(&1));
            assert_eq!(
                queue.next_with_causes().await.1.first().copied(),
                span(7, 1).filter(|_| failures < TRACED_RETRIES)
            );
        }
    }
}
