//! The facts about itself that a pod can read, from a variable or a file.

use setpoint_api::core::v1::{ObjectFieldSelector, ResourceFieldSelector};
use setpoint_api::names;

use super::amounts;
use crate::Problems;

const VARIABLE_FIELDS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const FILE_FIELDS: [&str; 5] =
    ["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
/// Fields that Kubernetes knows by name but offers nowhere.
const OTHER_FIELDS: [&str; 3] = ["spec.restartPolicy", "spec.schedulerName", "status.phase"];
const RESOURCES: [&str; 8] = [
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.hugepages-SIZE",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.hugepages-SIZE",
    "requests.memory",
];
const CPU_DIVISORS: [&str; 2] = ["1m", "1"];
const BYTE_DIVISORS: [&str; 13] = ["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Variable,
    File,
}

pub(super) fn validate_field(selector: &ObjectFieldSelector, used_as: Use, at: &Problems) {
    let (path, at_path) = (selector.field_path.as_str(), at.at("fieldPath"));
    if !at_path.present(path) {
        return;
    }
    let offered: &[&str] = if used_as == Use::File { &FILE_FIELDS } else { &VARIABLE_FIELDS };
    let path = if path == "spec.host" { "spec.nodeName" } else { path };
    match path.strip_suffix("']").and_then(|path| path.split_once("['")) {
        _ if selector.api_version != "v1" => at_path.invalid(path, "the apiVersion beside it must be v1"),
        Some(("metadata.labels", key)) => at.name(key, names::qualified_name),
        Some(("metadata.annotations", key)) => at.name(&key.to_lowercase(), names::qualified_name),
        _ if VARIABLE_FIELDS.iter().chain(&FILE_FIELDS).chain(&OTHER_FIELDS).any(|known| *known == path) => {
            at_path.one_of(path, offered);
        }
        _ => at_path.invalid(path, format_args!("must be one label or annotation, or one of {}", offered.join(", "))),
    }
}

pub(super) fn validate_resource(selector: &ResourceFieldSelector, used_as: Use, at: &Problems) {
    let name = selector.resource.strip_prefix("limits.").or(selector.resource.strip_prefix("requests."));
    let divisors: Option<&[&str]> = match name {
        Some("cpu") => Some(&CPU_DIVISORS),
        Some(name) if matches!(name, "memory" | "ephemeral-storage") || amounts::is_huge_pages(name) => {
            Some(&BYTE_DIVISORS)
        }
        _ => None,
    };
    if used_as == Use::File && selector.container_name.is_empty() {
        at.at("containerName").required("a volume belongs to no one container");
    } else if at.at("resource").present(&selector.resource) && divisors.is_none() {
        at.at("resource").unsupported(&selector.resource, &RESOURCES);
    }
    if let Some(divisors) = divisors.filter(|_| !selector.divisor.is_zero()) {
        let divisor = selector.divisor.to_string();
        if !divisors.contains(&divisor.as_str()) {
            at.at("divisor").invalid(divisor, format_args!("must be one of {}", divisors.join(", ")));
        }
    }
}
