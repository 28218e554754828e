//! Watches applied objects until each has settled.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::apps::v1::{Deployment, ReplicaSet};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::{Kind, Selector};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Client, Key, Resource};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::display::Display;
use super::health::{self, Health};
use super::object::Target;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Applied {
    label: String,
    resource: Resource,
    key: Key,
    /// An object that is older than this says nothing about the manifest.
    generation: i64,
}

impl Applied {
    pub(super) fn new(target: &Target, generation: i64) -> Self {
        Self { label: target.label(), resource: target.resource.clone(), key: target.key.clone(), generation }
    }

    fn is<K: Kind>(&self) -> bool {
        self.resource == Resource::of::<K>()
    }

    fn judge<K: Kind>(&self, cache: &Cache<K>, judge: impl FnOnce(&K) -> Health) -> Health {
        match cache.get(&self.key) {
            None => Health::Settled("was deleted meanwhile".into()),
            Some(object) if object.metadata().generation < self.generation => Health::Waiting("being stored".into()),
            Some(object) => judge(&object),
        }
    }
}

/// Objects of kinds that no controller acts on have converged once they are stored.
pub(super) async fn follow(mut pending: Vec<Applied>, client: Client) {
    pending.retain(|object| object.is::<Deployment>() || object.is::<ReplicaSet>() || object.is::<Pod>());
    if pending.is_empty() {
        return;
    }
    let stop = CancellationToken::new();
    let (caches, changed) = (Caches::new(client, stop.clone()), Arc::new(Notify::new()));
    let _stop_caches = stop.drop_guard();
    let (deployments, sets, pods) = tokio::join!(
        watch::<Deployment>(&caches, &changed),
        watch::<ReplicaSet>(&caches, &changed),
        watch::<Pod>(&caches, &changed)
    );
    let health = |object: &Applied| {
        let selected = |selector: Option<&LabelSelector>| {
            let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
            selector.map(|selector| pods.select(object.key.namespace(), &selector)).unwrap_or_default()
        };
        if object.is::<Deployment>() {
            object.judge(&deployments, |found| health::of_deployment(found, &selected(found.spec.selector.as_deref())))
        } else if object.is::<ReplicaSet>() {
            object.judge(&sets, |found| health::of_replica_set(found, &selected(found.spec.selector.as_deref())))
        } else {
            object.judge(&pods, health::of_pod)
        }
    };

    let (began, mut display) = (Instant::now(), Display::for_stdout());
    loop {
        let mut waiting = Vec::new();
        pending.retain(|object| {
            match health(object) {
                Health::Settled(state) => display.settled(&object.label, &state),
                Health::Waiting(why) => {
                    waiting.push((object.label.clone(), why));
                    return true;
                }
            }
            false
        });
        display.waiting(waiting);
        if pending.is_empty() {
            return;
        }
        // Looks grow rarer, so a quick rollout is reported quickly and a long one in few lines.
        tokio::time::sleep((began.elapsed() / 2).clamp(SHORTEST_PAUSE, display.longest_pause())).await;
        changed.notified().await;
    }
}

async fn watch<K: Kind>(caches: &Caches, changed: &Arc<Notify>) -> Cache<K> {
    let (cache, changed) = (caches.of::<K>(), Arc::clone(changed));
    cache.on_change(move |_, _| changed.notify_one());
    cache.synced().await;
    cache
}
