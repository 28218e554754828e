//! PersistentVolume, with its `status`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{NodeSelectorRequirement, PersistentVolume, PersistentVolumeStatus, VolumeNodeAffinity};

use super::persistent_spec::{self, RECYCLE, RETAIN};
use super::{
    FILESYSTEM, PENDING, STORAGE, UNSET, access_modes_text, class_of, phase_text, sources, warn_of_class_annotation,
};
use crate::columns::{Column, age};
use crate::core::pod::{fill, successor_of_node_label, warn_of_node_label};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

/// Where mount options were given before they had a field.
const MOUNT_OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

impl Rules for PersistentVolume {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Capacity", "Its size."),
        Column::text("Access Modes", "The ways in which it can be mounted."),
        Column::text("Reclaim Policy", "What happens to it when its claim is deleted."),
        Column::text("Status", "Whether a claim has it."),
        Column::text("Claim", "The claim that it is bound to."),
        Column::text("StorageClass", "Its class of storage."),
        Column::text("VolumeAttributesClass", "Its class of attributes."),
        Column::text("Reason", "Why it has failed, if it has."),
        Column::AGE,
        Column::text("VolumeMode", "Whether it is a file system or a block device.").wide(),
    ];

    fn apply_defaults(&mut self) {
        persistent_spec::apply_defaults(&mut self.spec);
        fill(&mut self.spec.persistent_volume_reclaim_policy, RETAIN);
        self.spec.volume_mode.get_or_insert_with(|| FILESYSTEM.into());
        fill(&mut self.status.phase, PENDING);
    }

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        let last_phase_transition_time = Some(context.now);
        self.status =
            PersistentVolumeStatus { phase: PENDING.into(), last_phase_transition_time, ..Default::default() };
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (meta, spec) = (&self.metadata, &self.spec);
        persistent_spec::validate(spec, &meta.name, &problems.at("spec"));
        if meta.annotations.contains_key(MOUNT_OPTIONS_ANNOTATION)
            && !sources::takes_mount_options(&spec.persistent_volume_source)
        {
            let why = "this sort of volume takes no mount options from an annotation";
            problems.at("metadata.annotations").at(MOUNT_OPTIONS_ANNOTATION).forbidden(why);
        }
        if let Some(old) = old {
            validate_update(self, old, problems);
        }
        warn(self, problems);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let spec = &self.spec;
        let claim = spec.claim_ref.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name));
        vec![
            self.metadata.name.as_str().into(),
            spec.capacity.get(STORAGE).copied().unwrap_or_default().to_string().into(),
            access_modes_text(&spec.access_modes).into(),
            spec.persistent_volume_reclaim_policy.as_str().into(),
            phase_text(&self.metadata, &self.status.phase).into(),
            claim.unwrap_or_default().into(),
            class_of(&self.metadata, &spec.storage_class_name).into(),
            spec.volume_attributes_class_name.as_deref().unwrap_or(UNSET).into(),
            self.status.reason.as_str().into(),
            age(&self.metadata, now),
            spec.volume_mode.as_deref().unwrap_or(UNSET).into(),
        ]
    }
}

fn validate_update(PersistentVolume { spec, .. }: &PersistentVolume, old: &PersistentVolume, root: &Problems) {
    let (source, mut allowed) = (&spec.persistent_volume_source, old.spec.persistent_volume_source.clone());
    // A volume that was made before its driver could expand it may be given the credentials for that.
    if let (Some(csi), Some(allowed)) = (&source.csi, &mut allowed.csi)
        && allowed.controller_expand_secret_ref.is_none()
    {
        allowed.controller_expand_secret_ref.clone_from(&csi.controller_expand_secret_ref);
    }
    if *source != allowed {
        root.at("spec.persistentvolumesource").forbidden("the volume's source is immutable after creation");
    }
    root.at("volumeMode").immutable(&spec.volume_mode, &old.spec.volume_mode);
    if let Some(before) = &old.spec.node_affinity {
        let allowed = spec.node_affinity.as_ref().map(|after| with_renamed_labels(before, after));
        if spec.node_affinity.as_deref().is_none_or(|after| allowed.as_ref() != Some(after)) {
            root.at("nodeAffinity").invalid(&spec.node_affinity, "field is immutable, except to replace beta labels");
        }
    }
    if spec.volume_attributes_class_name.is_none() && old.spec.volume_attributes_class_name.is_some() {
        root.at("spec.volumeAttributesClassName").forbidden("cannot be removed once it is set");
    }
}

/// `before`, with the successor of each beta label that `after` has replaced.
fn with_renamed_labels(before: &VolumeNodeAffinity, after: &VolumeNodeAffinity) -> VolumeNodeAffinity {
    let mut renamed = before.clone();
    let terms = renamed.required.iter_mut().flat_map(|selector| selector.node_selector_terms_mut());
    for (old, new) in terms.flat_map(|term| &mut term.match_expressions).zip(expressions(after)) {
        let successor = successor_of_node_label(&old.key).filter(|_| old.key.contains("beta."));
        // A missing key is reported as that, and not as a change too.
        if successor.unwrap_or_default() == new.key {
            old.key.clone_from(&new.key);
        }
    }
    renamed
}

fn expressions(affinity: &VolumeNodeAffinity) -> impl Iterator<Item = &NodeSelectorRequirement> {
    let terms = affinity.required.iter().flat_map(|selector| selector.node_selector_terms());
    terms.flat_map(|term| &term.match_expressions)
}

fn warn(PersistentVolume { metadata, spec, .. }: &PersistentVolume, root: &Problems) {
    warn_of_class_annotation(metadata, root);
    if spec.persistent_volume_reclaim_policy == RECYCLE {
        root.at("spec.persistentVolumeReclaimPolicy").warn("Recycle is deprecated; provision volumes on demand");
    }
    for expression in spec.node_affinity.iter().flat_map(|affinity| expressions(affinity)) {
        warn_of_node_label(&expression.key, &root.at("spec.nodeAffinity"));
    }
    sources::warn(&spec.persistent_volume_source, &root.at("spec"));
}

impl StatusRules for PersistentVolume {
    fn prepare_status(&mut self, old: &Self, context: &Context) {
        self.spec.clone_from(&old.spec);
        let (since, before) = (&mut self.status.last_phase_transition_time, old.status.last_phase_transition_time);
        *since = since.or(before);
        if self.status.phase != old.status.phase && *since == before {
            *since = Some(context.now);
        }
    }

    fn validate_status(&self, _: &Self, _: &Context, _: &Problems) {}
}
