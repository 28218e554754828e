//! What `kubectl get services` shows.

use std::collections::BTreeSet;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::Service;

use super::{EXTERNAL_NAME, LOAD_BALANCER};
use crate::columns::{Column, age, or_none};

pub(super) const COLUMNS: &[Column] = &[
    Column::NAME,
    Column::text("Type", "How it is exposed."),
    Column::text("Cluster-IP", "Its address inside the cluster."),
    Column::text("External-IP", "Its addresses or names outside the cluster."),
    Column::text("Port(s)", "Its ports, each with its node port and protocol."),
    Column::AGE,
    Column::text("Selector", "The labels of the pods that it sends traffic to.").wide(),
];

pub(super) fn cells(service: &Service, now: Time) -> Vec<Value> {
    let spec = &service.spec;
    let ports = spec.ports.iter().map(|port| match port.node_port {
        0 => format!("{}/{}", port.port, port.protocol),
        node_port => format!("{}:{node_port}/{}", port.port, port.protocol),
    });
    let selector = spec.selector.iter().map(|(key, value)| format!("{key}={value}"));
    vec![
        service.metadata.name.as_str().into(),
        spec.type_.as_str().into(),
        or_none(&spec.cluster_ip),
        or_none(&outside(service)),
        or_none(&Vec::from_iter(ports).join(",")),
        age(&service.metadata, now),
        or_none(&Vec::from_iter(selector).join(",")),
    ]
}

fn outside(service: &Service) -> String {
    let spec = &service.spec;
    let points = service.status.load_balancer.ingress.iter();
    let balancers = points.map(|point| if point.ip.is_empty() { &point.hostname } else { &point.ip });
    let balancers = BTreeSet::from_iter(balancers.filter(|text| !text.is_empty()));
    let all = Vec::from_iter(balancers.into_iter().chain(&spec.external_ips).map(String::as_str));
    match spec.type_.as_str() {
        EXTERNAL_NAME => spec.external_name.clone(),
        LOAD_BALANCER if all.is_empty() => "<pending>".into(),
        _ => all.join(","),
    }
}
