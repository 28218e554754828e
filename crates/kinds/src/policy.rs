//! The `policy` group: PodDisruptionBudget, with its `status`.

use serde_json::Value;
use setpoint_api::names::{self, NameRule};
use setpoint_api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus};
use setpoint_api::{IntOrString, Time};

use crate::apps::workload::validate_part;
use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal, metadata};

impl Rules for PodDisruptionBudget {
    const NAME: NameRule = names::path_segment;
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = Habits { update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Min Available", "How many pods must stay available."),
        Column::text("Max Unavailable", "How many pods may be unavailable."),
        Column::integer("Allowed Disruptions", "How many pods can be evicted now."),
        Column::AGE,
    ];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = PodDisruptionBudgetStatus::default();
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            at.invalid(spec, "minAvailable and maxUnavailable cannot both be set");
        }
        for (field, part) in [("minAvailable", &spec.min_available), ("maxUnavailable", &spec.max_unavailable)] {
            part.iter().for_each(|part| validate_part(part, &at.at(field)));
        }
        spec.selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at("selector")));
        at.at("unhealthyPodEvictionPolicy")
            .optional_choice(spec.unhealthy_pod_eviction_policy.as_deref(), &["AlwaysAllow", "IfHealthyBudget"]);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let text = |part: &Option<IntOrString>| part.as_ref().map_or("N/A".into(), |part| part.to_string().into());
        vec![
            self.metadata.name.as_str().into(),
            text(&self.spec.min_available),
            text(&self.spec.max_unavailable),
            self.status.disruptions_allowed.into(),
            age(&self.metadata, now),
        ]
    }
}

impl StatusRules for PodDisruptionBudget {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        metadata::validate_conditions(&status.conditions, &at.at("conditions"));
        at.at("disruptionsAllowed").non_negative(status.disruptions_allowed);
        at.at("currentHealthy").non_negative(status.current_healthy);
        at.at("desiredHealthy").non_negative(status.desired_healthy);
        at.at("expectedPods").non_negative(status.expected_pods);
    }
}
