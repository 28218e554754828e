//! A container's environment.

use setpoint_api::core::v1::{Container, EnvVarSource};
use setpoint_api::names::{self, NameError};

use super::downward::{self, Use};
use crate::Problems;

pub(super) fn validate(container: &Container, at: &Problems) {
    for (variable, at) in at.at("env").each(&container.env) {
        at.at("name").required_name(&variable.name, variable_name);
        if let Some(source) = &variable.value_from {
            validate_source(source, !variable.value.is_empty(), &at.at("valueFrom"));
        }
    }
    let list = at.at("envFrom");
    for (source, at) in list.each(&container.env_from) {
        at.at("prefix").optional_name(&source.prefix, variable_name);
        if let Some(config_map) = &source.config_map_ref {
            at.at("configMapRef.name").required_name(&config_map.local_object_reference.name, object_name);
        }
        if let Some(secret) = &source.secret_ref {
            at.at("secretRef.name").required_name(&secret.local_object_reference.name, object_name);
        }
        if source.config_map_ref.is_some() == source.secret_ref.is_some() {
            list.invalid(source, "must have either a configMapRef or a secretRef");
        }
    }
}

fn variable_name(name: &str) -> Result<(), NameError> {
    let printable = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=');
    if printable { Ok(()) } else { Err(NameError::Malformed("must be printable ASCII characters other than '='")) }
}

/// Kubernetes lets these names end in a dash, like a `generateName`.
fn object_name(name: &str) -> Result<(), NameError> {
    match name.strip_suffix('-').filter(|stem| !stem.is_empty()) {
        Some(stem) => names::dns_subdomain(&format!("{stem}a")),
        None => names::dns_subdomain(name),
    }
}

fn validate_source(source: &EnvVarSource, has_value: bool, at: &Problems) {
    let mut count = 0;
    if let Some(field) = &source.field_ref {
        count += 1;
        downward::validate_field(field, Use::Variable, &at.at("fieldRef"));
    }
    if let Some(resource) = &source.resource_field_ref {
        count += 1;
        downward::validate_resource(resource, Use::Variable, &at.at("resourceFieldRef"));
    }
    if let Some(entry) = &source.config_map_key_ref {
        count += 1;
        at.at("configMapKeyRef").key_in_object(&entry.local_object_reference.name, &entry.key);
    }
    if let Some(entry) = &source.secret_key_ref {
        count += 1;
        at.at("secretKeyRef").key_in_object(&entry.local_object_reference.name, &entry.key);
    }
    if count != 1 {
        at.invalid(source, "must have exactly one of fieldRef, resourceFieldRef, configMapKeyRef and secretKeyRef");
    } else if has_value {
        at.invalid(source, "may not be specified when `value` is not empty");
    }
}
