//! The status, which a load balancer's controller writes.

use setpoint_api::core::v1::{LoadBalancerIngress, Service};
use setpoint_api::ip::parse_ip;
use setpoint_api::names;

use super::LOAD_BALANCER;
use crate::facets::StatusRules;
use crate::{Context, Problems};

impl StatusRules for Service {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (points, at) = (&self.status.load_balancer.ingress, problems.at("status.loadBalancer.ingress"));
        if self.spec.type_ == LOAD_BALANCER {
            at.each(points).for_each(|(point, at)| validate_ingress(point, &at));
        } else if !points.is_empty() {
            at.forbidden("only a Service of type LoadBalancer can have it");
        }
    }
}

fn validate_ingress(point: &LoadBalancerIngress, at: &Problems) {
    if !point.ip.is_empty() {
        at.at("ip").ip(&point.ip);
        at.at("ip").warn_of_odd_ip(&point.ip);
    }
    match (&point.ip_mode, point.ip.is_empty()) {
        (None, true) => {}
        (None, false) => at.at("ipMode").required("an ip needs a mode"),
        (Some(_), true) => at.at("ipMode").forbidden("only an ip has a mode"),
        (Some(mode), false) => at.at("ipMode").one_of(mode, &["Proxy", "VIP"]),
    }
    if parse_ip(&point.hostname).is_some() {
        at.at("hostname").invalid(&point.hostname, "must be a name; an address belongs in ip");
    } else if !point.hostname.is_empty() {
        at.at("hostname").name(&point.hostname, names::dns_subdomain);
    }
}
