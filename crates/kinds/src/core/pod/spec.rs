//! The checks of a spec, whether it is a pod's or a template's.

use std::collections::BTreeMap;

use setpoint_api::core::v1::{PodSpec, VolumeSource};
use setpoint_api::names;

use super::checks::Seen;
use super::{affinity, containers, dns, platform, resources, security, tolerations, volumes};
use crate::{Context, Problems, metadata};

/// What the checks of a container need to know of its pod.
pub(super) struct Scope<'a> {
    pub spec: &'a PodSpec,
    /// The volumes that are free of problems.
    pub volumes: BTreeMap<&'a str, &'a VolumeSource>,
    /// The names in `resourceClaims`.
    pub claims: Seen<&'a str>,
    pub allow_privileged: bool,
}

/// `pod` is the pod's name, or empty for a template.
pub(super) fn validate(spec: &PodSpec, pod: &str, context: &Context, at: &Problems) {
    let scope = Scope {
        spec,
        volumes: volumes::validate(&spec.volumes, pod, &at.at("volumes")),
        claims: validate_claims(spec, &at.at("resourceClaims")),
        allow_privileged: context.settings.allow_privileged,
    };
    containers::validate(&scope, at);
    resources::validate_pod_level(&scope, at);
    security::validate_pod(spec, &at.at("securityContext"));
    platform::validate(&scope, at);
    dns::validate(spec, at);
    validate_placement(spec, at);

    at.at("restartPolicy").one_of(&spec.restart_policy, &["Always", "OnFailure", "Never"]);
    at.at("serviceAccountName").optional_name(&spec.service_account_name, names::dns_subdomain);
    if let Some(class) = &spec.runtime_class_name {
        at.at("runtimeClassName").name(class, names::dns_subdomain);
    }
    if let Some(seconds) = spec.active_deadline_seconds {
        at.at("activeDeadlineSeconds").within(seconds, 1..=i32::MAX.into());
    }
    for (gate, at) in at.at("readinessGates").each(&spec.readiness_gates) {
        at.at("conditionType").name(&gate.condition_type, names::qualified_name);
    }
    if spec.host_network {
        for (container, at) in at.at("containers").each(spec.containers()) {
            for (port, at) in at.at("ports").each(&container.ports) {
                // A template may leave it out, for its pods to fill in.
                if port.host_port != 0 && port.host_port != port.container_port {
                    at.at("hostPort").invalid(port.host_port, "must be the containerPort, since hostNetwork is set");
                }
            }
        }
    }
}

fn validate_placement(spec: &PodSpec, at: &Problems) {
    at.at("nodeName").optional_name(&spec.node_name, names::dns_subdomain);
    at.at("priorityClassName").optional_name(&spec.priority_class_name, names::dns_subdomain);
    if let Some(policy) = &spec.preemption_policy {
        at.at("preemptionPolicy").required_choice(policy, &["PreemptLowerPriority", "Never"]);
    }
    metadata::validate_labels(&spec.node_selector, &at.at("nodeSelector"));
    affinity::validate(spec, at);
    tolerations::validate(&spec.tolerations, &at.at("tolerations"));
    let mut gates = Seen::new();
    for (gate, at) in at.at("schedulingGates").each(&spec.scheduling_gates) {
        at.name(&gate.name, names::qualified_name);
        if gates.repeats(&gate.name) {
            at.duplicate(&gate.name);
        }
    }
}

fn validate_claims<'a>(spec: &'a PodSpec, list: &Problems) -> Seen<&'a str> {
    let mut seen = Seen::new();
    for (index, claim) in spec.resource_claims.iter().enumerate() {
        let at = list.index(index);
        if !claim.name.is_empty() && seen.repeats(claim.name.as_str()) {
            at.at("name").duplicate(&claim.name);
        } else {
            at.at("name").required_name(&claim.name, names::dns_label);
        }
        let (direct, template) = (&claim.resource_claim_name, &claim.resource_claim_template_name);
        if direct.is_some() == template.is_some() {
            at.invalid(claim, "must have either a resourceClaimName or a resourceClaimTemplateName");
        }
        for (field, name) in [("resourceClaimName", direct), ("resourceClaimTemplateName", template)] {
            name.iter().for_each(|name| at.at(field).name(name, names::dns_subdomain));
        }
    }
    seen
}
