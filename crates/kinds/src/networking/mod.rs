//! The `networking.k8s.io` group.

mod addresses;
mod ingress;
pub(crate) mod ingress_class;
mod network_policy;

use setpoint_api::names;

use crate::Problems;

/// Checks a reference to an object of any kind.
fn validate_reference(api_group: Option<&str>, kind: &str, name: &str, at: &Problems) {
    api_group.into_iter().for_each(|group| at.at("apiGroup").name(group, names::dns_subdomain));
    at.at("kind").required_name(kind, names::path_segment);
    at.at("name").required_name(name, names::path_segment);
}
