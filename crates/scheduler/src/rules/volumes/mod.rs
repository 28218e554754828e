//! A pod goes where its volumes are, or can be had.
//!
//! A claim of a `WaitForFirstConsumer` class is settled together with the node: the scheduler points a free volume at
//! it, or names the node for a provisioner. The pod is bound once the volume binder has answered.

mod attachments;
#[cfg(test)]
mod bench;
mod disks;
mod late;
mod nearby;
mod needs;
mod reach;
mod standing;
mod stock;
#[cfg(test)]
mod tests;

use needs::Needs;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment};
use setpoint_placement::volumes::{InTree, SELECTED_NODE, pointed_at};
use setpoint_reconcile::{Caches, Key, Write};
use standing::{Promise, Standing, Way, claims_of};
use stock::{Stock, unlist};

use crate::hosts::Host;
use crate::rule::{Blocked, Change, Check, Feed, Progress, Rule, Update};

/// A claim has changed, or a volume that points at it.
const CLAIM: &str = "claim";
/// A pod has stopped using a claim.
const CLAIM_UNUSED: &str = "claim unused";
const VOLUME: &str = "volume";
/// A class has changed, or has more to give.
const CLASS: &str = "storage class";
/// Any CSIDriver has changed.
const DRIVER: &str = "storage driver";
/// Some node may be able to attach more volumes.
const ATTACHMENTS: &str = "attachments";

#[derive(Default)]
pub(crate) struct Volumes {
    stock: Stock,
}

impl Rule for Volumes {
    fn feeds(&self, caches: &Caches) -> Vec<Feed> {
        vec![
            Feed::of::<PersistentVolumeClaim>(caches),
            Feed::of::<PersistentVolume>(caches),
            Feed::of::<StorageClass>(caches),
            Feed::of::<CSIDriver>(caches),
            Feed::of::<CSINode>(caches),
            Feed::of::<CSIStorageCapacity>(caches),
            Feed::of::<VolumeAttachment>(caches),
        ]
    }

    fn observe(&mut self, update: &Update, changes: &mut Vec<Change>) {
        self.stock.observe(update, changes);
    }

    fn enter(&mut self, pod: &Pod, node: &str) {
        self.stock.attachments.enter(pod, node);
        for (claim, _) in claims_of(pod) {
            self.stock.users.entry(claim).or_default().insert(Key::of(pod));
        }
    }

    fn leave(&mut self, pod: &Pod, node: &str, changes: &mut Vec<Change>) {
        self.stock.attachments.leave(pod, node);
        for (claim, _) in claims_of(pod) {
            unlist(&mut self.stock.users, &claim, &Key::of(pod));
            changes.push(Change(CLAIM_UNUSED, claim));
        }
    }

    fn prepare<'a>(&'a self, pod: &'a Pod) -> Result<Option<Box<dyn Check + 'a>>, Blocked> {
        let matters = pod.spec.volumes.iter().map(|volume| &volume.volume_source).any(|source| {
            source.persistent_volume_claim.is_some()
                || source.ephemeral.is_some()
                || InTree::of_inline(source).is_some()
                || disks::name(source).is_some()
        });
        Ok(if matters { Some(Box::new(Needs::of(pod, &self.stock)?)) } else { None })
    }

    fn reserve(&mut self, pod: &Pod, host: &Host) -> Vec<Write> {
        let Ok(needs) = Needs::of(pod, &self.stock) else { return Vec::new() };
        let mut promises = Vec::new();
        let _ = late::settle(&needs.open, &host.node, |claim, volume| {
            let way =
                volume.map_or_else(|| Way::Provision(host.node.metadata.name.clone()), |it| Way::Take(it.clone()));
            promises.push(Promise { pod: pod.metadata.uid.clone(), claim: claim.clone(), way });
        });
        let writes = promises.iter().map(write_for).collect();
        promises.into_iter().for_each(|promise| self.stock.promise(promise));
        writes
    }

    fn progress(&self, pod: &Pod, host: &Host) -> Progress {
        let mut awaited = Vec::new();
        for (key, is_own) in claims_of(pod) {
            let name = key.name();
            let standing = match self.stock.standing(pod, &key, is_own) {
                Ok((_, standing)) => standing,
                Err(blocked) => return Progress::Failed(blocked.reason),
            };
            if let Standing::Bound(volume) | Standing::Coming(volume) = standing
                && reach::Reach::of(volume).unmet(&host.node).is_some()
            {
                let volume = &volume.metadata.name;
                return Progress::Failed(format!("claim {name:?} got volume {volume:?}, which the node cannot reach"));
            }
            match standing {
                Standing::Bound(_) => continue,
                Standing::Coming(volume) => awaited.push(Change(VOLUME, Key::of(volume))),
                Standing::Unseen(volume) => awaited.push(Change(VOLUME, Key::cluster(volume))),
                Standing::Provisioning(node) if node == host.node.metadata.name => {}
                Standing::Provisioning(node) => {
                    return Progress::Failed(format!("claim {name:?} is being provisioned for node {node:?}"));
                }
                Standing::Open(_) => {
                    let why = "its provisioner refused the node, or its volume went elsewhere";
                    return Progress::Failed(format!("binding volumes failed for claim {name:?}: {why}"));
                }
            }
            awaited.push(Change(CLAIM, key));
        }
        if awaited.is_empty() { Progress::Done } else { Progress::Waiting(awaited) }
    }

    fn release(&mut self, pod: &Pod, changes: &mut Vec<Change>) {
        for (claim, _) in claims_of(pod) {
            self.stock.withdraw(&claim, |promise, _| promise.pod == pod.metadata.uid, changes);
        }
    }
}

/// Each names the version that it replaces, so it fails if another has been quicker.
fn write_for(promise: &Promise) -> Write {
    match &promise.way {
        Way::Take(volume) => Write::update(pointed_at(volume, &promise.claim)),
        Way::Provision(node) => {
            let mut claim = PersistentVolumeClaim::clone(&promise.claim);
            claim.metadata.annotations.insert(SELECTED_NODE.into(), node.clone());
            Write::update(claim)
        }
    }
}
