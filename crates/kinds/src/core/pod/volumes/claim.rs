//! The volumes that stand on a PersistentVolumeClaim: one that exists, or one made from a template.

use setpoint_api::core::v1::{EphemeralVolumeSource, PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Quantity, names};

use super::Source;
use crate::core::pod::warnings::warn_of_fractional_bytes;
use crate::{Problems, metadata};

const ACCESS_MODES: [&str; 4] = ["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", ONE_POD];
const ONE_POD: &str = "ReadWriteOncePod";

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
        validate_spec(&template.spec, &at.at("spec"));
    }

    fn warn(&self, at: &Problems) {
        if let (Some(template), at) = (&self.volume_claim_template, at.at("volumeClaimTemplate.spec.resources")) {
            warn_of_fractional_bytes(&template.spec.resources.requests, &["storage"], &at.at("requests"));
            warn_of_fractional_bytes(&template.spec.resources.limits, &["storage"], &at.at("limits"));
        }
    }
}

fn validate_metadata(meta: &ObjectMeta, at: &Problems) {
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

fn validate_spec(spec: &PersistentVolumeClaimSpec, at: &Problems) {
    let (modes, at_modes) = (&spec.access_modes, at.at("accessModes"));
    if modes.is_empty() {
        at_modes.required("");
    }
    modes.iter().for_each(|mode| at_modes.one_of(mode, &ACCESS_MODES));
    let is_other = |mode: &String| mode != ONE_POD && ACCESS_MODES.contains(&mode.as_str());
    if modes.iter().any(|mode| mode == ONE_POD) && modes.iter().any(is_other) {
        at_modes.forbidden(format_args!("{ONE_POD} cannot be combined with another mode"));
    }
    spec.selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at("selector")));
    match spec.resources.requests.get("storage") {
        None => at.at("resources[storage]").required("the claim must request storage"),
        Some(size) if *size <= Quantity::default() => at.at("resources[storage]").invalid(size, "must be positive"),
        Some(_) => {}
    }
    at.at("volumeMode").optional_choice(spec.volume_mode.as_deref(), &["Block", "Filesystem"]);
    for (field, class) in [
        ("storageClassName", &spec.storage_class_name),
        ("volumeAttributesClassName", &spec.volume_attributes_class_name),
    ] {
        at.at(field).optional_name(class.as_deref().unwrap_or_default(), names::dns_subdomain);
    }

    let local = spec.data_source.as_ref().map(|it| (it.api_group.as_deref(), &it.kind, &it.name));
    let general = spec.data_source_ref.as_ref().map(|it| (it.api_group.as_deref(), &it.kind, &it.name));
    for (field, source) in [("dataSource", local), ("dataSourceRef", general)] {
        let (Some((group, kind, name)), at) = (source, at.at(field)) else { continue };
        at.all_present(&[("kind", kind), ("name", name)]);
        match group.unwrap_or_default() {
            "" if kind != "PersistentVolumeClaim" => {
                at.invalid(kind, "without an apiGroup, must be a PersistentVolumeClaim")
            }
            group => at.at("apiGroup").optional_name(group, names::dns_subdomain),
        }
    }
    let namespace = spec.data_source_ref.as_ref().and_then(|it| it.namespace.as_deref()).unwrap_or_default();
    at.at("dataSourceRef.namespace").optional_name(namespace, names::dns_label);
    if local.is_some() && general.is_some() && (local != general || !namespace.is_empty()) {
        at.invalid("dataSource", "must name the same object as dataSourceRef");
    }
}
