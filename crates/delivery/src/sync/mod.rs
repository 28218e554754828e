//! Keeps clusters equal to a folder in Git.
//!
//! ```text
//! Git ◀── poller ──▶ releases ──▶ rollout::decide ──▶ the record, in the status
//!                                   ▲          │
//!                             reports          ▼ orders, once that is stored
//! each cluster ◀──────────────── its keeper: dry run, apply, watch, prune
//! ```
//!
//! A release is a commit, rendered. All that waits for Git, a cluster or Prometheus is a task of the Sync's crew, so a
//! turn is quick, and drift is corrected whatever else is slow.

mod check;
mod crew;
mod dependencies;
mod keeper;
mod kubeconfig;
mod meter;
mod poller;
mod release;
mod rollout;
mod spec;
mod status;
mod summary;
mod turn;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::Object;
use setpoint_api::core::v1::ServiceAccount;
use setpoint_reconcile::{Cache, CancellationToken, Decision, Driver, Error, Key, Queue, Recorder, Turn};

use self::crew::Roster;
use self::dependencies::{Obstacle, Peer};
use self::poller::Shelf;
use self::release::Release;
use self::spec::{ClusterSpec, Spec};
use self::turn::Running;
use crate::Context;
use crate::address::Address;
use crate::own_kinds::{CLUSTER, SYNC, part, read};

pub(crate) const CONTROLLER: &str = "sync-controller";
/// Of one Sync.
const MOST_CLUSTERS: usize = 500;

struct Controller {
    context: Context,
    syncs: Cache<dyn Object>,
    clusters: Cache<dyn Object>,
    accounts: Cache<ServiceAccount>,
    queue: Queue,
    recorder: Recorder,
    entries: Mutex<HashMap<Key, Entry>>,
    /// By the Sync's uid.
    claims: Arc<Mutex<HashMap<String, Vec<Claim>>>>,
}

#[derive(Clone)]
struct Entry {
    uid: String,
    shelf: Arc<Shelf>,
    running: Arc<tokio::sync::Mutex<Running>>,
}

/// What a Sync wants in one cluster. What is not known yet may be anything.
struct Claim {
    server: Option<String>,
    release: Option<Arc<Release>>,
}

pub(crate) async fn run(context: Context) {
    SYNC.while_defined(&context.caches, |stop| serve(context.clone(), stop)).await;
}

async fn serve(context: Context, stop: CancellationToken) {
    let recorder = Recorder::core(context.client.clone(), CONTROLLER, "");
    let driver = Driver::with_recorder(CONTROLLER, context.client.clone(), &context.caches, recorder.clone());
    let controller = Arc::new(Controller {
        syncs: SYNC.cache(&context.caches, &stop),
        clusters: CLUSTER.cache(&context.caches, &stop),
        accounts: context.caches.of(),
        queue: driver.queue().clone(),
        recorder,
        context,
        entries: Mutex::default(),
        claims: Arc::default(),
    });
    let Controller { syncs, clusters, accounts, queue, .. } = &*controller;
    syncs.wake(queue);
    syncs.on_change(controller.waking(|sync, other| dependencies::names_in(part(sync, "spec")).any(|it| it == other)));
    clusters.on_change(controller.waking(|sync, _| !part(sync, "spec")["waves"].is_null()));
    accounts.on_change(controller.waking(|sync, name| part(sync, "spec")["serviceAccountName"] == name));
    tokio::join!(syncs.synced(), clusters.synced(), accounts.synced());
    driver.run_async(move |key, turn| Arc::clone(&controller).take_turn(key, turn)).await;
}

impl Controller {
    /// A handler that wakes each Sync beside a changed object that `depends` on that name.
    fn waking<K: Object + ?Sized>(
        self: &Arc<Self>,
        depends: fn(&dyn Object, &str) -> bool,
    ) -> impl Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + use<K> {
        let controller = Arc::downgrade(self);
        move |before, after| {
            let Some((controller, changed)) = controller.upgrade().zip(after.or(before)) else { return };
            let changed = changed.metadata();
            let syncs = controller.syncs.in_namespace(&changed.namespace);
            syncs
                .iter()
                .filter(|sync| depends(sync.as_ref(), &changed.name))
                .for_each(|it| controller.queue.add(Key::of(it.as_ref())));
        }
    }

