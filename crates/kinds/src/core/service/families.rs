//! The fields that say which IP families a Service has: `clusterIPs`, `ipFamilies` and `ipFamilyPolicy`.

use std::net::IpAddr;

use setpoint_api::core::v1::ServiceSpec;
use setpoint_api::ip::parse_ip;

use super::{EXTERNAL_NAME, HEADLESS, Shape};
use crate::{Problems, Refusal, Settings};

const FAMILIES: [&str; 2] = ["IPv4", "IPv6"];
const SINGLE: &str = "SingleStack";
const PREFER_DUAL: &str = "PreferDualStack";
const REQUIRE_DUAL: &str = "RequireDualStack";

pub(super) fn family_of(address: IpAddr) -> &'static str {
    FAMILIES[usize::from(address.is_ipv6())]
}

/// Completes the policy and the families of a Service that is no ExternalName, or refuses if they cannot be met.
pub(super) fn settle(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, settings: &Settings) -> Result<(), Refusal> {
    // A preference was met once, and is not looked at again when the cluster gains or loses a family.
    if old.is_some_and(|old| prefers_dual_as_before(spec, old)) {
        return Refusal::unless_valid(|problems| validate_forms(spec, &problems.at("spec")));
    }
    // Its endpoints are written by hand, so they can be of any family, whatever the cluster has.
    let is_unbound = spec.cluster_ip == HEADLESS && spec.selector.is_empty();
    if spec.ip_family_policy.is_none() {
        let usual = if is_unbound { REQUIRE_DUAL } else { SINGLE };
        spec.ip_family_policy = old.and_then(|old| old.ip_family_policy.clone()).or_else(|| Some(usual.into()));
    }
    Refusal::unless_valid(|problems| validate_forms(spec, &problems.at("spec")))?;

    if let Some(old) = old.filter(|_| has_policy(spec, SINGLE)) {
        // Setting the policy is enough to give up the second family.
        for (list, before) in [(&mut spec.cluster_ips, &old.cluster_ips), (&mut spec.ip_families, &old.ip_families)] {
            if list == before {
                list.truncate(1);
            }
        }
    }
    let configured = Vec::from_iter(settings.service_ranges.iter().map(|range| family_of(range.addr())));
    Refusal::unless_valid(|problems| validate_counts(spec, old, &configured, &problems.at("spec")))?;
    let implied = Vec::from_iter(addresses(spec).skip(spec.ip_families.len()).map(family_of));
    spec.ip_families.extend(implied.into_iter().map(String::from));
    if !is_unbound {
        Refusal::unless_valid(|problems| validate_configured(spec, &configured, &problems.at("spec")))?;
    }

    let wanted = if has_policy(spec, SINGLE) { 1 } else { 2 };
    let beyond_the_cluster: &[&str] = if is_unbound { &FAMILIES } else { &[] };
    for family in configured.iter().chain(beyond_the_cluster) {
        if spec.ip_families.len() < wanted && !spec.ip_families.iter().any(|held| held == family) {
            spec.ip_families.push((*family).into());
        }
    }
    Ok(())
}

fn has_policy(spec: &ServiceSpec, policy: &str) -> bool {
    spec.ip_family_policy.as_deref() == Some(policy)
}

fn addresses(spec: &ServiceSpec) -> impl Iterator<Item = IpAddr> {
    spec.cluster_ips.iter().filter_map(|text| parse_ip(text))
}

fn prefers_dual_as_before(spec: &ServiceSpec, old: &ServiceSpec) -> bool {
    has_policy(spec, PREFER_DUAL)
        && has_policy(old, PREFER_DUAL)
        && (&spec.type_, &spec.cluster_ips, &spec.ip_families) == (&old.type_, &old.cluster_ips, &old.ip_families)
}

