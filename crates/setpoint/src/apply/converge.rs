//! Watches applied objects until each has settled.

use std::collections::BTreeSet;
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
use super::object::{self, Target};
use crate::console;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const DELETED: &str = "was deleted meanwhile";
const WITHOUT_CONTROLLER: [&str; 5] =
    ["cronjobs.batch", "daemonsets.apps", "jobs.batch", "replicationcontrollers", "statefulsets.apps"];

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
            None => Health::Settled(DELETED.into()),
            Some(object) if object.metadata().generation < self.generation => Health::Waiting("being stored".into()),
            Some(object) => judge(&object),
        }
    }

    fn is_custom(&self) -> bool {
        object::built_in(&self.resource).is_none()
    }

    /// Caches hold only the metadata of custom resources, so this asks the server.
    async fn judge_custom(&self, client: &Client) -> Option<Health> {
        match object::get(client, &self.resource, &self.key).await {
            Ok(found) => health::of_custom(&found),
            Err(error) if error.is_not_found() => Some(Health::Settled(DELETED.into())),
            Err(error) => Some(Health::Waiting(format!("it cannot be read: {error}"))),
        }
    }
}

/// Objects of kinds that no controller acts on have converged once they are stored.
pub(super) async fn follow(applied: Vec<Applied>, client: Client) {
    let mut pending = Vec::new();
    for object in applied {
        if WITHOUT_CONTROLLER.contains(&object.resource.to_string().as_str()) {
            console::warn(format_args!("{} is stored, but no controller makes its pods yet", object.label));
        }
        let is_followed = object.is::<Deployment>() || object.is::<ReplicaSet>() || object.is::<Pod>();
        if is_followed || (object.is_custom() && object.judge_custom(&client).await.is_some()) {
            pending.push(object);
        }
    }
    if pending.is_empty() {
        return;
    }
    let stop = CancellationToken::new();
    let (caches, changed) = (Caches::new(client.clone(), stop.clone()), Arc::new(Notify::new()));
    let _stop_caches = stop.drop_guard();
    let (deployments, sets, pods) = tokio::join!(
        watch::<Deployment>(&caches, &changed),
        watch::<ReplicaSet>(&caches, &changed),
        watch::<Pod>(&caches, &changed)
    );
    for resource in BTreeSet::from_iter(pending.iter().filter(|object| object.is_custom()).map(|it| &it.resource)) {
        // Filling the cache counts as a change, so none is missed for not waiting here.
        let changed = Arc::clone(&changed);
        caches.metadata(resource).on_change(move |_, _| changed.notify_one());
    }
    let health = async |object: &Applied| {
        let selected = |selector: Option<&LabelSelector>| {
            let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
            selector.map(|selector| pods.select(object.key.namespace(), &selector)).unwrap_or_default()
        };
        if object.is::<Deployment>() {
            object.judge(&deployments, |found| health::of_deployment(found, &selected(found.spec.selector.as_deref())))
        } else if object.is::<ReplicaSet>() {
            object.judge(&sets, |found| health::of_replica_set(found, &selected(found.spec.selector.as_deref())))
        } else if object.is::<Pod>() {
            object.judge(&pods, health::of_pod)
        } else {
            object.judge_custom(&client).await.unwrap_or_else(|| Health::Settled("stored".into()))
        }
    };

    let (began, mut display) = (Instant::now(), Display::for_stdout());
    loop {
        let mut waiting = Vec::new();
        for object in std::mem::take(&mut pending) {
            match health(&object).await {
                Health::Settled(state) => display.settled(&object.label, &state),
                Health::Waiting(why) => {
                    waiting.push((object.label.clone(), why));
                    pending.push(object);
                }
            }
        }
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
