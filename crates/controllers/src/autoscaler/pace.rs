//! How fast a target may follow its metrics: stabilization windows, and the policies in `behavior`.

use std::time::Duration;

use setpoint_api::MicroTime;
use setpoint_api::autoscaling::v2::{
    HPAScalingRules as Rules, HorizontalPodAutoscalerBehavior as Behavior, HorizontalPodAutoscalerSpec as Spec,
};

use super::Autoscaling;

/// Without a `behavior`, one step at most doubles the size, or else reaches this.
const FIRST_STEP: i64 = 4;

/// What an autoscaler has lately recommended and done, oldest first.
#[derive(Default)]
pub(super) struct History {
    /// A run of equal ones is kept as its last.
    recommendations: Vec<(MicroTime, i32)>,
    /// Replicas added, or below zero removed.
    changes: Vec<(MicroTime, i64)>,
}

/// What keeps a size from the recommended one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    Min,
    Max,
    RateUp,
    RateDown,
}

impl History {
    /// Starts an evaluation. With nothing known, as after a restart, the present size stands as a recommendation.
    pub(super) fn begin(&mut self, spec: &Spec, current: i32, now: MicroTime) {
        if self.recommendations.is_empty() {
            self.recommendations.push((now, current));
        }
        let rules = spec.behavior.iter().flat_map(|behavior| [&behavior.scale_up, &behavior.scale_down]).flatten();
        let longest = rules.flat_map(|rules| &rules.policies).map(|policy| policy.period_seconds).max();
        self.changes.retain(|(at, _)| now.since(*at) < seconds(longest.unwrap_or(0)));
    }

    pub(super) fn resized(&mut self, from: i32, to: i32, now: MicroTime) {
        self.changes.push((now, i64::from(to) - i64::from(from)));
    }

    /// Records the recommendation of `wanted`, and returns the size that the recent ones agree on.
    pub(super) fn stabilize(
        &mut self,
        behavior: Option<&Behavior>,
        settings: &Autoscaling,
        current: i32,
        wanted: i32,
        now: MicroTime,
    ) -> i32 {
        let window = |rules: &Option<Box<Rules>>| rules.as_ref()?.stabilization_window_seconds.map(seconds);
        let up = behavior.and_then(|behavior| window(&behavior.scale_up)).unwrap_or_default();
        let down =
            behavior.and_then(|behavior| window(&behavior.scale_down)).unwrap_or(settings.downscale_stabilization);
        let highest = within(&self.recommendations, down, now).fold(wanted, i32::max);
        let lowest = within(&self.recommendations, up, now).fold(wanted, i32::min);
        self.recommendations.retain(|(at, _)| now.since(*at) < up.max(down));
        self.recommendations.pop_if(|(_, last)| *last == wanted);
        self.recommendations.push((now, wanted));
        if behavior.is_some() { current.clamp(lowest, highest) } else { highest }
    }

    /// The size nearest to `wanted` that may be set now. `current` is within `min` and `max`.
    pub(super) fn limit(
        &self,
        behavior: Option<&Behavior>,
        (min, max): (i32, i32),
        current: i32,
        wanted: i32,
        now: MicroTime,
    ) -> (i32, Option<Limit>) {
        let (size, grows) = (i64::from(current), wanted > current);
        let rules = behavior.and_then(|it| if grows { it.scale_up.as_deref() } else { it.scale_down.as_deref() });
        let (sign, bound, by_bound, by_rate) =
            if grows { (1, max, Limit::Max, Limit::RateUp) } else { (-1, min, Limit::Min, Limit::RateDown) };
        let allowed = match rules {
            Some(rules) => self.allowed_step(rules, size, sign, now),
            None if grows => size.max(FIRST_STEP - size),
            None => size,
        };
        let step_to = |other: i32| (i64::from(other) - size) * sign;
        if step_to(wanted) <= allowed.min(step_to(bound)) {
            (wanted, None)
        } else if step_to(bound) <= allowed {
            (bound, Some(by_bound))
        } else {
            (i32::try_from(size + allowed * sign).unwrap_or(current), Some(by_rate))
        }
    }

