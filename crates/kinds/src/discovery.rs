//! The `discovery.k8s.io` group.

use std::collections::HashSet;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use setpoint_api::names::{self, NameRule};

use crate::columns::{Column, age, first_few};
use crate::formats::{PROTOCOLS, canonical_ip};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const MAX_ENDPOINTS: usize = 1000;
const MAX_ADDRESSES: usize = 100;
const MAX_PORTS: usize = 20_000;
const MAX_HINTS: usize = 8;

impl Rules for EndpointSlice {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("AddressType", "Whether its addresses are IPv4, IPv6 or host names."),
        Column::text("Ports", "The first few ports."),
        Column::text("Endpoints", "The first few addresses."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        for port in self.ports.iter_mut().flatten() {
            port.name.get_or_insert_default();
            port.protocol.get_or_insert_with(|| "TCP".into());
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        drop_topology(self);
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        // Labels count, since they say whose slice it is.
        let changed =
            self.endpoints != old.endpoints || self.ports != old.ports || self.metadata.labels != old.metadata.labels;
        self.metadata.generation += i64::from(changed);
        drop_topology(self);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (at_type, list) = (problems.at("addressType"), problems.at("endpoints"));
        at_type.required_choice(&self.address_type, &["FQDN", "IPv4", "IPv6"]);
        match old {
            Some(old) => at_type.immutable(&self.address_type, &old.address_type),
            None if self.address_type == "FQDN" => at_type.warn("FQDN is deprecated, and no proxy follows it"),
            None => {}
        }
        if old.is_none_or(|old| old.endpoints != self.endpoints) && list.at_most(self.endpoints().len(), MAX_ENDPOINTS)
        {
            list.each(self.endpoints()).for_each(|(endpoint, at)| validate_endpoint(endpoint, &self.address_type, &at));
        }
        validate_ports(self.ports(), &problems.at("ports"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let or_unset = |text: String| if text.is_empty() { "<unset>".into() } else { text.into() };
        let ports = self.ports().iter().map(|port| match port.port {
            Some(number) => number.to_string(),
            None => port.name.clone().unwrap_or_else(|| "*".into()),
        });
        let addresses = self.endpoints().iter().flat_map(Endpoint::addresses);
        vec![
            self.metadata.name.as_str().into(),
            self.address_type.as_str().into(),
            or_unset(first_few(ports, self.ports().len())),
            or_unset(first_few(addresses.clone().cloned(), addresses.count())),
            age(&self.metadata, now),
        ]
    }
}

/// Only the group's retired beta version could write it.
fn drop_topology(slice: &mut EndpointSlice) {
    slice.endpoints.iter_mut().flatten().for_each(|endpoint| endpoint.deprecated_topology.clear());
}

fn validate_endpoint(endpoint: &Endpoint, address_type: &str, at: &Problems) {
    let list = at.at("addresses");
    if endpoint.addresses().is_empty() {
        list.required("an endpoint needs an address");
    }
    list.at_most(endpoint.addresses().len(), MAX_ADDRESSES);
    for (address, at) in list.each(endpoint.addresses()) {
        match address_type {
            "FQDN" => validate_domain(address, &at),
            "IPv6" if canonical_ip(address).is_err() => at.name(address, canonical_ip),
            "IPv4" | "IPv6" if at.endpoint_ip(address).is_some_and(|ip| ip.is_ipv4() != (address_type == "IPv4")) => {
                list.invalid(address, format_args!("must be an {address_type} address"));
            }
            _ => {}
        }
    }
    endpoint.node_name.iter().for_each(|node| at.at("nodeName").name(node, names::dns_subdomain));
    endpoint.hostname.iter().for_each(|host| at.at("hostname").name(host, names::dns_label));
    if let Some(hints) = &endpoint.hints {
        validate_hints(hints.for_zones.iter().map(|zone| &zone.name), names::label_value, &at.at("hints.forZones"));
        validate_hints(hints.for_nodes.iter().map(|node| &node.name), names::dns_subdomain, &at.at("hints.forNodes"));
    }
}

fn validate_domain(address: &str, at: &Problems) {
    let domain = address.strip_suffix('.').unwrap_or(address);
    let is_valid = names::dns_subdomain(domain).is_ok()
        && domain.contains('.')
        && domain.split('.').all(|label| names::dns_label(label).is_ok());
    if at.present(address) && !is_valid {
        at.invalid(address, "must be a lower-case host name of at least two parts, such as example.com");
    }
}

fn validate_hints<'a>(hints: impl ExactSizeIterator<Item = &'a String>, rule: NameRule, list: &Problems) {
    if !list.at_most(hints.len(), MAX_HINTS) {
        return;
    }
    let mut seen = HashSet::new();
    for (index, name) in hints.enumerate() {
        if !seen.insert(name) {
            list.index(index).at("name").duplicate(name);
        }
        list.index(index).at("name").name(name, rule);
    }
}

fn validate_ports(ports: &[EndpointPort], list: &Problems) {
    if !list.at_most(ports.len(), MAX_PORTS) {
        return;
    }
    let mut seen = HashSet::new();
    for (port, at) in list.each(ports) {
        let name = port.name.as_deref().unwrap_or_default();
        at.at("name").optional_name(name, names::dns_label);
        if !seen.insert(name) {
            at.at("name").duplicate(name);
        }
        at.at("protocol").optional_choice(port.protocol.as_deref(), &PROTOCOLS);
        port.app_protocol.iter().for_each(|protocol| at.at("appProtocol").name(protocol, names::qualified_name));
    }
}
