//! Service. A write of one goes through these steps, and the first that refuses ends it:
//!
//! 1. [`inherit`]: an update keeps the addresses and ports that it does not mention.
//! 2. [`families`]: the IP families are settled against the cluster's.
//! 3. [`allocate`]: missing addresses and ports are picked, and requested ones checked.
//! 4. [`inherit`] again: an update sheds what only its former type needed.
//! 5. [`validate`].

mod allocate;
mod families;
mod inherit;
mod pool;
mod status;
mod table;
#[cfg(test)]
mod tests;
mod validate;

use serde_json::Value;
use setpoint_api::core::v1::{Service, ServiceSpec, ServiceStatus};
use setpoint_api::ip::parse_ip;
use setpoint_api::names::{self, NameRule};
use setpoint_api::{IntOrString, Time};

use crate::rules::{Rules, SelectableField};
use crate::{Claim, Column, Context, Habits, Problems, Refusal};

const CLUSTER_IP: &str = "ClusterIP";
const EXTERNAL_NAME: &str = "ExternalName";
const LOAD_BALANCER: &str = "LoadBalancer";
const NODE_PORT: &str = "NodePort";
/// The `clusterIP` of a Service that wants none.
const HEADLESS: &str = "None";
const TRAFFIC_POLICIES: [&str; 2] = ["Cluster", "Local"];
const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 60 * 60;

impl Rules for Service {
    const RECHECKS_NAME: bool = false;
    const NAME: NameRule = names::dns_1035_label;
    const HABITS: Habits = Habits { create_on_update: true, delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = table::COLUMNS;
    const FIELDS: &'static [SelectableField<Self>] = &[
        ("spec.clusterIP", |service| (&service.spec.cluster_ip).into()),
        ("spec.type", |service| (&service.spec.type_).into()),
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        fill(&mut spec.type_, CLUSTER_IP);
        fill(&mut spec.session_affinity, "None");
        if spec.session_affinity == "ClientIP" {
            let config = spec.session_affinity_config.get_or_insert_default().client_ip.get_or_insert_default();
            config.timeout_seconds.get_or_insert(DEFAULT_AFFINITY_SECONDS);
        } else if spec.session_affinity == "None" {
            spec.session_affinity_config = None;
        }
        for port in &mut spec.ports {
            fill(&mut port.protocol, "TCP");
            if matches!(&port.target_port, IntOrString::Int(0)) || port.target_port == "".into() {
                port.target_port = port.port.into();
            }
        }
        if spec.is_reachable_from_outside() {
            fill(&mut spec.external_traffic_policy, "Cluster");
        }
        if spec.type_ == CLUSTER_IP || spec.can_have_node_ports() {
            spec.internal_traffic_policy.get_or_insert_with(|| "Cluster".into());
        }
        if spec.type_ == LOAD_BALANCER {
            spec.allocate_load_balancer_node_ports.get_or_insert(true);
            for ingress in self.status.load_balancer.ingress.iter_mut().filter(|ingress| !ingress.ip.is_empty()) {
                ingress.ip_mode.get_or_insert_with(|| "VIP".into());
            }
        }
    }

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        self.status = ServiceStatus::default();
        if self.spec.cluster_ips.is_empty() && !self.spec.cluster_ip.is_empty() {
            self.spec.cluster_ips = vec![self.spec.cluster_ip.clone()];
        }
        settle(self, None, context)
    }

    fn prepare_update(&mut self, old: &Self, context: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        if self.spec.type_ != LOAD_BALANCER {
            self.status.load_balancer.ingress.clear();
        }
        inherit::keep_allocations(&mut self.spec, &old.spec);
        settle(self, Some(old), context)?;
        inherit::shed_leftovers(&mut self.spec, &old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate::service(self, old, problems);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        table::cells(self, now)
    }

    fn claims(&self) -> Vec<Claim> {
        let spec = &self.spec;
        let addresses = spec.cluster_ips.iter().filter_map(|text| parse_ip(text)).map(Claim::Address);
        let ports = spec.node_ports().filter(|_| spec.can_have_node_ports()).chain([spec.health_check_node_port]);
        let ports = ports.filter_map(|port| u16::try_from(port).ok()).filter(|port| *port != 0).map(Claim::NodePort);
        let mut claims = Vec::from_iter(addresses.chain(ports));
        claims.sort_unstable();
        claims.dedup();
        claims
    }
}

fn settle(service: &mut Service, old: Option<&Service>, context: &Context) -> Result<(), Refusal> {
    let spec = &mut service.spec;
    if spec.type_ == EXTERNAL_NAME {
        // It has no traffic to steer. A policy that does not exist stays, to be refused.
        spec.internal_traffic_policy.take_if(|policy| TRAFFIC_POLICIES.contains(&policy.as_str()));
        return Ok(());
    }
    families::settle(spec, old.map(|old| &old.spec), context.settings)?;
    allocate::allocate(service, old.map(|old| &old.spec), context)
}

fn fill(field: &mut String, default: &str) {
    if field.is_empty() {
        default.clone_into(field);
    }
}

/// What follows from a spec's type and policies.
trait Shape {
    fn is_headless(&self) -> bool;
    fn is_reachable_from_outside(&self) -> bool;
    fn can_have_node_ports(&self) -> bool;
    /// Whether a port that asks for no node port gets one.
    fn gets_node_ports(&self) -> bool;
    /// Whether a load balancer must be told which nodes have endpoints.
    fn needs_health_check(&self) -> bool;
    /// Those that are set.
    fn node_ports(&self) -> impl Iterator<Item = i32>;
}

impl Shape for ServiceSpec {
    fn is_headless(&self) -> bool {
        self.cluster_ips == [HEADLESS]
    }

    fn is_reachable_from_outside(&self) -> bool {
        self.can_have_node_ports() || self.type_ == CLUSTER_IP && !self.external_ips.is_empty()
    }

    fn can_have_node_ports(&self) -> bool {
        self.type_ == NODE_PORT || self.type_ == LOAD_BALANCER
    }

    fn gets_node_ports(&self) -> bool {
        self.type_ == NODE_PORT || self.type_ == LOAD_BALANCER && self.allocate_load_balancer_node_ports != Some(false)
    }

    fn needs_health_check(&self) -> bool {
        self.type_ == LOAD_BALANCER && self.external_traffic_policy == "Local"
    }

    fn node_ports(&self) -> impl Iterator<Item = i32> {
        self.ports.iter().map(|port| port.node_port).filter(|port| *port != 0)
    }
}
