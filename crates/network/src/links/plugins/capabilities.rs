//! What a pod asks of those plugins that declare a capability for it, after CNI's conventions.

use std::io;

use serde_json::{Map, Value, json};
use setpoint_api::Quantity;
use setpoint_runtime::{HostPort, SandboxSpec};

/// In bits a second, as in Kubernetes.
const RATES: std::ops::RangeInclusive<i64> = 1_000..=1_000_000_000_000_000;

/// Gives each of `plugins` its `runtimeConfig`. Host ports are theirs only `with_ports`.
pub(super) fn fill(plugins: &mut [Map<String, Value>], spec: &SandboxSpec, with_ports: bool) -> io::Result<()> {
    for plugin in plugins {
        let can = |name: &str| plugin.get("capabilities").is_some_and(|declared| declared[name] == true);
        let mut asked = Map::new();
        if can("portMappings") && with_ports && !spec.host_ports.is_empty() {
            asked.insert("portMappings".into(), spec.host_ports.iter().map(port_mapping).collect());
        }
        if can("bandwidth") {
            let limits = bandwidth(spec)?;
            asked.extend((!limits.is_empty()).then(|| ("bandwidth".into(), limits.into())));
        }
        plugin.extend((!asked.is_empty()).then(|| ("runtimeConfig".into(), asked.into())));
    }
    Ok(())
}

fn port_mapping(port: &HostPort) -> Value {
    json!({
        "hostPort": port.host_port,
        "containerPort": port.container_port,
        "protocol": crate::rules::keyword(port.protocol),
        "hostIP": port.host_address.map(|address| address.to_string()).unwrap_or_default(),
    })
}

fn bandwidth(spec: &SandboxSpec) -> io::Result<Map<String, Value>> {
    let mut limits = Map::new();
    for direction in ["ingress", "egress"] {
        let annotation = format!("kubernetes.io/{direction}-bandwidth");
        let Some(text) = spec.annotations.get(&annotation) else { continue };
        let rate = text.parse::<Quantity>().ok().map(|rate| rate.units()).filter(|rate| RATES.contains(rate));
        let rate = rate.ok_or_else(|| io::Error::other(format!("{annotation} must be a quantity from 1k to 1P")))?;
        // A pod cannot name a burst, and a plugin needs one. This is the one that containerd gives.
        limits.extend([(format!("{direction}Rate"), rate.into()), (format!("{direction}Burst"), u32::MAX.into())]);
    }
    Ok(limits)
}
