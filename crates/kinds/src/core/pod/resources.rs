//! Requests, limits and claims, of a container and of the pod as a whole.

use setpoint_api::core::v1::{Container, ResourceClaim, ResourceRequirements};
use setpoint_api::{Map, Quantity, names};

use super::amounts::{self, COMPUTE};
use super::checks::Seen;
use super::platform;
use super::spec::Scope;
use crate::Problems;
use crate::formats::is_extended_resource;

/// Checks that a resource may be named in some list.
type NameCheck = fn(&str, &Problems);

pub(super) fn validate_container(container: &Container, scope: &Scope, at: &Problems) {
    let (own, at_own) = (&container.resources, at.at("resources"));
    validate_amounts(&own.limits, &own.requests, container_resource, &at_own);
    validate_claims(&own.claims, scope, &at_own.at("claims"));

    let (list, mut resources) = (at.at("resizePolicy"), Seen::new());
    for (policy, at) in list.each(&container.resize_policy) {
        if resources.repeats(&policy.resource_name) {
            at.duplicate(&policy.resource_name);
        }
        list.required_choice(&policy.resource_name, &COMPUTE);
        list.required_choice(&policy.restart_policy, &["NotRequired", "RestartContainer"]);
        if scope.spec.restart_policy == "Never" && policy.restart_policy != "NotRequired" {
            list.invalid(&policy.restart_policy, "must be NotRequired, since the pod's restartPolicy is Never");
        }
    }
}

/// Checks `overhead` and `resources` in a spec.
pub(super) fn validate_pod_level(scope: &Scope, at: &Problems) {
    let spec = scope.spec;
    validate_overhead(&spec.overhead, &at.at("overhead"));
    let (Some(own), at) = (&spec.resources, at.at("resources")) else { return };
    if platform::is_windows(spec) {
        return at.forbidden("cannot be set for a Windows pod");
    }
    at.none_set(&[("claims", !own.claims.is_empty())], "only containers can use claims");
    validate_claims(&own.claims, scope, &at.at("claims"));
    validate_amounts(&own.limits, &own.requests, pod_resource, &at);

    for (name, peak) in amounts::peaks(spec, |it| &it.requests) {
        validate_covers(own.requests.get(name), peak, &at.at("requests").key(name));
    }
    for (name, peak) in amounts::peaks(spec, |it| &it.limits) {
        validate_covers(
            own.limits.get(name).filter(|_| amounts::is_huge_pages(name)),
            peak,
            &at.at("limits").key(name),
        );
    }
    validate_limits_fit(spec.containers(), own, &at.at("containers"));
}

fn validate_covers(own: Option<&Quantity>, peak: Quantity, at: &Problems) {
    if let Some(own) = own.filter(|own| **own < peak) {
        at.invalid(own, format_args!("must cover the {peak} of the containers"));
    }
}

fn validate_limits_fit(containers: &[Container], own: &ResourceRequirements, list: &Problems) {
    for (container, at) in list.each(containers) {
        for (name, limit) in &container.resources.limits {
            if let Some(most) = own.limits.get(name).filter(|most| *most < limit) {
                at.key(name).at("limits").invalid(limit, format_args!("must not exceed the pod's limit of {most}"));
            }
        }
    }
}

fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether a request for this resource may be less than its limit.
pub(crate) fn can_overcommit(name: &str) -> bool {
    is_native(name) && !amounts::is_huge_pages(name)
}

/// Checks what a runtime takes for each pod.
pub(crate) fn validate_overhead(overhead: &Map<Quantity>, at: &Problems) {
    validate_amounts(overhead, &Map::new(), container_resource, at);
}

pub(crate) fn container_resource(name: &str, at: &Problems) {
    if COMPUTE.contains(&name) || name == "ephemeral-storage" {
        return;
    }
    let is_known =
        if is_native(name) { name.contains('/') || amounts::is_huge_pages(name) } else { is_extended_resource(name) };
    match names::qualified_name(name) {
        Err(why) => at.invalid(name, why),
        Ok(()) if is_known => {}
        Ok(()) => at.invalid(name, "must be cpu, memory, ephemeral-storage, hugepages-SIZE or like example.com/gpu"),
    }
}

fn pod_resource(name: &str, at: &Problems) {
    if at.passes(|| at.resource_name(name)) && !amounts::is_pod_level(name) {
        at.unsupported(name, &["cpu", "memory", "hugepages-SIZE"]);
    }
}

fn validate_amounts(limits: &Map<Quantity>, requests: &Map<Quantity>, check_name: NameCheck, at: &Problems) {
    let (at_limits, at_requests) = (at.at("limits"), at.at("requests"));
    let (mut huge_pages, mut compute) = (false, false);
    for (list, at) in [(limits, &at_limits), (requests, &at_requests)] {
        for (name, amount) in list {
            let at = at.key(name);
            check_name(name, &at);
            at.resource_amount(name, amount);
            compute |= COMPUTE.contains(&name.as_str());
            if let Some(size) = name.strip_prefix("hugepages-") {
                huge_pages = true;
                let size = size.parse::<Quantity>().ok().filter(|size| size.is_whole() && size.units() > 0);
                if size.is_none_or(|size| amount.units() % size.units() != 0) {
                    at.invalid(amount, "must be a whole number of pages");
                }
            }
        }
    }
    if huge_pages && !compute {
        at.forbidden("huge pages need cpu or memory beside them");
    }
    for (name, request) in requests {
        let can_overcommit = can_overcommit(name);
        match limits.get(name) {
            None if !can_overcommit => at_limits.required(format_args!("{name} needs a limit equal to its request")),
            Some(limit) if !can_overcommit && request != limit => {
                at_requests.invalid(request, format_args!("must equal the {name} limit of {limit}"));
            }
            Some(limit) if request > limit => {
                at_requests.invalid(request, format_args!("must not exceed the {name} limit of {limit}"));
            }
            _ => {}
        }
    }
}

fn validate_claims(claims: &[ResourceClaim], scope: &Scope, list: &Problems) {
    let (mut used, mut parts) = (Seen::new(), Seen::new());
    for (claim, at) in list.each(claims) {
        let (name, request) = (claim.name.as_str(), claim.request.as_str());
        if !at.present(name) {
            continue;
        }
        // An entry without a request takes the whole claim, so it overlaps with every other.
        let was_used = used.repeats(name);
        if parts.contains((name, "")) {
            at.duplicate(name);
        } else {
            at.at("request").optional_name(request, names::dns_label);
            if parts.repeats((name, request)) || (request.is_empty() && was_used) {
                at.duplicate(name);
            }
        }
        if !scope.claims.contains(name) {
            at.not_found(name);
        }
    }
}
