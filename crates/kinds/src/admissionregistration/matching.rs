//! Which requests a webhook, a policy or a binding applies to.

use std::collections::HashSet;

use setpoint_api::admissionregistration::v1::{MatchCondition, MatchResources, RuleWithOperations};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::names;
use setpoint_cel::Type;
use setpoint_cel::environments::Admission;

use crate::{Problems, metadata};

const MAX_CONDITIONS: usize = 64;

type Selector = Option<Box<LabelSelector>>;

/// Everything matches, in whichever version it is sent.
pub(super) fn default_filters(policy: &mut Option<String>, selectors: [&mut Selector; 2]) {
    policy.get_or_insert_with(|| "Equivalent".into());
    selectors.into_iter().for_each(|selector| _ = selector.get_or_insert_default());
}

pub(super) fn default_rule(rule: &mut RuleWithOperations) {
    rule.rule.scope.get_or_insert_with(|| "*".into());
}

pub(super) fn default_resources(matched: &mut MatchResources) {
    default_filters(&mut matched.match_policy, [&mut matched.namespace_selector, &mut matched.object_selector]);
    let rules = matched.resource_rules.iter_mut().chain(&mut matched.exclude_resource_rules);
    rules.for_each(|rule| default_rule(&mut rule.rule_with_operations));
}

pub(super) fn validate_filters(policy: Option<&str>, namespaces: &Selector, objects: &Selector, at: &Problems) {
    at.at("matchPolicy").optional_choice(policy, &["Equivalent", "Exact"]);
    for (field, selector) in [("namespaceSelector", namespaces), ("objectSelector", objects)] {
        selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at(field)));
    }
}

pub(super) fn validate_resources(matched: &MatchResources, at: &Problems) {
    validate_filters(matched.match_policy.as_deref(), &matched.namespace_selector, &matched.object_selector, at);
    let lists = [("resourceRules", &matched.resource_rules), ("excludeResourceRules", &matched.exclude_resource_rules)];
    for (field, rules) in lists {
        for (rule, at) in at.at(field).each(rules) {
            let list = at.at("resourceNames");
            list.each(&rule.resource_names).for_each(|(name, at)| at.name(name, names::path_segment));
            list.distinct(&rule.resource_names, "");
            validate_rule(&rule.rule_with_operations, &at);
        }
    }
}

pub(super) fn validate_rule(RuleWithOperations { operations, rule }: &RuleWithOperations, at: &Problems) {
    for (field, items) in
        [("operations", operations), ("apiGroups", &rule.api_groups), ("apiVersions", &rule.api_versions)]
    {
        if items.is_empty() {
            at.at(field).required("");
        }
        at.at(field).wildcard_alone(items);
    }
    for (operation, at) in at.at("operations").each(operations) {
        at.one_of(operation, &["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    }
    at.at("apiVersions").each(&rule.api_versions).for_each(|(version, at)| _ = at.present(version));
    validate_resource_names(&rule.resources, &at.at("resources"));
    at.at("scope").optional_choice(rule.scope.as_deref(), &["*", "Cluster", "Namespaced"]);
}

/// Refuses entries that a wildcard already covers, as far as Kubernetes does: that depends on their order.
fn validate_resource_names(resources: &[String], list: &Problems) {
    if resources.is_empty() {
        list.required("");
    }
    let mut earlier = HashSet::new();
    for (name, at) in list.each(resources) {
        at.present(name);
        let Some((resource, part)) = name.split_once('/') else { continue };
        if earlier.contains(&(resource, "*")) || earlier.contains(&("*", part)) {
            at.invalid(name, "an earlier wildcard covers it");
        }
        earlier.insert((resource, part));
    }
    let last_whole = resources.iter().rfind(|name| !name.is_empty() && !name.contains('/'));
    if resources.len() > 1 && earlier.contains(&("*", "*")) {
        list.invalid(resources, "'*/*' must be the only entry");
    } else if resources.iter().any(|name| name == "*") && last_whole.is_some_and(|name| name != "*") {
        list.invalid(resources, "beside '*' there can only be subresources");
    }
}

/// `params` says whether the expressions have that variable.
pub(super) fn validate_conditions(conditions: &[MatchCondition], params: bool, list: &Problems) {
    if conditions.is_empty() {
        return;
    }
    list.at_most(conditions.len(), MAX_CONDITIONS);
    let (environment, mut seen) = (Admission { params, authorizer: true }.environment(), HashSet::new());
    for (condition, at) in list.each(conditions) {
        super::compile(&condition.expression, &environment, &[Type::Bool], &at.at("expression"));
        at.at("name").required_name(&condition.name, names::qualified_name);
        if !condition.name.is_empty() && !seen.insert(&condition.name) {
            at.at("name").duplicate(&condition.name);
        }
    }
}
