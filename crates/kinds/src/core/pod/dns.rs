//! A pod's own name, and how it resolves others.

use setpoint_api::core::v1::{PodDNSConfig, PodSpec};
use setpoint_api::names;

use super::checks::is_lower_word;
use crate::Problems;

// What the resolvers of C libraries accept.
const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_BYTES: usize = 2048;

pub(super) fn validate(spec: &PodSpec, at: &Problems) {
    at.at("hostname").optional_name(&spec.hostname, names::dns_label);
    at.at("subdomain").optional_name(&spec.subdomain, names::dns_label);
    for (alias, at) in at.at("hostAliases").each(&spec.host_aliases) {
        at.at("ip").ip(&alias.ip);
        at.at("hostnames").each(&alias.hostnames).for_each(|(name, at)| at.name(name, names::dns_subdomain));
    }
    at.at("dnsPolicy").one_of(&spec.dns_policy, &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let (at, why) = (at.at("dnsConfig"), "the dnsPolicy None needs a name server");
    match (&spec.dns_config, spec.dns_policy == "None") {
        (None, true) => at.required(why),
        (None, false) => {}
        (Some(config), true) if config.nameservers.is_empty() => at.at("nameservers").required(why),
        (Some(config), _) => validate_config(config, &at),
    }
}

fn validate_config(config: &PodDNSConfig, at: &Problems) {
    let (servers, searches) = (at.at("nameservers"), at.at("searches"));
    if config.nameservers.len() > MAX_NAMESERVERS {
        servers.invalid(&config.nameservers, format_args!("must not be more than {MAX_NAMESERVERS}"));
    }
    for (server, at) in servers.each(&config.nameservers) {
        at.ip(server);
    }
    let spaced: usize = config.searches.iter().map(|domain| domain.len() + 1).sum();
    if config.searches.len() > MAX_SEARCHES || spaced > MAX_SEARCH_BYTES + 1 {
        let why = format_args!("the limit is {MAX_SEARCHES} domains, and {MAX_SEARCH_BYTES} bytes with spaces between");
        searches.invalid(&config.searches, why);
    }
    for (domain, at) in searches.each(&config.searches).filter(|(domain, _)| !is_search_domain(domain)) {
        at.invalid(domain, "must be '.' or a lower-case domain, which may hold '_'");
    }
    for (option, at) in at.at("options").each(&config.options) {
        at.present(&option.name);
    }
}

fn is_search_domain(domain: &str) -> bool {
    let relative = domain.strip_suffix('.').unwrap_or(domain);
    let is_label = |label: &str| is_lower_word(label.strip_prefix('_').unwrap_or(label), &['-', '_']);
    domain == "." || (relative.len() <= 253 && relative.split('.').all(is_label))
}
