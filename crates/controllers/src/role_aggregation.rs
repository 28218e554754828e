//! Gives each ClusterRole with an `aggregationRule` the rules of the ClusterRoles that it selects.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::rbac::v1::{AggregationRule, ClusterRole, PolicyRule};
use setpoint_api::{Selector, json};
use setpoint_reconcile::{Decision, Key, Write};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let roles = context.caches.of::<ClusterRole>();
    let driver = context.driver("clusterrole-aggregation-controller");
    let (queue, aggregates) = (driver.queue().clone(), Mutex::new(BTreeSet::new()));
    roles.on_change(move |before, after| {
        let mut aggregates = aggregates.lock();
        if let Some(old) = before {
            aggregates.remove(&Key::of(old.as_ref()));
        }
        aggregates.extend(after.filter(|role| role.aggregation_rule.is_some()).map(|role| Key::of(role.as_ref())));
        aggregates.iter().for_each(|key| queue.add(key.clone()));
    });
    roles.synced().await;
    driver
        .run(move |key, _| {
            roles.get(key).map(|role| decide(&role, |selector| roles.select("", selector))).unwrap_or_default()
        })
        .await;
}

/// A selected role that aggregates too stands for what it selects, not for the rules that it has at the moment. So a
/// chain settles in one step, and a rule that is taken back cannot live on in a cycle.
fn decide(role: &ClusterRole, select: impl Fn(&Selector) -> Vec<Arc<ClusterRole>>) -> Decision {
    let Some(aggregation) = &role.aggregation_rule else { return Decision::default() };
    let mut unvisited = members_last_first(aggregation, &select);
    let (mut visited, mut granted) = (HashSet::from([role.metadata.name.clone()]), HashSet::new());
    let mut rules = Vec::<PolicyRule>::new();
    while let Some(member) = unvisited.pop() {
        if !visited.insert(member.metadata.name.clone()) {
            continue;
        }
        match &member.aggregation_rule {
            Some(inner) => unvisited.extend(members_last_first(inner, &select)),
            None => rules.extend(member.rules().iter().filter(|rule| granted.insert(json::to_vec(*rule))).cloned()),
        }
    }
    Decision::new((rules != role.rules()).then(|| Write::update(ClusterRole { rules: Some(rules), ..role.clone() })))
}

/// Members count selector by selector, and by name within each. A selector that is not valid selects nothing.
fn members_last_first(
    aggregation: &AggregationRule,
    select: impl Fn(&Selector) -> Vec<Arc<ClusterRole>>,
) -> Vec<Arc<ClusterRole>> {
    let selectors = aggregation.cluster_role_selectors.iter().filter_map(|selector| Selector::try_from(selector).ok());
    let by_name = |selector| {
        let mut members = select(&selector);
        members.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        members
    };
    selectors.flat_map(by_name).rev().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    /// A role that is labelled `to=label`, selects those labelled with each of `selects`, and grants `verbs`.
    fn role(name: &str, label: &str, selects: &[&str], verbs: &[&str]) -> Arc<ClusterRole> {
        let selectors: Vec<_> = selects.iter().map(|label| json!({"matchLabels": {"to": label}})).collect();
        Arc::new(object(json!({
            "metadata": {"name": name, "labels": {"to": label}},
            "aggregationRule": (!selects.is_empty()).then(|| json!({"clusterRoleSelectors": selectors})),
            "rules": Vec::from_iter(verbs.iter().map(|verb| json!({"verbs": [verb]}))),
        })))
    }

    /// The verbs that the first role is given, if it is written.
    fn granted(roles: &[Arc<ClusterRole>]) -> Option<String> {
        let select = |by: &Selector| roles.iter().filter(|role| by.matches(&role.metadata.labels)).cloned().collect();
        let decision = decide(&roles[0], select);
        let rules = decision.writes().next()?.object::<ClusterRole>()?.rules();
        Some(Vec::from_iter(rules.iter().map(|rule| rule.verbs().concat())).join(" "))
    }

    #[test]
    fn rules_come_by_selector_and_then_by_name_without_repeats() {
        let roles = [
            role("all", "", &["first", "second"], &["stale"]),
            role("a", "second", &[], &["delete", "get"]),
            role("c", "first", &[], &["list"]),
            role("b", "first", &[], &["get"]),
            role("unselected", "third", &[], &["patch"]),
        ];
        assert_eq!(granted(&roles).unwrap(), "get list delete");
    }

    #[test]
    fn a_role_that_is_current_or_does_not_aggregate_is_not_written() {
        assert_eq!(granted(&[role("all", "", &["x"], &["get"]), role("a", "x", &[], &["get"])]), None);
        assert_eq!(granted(&[role("all", "", &["x"], &[])]), None);
        assert_eq!(granted(&[role("plain", "", &[], &["get"])]), None);
    }

    #[test]
    fn a_chain_settles_in_one_step() {
        let (admin, edit) = (role("admin", "", &["admin"], &[]), role("edit", "admin", &["edit"], &[]));
        assert_eq!(granted(&[admin, edit, role("reader", "edit", &[], &["get"])]).unwrap(), "get");
    }

    #[test]
    fn a_cycle_does_not_keep_a_rule_that_was_taken_back() {
        assert_eq!(granted(&[role("a", "x", &["x"], &["get"]), role("b", "x", &["x"], &["get"])]).unwrap(), "");
    }
}
