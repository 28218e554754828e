//! PersistentVolumeClaim, with its `status`.

use serde_json::Value;
use setpoint_api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimStatus};
use setpoint_api::{Map, Quantity, Time, names};

use super::{
    CLASS_ANNOTATION, PENDING, STORAGE, UNSET, access_modes_text, claim_spec, class_of, phase_text,
    warn_of_class_annotation,
};
use crate::columns::{Column, age};
use crate::core::pod::{fill, round};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const RESIZE_STATES: [&str; 5] = [
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

impl Rules for PersistentVolumeClaim {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Status", "Whether it has a volume."),
        Column::text("Volume", "The volume that it is bound to."),
        Column::text("Capacity", "The size of that volume."),
        Column::text("Access Modes", "The ways in which that volume can be mounted."),
        Column::text("StorageClass", "The class of storage that it asks for."),
        Column::text("VolumeAttributesClass", "The class of attributes that it asks for."),
        Column::AGE,
        Column::text("VolumeMode", "Whether it wants a file system or a block device.").wide(),
    ];

    fn apply_defaults(&mut self) {
        claim_spec::apply_defaults(&mut self.spec);
        fill(&mut self.status.phase, PENDING);
        round(&mut self.status.capacity);
        round(&mut self.status.allocated_resources);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = PersistentVolumeClaimStatus { phase: PENDING.into(), ..Default::default() };
        claim_spec::settle_data_source(&mut self.spec, None);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        claim_spec::settle_data_source(&mut self.spec, Some(&old.spec));
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        claim_spec::validate(&self.spec, &problems.at("spec"));
        if let Some(old) = old {
            validate_update(self, old, problems);
        }
        warn_of_class_annotation(&self.metadata, problems);
        claim_spec::warn(&self.spec, &problems.at("spec"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (spec, status) = (&self.spec, &self.status);
        let (capacity, modes) = match spec.volume_name.as_str() {
            "" => Default::default(),
            _ => (size(&status.capacity).to_string(), access_modes_text(&status.access_modes)),
        };
        vec![
            self.metadata.name.as_str().into(),
            phase_text(&self.metadata, &status.phase).into(),
            spec.volume_name.as_str().into(),
            capacity.into(),
            modes.into(),
            class_of(&self.metadata, spec.storage_class_name.as_deref().unwrap_or_default()).into(),
            spec.volume_attributes_class_name.as_deref().unwrap_or(UNSET).into(),
            age(&self.metadata, now),
            spec.volume_mode.as_deref().unwrap_or(UNSET).into(),
        ]
    }
}

fn size(resources: &Map<Quantity>) -> Quantity {
    resources.get(STORAGE).copied().unwrap_or_default()
}

fn validate_update(new: &PersistentVolumeClaim, old: &PersistentVolumeClaim, root: &Problems) {
    // The old spec with each change that is allowed must come to the new one.
    let mut allowed = old.spec.clone();
    fill(&mut allowed.volume_name, &new.spec.volume_name);

    let [annotated, was_annotated] = [new, old].map(|claim| claim.metadata.annotations.get(CLASS_ANNOTATION));
    let gains_class = old.spec.storage_class_name.is_none()
        && new.spec.storage_class_name.as_ref().is_some_and(|class| was_annotated.is_none_or(|was| was == class));
    if gains_class {
        allowed.storage_class_name.clone_from(&new.spec.storage_class_name);
    }
    // The annotation may go as the field takes its place.
    if !gains_class || annotated.is_some() {
        let [annotated, was] = [annotated, was_annotated].map(|class| class.map_or("", String::as_str));
        root.at("metadata.annotations").at(CLASS_ANNOTATION).immutable(annotated, was);
    }

    let (wanted, attributes) = (size(&new.spec.resources.requests), &new.spec.volume_attributes_class_name);
    if old.status.phase == "Bound" {
        allowed.volume_attributes_class_name.clone_from(attributes);
        if new.spec.resources.requests.contains_key(STORAGE) {
            allowed.resources.requests.insert(STORAGE.into(), wanted);
        }
    }
    if allowed != new.spec {
        root.at("spec").forbidden(
            "spec is immutable after creation, apart from a bound claim's storage request and attributes class",
        );
    }
    // A request may be lowered to give up on an expansion, but a volume cannot shrink.
    if wanted < size(&old.spec.resources.requests) && wanted <= size(&old.status.capacity) {
        root.at("spec.resources.requests.storage").forbidden("can be lowered only to more than status.capacity");
    }
    root.at("volumeMode").immutable(&new.spec.volume_mode, &old.spec.volume_mode);
    if *attributes != old.spec.volume_attributes_class_name
        && attributes.as_ref().is_none_or(String::is_empty)
        && old.status.current_volume_attributes_class_name.is_some()
    {
        root.at("spec.volumeAttributesClassName").forbidden("cannot be removed once a class has been applied");
    }
}

impl StatusRules for PersistentVolumeClaim {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        for (name, amount) in &status.capacity {
            at.at("capacity").key(name).non_negative_quantity(amount);
        }
        for (name, amount) in &status.allocated_resources {
            let at = at.at("allocatedResources");
            if at.passes(|| validate_resource_name(name, &at)) {
                at.key(name).non_negative_quantity(amount);
            }
        }
        for (name, state) in &status.allocated_resource_statuses {
            let at = at.at("allocatedResourceStatuses");
            validate_resource_name(name, &at);
            at.one_of(state, &RESIZE_STATES);
        }
    }
}

fn validate_resource_name(name: &str, at: &Problems) {
    if let Err(why) = names::qualified_name(name) {
        at.invalid(name, why);
    } else if !name.contains('/') || name.contains("kubernetes.io/") {
        at.one_of(name, &[STORAGE]);
    }
}
