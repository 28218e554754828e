//! Ingress, with its `status`.

use std::collections::BTreeSet;

use serde_json::Value;
use setpoint_api::ip::parse_ip;
use setpoint_api::networking::v1::{HTTPIngressPath, Ingress, IngressBackend, IngressRule, IngressSpec, IngressStatus};
use setpoint_api::{Time, names};

use crate::columns::{Column, age, first_few};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
/// What proxies would read in different ways.
const AMBIGUOUS_IN_PATHS: [&str; 5] = ["//", "/./", "/../", "%2f", "%2F"];

impl Rules for Ingress {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Class", "Its IngressClass."),
        Column::text("Hosts", "The first few hosts that it routes."),
        Column::text("Address", "Where its load balancer listens."),
        Column::text("Ports", "The ports that it answers on."),
        Column::AGE,
    ];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        (self.status, self.metadata.generation) = (IngressStatus::default(), 1);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_spec(&self.spec, &problems.at("spec"));
        match (old, self.metadata.annotations.get(CLASS_ANNOTATION), &self.spec.ingress_class_name) {
            (None, Some(_), None) => {
                problems
                    .warn(format_args!("the annotation {CLASS_ANNOTATION} is deprecated; use spec.ingressClassName"));
            }
            (None, Some(annotated), Some(class)) if annotated != class => {
                problems.at("annotations").at(CLASS_ANNOTATION).invalid(annotated, "must match spec.ingressClassName");
            }
            _ => {}
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let points = self.status.load_balancer.ingress.iter();
        let addresses = points.map(|point| if point.ip.is_empty() { point.hostname.as_str() } else { &point.ip });
        vec![
            self.metadata.name.as_str().into(),
            self.spec.ingress_class_name.as_deref().unwrap_or("<none>").into(),
            hosts(&self.spec.rules).into(),
            Vec::from_iter(BTreeSet::from_iter(addresses.filter(|address| !address.is_empty()))).join(",").into(),
            if self.spec.tls.is_empty() { "80" } else { "80, 443" }.into(),
            age(&self.metadata, now),
        ]
    }
}

fn hosts(rules: &[IngressRule]) -> String {
    let named = rules.iter().enumerate().filter(|(_, rule)| !rule.host.is_empty());
    // Once a rule follows the third host, Kubernetes counts rules, with a host or not.
    let is_cut = named.clone().nth(2).is_some_and(|(index, _)| index + 1 < rules.len());
    let shown = first_few(named.map(|(_, rule)| rule.host.clone()), if is_cut { rules.len() } else { 0 });
    if shown.is_empty() { "*".into() } else { shown }
}

impl StatusRules for Ingress {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        for (point, at) in problems.at("status.loadBalancer.ingress").each(&self.status.load_balancer.ingress) {
            if !point.ip.is_empty() {
                at.at("ip").ip(&point.ip);
                at.at("ip").warn_of_odd_ip(&point.ip);
            }
            at.at("hostname").optional_name(&point.hostname, names::dns_subdomain);
            refuse_address(&point.hostname, &at.at("hostname"));
        }
    }
}

fn validate_spec(spec: &IngressSpec, at: &Problems) {
    match &spec.default_backend {
        Some(backend) => validate_backend(backend, &at.at("defaultBackend")),
        None if spec.rules.is_empty() => at.invalid(&spec.rules, "needs rules or a defaultBackend"),
        None => {}
    }
    for (rule, at) in at.at("rules").each(&spec.rules) {
        if !rule.host.is_empty() {
            refuse_address(&rule.host, &at.at("host"));
            validate_host(&rule.host, &at.at("host"));
        }
        let (Some(http), list) = (&rule.ingress_rule_value.http, at.at("http.paths")) else { continue };
        if http.paths().is_empty() {
            list.required("");
        }
        list.each(http.paths()).for_each(|(path, at)| validate_path(path, &at));
    }
    for (tls, at) in at.at("tls").each(&spec.tls) {
        at.at("hosts").each(&tls.hosts).for_each(|(host, at)| validate_host(host, &at));
        at.at("secretName").optional_name(&tls.secret_name, names::dns_subdomain);
    }
    spec.ingress_class_name.iter().for_each(|class| at.at("ingressClassName").name(class, names::dns_subdomain));
}

fn refuse_address(host: &str, at: &Problems) {
    if parse_ip(host).is_some() {
        at.invalid(host, "must be a host name, not an IP address");
    }
}

fn validate_host(host: &str, at: &Problems) {
    // The star stands for one label, and counts towards the length.
    let example = host.strip_prefix("*.").map(|domain| format!("a.{domain}"));
    if let Err(why) = names::dns_subdomain(example.as_deref().unwrap_or(host)) {
        at.invalid(host, format_args!("apart from a leading '*.', it {why}"));
    }
}

fn validate_path(entry: &HTTPIngressPath, at: &Problems) {
    let Some(path_type) = entry.path_type.as_deref() else { return at.at("pathType").required("") };
    let (path, at_path) = (entry.path.as_str(), at.at("path"));
    match path_type {
        "ImplementationSpecific" if path.is_empty() => {}
        "Exact" | "Prefix" | "ImplementationSpecific" if !path.starts_with('/') => {
            at_path.invalid(path, "must start with '/'");
        }
        "Exact" | "Prefix" => {
            if let Some(part) = AMBIGUOUS_IN_PATHS.iter().find(|part| path.contains(**part)) {
                at_path.invalid(path, format_args!("must not contain '{part}'"));
            } else if path.ends_with("/.") || path.ends_with("/..") {
                at_path.invalid(path, "must not end in '/.' or '/..'");
            }
        }
        _ => at.at("pathType").one_of(path_type, &["Exact", "ImplementationSpecific", "Prefix"]),
    }
    validate_backend(&entry.backend, &at.at("backend"));
}

fn validate_backend(backend: &IngressBackend, at: &Problems) {
    match (&backend.service, &backend.resource) {
        (Some(service), None) => {
            at.at("service.name").required_name(&service.name, names::dns_1035_label);
            match (service.port.name.as_str(), service.port.number) {
                ("", 0) => at.required("the service's port needs a name or a number"),
                ("", number) => at.at("service.port.number").port_number(number),
                (name, 0) => at.at("service.port.name").name(name, names::port_name),
                both => at.invalid(both, "the service's port cannot have both a name and a number"),
            }
        }
        (None, Some(to)) => super::validate_reference(to.api_group.as_deref(), &to.kind, &to.name, &at.at("resource")),
        _ => at.invalid(backend, "must have either a service or a resource"),
    }
}
