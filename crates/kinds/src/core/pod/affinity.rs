//! Where a pod wants to run: on which nodes, near which pods, and how evenly spread.

use std::collections::BTreeMap;

use setpoint_api::core::v1::{
    NodeAffinity, NodeSelector, NodeSelectorTerm, PodAffinityTerm, PodSpec, TopologySpreadConstraint,
};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::names;

use super::checks::Seen;
use crate::{Problems, metadata};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// The path from a spec to the terms of which a node must satisfy one.
pub(super) const REQUIRED_NODE_TERMS: &str =
    "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";

pub(super) fn of_nodes(spec: &PodSpec) -> Option<&NodeAffinity> {
    spec.affinity.as_ref()?.node_affinity.as_deref()
}

/// The terms of which a node must satisfy one, if there is such a demand.
pub(super) fn required_node_terms(spec: &PodSpec) -> Option<&[NodeSelectorTerm]> {
    Some(of_nodes(spec)?.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms())
}

/// Visits each term of the node affinity with its place, and its weight if it is a preference.
pub(super) fn visit_node_terms(
    spec: &PodSpec,
    at: &Problems,
    mut each: impl FnMut(&NodeSelectorTerm, Option<(i32, &Problems)>, &Problems),
) {
    let Some(affinity) = of_nodes(spec) else { return };
    let required = required_node_terms(spec).unwrap_or_default();
    at.at(REQUIRED_NODE_TERMS).each(required).for_each(|(term, at)| each(term, None, &at));
    let preferred = &affinity.preferred_during_scheduling_ignored_during_execution;
    for (term, at) in at.at("affinity.nodeAffinity").at(PREFERRED).each(preferred) {
        each(&term.preference, Some((term.weight, &at.at("weight"))), &at.at("preference"));
    }
}

/// The same for the terms of the affinity to other pods, and of the anti-affinity.
pub(super) fn visit_pod_terms(
    spec: &PodSpec,
    at: &Problems,
    mut each: impl FnMut(&PodAffinityTerm, Option<(i32, &Problems)>, &Problems),
) {
    let Some(affinity) = &spec.affinity else { return };
    let near = affinity.pod_affinity.iter().map(|it| {
        let required = &it.required_during_scheduling_ignored_during_execution;
        ("affinity.podAffinity", required, &it.preferred_during_scheduling_ignored_during_execution)
    });
    let apart = affinity.pod_anti_affinity.iter().map(|it| {
        let required = &it.required_during_scheduling_ignored_during_execution;
        ("affinity.podAntiAffinity", required, &it.preferred_during_scheduling_ignored_during_execution)
    });
    for (field, required, preferred) in near.chain(apart) {
        at.at(field).at(REQUIRED).each(required).for_each(|(term, at)| each(term, None, &at));
        for (term, at) in at.at(field).at(PREFERRED).each(preferred) {
            each(&term.pod_affinity_term, Some((term.weight, &at.at("weight"))), &at.at("podAffinityTerm"));
        }
    }
}

pub(super) fn validate(spec: &PodSpec, at: &Problems) {
    let validate_weight = |weight: Option<(i32, &Problems)>| {
        weight.into_iter().for_each(|(weight, at)| at.within(weight, 1..=100));
    };
    if required_node_terms(spec).is_some_and(<[_]>::is_empty) {
        at.at(REQUIRED_NODE_TERMS).required("with no term, no node would do");
    }
    visit_node_terms(spec, at, |term, weight, at| {
        validate_weight(weight);
        validate_node_term(term, weight.is_none(), at);
    });
    visit_pod_terms(spec, at, |term, weight, at| {
        validate_weight(weight);
        validate_pod_term(term, at);
    });
    validate_spread(&spec.topology_spread_constraints, &at.at("topologySpreadConstraints"));
}

/// Checks a selector of nodes that stands outside a pod.
pub(crate) fn validate_node_selector(selector: &NodeSelector, at: &Problems) {
    let (terms, at) = (selector.node_selector_terms(), at.at("nodeSelectorTerms"));
    if terms.is_empty() {
        at.required("with no term, no node would do");
    }
    at.each(terms).for_each(|(term, at)| validate_node_term(term, true, &at));
}

