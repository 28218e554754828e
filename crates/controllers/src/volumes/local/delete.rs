//! The end of a volume: first its folder goes, and then the object.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use setpoint_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use setpoint_api::meta::v1::{DeleteOptions, Preconditions};
use setpoint_placement::volumes::local::{DELETED, FOLDER, TO_DELETE, folder_name, list, listed};
use setpoint_placement::volumes::points_at;
use setpoint_reconcile::{Decision, Note, Patch, Resource, Write};

use super::FINALIZER;

/// How many folders a node is asked for at once, which keeps its annotations small.
pub(super) const MOST_ASKED: usize = 100;

/// Whether the volume's data is to be deleted. `claim` is the one with the name that it points at.
pub(super) fn is_doomed(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> bool {
    let (name, spec) = (&volume.metadata.name, &volume.spec);
    // The phase lags behind an administrator who points the volume at another claim.
    let is_wanted = spec.claim_ref.as_ref().is_none_or(|pointer| pointer.uid.is_empty())
        || claim.is_some_and(|it| {
            points_at(volume, it) && (it.spec.volume_name.is_empty() || it.spec.volume_name == *name)
        });
    // A copy of the volume under another name does not own the folder.
    let is_owner = volume.metadata.has_finalizer(FINALIZER) && folder_name(volume) == Some(name);
    is_owner && volume.status.phase == "Released" && spec.persistent_volume_reclaim_policy == "Delete" && !is_wanted
}

/// Keeps the node's list of folders to delete at those of `doomed`.
pub(super) fn ask(node: &Node, doomed: &[Arc<PersistentVolume>]) -> Decision {
    let keeps_folders = node.metadata.annotations.contains_key(FOLDER);
    let names: BTreeSet<&str> = doomed.iter().filter(|_| keeps_folders).map(|it| it.metadata.name.as_str()).collect();
    let names: BTreeSet<&str> = names.into_iter().take(MOST_ASKED).collect();
    if names == listed(node, TO_DELETE) {
        return Decision::default();
    }
    Decision::new([Write::patch(node, Patch::Merge(json!({"metadata": {"annotations": {TO_DELETE: list(names)}}})))])
}

/// Deletes a doomed volume whose folder is gone, and lets go of a deleted one for which nothing is left to do.
pub(super) fn finish(volume: &PersistentVolume, is_doomed: bool, node: Option<&Node>) -> Decision {
    let metadata = &volume.metadata;
    let is_gone = |node: &Node| {
        !node.metadata.annotations.contains_key(FOLDER) || listed(node, DELETED).contains(&*metadata.name)
    };
    if metadata.is_deleting() {
        let is_due_later = volume.status.phase == "Bound" && volume.spec.persistent_volume_reclaim_policy == "Delete";
        let must_wait = if is_doomed { node.is_some_and(|node| !is_gone(node)) } else { is_due_later };
        let mut freed = volume.clone();
        freed.metadata.finalizers.retain(|finalizer| finalizer != FINALIZER);
        return Decision::new((!must_wait && metadata.has_finalizer(FINALIZER)).then(|| Write::update(freed)));
    }
    match node {
        Some(node) if is_doomed && is_gone(node) => {
            let unchanged = Preconditions {
                uid: Some(metadata.uid.clone()),
                resource_version: Some(metadata.resource_version.clone()),
            };
            let options = DeleteOptions { preconditions: Some(Box::new(unchanged)), ..DeleteOptions::default() };
            Decision::new([Write::delete_with(Resource::of::<PersistentVolume>(), metadata, options)])
        }
        None if is_doomed => {
            let message =
                "Its node is gone. The folder is deleted if the node returns; delete this volume to give up on that";
            Decision::default().note(Note::warning(volume, "VolumeFailedDelete", message))
        }
        _ => Decision::default(),
    }
}
