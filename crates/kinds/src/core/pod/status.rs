//! The `status` subresource.

use std::collections::BTreeMap;
use std::net::IpAddr;

use setpoint_api::core::v1::{ContainerStatus, Pod, PodSpec, PodStatus};
use setpoint_api::names;

use super::checks::Seen;
use super::{annotations, gates, platform};
use crate::facets::StatusRules;
use crate::{Context, Problems};

impl StatusRules for Pod {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        if self.spec != old.spec {
            self.spec.clone_from(&old.spec);
        }
        if self.metadata.owner_references != old.metadata.owner_references {
            self.metadata.owner_references.clone_from(&old.metadata.owner_references);
        }
        self.metadata.deletion_timestamp = old.metadata.deletion_timestamp;
        gates::drop_disabled_status(&mut self.status);

        // Clients that do not know these fields must not erase them.
        let (status, old) = (&mut self.status, &old.status);
        if status.qos_class.is_empty() {
            status.qos_class.clone_from(&old.qos_class);
        }
        if status.observed_generation == 0 {
            status.observed_generation = old.observed_generation;
        }
        let observed = old.conditions.iter().filter(|condition| condition.observed_generation != 0);
        let observed: BTreeMap<_, _> = observed.map(|it| (&it.type_, it.observed_generation)).collect();
        for condition in status.conditions.iter_mut().filter(|condition| condition.observed_generation == 0) {
            condition.observed_generation = observed.get(&condition.type_).copied().unwrap_or(0);
        }
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let at_annotations = problems.at("metadata.annotations");
        annotations::validate_update(&self.metadata.annotations, &old.metadata.annotations, &at_annotations);

        let (status, at) = (&self.status, problems.at("status"));
        at.at("qosClass").immutable(&status.qos_class, &old.status.qos_class);
        at.at("observedGeneration").non_negative(status.observed_generation);
        at.at("nominatedNodeName").optional_name(&status.nominated_node_name, names::dns_subdomain);
        for (condition, at) in at.at("conditions").each(&status.conditions) {
            // Kubernetes spells this path with a capital.
            at.at("Type").name(&condition.type_, names::qualified_name);
            at.at("observedGeneration").non_negative(condition.observed_generation);
        }
        validate_addresses(status.pod_ips.iter().map(|it| &it.ip), &at.at("podIPs"));
        validate_addresses(status.host_ips.iter().map(|it| &it.ip), &at.at("hostIPs"));
        if let Some(first) = status.host_ips.first().filter(|first| first.ip != status.host_ip) {
            at.at("hostIPs[0].ip").invalid(&first.ip, "must be the hostIP");
        }
        validate_containers(status, &old.status, &self.spec, &at);
        validate_claims(status, &self.spec, &at.at("resourceClaimStatuses"));
    }
}

fn validate_addresses<'a>(addresses: impl ExactSizeIterator<Item = &'a String>, list: &Problems) {
    let (count, mut families) = (addresses.len(), Seen::new());
    let mut one_each = true;
    for (index, text) in addresses.enumerate() {
        let at = list.index(index);
        at.at("ip").warn_of_odd_ip(text);
        one_each &= at.ip(text).as_ref().is_some_and(|address| !families.repeats(IpAddr::is_ipv4(address)));
    }
    if count > 1 && !one_each {
        list.invalid(count, "can have one IPv4 address and one IPv6 address");
    }
}

fn validate_containers(status: &PodStatus, old: &PodStatus, spec: &PodSpec, at: &Problems) {
    let sidecars = Seen::from_iter(spec.init_containers.iter().filter(|it| it.is_sidecar()).map(|it| &it.name));
    for (field, new, old, policy) in [
        ("containerStatuses", &status.container_statuses, &old.container_statuses, &*spec.restart_policy),
        ("initContainerStatuses", &status.init_container_statuses, &old.init_container_statuses, &spec.restart_policy),
        (
            "ephemeralContainerStatuses",
            &status.ephemeral_container_statuses,
            &old.ephemeral_container_statuses,
            "Never",
        ),
    ] {
        let list = at.at(field);
        list.each(new).for_each(|(container, at)| validate_user(container, spec, &at.at("user.linux")));

        let is_over = |container: &ContainerStatus| {
            let restarts =
                |code| policy == "Always" || (policy == "OnFailure" && code != 0) || sidecars.contains(&container.name);
            container.state.terminated.as_ref().is_some_and(|end| !restarts(end.exit_code))
        };
        let alive = Seen::from_iter(new.iter().filter(|it| it.state.terminated.is_none()).map(|it| &it.name));
        for (_, at) in list.each(old).filter(|(before, _)| is_over(before) && alive.contains(&before.name)) {
            at.at("state").forbidden("the container has ended, and its restart policy does not start it again");
        }
    }
}

fn validate_user(container: &ContainerStatus, spec: &PodSpec, at: &Problems) {
    let Some(user) = container.user.as_ref().and_then(|user| user.linux.as_ref()) else { return };
    if platform::is_windows(spec) {
        return at.forbidden("cannot be set for a Windows pod");
    }
    at.at("uid").within(user.uid, 0..=i32::MAX.into());
    at.at("gid").unix_id(Some(user.gid));
    at.at("supplementalGroups").each(&user.supplemental_groups).for_each(|(id, at)| at.unix_id(Some(*id)));
}

fn validate_claims(status: &PodStatus, spec: &PodSpec, list: &Problems) {
    let (wanted, mut seen) = (Seen::from_iter(spec.resource_claims.iter().map(|claim| &claim.name)), Seen::new());
    for (claim, at) in list.each(&status.resource_claim_statuses) {
        let at = at.at("name");
        if !wanted.contains(&claim.name) {
            at.invalid(&claim.name, "is not in spec.resourceClaims");
        }
        if seen.repeats(&claim.name) {
            at.duplicate(&claim.name);
        }
        claim.resource_claim_name.iter().for_each(|name| at.name(name, names::dns_subdomain));
    }
}
