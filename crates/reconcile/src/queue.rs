//! The keys that need another look.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::Key;
use crate::backoff::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(300) };
/// Keeps a delay from an object's spec within the range of an instant. A key that wakes early asks again.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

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
}

#[derive(Default, PartialEq)]
struct Entry {
    /// In `ready`, or to go there when it is no longer `taken`.
    due: bool,
    taken: bool,
    alarm: Option<Alarm>,
    failures: u32,
}

impl<K: Clone + Eq + Hash> Queue<K> {
    /// Makes `key` due now.
    pub fn add(&self, key: K) {
        if self.0.state.lock().make_due(key) {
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
        loop {
            // Made before the look at the state, so that no change in between is missed.
            let changed = pin!(self.0.changed.notified());
            let alarm = match self.0.state.lock().take(Instant::now()) {
                Ok(key) => return key,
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
        let earlier = self.0.state.lock().entries.get(key).map_or(0, |entry| entry.failures);
        self.add_after(key.clone(), RETRY.delay(earlier));
        self.release(key, |failures| failures.saturating_add(1));
    }

    fn release(&self, key: &K, failures: impl FnOnce(u32) -> u32) {
        let state = &mut *self.0.state.lock();
        let Some(entry) = state.entries.get_mut(key).filter(|entry| entry.taken) else { return };
        entry.taken = false;
        entry.failures = failures(entry.failures);
        if entry.due {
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
    fn make_due(&mut self, key: K) -> bool {
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(alarm) = entry.alarm.take() {
            self.alarms.remove(&alarm);
        }
        let joins = !entry.due && !entry.taken;
        entry.due = true;
        if joins {
            self.ready.push_back(key);
        }
        joins
    }

    /// Returns whether this is now the first alarm.
    fn set_alarm(&mut self, key: K, at: Instant) -> bool {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.due || entry.alarm.is_some_and(|(set, _)| set <= at) {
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
    fn take(&mut self, now: Instant) -> Result<K, Option<Instant>> {
        while let Some(rung) = self.alarms.first_entry().filter(|first| first.key().0 <= now) {
            let key = rung.remove();
            self.make_due(key);
        }
        let key = self.ready.pop_front().ok_or_else(|| self.alarms.keys().next().map(|(at, _)| *at))?;
        let entry = self.entries.entry(key.clone()).or_default();
        (entry.due, entry.taken) = (false, true);
        Ok(key)
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let state = State { entries: HashMap::new(), ready: VecDeque::new(), alarms: BTreeMap::new(), serial: 0 };
        Self(Arc::new(Shared { state: Mutex::new(state), changed: Notify::new() }))
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
