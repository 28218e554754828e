//! The fields that a write to each URL leaves as they were, and so cannot come to own.

/// Paths as field names joined by dots. `has_status` says whether the resource has a `status` subresource.
///
/// Kubernetes' own lists are not exact, and clients see the result, so these follow them and not the kinds' rules.
pub fn reset_fields(group: &str, plural: &str, subresource: &str, has_status: bool) -> &'static [&'static str] {
    match (group, plural, subresource) {
        ("networking.k8s.io", "servicecidrs", _) => &[],
        ("certificates.k8s.io", "certificatesigningrequests", "") => &["spec", "status"],
        ("certificates.k8s.io", "certificatesigningrequests", "approval") => &["spec", "status.certificate"],
        ("certificates.k8s.io", "certificatesigningrequests", "status") => &["spec", "status.conditions"],
        ("", "pods", "status") => &["spec", "metadata.deletionTimestamp", "metadata.ownerReferences"],
        ("apps", "deployments", "status") => &["spec", "metadata.labels"],
        ("admissionregistration.k8s.io", "validatingadmissionpolicies", "status")
        | ("apiextensions.k8s.io", "customresourcedefinitions", "status")
        | ("apiregistration.k8s.io", "apiservices", "status")
        | ("flowcontrol.apiserver.k8s.io", "flowschemas" | "prioritylevelconfigurations", "status")
        | ("storage.k8s.io", "volumeattachments", "status") => &["spec", "metadata"],
        (.., "status") => &["spec"],
        (.., "" | "finalize") if has_status => &["status"],
        _ => &[],
    }
}
