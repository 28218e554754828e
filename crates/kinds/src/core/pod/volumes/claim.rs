//! The volumes that stand on a PersistentVolumeClaim: one that exists, or one made from a template.

use setpoint_api::core::v1::{EphemeralVolumeSource, PersistentVolumeClaimVolumeSource};
use setpoint_api::meta::v1::ObjectMeta;

use super::Source;
use crate::core::volume::claim_spec;
use crate::{Problems, metadata};

impl Source for PersistentVolumeClaimVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("claimName").present(&self.claim_name);
    }
}

impl Source for EphemeralVolumeSource {
    fn validate(&self, at: &Problems) {
        let at = at.at("volumeClaimTemplate");
        let Some(template) = &self.volume_claim_template else { return at.required("") };
        validate_metadata(&template.metadata, &at.at("metadata"));
        claim_spec::validate(&template.spec, &at.at("spec"));
    }

    fn warn(&self, at: &Problems) {
        if let Some(template) = &self.volume_claim_template {
            claim_spec::warn(&template.spec, &at.at("volumeClaimTemplate.spec"));
        }
    }
}

/// Checks the metadata that a template gives to each claim made from it.
pub(crate) fn validate_metadata(meta: &ObjectMeta, at: &Problems) {
    metadata::validate_labels(&meta.labels, &at.at("labels"));
    metadata::validate_annotations(&meta.annotations, &at.at("annotations"));
    let others = [
        ("name", !meta.name.is_empty()),
        ("generateName", !meta.generate_name.is_empty()),
        ("namespace", !meta.namespace.is_empty()),
        ("selfLink", !meta.self_link.is_empty()),
        // So spelled by Kubernetes.
        ("uID", !meta.uid.is_empty()),
        ("resourceVersion", !meta.resource_version.is_empty()),
        ("generation", meta.generation != 0),
        ("creationTimestamp", !meta.creation_timestamp.is_unset()),
        ("deletionTimestamp", meta.is_deleting()),
        ("deletionGracePeriodSeconds", meta.deletion_grace_period_seconds.is_some()),
        ("ownerReferences", !meta.owner_references.is_empty()),
        ("finalizers", !meta.finalizers.is_empty()),
        ("managedFields", !meta.managed_fields.is_empty()),
    ];
    at.none_set(&others, "a claim's template can have only labels and annotations");
}
