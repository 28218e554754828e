//! What a claim asks for, wherever it stands: by itself, in a pod's ephemeral volume or in a StatefulSet.

use setpoint_api::core::v1::{PersistentVolumeClaimSpec, TypedLocalObjectReference, TypedObjectReference};
use setpoint_api::{Quantity, names};

use super::{FILESYSTEM, STORAGE, VOLUME_MODES, validate_access_modes};
use crate::core::pod::{round, warn_of_fractional_bytes};
use crate::{Problems, metadata};

const CLAIM: &str = "PersistentVolumeClaim";

pub(crate) fn apply_defaults(spec: &mut PersistentVolumeClaimSpec) {
    spec.volume_mode.get_or_insert_with(|| FILESYSTEM.into());
    round(&mut spec.resources.limits);
    round(&mut spec.resources.requests);
}

/// Makes `dataSource` and its successor `dataSourceRef` agree, if only one of them is given.
pub(super) fn settle_data_source(spec: &mut PersistentVolumeClaimSpec, old: Option<&PersistentVolumeClaimSpec>) {
    let had_source = old.is_some_and(|old| old.data_source.is_some() || old.data_source_ref.is_some());
    // Sources in other namespaces are a feature that is off by default.
    spec.data_source_ref.take_if(|it| !had_source && it.namespace.as_ref().is_some_and(|name| !name.is_empty()));
    match (&spec.data_source, &spec.data_source_ref) {
        (Some(local), None) => {
            let TypedLocalObjectReference { api_group, kind, name } = (**local).clone();
            let sort = (api_group.as_deref().unwrap_or_default(), kind.as_str());
            // The older field has always ignored the kinds that it does not know.
            if had_source || matches!(sort, ("", CLAIM) | ("snapshot.storage.k8s.io", "VolumeSnapshot")) {
                spec.data_source_ref = Some(Box::new(TypedObjectReference { api_group, kind, name, namespace: None }));
            } else {
                spec.data_source = None;
            }
        }
        (None, Some(general)) if general.namespace.as_ref().is_none_or(String::is_empty) => {
            let TypedObjectReference { api_group, kind, name, .. } = (**general).clone();
            spec.data_source = Some(Box::new(TypedLocalObjectReference { api_group, kind, name }));
        }
        _ => {}
    }
}

pub(crate) fn validate(spec: &PersistentVolumeClaimSpec, at: &Problems) {
    validate_access_modes(&spec.access_modes, &at.at("accessModes"));
    spec.selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at("selector")));
    match spec.resources.requests.get(STORAGE) {
        None => at.at("resources[storage]").required("the claim must request storage"),
        Some(size) if *size <= Quantity::default() => at.at("resources[storage]").invalid(size, "must be positive"),
        Some(_) => {}
    }
    at.at("volumeMode").optional_choice(spec.volume_mode.as_deref(), &VOLUME_MODES);
    for (field, class) in [
        ("storageClassName", &spec.storage_class_name),
        ("volumeAttributesClassName", &spec.volume_attributes_class_name),
    ] {
        at.at(field).optional_name(class.as_deref().unwrap_or_default(), names::dns_subdomain);
    }
    validate_data_source(spec, at);
}

fn validate_data_source(spec: &PersistentVolumeClaimSpec, at: &Problems) {
    let local = spec.data_source.as_ref().map(|it| (it.api_group.as_deref(), &it.kind, &it.name));
    let general = spec.data_source_ref.as_ref().map(|it| (it.api_group.as_deref(), &it.kind, &it.name));
    for (field, source) in [("dataSource", local), ("dataSourceRef", general)] {
        let (Some((group, kind, name)), at) = (source, at.at(field)) else { continue };
        at.all_present(&[("kind", kind), ("name", name)]);
        match group.unwrap_or_default() {
            "" if kind != CLAIM => at.invalid(kind, "without an apiGroup, must be a PersistentVolumeClaim"),
            group => at.at("apiGroup").optional_name(group, names::dns_subdomain),
        }
    }
    let namespace = spec.data_source_ref.as_ref().and_then(|it| it.namespace.as_deref()).unwrap_or_default();
    at.at("dataSourceRef.namespace").optional_name(namespace, names::dns_label);
    if local.is_some() && general.is_some() && (local != general || !namespace.is_empty()) {
        at.invalid("dataSource", "must name the same object as dataSourceRef");
    }
}

pub(crate) fn warn(spec: &PersistentVolumeClaimSpec, at: &Problems) {
    warn_of_fractional_bytes(&spec.resources.requests, &[STORAGE], &at.at("resources.requests"));
    warn_of_fractional_bytes(&spec.resources.limits, &[STORAGE], &at.at("resources.limits"));
}
