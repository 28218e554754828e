//! Something worked out from a collection's objects, and brought up to date by whoever asks for it.

use setpoint_store::{Collection, Object, Revision};

/// Nothing is built before the first [`Summary::catch_up`].
#[derive(Default)]
pub(crate) struct Summary<T> {
    pub(crate) value: T,
    /// The revision that it shows.
    seen: Option<Revision>,
}

impl<T: Default> Summary<T> {
    /// Costs one atomic load.
    pub(crate) fn is_current(&self, collection: &Collection) -> bool {
        self.seen.is_some_and(|seen| collection.changed_at() <= seen)
    }

    /// Follows the changes since the last call, or starts over if the store has forgotten some of them.
    pub(crate) fn catch_up(
        &mut self,
        collection: &Collection,
        add: impl Fn(&mut T, &Object),
        remove: impl Fn(&mut T, &Object),
    ) {
        if let Some(difference) = self.seen.and_then(|seen| collection.changes_since(seen).ok()) {
            for change in &difference.changes {
                change.before.iter().for_each(|object| remove(&mut self.value, object));
                change.after.iter().for_each(|object| add(&mut self.value, object));
            }
            self.seen = Some(difference.revision);
        } else {
            let snapshot = collection.snapshot();
            *self = Self { value: T::default(), seen: Some(snapshot.revision()) };
            snapshot.iter().for_each(|object| add(&mut self.value, &object));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use setpoint_api::core::v1::ConfigMap;
    use setpoint_api::meta::v1::ObjectMeta;
    use setpoint_store::{Commit, Expect, Options, Outcome, Store};

    use super::*;
    use crate::registry::JsonCodec;

    #[tokio::test]
    async fn it_counts_each_object_once_whether_or_not_the_store_remembers_the_changes() {
        for (history_bytes, remembers) in [(1 << 20, true), (1, false)] {
            let (store, codec) = (Store::in_memory_with(Options { history_bytes }), JsonCodec::of_type::<ConfigMap>());
            let metadata = ObjectMeta { uid: "u".into(), ..ObjectMeta::default() };
            let draft = codec.draft(&ConfigMap { metadata, ..ConfigMap::default() }).unwrap();
            let maps = store.collection("/registry/configmaps/", Arc::new(codec)).unwrap();
            let mut count = Summary::<usize>::default();
            for (names, total) in [(["a", "b", "a"], 2), (["b", "c", "d"], 4)] {
                let before = store.revision();
                for name in names {
                    let expect = Expect::unchanged(maps.get("", name).as_deref());
                    let outcome = store.commit(Commit::new().put(&maps, "", name, expect, draft.clone(), None)).await;
                    assert!(matches!(outcome, Outcome::Committed { .. }));
                }
                assert_eq!((maps.remembers(before), count.is_current(&maps)), (remembers, false));
                count.catch_up(&maps, |count, _| *count += 1, |count, _| *count -= 1);
                assert_eq!((count.value, count.is_current(&maps)), (total, true));
            }
        }
    }
}