fn validate_node_term(term: &NodeSelectorTerm, is_required: bool, at: &Problems) {
    for (expression, at) in at.at("matchExpressions").each(&term.match_expressions) {
        let (operator, values) = (expression.operator.as_str(), at.at("values"));
        match (operator, expression.values.len()) {
            ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
            ("In" | "NotIn", _) => values.required(format_args!("{operator} needs values")),
            ("Exists" | "DoesNotExist", _) => values.forbidden(format_args!("{operator} takes no values")),
            ("Gt" | "Lt", _) => values.required(format_args!("{operator} takes exactly one value")),
            _ => at.at("operator").invalid(operator, "must be In, NotIn, Exists, DoesNotExist, Gt or Lt"),
        }
        at.at("key").name(&expression.key, names::qualified_name);
        // In a preference, a value that no label can have is only warned of.
        if is_required {
            values.each(&expression.values).for_each(|(value, at)| at.name(value, names::label_value));
        }
    }
    for (field, at) in at.at("matchFields").each(&term.match_fields) {
        if !matches!(field.operator.as_str(), "In" | "NotIn") {
            at.at("operator").invalid(&field.operator, "must be In or NotIn");
        } else if field.values.len() != 1 {
            at.at("values").required("a field is compared with exactly one value");
        }
        if field.key == "metadata.name" {
            at.at("values").each(&field.values).for_each(|(value, at)| at.name(value, names::dns_subdomain));
        } else {
            at.at("key").invalid(&field.key, "must be metadata.name");
        }
    }
}

fn validate_pod_term(term: &PodAffinityTerm, at: &Problems) {
    for (field, selector) in [("labelSelector", &term.label_selector), ("namespaceSelector", &term.namespace_selector)]
    {
        selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at(field)));
    }
    term.namespaces.iter().for_each(|namespace| at.at("namespace").name(namespace, names::dns_label));
    at.at("topologyKey").present(&term.topology_key);
    at.at("topologyKey").name(&term.topology_key, names::qualified_name);

    let selector = term.label_selector.as_deref();
    validate_label_keys(&term.match_label_keys, selector, &at.at("matchLabelKeys"));
    validate_label_keys(&term.mismatch_label_keys, selector, &at.at("mismatchLabelKeys"));
    validate_selected_once(&term.match_label_keys, selector, at);
    let mismatched = Seen::from_iter(&term.mismatch_label_keys);
    for (key, at) in at.at("matchLabelKeys").each(&term.match_label_keys).filter(|(key, _)| mismatched.contains(key)) {
        at.invalid(key, "is also in mismatchLabelKeys");
    }
}

fn validate_label_keys(keys: &[String], selector: Option<&LabelSelector>, at: &Problems) {
    if !keys.is_empty() && selector.is_none() {
        at.forbidden("needs a labelSelector to add to");
    } else {
        at.each(keys).for_each(|(key, at)| at.name(key, names::qualified_name));
    }
}

/// A new pod has each key added to its selector, so only a second mention there is the user's.
fn validate_selected_once(keys: &[String], selector: Option<&LabelSelector>, at: &Problems) {
    let Some(selector) = selector.filter(|_| !keys.is_empty()) else { return };
    let positions: BTreeMap<&String, usize> = keys.iter().zip(0..).collect();
    let mut selected = Seen::from_iter(selector.match_labels.keys());
    for key in selector.match_expressions.iter().map(|expression| &expression.key) {
        if let (true, Some(position)) = (selected.repeats(key), positions.get(key)) {
            at.index(*position).invalid(key, "is in both matchLabelKeys and labelSelector");
        }
    }
}

fn validate_spread(constraints: &[TopologySpreadConstraint], list: &Problems) {
    let mut later = Seen::new();
    for (index, spread) in constraints.iter().enumerate().rev() {
        let (at, action) = (list.index(index), spread.when_unsatisfiable.as_str());
        at.at("maxSkew").within(spread.max_skew, 1..=i32::MAX.into());
        at.at("topologyKey").present(&spread.topology_key);
        at.at("whenUnsatisfiable").one_of(action, &["DoNotSchedule", "ScheduleAnyway"]);
        if later.repeats((&spread.topology_key, action)) {
            at.at("{topologyKey, whenUnsatisfiable}").duplicate((&spread.topology_key, action));
        }
        if let Some(domains) = spread.min_domains.filter(|domains| *domains < 1 || action != "DoNotSchedule") {
            at.at("minDomains").invalid(domains, "must be positive, and applies only with DoNotSchedule");
        }
        at.at("nodeAffinityPolicy").optional_choice(spread.node_affinity_policy.as_deref(), &["Honor", "Ignore"]);
        at.at("nodeTaintsPolicy").optional_choice(spread.node_taints_policy.as_deref(), &["Honor", "Ignore"]);
        let selector = spread.label_selector.as_deref();
        selector.into_iter().for_each(|selector| metadata::validate_selector(selector, &at.at("labelSelector")));
        validate_label_keys(&spread.match_label_keys, selector, &at.at("matchLabelKeys"));
        validate_selected_once(&spread.match_label_keys, selector, &at);
    }
}
