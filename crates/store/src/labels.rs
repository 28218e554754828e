//! Indexes by label. One costs every write a little, so it is built only once the lack of it has cost as much as that.

use std::collections::HashMap;

use crate::contents::Groups;
use crate::{Collection, Objects, Snapshot};

/// A walk through fewer objects is too quick to count.
pub(crate) const LONG_WALK: usize = 1000;
/// Building an index takes about as long as this many walks through the whole collection.
pub(crate) const WALKS_PER_INDEX: usize = 8;
/// In one collection. Another takes the place of the oldest.
pub(crate) const MAX_INDEXES: usize = 8;
const MAX_TALLIES: usize = 64;

/// For each label's key, how many objects lists have walked through for lack of its index.
#[derive(Default)]
pub(crate) struct Tallies(HashMap<Box<str>, usize>);

impl Collection {
    /// Notes that a list goes through `walk`, of `snapshot`, to find objects that have all of `labels`. If the key of
    /// one is now worth [indexing](Self::index_label), it is returned.
    pub fn note_walk<'a>(&self, snapshot: &Snapshot, labels: &[(&'a str, &str)], walk: &Objects) -> Option<&'a str> {
        let lacking = labels.iter().map(|(key, _)| *key).filter(|key| snapshot.objects.labelled(key).is_none());
        let mut lacking = lacking.peekable();
        let length = lacking.peek().map(|_| walk.clone().count()).filter(|length| *length >= LONG_WALK)?;
        let Tallies(tallies) = &mut *self.tallies().lock();
        let due = lacking.find(|key| {
            if tallies.len() == MAX_TALLIES && !tallies.contains_key(*key) {
                tallies.clear();
            }
            let tally = tallies.entry((*key).into()).or_default();
            *tally += length;
            *tally >= snapshot.len() * WALKS_PER_INDEX
        })?;
        tallies.remove(due);
        Some(due)
    }

    /// Lets later snapshots find objects by their value for the label `key`. It blocks the thread for about a
    /// microsecond an object, while writes go on. If they outrun the history meanwhile, nothing comes of it.
    pub fn index_label(&self, key: &str) {
        self.index_label_from(&self.snapshot(), key);
    }

    pub(crate) fn index_label_from(&self, snapshot: &Snapshot, key: &str) {
        let mut groups = Groups::default();
        for object in snapshot.objects.by_key.values() {
            setpoint_heap::apart(|| groups.replace(None, Some(object), |index| index.label(key)));
        }
        let mut state = self.state().write();
        let Ok(missed) = state.ring.after(snapshot.revision) else { return };
        missed.for_each(|change| groups.replace(change.before.as_ref(), change.after.as_ref(), |it| it.label(key)));
        if state.objects.labelled(key).is_some() {
            return;
        }
        let indexes = &mut state.objects.by_label;
        let displaced = (indexes.len() == MAX_INDEXES).then(|| indexes.remove(0));
        indexes.push((key.into(), groups));
        drop(state);
        drop(displaced);
    }
}
