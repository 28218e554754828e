//! The forms of values that several kinds hold: addresses, ports, taint effects and amounts of resources.

use std::net::IpAddr;

use ipnet::IpNet;
use setpoint_api::ip::{parse_cidr, parse_ip};
use setpoint_api::{Quantity, names};

use crate::Problems;

/// The protocols that a port can speak.
pub(crate) const PROTOCOLS: [&str; 3] = ["SCTP", "TCP", "UDP"];
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// The resources without a domain that come in fractions.
const MEASURED_RESOURCES: [&str; 11] = [
    "cpu",
    "memory",
    "storage",
    "ephemeral-storage",
    "requests.cpu",
    "requests.memory",
    "requests.storage",
    "requests.ephemeral-storage",
    "limits.cpu",
    "limits.memory",
    "limits.ephemeral-storage",
];
/// The resources without a domain that come in whole numbers.
const COUNTED_RESOURCES: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];

/// The [`names::NameRule`] for an address in its one standard spelling.
pub(crate) fn canonical_ip(text: &str) -> Result<(), names::NameError> {
    let is_standard = parse_ip(text).is_some_and(|address| address.to_string() == text);
    is_standard.then_some(()).ok_or(names::NameError::Malformed("must be an IP address in its standard spelling"))
}

/// Whether `name` could name a variable in C.
pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether `name` is one of the resources that need no domain.
pub(crate) fn is_standard_resource(name: &str) -> bool {
    MEASURED_RESOURCES.contains(&name)
        || COUNTED_RESOURCES.contains(&name)
        || name.strip_prefix("requests.").unwrap_or(name).starts_with("hugepages-")
}

/// Whether `name` is a resource that Kubernetes does not define, such as `example.com/gpu`.
pub(crate) fn is_extended_resource(name: &str) -> bool {
    // A quota names it with `requests.` in front, so that must be a valid name as well.
    name.contains('/')
        && !name.contains("kubernetes.io/")
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_ok()
}

