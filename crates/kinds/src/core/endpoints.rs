//! Endpoints.

use serde_json::Value;
use setpoint_api::core::v1::{EndpointAddress, EndpointSubset, Endpoints};
use setpoint_api::{Time, names};

use crate::columns::{Column, age, first_few};
use crate::rules::Rules;
use crate::{Context, Habits, Problems};

impl Rules for Endpoints {
    const HABITS: Habits = Habits { create_on_update: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("Endpoints", "The first few addresses that are ready."), Column::AGE];

    fn apply_defaults(&mut self) {
        let ports = self.subsets.iter_mut().flat_map(|subset| &mut subset.ports);
        ports.filter(|port| port.protocol.is_empty()).for_each(|port| port.protocol = "TCP".into());
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        problems.at("subsets").each(&self.subsets).for_each(|(subset, at)| validate_subset(subset, &at));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        // A subset without ports shows each address once.
        let count = self.subsets.iter().map(|subset| subset.addresses.len() * subset.ports.len().max(1)).sum();
        let targets = self.subsets.iter().flat_map(|subset| {
            let ports = subset.ports.iter().map(|port| Some(port.port)).chain(subset.ports.is_empty().then_some(None));
            ports.flat_map(|port| subset.addresses.iter().map(move |address| target(&address.ip, port)))
        });
        let shown = if self.subsets.is_empty() { "<none>".into() } else { first_few(targets, count) };
        vec![self.metadata.name.as_str().into(), shown.into(), age(&self.metadata, now)]
    }
}

fn target(ip: &str, port: Option<i32>) -> String {
    match port {
        None => ip.into(),
        Some(port) if ip.contains(':') => format!("[{ip}]:{port}"),
        Some(port) => format!("{ip}:{port}"),
    }
}

fn validate_subset(subset: &EndpointSubset, at: &Problems) {
    if subset.addresses.is_empty() && subset.not_ready_addresses.is_empty() {
        at.required("a subset needs addresses or notReadyAddresses");
    }
    for (field, addresses) in [("addresses", &subset.addresses), ("notReadyAddresses", &subset.not_ready_addresses)] {
        at.at(field).each(addresses).for_each(|(address, at)| validate_address(address, &at));
    }
    for (port, at) in at.at("ports").each(&subset.ports) {
        if port.name.is_empty() && subset.ports.len() > 1 {
            at.at("name").required("each of several ports needs a name");
        }
        at.at("name").optional_name(&port.name, names::dns_label);
        at.at("port").port_number(port.port);
        at.at("protocol").protocol(&port.protocol);
        port.app_protocol.iter().for_each(|protocol| at.at("appProtocol").name(protocol, names::qualified_name));
    }
}

fn validate_address(address: &EndpointAddress, at: &Problems) {
    at.at("ip").endpoint_ip(&address.ip);
    at.at("hostname").optional_name(&address.hostname, names::dns_label);
    address.node_name.iter().for_each(|node| at.at("nodeName").name(node, names::dns_subdomain));
}
