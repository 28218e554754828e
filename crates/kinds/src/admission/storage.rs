//! StorageObjectInUseProtection and PersistentVolumeClaimResize.

use setpoint_api::Object;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use setpoint_api::storage::v1::{StorageClass, VolumeAttributesClass};

use super::{Request, Verdict, forbid};

/// Adds the finalizer that a controller takes away once nothing uses the object.
pub(super) fn protect(sent: &mut dyn Object, request: &Request) -> Verdict {
    let finalizers = [
        (sent.downcast_ref::<PersistentVolumeClaim>().is_some(), "kubernetes.io/pvc-protection"),
        (sent.downcast_ref::<PersistentVolume>().is_some(), "kubernetes.io/pv-protection"),
        (sent.downcast_ref::<VolumeAttributesClass>().is_some(), "kubernetes.io/vac-protection"),
    ];
    for (applies, finalizer) in finalizers {
        if applies && request.creates() && !sent.metadata().has_finalizer(finalizer) {
            sent.metadata_mut().finalizers.push(finalizer.into());
        }
    }
    Ok(())
}

pub(super) fn validate_resize(new: &dyn Object, request: &Request) -> Verdict {
    let (Some(new), Some(old)) = (new.downcast_ref::<PersistentVolumeClaim>(), request.old()) else { return Ok(()) };
    let size =
        |claim: &PersistentVolumeClaim| claim.spec.resources.requests.get("storage").copied().unwrap_or_default();
    if !request.is_whole() || size(new) <= size(old) {
        return Ok(());
    }
    if old.status.phase != "Bound" {
        return forbid("only a bound claim can grow");
    }
    let class = class_of(new).filter(|_| class_of(new) == class_of(old));
    match class.and_then(|name| request.get::<StorageClass>("", name)) {
        Some(class) if class.allow_volume_expansion == Some(true) => Ok(()),
        _ => forbid("a claim can grow only if its StorageClass has allowVolumeExpansion"),
    }
}

/// The annotation is older than the field, and wins.
pub(super) fn class_of(claim: &PersistentVolumeClaim) -> Option<&String> {
    claim.metadata.annotations.get("volume.beta.kubernetes.io/storage-class").or(claim.spec.storage_class_name.as_ref())
}
