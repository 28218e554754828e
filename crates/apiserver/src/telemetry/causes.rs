//! Which span wrote which revision, so that a watch can pass that on and no object need carry it.
//!
//! A watcher may hear of a write before the writer knows its revision. Until then the write is known by its content.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use setpoint_store::{Change, Collection, Draft, Expect, Revision};
use setpoint_telemetry::trace::Context;

/// A watcher that is further behind is told no causes.
const MOST_KEPT: usize = 32_768;

#[derive(Default)]
pub(crate) struct Causes(Mutex<Known>);

#[derive(Default)]
struct Known {
    settled: BTreeMap<Revision, Context>,
    open: BTreeMap<u64, Intent>,
    serial: u64,
}

struct Intent {
    span: Context,
    collection: Collection,
    namespace: String,
    name: String,
    expect: Expect,
    /// `None` for a deletion.
    draft: Option<Draft>,
}

/// A write that is on its way, until this is dropped.
pub(crate) struct Sending<'a> {
    causes: &'a Causes,
    serial: u64,
}

impl Causes {
    pub(crate) fn announce(
        &self,
        span: Context,
        collection: &Collection,
        (namespace, name): (&str, &str),
        expect: Expect,
        draft: Option<&Draft>,
    ) -> Sending<'_> {
        let (collection, namespace, name) = (collection.clone(), namespace.into(), name.into());
        let (intent, mut known) =
            (Intent { span, collection, namespace, name, expect, draft: draft.cloned() }, self.0.lock());
        known.serial += 1;
        let serial = known.serial;
        known.open.insert(serial, intent);
        Sending { causes: self, serial }
    }

    pub(crate) fn of(&self, collection: &Collection, change: &Change) -> Option<Context> {
        let (object, known) = (change.after.as_ref().or(change.before.as_ref())?, self.0.lock());
        let is_it = |intent: &&Intent| {
            intent.expect == Expect::unchanged(change.before.as_deref())
                && (&*intent.name, &*intent.namespace) == (object.name(), object.namespace())
                && intent.collection.prefix() == collection.prefix()
                && match (&change.after, &intent.draft) {
                    (Some(after), Some(draft)) => after.same_as(draft),
                    (after, draft) => after.is_none() && draft.is_none(),
                }
        };
        known.settled.get(&change.revision).or_else(|| Some(&known.open.values().find(is_it)?.span)).copied()
    }
}

impl Sending<'_> {
    pub(crate) fn committed(self, revision: Revision) {
        let mut known = self.causes.0.lock();
        let span = known.open.get(&self.serial).map(|intent| intent.span);
        known.settled.extend(span.map(|span| (revision, span)));
        if known.settled.len() > MOST_KEPT {
            known.settled.pop_first();
        }
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.causes.0.lock().open.remove(&self.serial);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use setpoint_api::core::v1::ConfigMap;
    use setpoint_api::meta::v1::ObjectMeta;
    use setpoint_store::{Commit, Store};

    use super::*;
    use crate::registry::JsonCodec;

    #[tokio::test]
    async fn of_two_writers_that_race_the_winner_is_the_cause() {
        let (store, codec, causes) =
            (Store::in_memory(), Arc::new(JsonCodec::of_type::<ConfigMap>()), Causes::default());
        let (maps, before) = (store.collection("/maps/", codec.clone()).unwrap(), store.revision());
        let [(loser, lost), (winner, won)] = [1, 2].map(|number| {
            let metadata = ObjectMeta { uid: number.to_string(), ..ObjectMeta::named("a", "b") };
            let span = Context::parse(format!("00-{number:032x}-{number:016x}-01").as_bytes()).unwrap();
            (span, codec.draft(&ConfigMap { metadata, ..ConfigMap::default() }).unwrap())
        });
        let losing = causes.announce(loser, &maps, ("a", "b"), Expect::Absent, Some(&lost));
        let winning = causes.announce(winner, &maps, ("a", "b"), Expect::Absent, Some(&won));
        let _ = store.commit(Commit::new().put(&maps, "a", "b", Expect::Absent, won, None)).await;
        let change = &maps.changes_since(before).unwrap().changes[0];
        assert_eq!(causes.of(&maps, change), Some(winner), "before the writer knows");
        winning.committed(change.revision);
        drop(losing);
        assert_eq!(causes.of(&maps, change), Some(winner));
        assert!(causes.0.lock().open.is_empty());
    }
}