impl Problems<'_> {
    /// Checks that `text` is an address for [`parse_ip`], and gives it.
    pub(crate) fn ip(&self, text: &str) -> Option<IpAddr> {
        let address = parse_ip(text);
        if address.is_none() {
            self.invalid(text, "must be an IP address, such as 10.9.8.7 or 2001:db8::7");
        }
        address
    }

    /// Like [`Self::ip`], for where traffic is sent: the address must not be one that leads to a node itself.
    pub(crate) fn endpoint_ip(&self, text: &str) -> Option<IpAddr> {
        let address = self.ip(text)?;
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local() || matches!(address.octets(), [224, 0, 0, _]),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[0] & 0xff0f == 0xff02,
        };
        if address.is_unspecified() || address.is_loopback() || is_link_local {
            self.invalid(text, "must not be an unspecified, loopback or link-local address");
        }
        self.warn_of_odd_ip(text);
        Some(address)
    }

    /// Checks the address at which a webhook is called.
    pub(crate) fn webhook_url(&self, url: &str) {
        let rest = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("https"));
        let Some((_, rest)) = rest else { return self.invalid(url, "must start with https://") };
        let (authority, _) = rest.split_once('/').unwrap_or((rest, ""));
        let port = authority.rsplit_once(':').map_or("", |(_, port)| port);
        let is_escape =
            |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if rest.trim_end_matches(['?', '#']).contains(['?', '#']) || authority.contains('@') {
            self.invalid(url, "must have no user, query or fragment");
        } else if authority.is_empty() {
            self.invalid(url, "must name a host");
        } else if authority.contains(' ')
            || !(port.ends_with(']') || port.bytes().all(|byte| byte.is_ascii_digit()))
            || rest.contains(|letter: char| letter.is_ascii_control())
            || !rest.split('%').skip(1).all(is_escape)
        {
            self.required("a URL of the form https://HOST[:PORT][/PATH]");
        }
    }

    /// Checks the Service through which a webhook is called.
    pub(crate) fn webhook_service(&self, namespace: &str, name: &str, port: Option<i32>, path: Option<&str>) {
        // Kubernetes reports each of the two at the other.
        for (field, missing, value) in [("namespace", "name", name), ("name", "namespace", namespace)] {
            if value.is_empty() {
                self.at(field).required(format_args!("the service's {missing} is missing"));
            }
        }
        self.at("port").port_number(port.unwrap_or_default());
        self.at("path").webhook_path(path.unwrap_or_default());
    }

    /// Checks the versions of the review that a webhook says it takes.
    pub(crate) fn review_versions(&self, versions: &[String]) {
        if versions.is_empty() {
            return self.required("name v1 or v1beta1");
        }
        let mut seen = std::collections::HashSet::new();
        for (version, at) in self.each(versions) {
            at.name(version, names::dns_1035_label);
            if !seen.insert(version.as_str()) {
                at.invalid(version, "is listed twice");
            }
        }
        if !seen.contains("v1") && !seen.contains("v1beta1") {
            self.invalid(versions, "must include v1 or v1beta1");
        }
    }

    fn webhook_path(&self, path: &str) {
        let Some(segments) = path.strip_prefix('/') else {
            if !path.is_empty() {
                self.invalid(path, "must start with '/'");
            }
            return;
        };
        segments.split_terminator('/').for_each(|segment| self.name(segment, names::dns_subdomain));
    }

    /// Checks that a `*` among `items` is the only one, and tells whether there is a `*`.
    pub(crate) fn wildcard_alone(&self, items: &[String]) -> bool {
        let has_wildcard = items.iter().any(|item| item == "*");
        if has_wildcard && items.len() > 1 {
            self.invalid(items, "'*' must be the only entry");
        }
        has_wildcard
    }

    /// Warns if `text` is an address in another spelling than the standard one.
    pub(crate) fn warn_of_odd_ip(&self, text: &str) {
        if let Some(standard) = parse_ip(text).map(|address| address.to_string()).filter(|standard| standard != text) {
            self.warn(format_args!("{text:?} is not the standard way to write this address; use {standard:?}"));
        }
    }

    /// Checks that `text` is a range for [`parse_cidr`], and gives it.
    pub(crate) fn cidr(&self, text: &str) -> Option<IpNet> {
        let range = parse_cidr(text);
        if range.is_none() {
            self.invalid(text, "must be an address range, such as 10.9.8.0/24 or 2001:db8::/64");
        }
        range
    }

    /// Warns if `text` is a range with bits after its prefix, or in another spelling than the standard one.
    pub(crate) fn warn_of_odd_cidr(&self, text: &str) {
        let Some(range) = parse_cidr(text) else { return };
        let (network, standard) = (range.trunc(), range.to_string());
        if range != network {
            let single = IpNet::from(range.addr());
            self.warn(format_args!("{text:?} is ambiguous; use \"{network}\" for the range or \"{single}\" for one"));
        }
        if standard != text {
            self.warn(format_args!("{text:?} is not the standard way to write this range; use {standard:?}"));
        }
    }

    /// Checks that `port` is a TCP, UDP or SCTP port.
    pub(crate) fn port_number(&self, port: i32) {
        self.within(port, 1..=65535);
    }

    /// Checks that `protocol` is set, and is one of [`PROTOCOLS`].
    pub(crate) fn protocol(&self, protocol: &str) {
        if self.present(protocol) {
            self.one_of(protocol, &PROTOCOLS);
        }
    }

    /// Checks that `effect` is set, and is one that a taint can have.
    pub(crate) fn taint_effect(&self, effect: &str) {
        if self.present(effect) {
            self.one_of(effect, &TAINT_EFFECTS);
        }
    }

    /// Checks that `name` is one of Kubernetes' own resources, or has a domain.
    pub(crate) fn resource_name(&self, name: &str) {
        if let Err(why) = names::qualified_name(name) {
            self.invalid(name, why);
        } else if !is_standard_resource(name) && !name.contains('/') {
            self.invalid(name, "must be a standard resource, or start with a domain, as in example.com/gpu");
        }
    }

    /// Checks that `amount` is zero or more.
    pub(crate) fn non_negative_quantity(&self, amount: &Quantity) {
        if amount.is_negative() {
            self.invalid(amount.to_string(), "must not be negative");
        }
    }

    /// Checks that `amount` is zero or more, and whole if the resource `name` is one that is counted.
    pub(crate) fn resource_amount(&self, name: &str, amount: &Quantity) {
        self.non_negative_quantity(amount);
        if !amount.is_whole() && (COUNTED_RESOURCES.contains(&name) || is_extended_resource(name)) {
            self.invalid(amount.to_string(), "must be a whole number");
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Findings;

    #[test]
    fn only_odd_spellings_get_a_warning() {
        for (text, warnings) in [("1.2.3.4", 0), ("1.2.3.04", 1), ("2001:DB8::1", 1), ("no address", 0)] {
            assert_eq!(Findings::collect(|at| at.warn_of_odd_ip(text)).warnings.len(), warnings, "{text}");
        }
        for (text, warnings) in [("1.2.3.0/24", 0), ("1.2.3.4/24", 1), ("01.2.3.4/24", 2)] {
            assert_eq!(Findings::collect(|at| at.warn_of_odd_cidr(text)).warnings.len(), warnings, "{text}");
        }
    }

    #[test]
    fn counted_resources_come_in_whole_numbers() {
        for (name, amount, problems) in
            [("cpu", "500m", 0), ("cpu", "-1", 1), ("pods", "1.5", 1), ("example.com/gpu", "1.5", 1)]
        {
            let found = Findings::collect(|at| at.resource_amount(name, &amount.parse().unwrap()));
            assert_eq!(found.causes.len(), problems, "{name} {amount}");
        }
    }
}
