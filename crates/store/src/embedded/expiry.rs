//! When objects with a lifetime are to be deleted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::collection::CollectionId;
use crate::commit::{Action, Operation};
use crate::{Collection, Expect, Object, Revision};

/// The second at which a lifetime ends. Rounding up lets all that expire within a second share one sync.
pub(super) fn deadline(now: Duration, lifetime: Duration) -> u64 {
    let end = now.saturating_add(lifetime);
    // The database holds signed integers.
    end.as_secs().saturating_add((end.subsec_nanos() > 0).into()).min(i64::MAX.cast_unsigned())
}

/// The published objects that have a lifetime, soonest first.
#[derive(Default)]
pub(super) struct Schedule(BTreeMap<(u64, CollectionId, Arc<str>), (Collection, Revision)>);

impl Schedule {
    pub(super) fn insert(&mut self, collection: &Collection, object: &Object) {
        if let Some(at) = object.expires_at() {
            self.0.insert((at, collection.id(), object.shared_key().clone()), (collection.clone(), object.revision()));
        }
    }

    pub(super) fn remove(&mut self, collection: &Collection, object: &Object) {
        if let Some(at) = object.expires_at() {
            self.0.remove(&(at, collection.id(), object.shared_key().clone()));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.0.first_key_value().map(|((at, ..), _)| Duration::from_secs(*at))
    }

    /// The deletions that are due. An object stays in the schedule until its deletion is published.
    pub(super) fn due(&self, now: Duration) -> impl Iterator<Item = Operation> {
        let due = self.0.iter().take_while(move |((at, ..), _)| *at <= now.as_secs());
        due.map(|((.., key), (collection, revision))| Operation {
            collection: collection.clone(),
            key: key.clone(),
            expect: Expect::At(*revision),
            action: Action::Delete,
            starts_revision: false,
        })
    }
}
