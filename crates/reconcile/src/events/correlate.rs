//! Decides which Event a note counts towards, if any. No I/O.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use setpoint_api::MicroTime;
use tokio::time::Instant;

use super::Note;
use crate::RateLimit;
use crate::client::Bucket;

const PER_OBJECT: RateLimit = RateLimit::every(Duration::from_secs(300), 25);
/// The number of different messages at which similar notes start to share an Event.
const SIMILAR: usize = 10;
/// After this long without a similar note, messages get their own Events again.
const SIMILAR_FOR: Duration = Duration::from_secs(600);
/// How many recent entries each table is usually sure to keep. It keeps at most twice as many.
pub(super) const REMEMBERED: usize = 2048;

/// A note, as the latest occurrence of an Event.
pub(super) struct Occurrence {
    pub(super) note: Note,
    pub(super) at: MicroTime,
    pub(super) tally: Tally,
    /// Whether the Event has yet to be created.
    pub(super) is_new: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Tally {
    /// Unique, and rising with time; it ends the Event's name.
    pub(super) id: i64,
    pub(super) first: MicroTime,
    pub(super) count: i32,
}

pub(super) struct Correlator {
    hasher: RandomState,
    budgets: Recent<Bucket>,
    /// The messages heard for an object and reason, and when the last one came.
    similar: Recent<(Vec<u64>, Instant)>,
    tallies: Recent<Tally>,
    last_id: i64,
}

impl Correlator {
    pub(super) fn remembering(most: usize) -> Self {
        let (budgets, similar, tallies) = (Recent::new(most), Recent::new(most), Recent::new(most));
        Self { hasher: RandomState::new(), budgets, similar, tallies, last_id: 0 }
    }

    /// `None` if the object has had too many notes.
    pub(super) fn observe(&mut self, mut note: Note, at: MicroTime, now: Instant) -> Option<Occurrence> {
        let about = &note.regarding;
        let object = self.hash((&about.kind, &about.namespace, &about.name, &about.uid, note.type_));
        let topic = self.hash((object, note.reason, note.action));
        let message = self.hash(&note.message);
        let exact = self.hash((topic, &about.field_path, message));

        let (messages, last) = self.similar.entry(topic, || (Vec::new(), now));
        if now.duration_since(std::mem::replace(last, now)) > SIMILAR_FOR {
            messages.clear();
        }
        let combined = !messages.contains(&message) && messages.len() + 1 >= SIMILAR;
        if combined {
            note.message.insert_str(0, "(combined from similar events): ");
        } else if !messages.contains(&message) {
            messages.push(message);
        }

        // Nanoseconds, with the digits that the clock lacks drawn at random to keep recorders apart.
        self.last_id =
            at.unix_micros().saturating_mul(1000).saturating_add(fastrand::i64(0..1000)).max(self.last_id + 1);
        let id = self.last_id;
        let tally = self.tallies.entry(if combined { topic } else { exact }, || Tally { id, first: at, count: 0 });
        // A note that is held back still counts, and shows in the next one that passes.
        tally.count = tally.count.saturating_add(1);

        let budget = self.budgets.entry(object, || Bucket::full(now));
        if !budget.wait(PER_OBJECT, now).is_zero() {
            return None;
        }
        budget.take(PER_OBJECT, now);
        Some(Occurrence { note, at, tally: *tally, is_new: tally.count == 1 })
    }

    fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

/// A table that forgets what has not been used for longest, a generation at a time.
struct Recent<V> {
    young: HashMap<u64, V>,
    old: HashMap<u64, V>,
    generation: usize,
}

impl<V> Recent<V> {
    fn new(generation: usize) -> Self {
        Self { young: HashMap::new(), old: HashMap::new(), generation }
    }

    fn entry(&mut self, key: u64, new: impl FnOnce() -> V) -> &mut V {
        let kept = self.old.remove(&key);
        if self.young.len() >= self.generation && !self.young.contains_key(&key) {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.entry(key).or_insert_with(|| kept.unwrap_or_else(new))
    }
}
