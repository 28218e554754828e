//! The provisioner of folders on nodes. [`setpoint_placement::volumes::local`] has the protocol.
//!
//! One loop makes a volume for each claim that has a node, one asks nodes to delete the folders of released volumes,
//! and one deletes those volumes afterwards.

mod delete;
mod provision;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use setpoint_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::local::{DELETED, FOLDER, PROVISIONER, TO_DELETE};
use setpoint_placement::volumes::{SELECTED_NODE, class_of_claim};
use setpoint_reconcile::{Cache, Decision, Driver, Index, Key};

use super::claim_key;
use crate::Context;

/// On a volume: the node that has its folder.
const NODE: &str = "setpoint.dev/node-name";
/// Keeps a volume until its folder is gone, even if it is deleted before its claim.
const FINALIZER: &str = "setpoint.dev/local-volume";

pub(crate) async fn run_for_claims(context: Context) {
    let (driver, caches) = (driver(&context), &context.caches);
    let (claims, volumes) = (caches.of::<PersistentVolumeClaim>(), caches.of::<PersistentVolume>());
    let (classes, nodes) = (caches.of::<StorageClass>(), caches.of::<Node>());
    tokio::join!(claims.synced(), volumes.synced(), classes.synced(), nodes.synced());
    let (for_claims, for_classes) = (driver.queue().clone(), driver.queue().clone());
    claims.on_change(move |_, after| {
        after.filter(|claim| provision::is_asked_for(claim)).into_iter().for_each(|it| for_claims.add(Key::of(&**it)));
    });
    let all = claims.clone();
    classes.on_change(move |_, after| {
        if after.is_some_and(|class| class.provisioner == PROVISIONER) {
            all.all().iter().filter(|it| provision::is_asked_for(it)).for_each(|it| for_classes.add(Key::of(&**it)));
        }
    });
    let decide = move |key: &Key| {
        let claim = claims.get(key).filter(|claim| volumes.get(&Key::cluster(&provision::name(claim))).is_none())?;
        let class = classes.get(&Key::cluster(class_of_claim(&claim)?))?;
        let node = claim.metadata.annotations.get(SELECTED_NODE).and_then(|name| nodes.get(&Key::cluster(name)));
        Some(provision::decide(&claim, &class, node.as_deref()))
    };
    driver.run(move |key, _| decide(key).unwrap_or_default()).await;
}

pub(crate) async fn run_for_nodes(context: Context) {
    let (driver, world) = (context.driver::<Key>("local-volume-reclaimer"), World::synced(&context).await);
    let (for_volumes, for_nodes) = (driver.queue().clone(), driver.queue().clone());
    world.volumes.on_change(move |before, after| {
        let homes = before.into_iter().chain(after).filter_map(|volume| volume.metadata.annotations.get(NODE));
        homes.for_each(|node| for_volumes.add(Key::cluster(node)));
    });
    world.on_node_change(move |node| for_nodes.add(Key::cluster(node)));
    let decide = move |node: Arc<Node>, world: &World| {
        let mut doomed = world.by_node.get(&node.metadata.name);
        doomed.retain(|volume| world.is_doomed(volume));
        delete::ask(&node, &doomed)
    };
    driver.run(move |key, _| world.nodes.get(key).map(|node| decide(node, &world)).unwrap_or_default()).await;
}

pub(crate) async fn run_for_volumes(context: Context) {
    let (driver, world) = (driver(&context), World::synced(&context).await);
    let (for_volumes, for_nodes, by_node) = (driver.queue().clone(), driver.queue().clone(), world.by_node.clone());
    world.volumes.on_change(move |_, after| {
        if let Some(volume) = after.filter(|volume| volume.metadata.has_finalizer(FINALIZER)) {
            for_volumes.add(Key::of(&**volume));
        }
    });
    world.on_node_change(move |node| by_node.get(node).iter().for_each(|volume| for_nodes.add(Key::of(&**volume))));
    let decide = move |key: &Key| -> Option<Decision> {
        let volume = world.volumes.get(key)?;
        let node = volume.metadata.annotations.get(NODE).and_then(|name| world.nodes.get(&Key::cluster(name)));
        Some(delete::finish(&volume, world.is_doomed(&volume), node.as_deref()))
    };
    driver.run(move |key, _| decide(key).unwrap_or_default()).await;
}

/// Kubernetes' own provisioners write as the binder too.
fn driver(context: &Context) -> Driver {
    context.driver_signing("persistent-volume-binder", PROVISIONER)
}

struct World {
    volumes: Cache<PersistentVolume>,
    by_node: Index<PersistentVolume>,
    claims: Cache<PersistentVolumeClaim>,
    nodes: Cache<Node>,
}

impl World {
    async fn synced(context: &Context) -> Self {
        let caches = &context.caches;
        let (volumes, claims, nodes): (Cache<PersistentVolume>, Cache<_>, Cache<_>) =
            (caches.of(), caches.of(), caches.of());
        tokio::join!(volumes.synced(), claims.synced(), nodes.synced());
        let by_node = volumes.index(|volume| volume.metadata.annotations.get(NODE).into_iter().cloned().collect());
        Self { volumes, by_node, claims, nodes }
    }

    /// Calls `handler` with the name of each node that comes, goes, or says something new about folders.
    fn on_node_change(&self, handler: impl Fn(&str) + Send + 'static) {
        fn said(node: &Arc<Node>) -> [Option<&String>; 3] {
            [FOLDER, TO_DELETE, DELETED].map(|key| node.metadata.annotations.get(key))
        }
        self.nodes.on_change(move |before, after| {
            if let Some(node) = after.or(before).filter(|_| before.map(said) != after.map(said)) {
                handler(&node.metadata.name);
            }
        });
    }

    fn is_doomed(&self, volume: &PersistentVolume) -> bool {
        delete::is_doomed(volume, claim_key(volume).and_then(|key| self.claims.get(&key)).as_deref())
    }
}
