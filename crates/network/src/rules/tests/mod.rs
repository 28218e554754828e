//! `plans` reads the rules as text. `packets` and `upkeep` run them in network namespaces.

pub(crate) mod api;
pub(crate) mod lab;
mod packets;
mod plans;
mod upkeep;

use std::path::Path;

use serde_json::{Value, json};

use crate::{Config, Parts};

const NODE: &str = "192.0.2.11";

pub(crate) fn config(folder: &Path) -> Config {
    Config {
        node: "here".into(),
        addresses: vec![NODE.parse().unwrap()],
        folder: folder.into(),
        parts: Parts { pods: true, routes: true, nat: true, host_ports: true, services: true, dns: true, policy: true },
        runtime_calls_cni: false,
        cni_config_folder: folder.into(),
        cni_program_folders: Vec::new(),
        cluster_domain: "cluster.local".into(),
        resolv_conf: folder.into(),
    }
}

/// `base` with `more` merged into it.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    match (base.as_object_mut(), more) {
        (Some(fields), Value::Object(more)) => {
            for (key, value) in more {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, with(old, value));
            }
            base
        }
        (_, more) => more,
    }
}

pub(crate) fn object(name: &str, rest: Value) -> Value {
    with(json!({"metadata": {"namespace": "default", "name": name, "uid": name}}), rest)
}

pub(crate) fn node(name: &str, number: u8) -> Value {
    json!({
        "metadata": {"name": name, "uid": name, "labels": {"topology.kubernetes.io/zone": "east"}},
        "spec": {"podCIDRs": [format!("10.244.{number}.0/24"), format!("fd00:{number}::/64")]},
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("192.0.2.1{number}")}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        },
    })
}

/// A Service at 10.96.0.`number` and fd96::`number`, on port 80 of TCP and UDP.
fn service(name: &str, number: u8, spec: Value) -> Value {
    let port = |name: &str| json!({"name": name, "protocol": name.to_uppercase(), "port": 80, "nodePort": 30000 + u16::from(number)});
    let ips = [format!("10.96.0.{number}"), format!("fd96::{number}")];
    object(name, json!({"spec": with(json!({"clusterIPs": ips, "ports": [port("tcp"), port("udp")]}), spec)}))
}

/// An endpoint, which is on this node if it is in this node's ranges.
fn endpoint(address: &str) -> Value {
    let is_here = address.starts_with("10.244.1.") || address.starts_with("fd00:1:");
    json!({"addresses": [address], "nodeName": if is_here { "here" } else { "there" }})
}

fn slice(service: &str, endpoints: &[Value]) -> Value {
    let port = |name: &str| json!({"name": name, "protocol": name.to_uppercase(), "port": 8080});
    let metadata = json!({"labels": {"kubernetes.io/service-name": service}});
    object(service, json!({"metadata": metadata, "endpoints": endpoints, "ports": [port("tcp"), port("udp")]}))
}
