//! How fast an autoscaler may scale up and down.

use setpoint_api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerBehavior as Behavior};

use crate::Problems;

const PODS: &str = "Pods";
const PERCENT: &str = "Percent";

pub(super) fn apply_defaults(behavior: &mut Behavior) {
    let up = behavior.scale_up.get_or_insert_default();
    // The window for scaling down is the controller's to choose.
    up.stabilization_window_seconds.get_or_insert(0);
    complete(up, &[(PODS, 4), (PERCENT, 100)]);
    complete(behavior.scale_down.get_or_insert_default(), &[(PERCENT, 100)]);
}

fn complete(rules: &mut HPAScalingRules, policies: &[(&str, i32)]) {
    rules.select_policy.get_or_insert_with(|| "Max".into());
    if rules.policies.is_empty() {
        let policy =
            |&(type_, value): &(&str, i32)| HPAScalingPolicy { type_: type_.into(), value, period_seconds: 15 };
        rules.policies.extend(policies.iter().map(policy));
    }
}

/// Its feature is off by default.
pub(super) fn drop_disabled(behavior: &mut Behavior) {
    [&mut behavior.scale_up, &mut behavior.scale_down].into_iter().flatten().for_each(|rules| rules.tolerance = None);
}

pub(super) fn validate(behavior: &Behavior, at: &Problems) {
    for (field, rules) in [("scaleUp", &behavior.scale_up), ("scaleDown", &behavior.scale_down)] {
        let (Some(rules), at) = (rules, at.at(field)) else { continue };
        at.at("stabilizationWindowSeconds").within(rules.stabilization_window_seconds.unwrap_or(0), 0..=3600);
        at.at("selectPolicy").optional_choice(rules.select_policy.as_deref(), &["Disabled", "Max", "Min"]);
        for (policy, at) in at.at("policies").each(&rules.policies) {
            at.at("type").one_of(&policy.type_, &[PERCENT, PODS]);
            at.at("value").within(policy.value, 1..=i32::MAX.into());
            at.at("periodSeconds").within(policy.period_seconds, 1..=1800);
        }
    }
}
