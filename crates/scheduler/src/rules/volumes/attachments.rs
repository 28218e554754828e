//! How many volumes of each CSI driver a node can attach, and how many it has.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use setpoint_api::Map;
use setpoint_api::core::v1::{PersistentVolume, Pod, Volume};
use setpoint_api::storage::v1::{CSINode, VolumeAttachment};
use setpoint_placement::volumes::{InTree, claim_name, class_of_claim, csi_successor};
use setpoint_reconcile::Key;

use super::ATTACHMENTS;
use super::stock::{Stock, put, unlist};
use crate::rule::{Change, Update};
use crate::site::Site;

#[derive(Default)]
pub(super) struct Attachments {
    /// By node and driver.
    limits: HashMap<String, Map<usize>>,
    /// By name. One can outlast its pod.
    objects: HashMap<String, Arc<VolumeAttachment>>,
    /// Those names, by node.
    on_node: HashMap<String, BTreeSet<String>>,
    /// How many volumes the pods of each node name that might be attached. Far from its limit, this is all it takes.
    named: HashMap<String, usize>,
}

/// A volume, as its driver counts it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Attachable<'a> {
    pub driver: &'a str,
    /// Its handle, or until it has one the uid of its claim.
    id: &'a str,
}

impl Attachments {
    pub(super) fn observe(&mut self, update: &Update, changes: &mut Vec<Change>) {
        let name = update.key.name();
        if let Some(node) = update.of::<CSINode>() {
            let limits = node.map(|node| limits_of(&node)).filter(|limits| !limits.is_empty());
            if put(&mut self.limits, name.into(), limits.clone()).is_some_and(|before| Some(before) != limits) {
                changes.push(Change::any(ATTACHMENTS));
            }
        } else if let Some(after) = update.of::<VolumeAttachment>() {
            if let Some(before) = put(&mut self.objects, name.into(), after.clone()) {
                unlist(&mut self.on_node, &before.spec.node_name, &name.into());
                let is_detached = after.as_ref().is_none_or(|after| after.spec != before.spec);
                changes.extend(is_detached.then(|| Change::any(ATTACHMENTS)));
            }
            if let Some(attachment) = after {
                self.on_node.entry(attachment.spec.node_name.clone()).or_default().insert(name.into());
            }
        }
    }

    pub(super) fn enter(&mut self, pod: &Pod, node: &str) {
        if let count @ 1.. = named_by(pod) {
            *self.named.entry(node.into()).or_default() += count;
        }
    }

    pub(super) fn leave(&mut self, pod: &Pod, node: &str) {
        if let count @ 1.. = named_by(pod) {
            let left = self.named.get(node).map(|named| named.saturating_sub(count)).filter(|left| *left > 0);
            put(&mut self.named, node.into(), left);
        }
    }
}

fn limits_of(node: &CSINode) -> Map<usize> {
    let drivers = node.spec.drivers().iter();
    drivers.filter_map(|it| Some((it.name.clone(), it.allocatable.as_ref()?.count?.try_into().ok()?))).collect()
}

fn named_by(pod: &Pod) -> usize {
    let sources = pod.spec.volumes.iter().map(|volume| &volume.volume_source);
    sources
        .filter(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some() || InTree::of_inline(it).is_some())
        .count()
}

impl<'a> Attachable<'a> {
    fn of(volume: &'a PersistentVolume) -> Option<Self> {
        let source = &volume.spec.persistent_volume_source;
        let csi = source.csi.as_ref().map(|csi| Self { driver: &csi.driver, id: &csi.volume_handle });
        csi.or_else(|| InTree::of_volume(source).map(Self::from))
    }
}

impl<'a> From<InTree<'a>> for Attachable<'a> {
    fn from(disk: InTree<'a>) -> Self {
        Self { driver: disk.driver, id: disk.id }
    }
}

impl Stock {
    fn attachable<'a>(&'a self, pod: &Pod, volume: &'a Volume) -> Option<Attachable<'a>> {
        let Some(name) = claim_name(pod, volume) else {
            return InTree::of_inline(&volume.volume_source).map(Attachable::from);
        };
        let claim = self.claims.get(&Key::new(&pod.metadata.namespace, &name))?;
        if let Some(volume) = self.volumes.get(&claim.spec.volume_name) {
            return Attachable::of(volume);
        }
        let provisioner = &self.classes.get(class_of_claim(claim)?)?.provisioner;
        Some(Attachable { driver: csi_successor(provisioner).unwrap_or(provisioner), id: &claim.metadata.uid })
    }

    /// Whether the site can attach `wanted`, which are all of one driver.
    pub(super) fn can_attach(&self, site: &Site, driver: &str, wanted: &BTreeSet<Attachable>) -> bool {
        let (all, node) = (&self.attachments, &site.host.node.metadata.name);
        let Some(&limit) = all.limits.get(node).and_then(|limits| limits.get(driver)) else { return true };
        let objects = all.on_node.get(node);
        let coming: usize = site.coming.iter().map(|resident| named_by(&resident.pod)).sum();
        if all.named.get(node).unwrap_or(&0) + objects.map_or(0, BTreeSet::len) + coming + wanted.len() <= limit {
            return true;
        }
        let objects = objects.into_iter().flatten().filter_map(|name| all.objects.get(name));
        let volumes = objects.filter_map(|it| self.volumes.get(it.spec.source.persistent_volume_name.as_ref()?));
        let mut held: BTreeSet<_> = volumes.filter_map(|volume| Attachable::of(volume)).collect();
        // What a pod that is preempted has attached will be detached.
        for gone in site.leaving.iter().flat_map(|resident| self.attachables(&resident.pod)) {
            held.remove(&gone);
        }
        held.extend(site.pods().flat_map(|pod| self.attachables(pod)));
        held.retain(|volume| volume.driver == driver);
        let new = wanted.iter().filter(|volume| !held.contains(volume)).count();
        new == 0 || held.len() + new <= limit
    }

    pub(super) fn attachables<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = Attachable<'a>> {
        pod.spec.volumes.iter().filter_map(|volume| self.attachable(pod, volume))
    }
}