/// Checks that each field is well formed, and that the addresses are of the families named.
fn validate_forms(spec: &ServiceSpec, at: &Problems) {
    let (texts, list) = (&spec.cluster_ips, at.at("clusterIPs"));
    if texts.first() != Some(&spec.cluster_ip).filter(|first| !first.is_empty()) {
        list.invalid(texts, "must start with clusterIP, and be empty without one");
    }
    let families = at.at("ipFamilies");
    for (index, family) in spec.ip_families.iter().enumerate() {
        families.index(index).one_of(family, &FAMILIES);
        if spec.ip_families.iter().take(index.min(FAMILIES.len())).any(|earlier| earlier == family) {
            families.index(index).duplicate(family);
        }
    }
    if let Some(policy) = &spec.ip_family_policy {
        at.at("ipFamilyPolicy").one_of(policy, &[PREFER_DUAL, REQUIRE_DUAL, SINGLE]);
    }

    let is_headless = texts.first().is_some_and(|first| first == HEADLESS);
    let parsed = Vec::from_iter(list.each(texts).skip(is_headless.into()).map(|(text, at)| at.ip(text)));
    if texts.len() > if is_headless { 1 } else { 2 } {
        list.invalid(texts, "must be None alone, or at most one address of each IP family");
    }
    let Some(parsed) = parsed.into_iter().collect::<Option<Vec<_>>>().filter(|_| !is_headless) else { return };
    if matches!(parsed[..], [first, second] if first.is_ipv4() == second.is_ipv4()) {
        list.invalid(texts, "must have at most one address of each IP family");
    }
    for (index, (address, family)) in parsed.into_iter().zip(&spec.ip_families).enumerate() {
        if FAMILIES.contains(&family.as_str()) && family != family_of(address) {
            list.index(index).invalid(address, format_args!("must be an {family} address, as ipFamilies says"));
        }
    }
}

/// Checks that the policy allows as many addresses and families as there are, and that the families implied exist.
fn validate_counts(spec: &ServiceSpec, old: Option<&ServiceSpec>, configured: &[&str], at: &Problems) {
    let (policy, name) = (at.at("ipFamilyPolicy"), spec.ip_family_policy.as_deref().unwrap_or_default());
    let counts = |spec: &ServiceSpec| [spec.cluster_ips.len(), spec.ip_families.len()];
    if name == SINGLE && counts(spec).contains(&2) {
        policy.invalid(name, "must be PreferDualStack or RequireDualStack for two addresses or families");
    } else if name != SINGLE && counts(spec).into_iter().zip(old.map_or([0, 0], counts)).any(|pair| pair == (1, 2)) {
        policy.invalid(name, "must be SingleStack to give up the second address or family");
    }
    for (index, address) in addresses(spec).enumerate().skip(spec.ip_families.len()) {
        if !configured.contains(&family_of(address)) {
            at.at("clusterIPs").index(index).invalid(address, "the cluster has no Service range of this IP family");
        }
    }
}

fn validate_configured(spec: &ServiceSpec, configured: &[&str], at: &Problems) {
    if has_policy(spec, REQUIRE_DUAL) && configured.len() < 2 {
        at.at("ipFamilyPolicy").invalid(REQUIRE_DUAL, "the cluster has a Service range for only one IP family");
    }
    for (family, at) in at.at("ipFamilies").each(&spec.ip_families) {
        if !configured.contains(&family.as_str()) {
            at.invalid(family, "the cluster has no Service range of this IP family");
        }
    }
}

/// Checks that an update adds or removes a second address or family at most.
pub(super) fn validate_update(spec: &ServiceSpec, old: &ServiceSpec, at: &Problems) {
    if spec.type_ == EXTERNAL_NAME || old.type_ == EXTERNAL_NAME {
        return;
    }
    let validate_kept = |field, list: &[String], before: &[String]| {
        for ((item, at), _) in at.at(field).each(list).zip(before).filter(|((item, _), before)| item != before) {
            at.invalid(item, "field is immutable");
        }
    };
    validate_kept("clusterIPs", &spec.cluster_ips, &old.cluster_ips);
    if !spec.is_headless() && !old.is_headless() {
        validate_kept("ipFamilies", &spec.ip_families, &old.ip_families);
    }
}
