//! Watches applied objects until each has settled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use setpoint_api::Kind;
use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::{Pod, ReplicationController};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Client, Key, Resource};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::display::Display;
use super::health::{self, Health};
use super::object::{self, Target};
use super::workloads::Workload;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const DELETED: &str = "was deleted meanwhile";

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

    fn judge<K: Kind>(&self, cache: &Cache<K>, judge: impl FnOnce(&K) -> Health) -> Health {
        match cache.get(&self.key) {
            None => Health::Settled(DELETED.into()),
            Some(object) if object.metadata().generation < self.generation => Health::Waiting("being stored".into()),
            Some(object) => judge(&object),
        }
    }

    fn is_custom(&self) -> bool {
        self.resource.built_in().is_none()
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
        if watcher(&object.resource).is_some() || (object.is_custom() && object.judge_custom(&client).await.is_some()) {
            pending.push(object);
        }
    }
    if pending.is_empty() {
        return;
    }
    let stop = CancellationToken::new();
    let (caches, changed) = (Caches::new(client.clone(), stop.clone()), Arc::new(Notify::new()));
    let _stop_caches = stop.drop_guard();
    let mut judges = BTreeMap::new();
    for resource in BTreeSet::from_iter(pending.iter().map(|object| object.resource.clone())) {
        if let Some(watch) = watcher(&resource) {
            judges.insert(resource, watch(&caches, &changed).await);
        } else {
            // Filling a cache counts as a change, so none is missed for not waiting here.
            let changed = Arc::clone(&changed);
            caches.metadata(&resource).on_change(move |_, _| changed.notify_one());
        }
    }
    let health = async |object: &Applied| match judges.get(&object.resource) {
        Some(judge) => judge(object),
        None => object.judge_custom(&client).await.unwrap_or_else(|| Health::Settled("stored".into())),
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

/// Says how an object stands.
type Judge = Box<dyn Fn(&Applied) -> Health + Send + Sync>;
type Watcher = for<'a> fn(&'a Caches, &'a Arc<Notify>) -> BoxFuture<'a, Judge>;

/// How to follow `resource`, if it is a workload.
fn watcher(resource: &Resource) -> Option<Watcher> {
    fn of<K: Workload>() -> (Resource, Watcher) {
        (Resource::of::<K>(), |caches, changed| Box::pin(judge_of::<K>(caches, changed)))
    }
    let all = [
        of::<Pod>(),
        of::<Deployment>(),
        of::<ReplicaSet>(),
        of::<ReplicationController>(),
        of::<StatefulSet>(),
        of::<DaemonSet>(),
        of::<Job>(),
    ];
    all.into_iter().find_map(|(known, watcher)| (known == *resource).then_some(watcher))
}

async fn judge_of<K: Workload>(caches: &Caches, changed: &Arc<Notify>) -> Judge {
    let (objects, pods) = tokio::join!(watch::<K>(caches, changed), watch::<Pod>(caches, changed));
    Box::new(move |applied| {
        applied.judge(&objects, |found| found.health(&|selector| pods.select(applied.key.namespace(), selector)))
    })
}

async fn watch<K: Kind>(caches: &Caches, changed: &Arc<Notify>) -> Cache<K> {
    let (cache, changed) = (caches.of::<K>(), Arc::clone(changed));
    cache.on_change(move |_, _| changed.notify_one());
    cache.synced().await;
    cache
}
