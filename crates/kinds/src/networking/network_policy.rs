//! NetworkPolicy.

use serde_json::Value;
use setpoint_api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use setpoint_api::{IntOrString, Selector, Time, names};

use crate::columns::{Column, age, or_none};
use crate::formats::PROTOCOLS;
use crate::metadata::validate_selector;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const DIRECTIONS: [&str; 2] = ["Ingress", "Egress"];

impl Rules for NetworkPolicy {
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("Pod-Selector", "The pods that it applies to."), Column::AGE];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        if spec.policy_types.is_empty() {
            spec.policy_types.push("Ingress".into());
            spec.policy_types.extend((!spec.egress.is_empty()).then(|| "Egress".into()));
        }
        let incoming = spec.ingress.iter_mut().flat_map(|rule| &mut rule.ports);
        for port in incoming.chain(spec.egress.iter_mut().flat_map(|rule| &mut rule.ports)) {
            port.protocol.get_or_insert_with(|| "TCP".into());
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        validate_selector(&spec.pod_selector, &at.at("podSelector"));
        for (rule, at) in at.at("ingress").each(&spec.ingress) {
            at.at("ports").each(&rule.ports).for_each(|(port, at)| validate_port(port, &at));
            at.at("from").each(&rule.from).for_each(|(peer, at)| validate_peer(peer, &at));
        }
        for (rule, at) in at.at("egress").each(&spec.egress) {
            at.at("ports").each(&rule.ports).for_each(|(port, at)| validate_port(port, &at));
            at.at("to").each(&rule.to).for_each(|(peer, at)| validate_peer(peer, &at));
        }
        let list = at.at("policyTypes");
        if spec.policy_types.len() > DIRECTIONS.len() {
            return list.invalid(&spec.policy_types, "must have at most two entries");
        }
        list.each(&spec.policy_types).for_each(|(direction, at)| at.one_of(direction, &DIRECTIONS));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let selector =
            Selector::try_from(&self.spec.pod_selector).map_or_else(|_| "<error>".into(), |it| it.to_string());
        vec![self.metadata.name.as_str().into(), or_none(&selector), age(&self.metadata, now)]
    }
}

fn validate_port(port: &NetworkPolicyPort, at: &Problems) {
    at.at("protocol").optional_choice(port.protocol.as_deref(), &PROTOCOLS);
    match &port.port {
        Some(IntOrString::Int(number)) => at.at("port").port_number(*number),
        Some(IntOrString::String(name)) => at.at("port").name(name, names::port_name),
        None => {}
    }
    match (&port.port, port.end_port) {
        (Some(IntOrString::Int(first)), Some(last)) => at.at("endPort").within(last, i64::from(*first).max(1)..=65535),
        (_, Some(last)) => at.at("endPort").invalid(last, "needs a port that is a number"),
        (_, None) => {}
    }
}

fn validate_peer(peer: &NetworkPolicyPeer, at: &Problems) {
    for (field, selector) in [("podSelector", &peer.pod_selector), ("namespaceSelector", &peer.namespace_selector)] {
        selector.iter().for_each(|selector| validate_selector(selector, &at.at(field)));
    }
    peer.ip_block.iter().for_each(|block| validate_block(block, &at.at("ipBlock")));
    match (peer.ip_block.is_some(), peer.pod_selector.is_some() || peer.namespace_selector.is_some()) {
        (false, false) => at.required("a peer needs a selector or an ipBlock"),
        (true, true) => at.forbidden("an ipBlock cannot be combined with selectors"),
        _ => {}
    }
}

fn validate_block(block: &IPBlock, at: &Problems) {
    let at_range = at.at("cidr");
    let Some(range) = at_range.present(&block.cidr).then(|| at_range.cidr(&block.cidr)).flatten() else { return };
    at_range.warn_of_odd_cidr(&block.cidr);
    for (text, at) in at.at("except").each(&block.except) {
        at.warn_of_odd_cidr(text);
        if at.cidr(text).is_some_and(|hole| !range.contains(&hole) || hole.prefix_len() == range.prefix_len()) {
            at.invalid(text, format_args!("must be a smaller range within {range}"));
        }
    }
}
