//! The stored objects at one point of the history. The checks share no code with what they judge.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use setpoint_api::{Kind, MicroTime, Object, Selector};
use setpoint_reconcile::Key;

#[derive(Default)]
pub(crate) struct World {
    by_kind: BTreeMap<&'static str, BTreeMap<Key, Arc<dyn Object>>>,
    by_uid: HashMap<String, Arc<dyn Object>>,
}

impl World {
    /// Returns what was there.
    pub(crate) fn set(
        &mut self,
        kind: &'static str,
        key: Key,
        new: Option<Arc<dyn Object>>,
    ) -> Option<Arc<dyn Object>> {
        let objects = self.by_kind.entry(kind).or_default();
        let Some(new) = new else {
            return objects.remove(&key).inspect(|old| drop(self.by_uid.remove(&old.metadata().uid)));
        };
        self.by_uid.insert(new.metadata().uid.clone(), new.clone());
        objects.insert(key, new)
    }

    pub(crate) fn of_kind(&self, kind: &str) -> impl Iterator<Item = &dyn Object> + use<'_> {
        self.by_kind.get(kind).into_iter().flat_map(BTreeMap::values).map(Arc::as_ref)
    }

    pub(crate) fn all<K: Kind>(&self) -> impl Iterator<Item = &K> {
        self.of_kind(K::RESOURCE.kind).filter_map(|object| object.downcast_ref())
    }

    /// Every object but Events, with its kind.
    pub(crate) fn everything(&self) -> impl Iterator<Item = (&'static str, &ObjectMeta)> {
        let kinds = self.by_kind.iter().filter(|(kind, _)| **kind != "Event");
        kinds.flat_map(|(kind, objects)| objects.values().map(|object| (*kind, object.metadata())))
    }

    pub(crate) fn get<K: Kind>(&self, namespace: &str, name: &str) -> Option<&K> {
        self.by_kind.get(K::RESOURCE.kind)?.get(&Key::new(namespace, name))?.downcast_ref()
    }

    pub(crate) fn with_uid(&self, uid: &str) -> Option<&dyn Object> {
        self.by_uid.get(uid).map(Arc::as_ref)
    }

    /// The controller of `object`, if it exists and is a `K`.
    pub(crate) fn controller<K: Kind>(&self, object: &ObjectMeta) -> Option<&K> {
        self.with_uid(&object.controller()?.uid)?.downcast_ref()
    }

    /// The objects that `owner` controls.
    pub(crate) fn dependents<K: Kind>(&self, owner: &ObjectMeta) -> Vec<&K> {
        self.all::<K>().filter(|it| it.metadata().controller().is_some_and(|link| link.uid == owner.uid)).collect()
    }

    pub(crate) fn live_pods(&self, owner: &ObjectMeta) -> Vec<&Pod> {
        self.dependents(owner).into_iter().filter(|pod| is_live(pod)).collect()
    }
}

pub(crate) fn is_live(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

/// Whether it is live and ready.
pub(crate) fn serves(pod: &Pod) -> bool {
    is_live(pod) && pod.is_ready()
}

/// Whether it is live, and has been ready for `time`.
pub(crate) fn has_served(pod: &Pod, time: Duration, now: MicroTime) -> bool {
    serves(pod) && pod.status.condition("Ready").is_some_and(|ready| now.since(ready.last_transition_time) >= time)
}

pub(crate) fn selects(selector: Option<&LabelSelector>, pod: &Pod) -> bool {
    selector.and_then(|it| Selector::try_from(it).ok()).is_some_and(|it| it.matches(&pod.metadata.labels))
}

/// How many of `items` pass `test`, as the API counts.
pub(crate) fn count<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> bool) -> i32 {
    items.into_iter().map(|item| i32::from(test(item))).sum()
}

pub(crate) fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.unsigned_abs().into())
}
