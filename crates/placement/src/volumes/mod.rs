//! Claims and volumes: which suit each other, and how a pod names them.
//!
//! A binding is two pointers. The volume's `claimRef` is written first, by the binder, the scheduler or a provisioner,
//! and only one writer can win it. The binder then answers with the claim's `volumeName`.

mod in_tree;
pub mod local;
mod wants;

use std::borrow::Cow;

pub use in_tree::{InTree, csi_successor};
use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use setpoint_api::storage::v1::StorageClass;
pub use wants::{Mismatch, Wants, capacity};

/// On a claim that has been bound. From then on, the lack of a volume means that it is lost.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On a claim or volume whose pointer no user wrote, so that it may be undone.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On a claim: the node that the scheduler wants a volume made for. A provisioner refuses by removing it.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The provisioner of a class whose volumes are all made by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// Where the class was named before it had a field. It still wins over the field.
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// The name of the claim behind one of a pod's volumes, if there is one.
pub fn claim_name<'a>(pod: &Pod, volume: &'a Volume) -> Option<Cow<'a, str>> {
    let source = &volume.volume_source;
    let named = source.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.as_str().into());
    named.or_else(|| source.ephemeral.as_ref().map(|_| format!("{}-{}", pod.metadata.name, volume.name).into()))
}

/// The names of all the claims that a pod uses, in its namespace.
pub fn claim_names(pod: &Pod) -> impl Iterator<Item = Cow<'_, str>> {
    pod.spec.volumes.iter().filter_map(|volume| claim_name(pod, volume))
}

/// Whether `claim` was made for an ephemeral volume of this very pod. Any other of that name is not the pod's to use.
pub fn is_made_for(claim: &PersistentVolumeClaim, pod: &Pod) -> bool {
    claim.metadata.controller().is_some_and(|owner| owner.uid == pod.metadata.uid)
}

/// `None` leaves the choice to a default class, and an empty name asks for a volume of no class.
pub fn class_of_claim(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.metadata.annotations.get(CLASS).or(claim.spec.storage_class_name.as_ref()).map(String::as_str)
}

/// Empty for a volume of no class.
pub fn class_of_volume(volume: &PersistentVolume) -> &str {
    volume.metadata.annotations.get(CLASS).unwrap_or(&volume.spec.storage_class_name)
}

/// Whether the claims of this class wait for the scheduler to choose a node.
pub fn binds_late(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

/// Whether the binder has given it a volume.
pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    !claim.spec.volume_name.is_empty() && claim.metadata.annotations.contains_key(BIND_COMPLETED)
}

/// Whether any claim that it suits may take it.
pub fn is_free(volume: &PersistentVolume) -> bool {
    volume.spec.claim_ref.is_none() && volume.status.phase == "Available" && !volume.metadata.is_deleting()
}

/// Whether `volume` points at this claim, or at whichever has its name.
pub fn is_kept_for(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let claim = &claim.metadata;
    volume.spec.claim_ref.as_ref().is_some_and(|it| {
        it.name == claim.name && it.namespace == claim.namespace && (it.uid.is_empty() || it.uid == claim.uid)
    })
}

/// Whether `volume` points at this very claim.
pub fn points_at(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    is_kept_for(volume, claim) && volume.spec.claim_ref.as_ref().is_some_and(|it| it.uid == claim.metadata.uid)
}

/// A copy of `volume` that points at `claim`.
pub fn pointed_at(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> PersistentVolume {
    let mut taken = volume.clone();
    if !is_kept_for(volume, claim) {
        taken.metadata.annotations.insert(BOUND_BY_CONTROLLER.into(), "yes".into());
    }
    taken.spec.claim_ref = Some(Box::new(claim.reference()));
    taken
}
