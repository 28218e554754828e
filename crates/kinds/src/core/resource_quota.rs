//! ResourceQuota, with its `status`.

use std::collections::BTreeSet;

use serde_json::Value;
use setpoint_api::core::v1::{ResourceQuota, ResourceQuotaStatus, ScopeSelector};
use setpoint_api::{Map, Quantity, Time};

use super::pod;
use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::formats::is_standard_resource;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const OF_PODS: &[&str] = &["pods", "cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];
/// Each scope, with the resources without a domain that it can limit.
const SCOPES: [(&str, &[&str]); 7] = [
    ("BestEffort", &["pods"]),
    ("NotBestEffort", OF_PODS),
    ("Terminating", OF_PODS),
    ("NotTerminating", OF_PODS),
    ("CrossNamespacePodAffinity", OF_PODS),
    ("PriorityClass", OF_PODS),
    ("VolumeAttributesClass", &["persistentvolumeclaims", "requests.storage"]),
];
const OPPOSITE_SCOPES: [[&str; 2]; 2] = [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]];

impl Rules for ResourceQuota {
    const RECHECKS_NAME: bool = false;
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Request", "What is used and allowed of each count and request."),
        Column::text("Limit", "What is used and allowed of each limit."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        [&mut self.spec.hard, &mut self.status.hard, &mut self.status.used].into_iter().for_each(pod::round);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = ResourceQuotaStatus::default();
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        validate_amounts(&spec.hard, &at.at("hard"));
        let (scopes, at_scopes) = (BTreeSet::from_iter(spec.scopes.iter().map(String::as_str)), at.at("scopes"));
        validate_scopes(&scopes, &spec.hard, &at_scopes, &at_scopes);
        if let Some(selector) = &spec.scope_selector {
            validate_selector(selector, &spec.hard, &at.at("scopeSelector.matchExpressions"));
        }
        if let Some(old) = old {
            at_scopes.immutable(&scopes, &old.spec.scopes.iter().map(String::as_str).collect());
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let usage = |of_limits: bool| {
            let hard = self.status.hard.iter().filter(|(name, _)| name.starts_with("limits.") == of_limits);
            let used = |name| self.status.used.get(name).copied().unwrap_or_default();
            Vec::from_iter(hard.map(|(name, hard)| format!("{name}: {}/{hard}", used(name)))).join(", ").into()
        };
        vec![self.metadata.name.as_str().into(), usage(false), usage(true), age(&self.metadata, now)]
    }
}

impl StatusRules for ResourceQuota {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        validate_amounts(&self.status.hard, &problems.at("status.hard"));
        validate_amounts(&self.status.used, &problems.at("status.used"));
    }
}

fn validate_amounts(amounts: &Map<Quantity>, at: &Problems) {
    for (name, amount) in amounts {
        let at = at.key(name);
        at.resource_name(name);
        if name == "storage" {
            at.invalid(name, "a quota calls it requests.storage");
        }
        at.resource_amount(name, amount);
    }
}

fn validate_scopes(scopes: &BTreeSet<&str>, hard: &Map<Quantity>, at_name: &Problems, at: &Problems) {
    let standard = Vec::from_iter(hard.keys().filter(|name| is_standard_resource(name) && *name != "storage"));
    for scope in scopes {
        let Some((_, resources)) = SCOPES.iter().find(|(known, _)| known == scope) else {
            at_name.invalid(scope, format_args!("must be one of {}", SCOPES.map(|(name, _)| name).join(", ")));
            continue;
        };
        if let Some(name) = standard.iter().find(|name| !resources.contains(&name.as_str())) {
            at.invalid(scope, format_args!("this scope cannot limit {name}"));
        }
    }
    for pair in OPPOSITE_SCOPES.iter().filter(|pair| pair.iter().all(|scope| scopes.contains(scope))) {
        at.invalid(pair, "no pod is in both scopes");
    }
}

fn validate_selector(selector: &ScopeSelector, hard: &Map<Quantity>, at: &Problems) {
    let expressions = &selector.match_expressions;
    validate_scopes(&expressions.iter().map(|it| it.scope_name.as_str()).collect(), hard, &at.at("scopeName"), at);
    for expression in expressions {
        let (scope, operator) = (expression.scope_name.as_str(), expression.operator.as_str());
        let has_no_values = OPPOSITE_SCOPES.as_flattened().contains(&scope) || scope == "CrossNamespacePodAffinity";
        if has_no_values && operator != "Exists" {
            at.at("operator").invalid(operator, format_args!("must be Exists for the scope {scope}"));
        }
        match (operator, expression.values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => at.at("values").required(format_args!("{operator} needs values")),
            ("Exists" | "DoesNotExist", false) => {
                at.at("values").invalid(&expression.values, format_args!("{operator} takes no values"));
            }
            _ => at.at("operator").invalid(operator, "must be In, NotIn, Exists or DoesNotExist"),
        }
    }
}
