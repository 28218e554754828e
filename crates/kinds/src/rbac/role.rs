//! Role and ClusterRole.

use serde_json::Value;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::names::{self, NameRule};
use setpoint_api::rbac::v1::{AggregationRule, ClusterRole, PolicyRule, Role};
use setpoint_api::{Selector, Time};

use crate::rules::Rules;
use crate::{Column, Context, Habits, Problems, metadata};

const COLUMNS: &[Column] = &[Column::NAME, Column::new("Created At", "date", "When the object was created.")];

impl Rules for Role {
    const NAME: NameRule = names::path_segment;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        for (rule, at) in problems.at("rules").each(self.rules()) {
            validate_rule(rule, &at);
            if !rule.non_resource_urls.is_empty() {
                at.at("nonResourceURLs").invalid(&rule.non_resource_urls, "only a ClusterRole can grant URLs");
            }
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        cells(&self.metadata)
    }
}

impl Rules for ClusterRole {
    const NAME: NameRule = names::path_segment;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        problems.at("rules").each(self.rules()).for_each(|(rule, at)| validate_rule(rule, &at));
        if let Some(aggregation) = &self.aggregation_rule {
            validate_aggregation(aggregation, &problems.at("aggregationRule.clusterRoleSelectors"));
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        cells(&self.metadata)
    }
}

fn validate_rule(rule: &PolicyRule, at: &Problems) {
    if rule.verbs().is_empty() {
        at.at("verbs").required("a rule needs at least one verb");
    }
    if rule.non_resource_urls.is_empty() {
        if rule.api_groups.is_empty() {
            at.at("apiGroups").required("a rule on resources needs at least one group; the core group is \"\"");
        }
        if rule.resources.is_empty() {
            at.at("resources").required("a rule needs resources or nonResourceURLs");
        }
    } else if !(rule.api_groups.is_empty() && rule.resources.is_empty() && rule.resource_names.is_empty()) {
        at.at("nonResourceURLs").invalid(&rule.non_resource_urls, "one rule cannot grant both resources and URLs");
    }
}

fn validate_aggregation(aggregation: &AggregationRule, at: &Problems) {
    if aggregation.cluster_role_selectors.is_empty() {
        at.required("an aggregation rule needs at least one selector");
    }
    for (selector, at) in at.each(&aggregation.cluster_role_selectors) {
        metadata::validate_selector(selector, &at);
        if let Err(why) = Selector::try_from(selector) {
            at.invalid(selector, why);
        }
    }
}

fn cells(meta: &ObjectMeta) -> Vec<Value> {
    vec![meta.name.as_str().into(), meta.creation_timestamp.to_string().into()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::create;

    #[test]
    fn a_rule_grants_verbs_on_either_resources_or_urls() {
        for (rule, expected) in [
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}), ""),
            (json!({"verbs": ["get"], "nonResourceURLs": ["/a"]}), ""),
            (json!({}), "rules[0].apiGroups Required, rules[0].resources Required, rules[0].verbs Required"),
            (json!({"verbs": ["*"], "nonResourceURLs": ["*"], "resources": ["*"]}), "rules[0].nonResourceURLs Invalid"),
        ] {
            assert_eq!(create::<Whole<ClusterRole>>(json!({"rules": [rule]})).problems(), expected);
        }
    }

    #[test]
    fn a_namespace_has_no_urls_to_grant() {
        let sent = json!({"rules": [{"verbs": ["get"], "nonResourceURLs": ["/a"]}]});
        assert_eq!(create::<Whole<Role>>(sent).problems(), "rules[0].nonResourceURLs Invalid");
    }

    #[test]
    fn an_aggregation_needs_a_selector() {
        let written = create::<Whole<ClusterRole>>(json!({"aggregationRule": {}}));
        assert_eq!(written.problems(), "aggregationRule.clusterRoleSelectors Required");
    }
}
