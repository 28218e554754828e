//! Volumes that are folders on one node, made on demand.
//!
//! A node may neither create a PersistentVolume nor read one that no pod uses. So a controller keeps the objects, the
//! node keeps the folders, and they speak through annotations on the Node:
//!
//! ```text
//! volume Released, policy Delete ─▶ TO_DELETE ─▶ the node deletes the folder ─▶ DELETED ─▶ the volume is deleted
//! ```
//!
//! A folder is deleted only on such a request, and never because some object is absent.

use std::collections::BTreeSet;

use setpoint_api::core::v1::{Node, PersistentVolume};

/// A StorageClass's `provisioner`.
pub const PROVISIONER: &str = "setpoint.dev/local";
/// On a volume: who made it, and so who deletes it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// On a Node that keeps such folders: where.
pub const FOLDER: &str = "setpoint.dev/volumes-folder";
/// On a Node, from the controller: the folders that it is to delete.
pub const TO_DELETE: &str = "setpoint.dev/volumes-to-delete";
/// On a Node, from the node: those of them that are gone.
pub const DELETED: &str = "setpoint.dev/volumes-deleted";

/// The name of a volume's folder, if it is such a volume.
pub fn folder_name(volume: &PersistentVolume) -> Option<&str> {
    volume.metadata.annotations.get(PROVISIONED_BY).filter(|maker| *maker == PROVISIONER)?;
    volume.spec.persistent_volume_source.local.as_ref()?.path.rsplit('/').next()
}

/// The names in one of a Node's annotations.
pub fn listed<'a>(node: &'a Node, annotation: &str) -> BTreeSet<&'a str> {
    let names = node.metadata.annotations.get(annotation).into_iter().flat_map(|list| list.split(','));
    names.filter(|name| !name.is_empty()).collect()
}

/// The value of an annotation with these names; `None` if there are none.
pub fn list(names: BTreeSet<&str>) -> Option<String> {
    (!names.is_empty()).then(|| Vec::from_iter(names).join(","))
}
