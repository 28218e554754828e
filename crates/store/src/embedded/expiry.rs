//! When objects with a lifetime are to be deleted.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::collection::CollectionId;
use crate::commit::{Action, Operation};
use crate::{Collection, Expect, Object};

/// The second at which a lifetime ends. Rounding up lets all that expire within a second share one sync.
pub(super) fn deadline(now: Duration, lifetime: Duration) -> u64 {
    let end = now.saturating_add(lifetime);
    // The database holds signed integers.
    end.as_secs().saturating_add((end.subsec_nanos() > 0).into()).min(i64::MAX.cast_unsigned())
}

/// The published objects that have a lifetime, soonest first.
#[derive(Default)]
pub(super) struct Schedule(BTreeMap<(u64, CollectionId), (Collection, BTreeSet<ByKey>)>);

/// One word for each, since a large cluster has more Events than anything else.
struct ByKey(Arc<Object>);

impl Borrow<str> for ByKey {
    fn borrow(&self) -> &str {
        self.0.key()
    }
}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key().cmp(other.0.key())
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByKey {}

impl Schedule {
    pub(super) fn insert(&mut self, collection: &Collection, object: &Arc<Object>) {
        let Some(at) = object.expires_at() else { return };
        setpoint_heap::apart(|| {
            let (_, due) = self.0.entry((at, collection.id())).or_insert_with(|| (collection.clone(), BTreeSet::new()));
            due.replace(ByKey(object.clone()));
        });
    }

    pub(super) fn remove(&mut self, collection: &Collection, object: &Object) {
        if let Some(at) = object.expires_at()
            && let Entry::Occupied(mut second) = self.0.entry((at, collection.id()))
            && second.get_mut().1.remove(object.key())
            && second.get().1.is_empty()
        {
            second.remove();
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.0.first_key_value().map(|((at, ..), _)| Duration::from_secs(*at))
    }

    /// The deletions that are due. An object stays in the schedule until its deletion is published.
    pub(super) fn due(&self, now: Duration) -> impl Iterator<Item = Operation> {
        let due = self.0.iter().take_while(move |((at, ..), _)| *at <= now.as_secs());
        let objects = due.flat_map(|(_, (collection, objects))| objects.iter().map(move |it| (collection, &it.0)));
        objects.map(|(collection, object)| Operation {
            collection: collection.clone(),
            key: object.shared_key().clone(),
            expect: Expect::At(object.revision()),
            action: Action::Delete,
            starts_revision: false,
            note: None,
        })
    }
}