    /// How many replicas `rules` let be added (`sign` is 1) or removed (-1). A policy bounds the net change since the
    /// start of its period.
    fn allowed_step(&self, rules: &Rules, size: i64, sign: i64, now: MicroTime) -> i64 {
        let steps = rules.policies.iter().map(|policy| {
            let moved: i64 = within(&self.changes, seconds(policy.period_seconds), now).sum();
            let (start, value) = (size - moved, i64::from(policy.value));
            // Rounded up, or a small target could never move.
            let share = start.saturating_mul(value).saturating_add(99).div_euclid(100);
            (if policy.type_ == "Percent" { share } else { value }) - moved * sign
        });
        let step = match rules.select_policy.as_deref() {
            Some("Disabled") => None,
            Some("Min") => steps.min(),
            _ => steps.max(),
        };
        step.unwrap_or(0).max(0)
    }
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

fn within<T: Copy>(entries: &[(MicroTime, T)], span: Duration, now: MicroTime) -> impl Iterator<Item = T> {
    entries.iter().filter(move |(at, _)| now.since(*at) < span).map(|(_, entry)| *entry)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, object};

    /// The sizes, from 1 to 100, that follow from a recommendation every 15 seconds.
    fn sizes(behavior: &Value, mut size: i32, recommendations: &[i32]) -> Vec<i32> {
        let (spec, mut history): (Spec, _) = (object(json!({"behavior": behavior})), History::default());
        let settings = Autoscaling { downscale_stabilization: seconds(45), ..Autoscaling::default() };
        let step = |(wanted, second): (&i32, i64)| {
            let (now, behavior) = (at(second).into(), spec.behavior.as_deref());
            history.begin(&spec, size, now);
            let steady = history.stabilize(behavior, &settings, size, *wanted, now);
            let (next, _) = history.limit(behavior, (1, 100), size, steady, now);
            history.resized(std::mem::replace(&mut size, next), next, now);
            assert!(history.recommendations.len() <= 4 && history.changes.len() <= 4);
            next
        };
        recommendations.iter().zip((0..).step_by(15)).map(step).collect()
    }

    fn rules(window: i32, select: &str, policies: &[(&str, i32, i32)]) -> Value {
        let policies =
            policies.iter().map(|(by, value, period)| json!({"type": by, "value": value, "periodSeconds": period}));
        json!({"stabilizationWindowSeconds": window, "selectPolicy": select, "policies": Vec::from_iter(policies)})
    }

    #[test]
    fn a_target_follows_its_recommendations_at_the_pace_of_its_behavior() {
        let (free, both) = ([("Pods", i32::MAX, 15)], [("Pods", 4, 15), ("Percent", 50, 15)]);
        let either_way = |rules: Value| json!({"scaleUp": rules, "scaleDown": rules});
        for (behavior, size, recommendations, expected) in [
            (json!(null), 1, &[500; 7][..], &[4, 8, 16, 32, 64, 100, 100][..]),
            (json!(null), 9, &[2, 5, 2, 2, 0, 0, 0], &[9, 9, 9, 5, 2, 2, 1]),
            (json!(null), 2, &[10, 1, 1, 1], &[4, 8, 10, 1]),
            (json!({"scaleDown": {"policies": [{"value": 9}]}}), 9, &[2; 4], &[9, 9, 9, 2]),
            (either_way(rules(30, "Max", &free)), 3, &[9, 7, 9, 9, 1, 4, 1], &[3, 3, 7, 9, 9, 4, 4]),
            (either_way(rules(0, "Max", &both)), 5, &[50, 50, 50, 1, 1, 1], &[9, 14, 21, 10, 5, 1]),
            (either_way(rules(0, "Min", &both)), 5, &[50, 50, 1, 1, 1], &[8, 12, 8, 4, 2]),
            (either_way(rules(0, "Disabled", &both)), 5, &[50, 1], &[5, 5]),
            (either_way(rules(0, "Max", &[("Pods", 2, 30)])), 5, &[6, 50, 50, 50, 1], &[6, 7, 8, 9, 6]),
            (either_way(rules(0, "Max", &[("Percent", i32::MAX, 60)])), 5, &[i32::MAX, 0], &[100, 1]),
        ] {
            assert_eq!(sizes(&behavior, size, recommendations), expected, "{behavior} {recommendations:?}");
        }
    }
}
