//! What a PersistentVolume offers, by itself or written out in a VolumeAttachment.

use setpoint_api::core::v1::PersistentVolumeSpec;
use setpoint_api::{Quantity, names};

use super::{FILESYSTEM, STORAGE, VOLUME_MODES, sources, validate_access_modes};
use crate::Problems;
use crate::core::pod::{round, validate_node_selector};

pub(super) const RECYCLE: &str = "Recycle";
pub(super) const RETAIN: &str = "Retain";

/// The defaults that apply in both places.
pub(crate) fn apply_defaults(spec: &mut PersistentVolumeSpec) {
    round(&mut spec.capacity);
    sources::apply_defaults(&mut spec.persistent_volume_source);
}

/// Checks the spec of the PersistentVolume called `name`.
pub(super) fn validate(spec: &PersistentVolumeSpec, name: &str, at: &Problems) {
    validate_shared(spec, name, at);
    let at_capacity = at.at("capacity");
    if spec.capacity.is_empty() {
        at_capacity.required("");
    }
    if !spec.capacity.keys().eq([STORAGE]) {
        at_capacity.unsupported(Vec::from_iter(spec.capacity.keys()), &[STORAGE]);
    }
    for (resource, amount) in spec.capacity.iter().filter(|(_, amount)| **amount <= Quantity::default()) {
        at_capacity.key(resource).invalid(amount, "must be positive");
    }
    at.at("persistentVolumeReclaimPolicy").one_of(&spec.persistent_volume_reclaim_policy, &["Delete", RECYCLE, RETAIN]);
    at.at("storageClassName").optional_name(&spec.storage_class_name, names::dns_subdomain);
    at.at("volumeMode").optional_choice(spec.volume_mode.as_deref(), &VOLUME_MODES);
    match spec.node_affinity.as_ref().map(|affinity| &affinity.required) {
        Some(Some(selector)) => validate_node_selector(selector, &at.at("nodeAffinity.required")),
        Some(None) => at.at("nodeAffinity.required").required("say which nodes can reach the volume"),
        None if sources::is_local(&spec.persistent_volume_source) => {
            at.at("nodeAffinity").required("a local volume must say which node it is on");
        }
        None => {}
    }
}

/// Checks the spec in a VolumeAttachment, which stands for a pod's own volume after its migration to CSI.
pub(crate) fn validate_inline(spec: &PersistentVolumeSpec, at: &Problems) {
    validate_shared(spec, "", at);
    if spec.persistent_volume_source.csi.is_none() {
        at.at("csi").required("only a CSI volume can be written out here");
    }
    if sources::is_local(&spec.persistent_volume_source) {
        at.at("nodeAffinity").required("a local volume must say which node it is on");
    }
    let fields = [
        ("claimRef", spec.claim_ref.is_some()),
        ("capacity", !spec.capacity.is_empty()),
        ("persistentVolumeReclaimPolicy", !matches!(spec.persistent_volume_reclaim_policy.as_str(), "" | RETAIN)),
        ("nodeAffinity", spec.node_affinity.is_some()),
        ("storageClassName", !spec.storage_class_name.is_empty()),
        ("volumeMode", spec.volume_mode.as_ref().is_some_and(|mode| mode != FILESYSTEM)),
    ];
    at.none_set(&fields, "only a PersistentVolume can choose this");
}

fn validate_shared(spec: &PersistentVolumeSpec, name: &str, at: &Problems) {
    let source = &spec.persistent_volume_source;
    validate_access_modes(&spec.access_modes, &at.at("accessModes"));
    sources::validate(source, name, at);
    let is_root = |path: &str| path.starts_with('/') && path.split('/').all(|step| matches!(step, "" | "." | ".."));
    if spec.persistent_volume_reclaim_policy == RECYCLE && source.host_path.as_ref().is_some_and(|it| is_root(&it.path))
    {
        at.at("persistentVolumeReclaimPolicy").forbidden("recycling the host path / would erase the node");
    }
    if let Some(class) = &spec.volume_attributes_class_name {
        at.at("volumeAttributesClassName").required_name(class, names::dns_subdomain);
        if source.csi.is_none() {
            at.at("csi").required("only a CSI volume can have a volumeAttributesClassName");
        }
    }
}
