//! A volume for a claim, on the node that the scheduler chose. The node makes the folder when a pod first needs it.

use setpoint_api::core::v1::{
    LocalVolumeSource, Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume,
    PersistentVolumeClaim, VolumeNodeAffinity,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::storage::v1::StorageClass;
use setpoint_api::{Kind, Map};
use setpoint_placement::volumes::local::{FOLDER, PROVISIONED_BY, PROVISIONER};
use setpoint_placement::volumes::{SELECTED_NODE, Wants, binds_late};
use setpoint_reconcile::{Decision, Note, Write};

use super::{FINALIZER, NODE};
use crate::volumes::binding;

const FAILED: &str = "ProvisioningFailed";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// For a node that names no folder, as a simulated one.
const USUAL_FOLDER: &str = "/var/lib/setpoint/volumes";

/// Whether the binder has found no volume for the claim, and has asked this provisioner for one.
pub(super) fn is_asked_for(claim: &PersistentVolumeClaim) -> bool {
    let mut asked = binding::PROVISIONER.iter().filter_map(|key| claim.metadata.annotations.get(key));
    claim.spec.volume_name.is_empty() && !claim.metadata.is_deleting() && asked.any(|name| name == PROVISIONER)
}

/// The name of the claim's volume, and of its folder. No later claim has it again.
pub(super) fn name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.metadata.uid)
}

/// For a claim whose volume does not exist. `node` is the one that it has selected.
pub(super) fn decide(claim: &PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Decision {
    if !is_asked_for(claim) || class.provisioner != PROVISIONER {
        return Decision::default();
    }
    if let Some(what) = unsupported(claim, class) {
        return Decision::default().note(Note::warning(
            claim,
            FAILED,
            format!("{PROVISIONER} does not support {what}"),
        ));
    }
    let Some(node) = node else {
        let mut freed = claim.clone();
        let Some(gone) = freed.metadata.annotations.remove(SELECTED_NODE) else { return Decision::default() };
        let note =
            Note::warning(claim, FAILED, format!("The node {gone:?} is gone; the scheduler will choose another"));
        return Decision::new([Write::update(freed).on_success(note)]);
    };
    let made = format!("Successfully provisioned volume {} on node {}", name(claim), node.metadata.name);
    let create = Write::create(volume(claim, class, node))
        .on_success(Note::normal(claim, "ProvisioningSucceeded", made))
        .on_failure(Note::warning(claim, FAILED, "Cannot create the volume: "));
    // For a claim that only the cache still has, the folder of a volume that was retained would be deleted.
    Decision::new([create]).if_still_live(claim)
}

fn unsupported(claim: &PersistentVolumeClaim, class: &StorageClass) -> Option<&'static str> {
    let spec = &claim.spec;
    let has_node = binds_late(class) || claim.metadata.annotations.contains_key(SELECTED_NODE);
    let lacks = [
        (!has_node, "volumeBindingMode Immediate: give the class WaitForFirstConsumer"),
        (!class.parameters.is_empty(), "a class with parameters"),
        (!class.mount_options.is_empty(), "a class with mountOptions"),
        (spec.volume_mode.as_deref() == Some("Block"), "volumeMode Block"),
        (spec.selector.is_some(), "a claim with a selector"),
        (spec.data_source.is_some() || spec.data_source_ref.is_some(), "a claim with a dataSource"),
        (spec.volume_attributes_class_name.as_ref().is_some_and(|it| !it.is_empty()), "volumeAttributesClassName"),
    ];
    lacks.into_iter().find_map(|(applies, what)| applies.then_some(what))
}

fn volume(claim: &PersistentVolumeClaim, class: &StorageClass, node: &Node) -> PersistentVolume {
    let metadata = ObjectMeta {
        annotations: Map::from([
            (PROVISIONED_BY.into(), PROVISIONER.into()),
            (NODE.into(), node.metadata.name.clone()),
        ]),
        finalizers: vec![FINALIZER.into()],
        ..ObjectMeta::named("", &name(claim))
    };
    let folder = node.metadata.annotations.get(FOLDER).map_or(USUAL_FOLDER, String::as_str);
    let path = format!("{folder}/{}", metadata.name);
    let mut volume = PersistentVolume { metadata, ..PersistentVolume::default() };
    let spec = &mut volume.spec;
    spec.persistent_volume_source.local = Some(Box::new(LocalVolumeSource { path, fs_type: None }));
    spec.capacity.insert("storage".into(), Wants::of(claim).size());
    spec.access_modes.clone_from(&claim.spec.access_modes);
    spec.claim_ref = Some(Box::new(claim.reference()));
    spec.persistent_volume_reclaim_policy = class.reclaim_policy.clone().unwrap_or_else(|| "Delete".into());
    spec.storage_class_name.clone_from(&class.metadata.name);
    let only_there = NodeSelector { node_selector_terms: Some(vec![term_for(node)]) };
    spec.node_affinity = Some(Box::new(VolumeNodeAffinity { required: Some(Box::new(only_there)) }));
    volume
}

/// By the label where there is one, since Kubernetes' scheduler shows a volume's affinity no node's name.
fn term_for(node: &Node) -> NodeSelectorTerm {
    let is = |key: &str, value: &String| {
        vec![NodeSelectorRequirement { key: key.into(), operator: "In".into(), values: vec![value.clone()] }]
    };
    match node.metadata.labels.get(HOSTNAME) {
        Some(hostname) => NodeSelectorTerm { match_expressions: is(HOSTNAME, hostname), match_fields: Vec::new() },
        None => {
            NodeSelectorTerm { match_expressions: Vec::new(), match_fields: is("metadata.name", &node.metadata.name) }
        }
    }
}