    async fn take_turn(self: Arc<Self>, key: Key, turn: Turn) -> Result<Decision, Error> {
        let sync = self.syncs.get(&key).filter(|sync| !sync.metadata().is_deleting());
        let Some((running, sync)) = self.running(&key, sync.as_deref()).zip(sync) else {
            return Ok(Decision::default());
        };
        let wake = running.lock().await.turn(&self, sync.as_ref(), turn.now).await?;
        Ok(Decision::default().wake_after(wake))
    }

    /// Also ends the work for a Sync that has gone. Its objects stay.
    fn running(&self, key: &Key, sync: Option<&dyn Object>) -> Option<Arc<tokio::sync::Mutex<Running>>> {
        let mut entries = self.entries.lock();
        if entries.get(key).is_some_and(|entry| sync.is_none_or(|sync| sync.metadata().uid != entry.uid)) {
            entries.remove(key).and_then(|gone| self.claims.lock().remove(&gone.uid));
            meter::Meter::forget(key);
        }
        let sync = sync?;
        let entry = entries.entry(key.clone()).or_insert_with(|| {
            let shelf = Arc::<Shelf>::default();
            let running = Arc::new(Running::new(self, sync, Arc::clone(&shelf)).into());
            Entry { uid: sync.metadata().uid.clone(), shelf, running }
        });
        Some(Arc::clone(&entry.running))
    }

    fn hurry(&self, key: &Key) {
        self.entries.lock().get(key).inspect(|entry| entry.shelf.hurry.notify_one());
    }

    fn roster(&self, namespace: &str, spec: &Spec) -> Result<Roster, String> {
        let mut free = self.clusters.in_namespace(namespace);
        let mut roster = Roster::new();
        for wave in &spec.waves {
            let selector = wave.selector()?;
            let members = free.extract_if(.., |cluster| selector.matches(&cluster.metadata().labels)).map(|cluster| {
                let name = &cluster.metadata().name;
                let spec = read::<ClusterSpec>(cluster.as_ref(), "spec");
                Ok((name.clone(), spec.map_err(|cause| format!("cannot read the Cluster {name}: {cause}"))?.secret_ref))
            });
            roster.push(members.collect::<Result<_, String>>()?);
        }
        match roster.iter().map(Vec::len).sum() {
            ..=MOST_CLUSTERS => Ok(roster),
            count => Err(format!("the waves select {count} Clusters, and the limit is {MOST_CLUSTERS}")),
        }
    }

    fn obstacle(&self, key: &Key, commit: &str) -> Option<Obstacle> {
        dependencies::obstacle(key.name(), commit, |name| {
            let sync = self.syncs.get(&Key::new(key.namespace(), name))?;
            let status = part(sync.as_ref(), "status");
            Some(Peer {
                generation: sync.metadata().generation,
                spec: part(sync.as_ref(), "spec").clone(),
                conditions: serde_json::from_value(status["conditions"].clone()).unwrap_or_default(),
                source_revision: status["sourceRevision"].as_str().unwrap_or_default().into(),
            })
        })
    }

    fn rivals(&self) -> keeper::Rivals {
        let (syncs, claims) = (self.syncs.clone(), Arc::clone(&self.claims));
        Arc::new(move |uid, server, address: &Address| {
            let rival = syncs.with_uid(uid)?;
            let covers = |claim: &Claim| {
                claim.server.as_ref().is_none_or(|its| its == server)
                    && claim
                        .release
                        .as_ref()
                        .is_none_or(|it| it.has(&address.resource.group, &address.kind, &address.key))
            };
            claims.lock().get(uid).is_none_or(|claims| claims.iter().any(covers)).then(|| Key::of(rival.as_ref()))
        })
    }
}
