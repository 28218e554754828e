//! DaemonSet, with its `status`.

use serde_json::Value;
use setpoint_api::apps::v1::{DaemonSet, DaemonSetStatus, DaemonSetUpdateStrategy};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Selector, Time};

use super::{ON_DELETE, ROLLING_UPDATE, workload};
use crate::columns::{Column, age, or_none};
use crate::core::pod::{self, fill};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal, metadata};

/// Counts the changes to the template. It was a field of the spec once, and controllers still label pods with it.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

impl Rules for DaemonSet {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::integer("Desired", "How many nodes should run its pod."),
        Column::integer("Current", "How many of those nodes do."),
        Column::integer("Ready", "On how many nodes the pod is ready."),
        Column::integer("Up-to-date", "On how many nodes the pod has the current template."),
        Column::integer("Available", "On how many nodes the pod has been ready for long enough."),
        Column::text("Node Selector", "The labels that a node must have."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
        workload::SELECTOR,
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.revision_history_limit.get_or_insert(10);
        fill(&mut spec.update_strategy.type_, ROLLING_UPDATE);
        if spec.update_strategy.type_ == ROLLING_UPDATE {
            let rolling = spec.update_strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert(1.into());
            rolling.max_surge.get_or_insert(0.into());
        }
        pod::default_template(&mut spec.template);
        self.metadata.annotations.entry(TEMPLATE_GENERATION.into()).or_insert_with(|| "0".into());
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = DaemonSetStatus::default();
        self.metadata.generation = 1;
        pod::drop_disabled(&mut self.spec.template.spec);
        let first = template_generation(&self.metadata)?.max(1);
        self.metadata.annotations.insert(TEMPLATE_GENERATION.into(), first.to_string());
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        pod::drop_disabled(&mut self.spec.template.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        template_generation(&self.metadata)?;
        let next = template_generation(&old.metadata)?.saturating_add((self.spec.template != old.spec.template).into());
        self.metadata.annotations.insert(TEMPLATE_GENERATION.into(), next.to_string());
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("minReadySeconds").non_negative(spec.min_ready_seconds);
        at.at("revisionHistoryLimit").non_negative(spec.revision_history_limit.unwrap_or(0));
        validate_strategy(&spec.update_strategy, &at.at("updateStrategy"));
        if let Some(selector) = spec.selector.as_deref() {
            metadata::validate_selector(selector, &at.at("selector"));
            if Selector::try_from(selector).is_ok_and(|parsed| parsed.is_empty()) {
                at.at("selector").invalid(selector, workload::SELECTS_ALL);
            }
        }
        workload::validate_selected(spec.selector.as_deref(), &spec.template, &at);
        pod::validate_template(&spec.template, context, &at.at("template"));
        workload::validate_lasting(&spec.template, &at);
        if let Some(old) = old {
            workload::validate_same_selector(spec.selector.as_deref(), old.spec.selector.as_deref(), &at);
        }
        if old.is_none_or(|old| old.metadata.generation != self.metadata.generation) {
            pod::warn_of_template(&spec.template, &at.at("template"));
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (spec, status) = (&self.spec, &self.status);
        let mut cells = vec![
            self.metadata.name.as_str().into(),
            status.desired_number_scheduled.into(),
            status.current_number_scheduled.into(),
            status.number_ready.into(),
            status.updated_number_scheduled.into(),
            status.number_available.into(),
            or_none(&workload::labels_text(&spec.template.spec.node_selector)),
            age(&self.metadata, now),
        ];
        cells.extend(workload::wide_cells(&spec.template, spec.selector.as_deref()));
        cells
    }

    fn row_metadata(&self) -> Option<ObjectMeta> {
        let mut meta = self.metadata.clone();
        meta.annotations.remove(TEMPLATE_GENERATION).map(|_| meta)
    }
}

fn template_generation(meta: &ObjectMeta) -> Result<i64, Refusal> {
    let parsed = meta.annotations.get(TEMPLATE_GENERATION).map_or(Ok(0), |text| text.parse());
    parsed.map_err(|_| Refusal::BadRequest(format!("the annotation {TEMPLATE_GENERATION} must be a whole number")))
}

fn validate_strategy(strategy: &DaemonSetUpdateStrategy, at: &Problems) {
    at.one_of(&strategy.type_, &[ON_DELETE, ROLLING_UPDATE]);
    let Some(rolling) = strategy.rolling_update.as_ref().filter(|_| strategy.type_ == ROLLING_UPDATE) else { return };
    let (Some(unavailable), Some(surge)) = (&rolling.max_unavailable, &rolling.max_surge) else { return };
    let (at_unavailable, at_surge) = (at.at("rollingUpdate.maxUnavailable"), at.at("rollingUpdate.maxSurge"));
    workload::validate_part(unavailable, &at_unavailable);
    workload::validate_part(surge, &at_surge);
    match (workload::is_zero(unavailable), workload::is_zero(surge)) {
        (false, false) => at_surge.invalid(surge.to_string(), "must be zero unless maxUnavailable is"),
        (true, true) => at_unavailable.required("must not be zero when maxSurge is, or no pod could be replaced"),
        _ => {}
    }
}

impl StatusRules for DaemonSet {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        let generation = old.metadata.annotations.get_key_value(TEMPLATE_GENERATION);
        self.metadata.annotations.extend(generation.map(|(key, value)| (key.clone(), value.clone())));
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        at.at("currentNumberScheduled").non_negative(status.current_number_scheduled);
        at.at("numberMisscheduled").non_negative(status.number_misscheduled);
        at.at("desiredNumberScheduled").non_negative(status.desired_number_scheduled);
        at.at("numberReady").non_negative(status.number_ready);
        at.at("updatedNumberScheduled").non_negative(status.updated_number_scheduled);
        at.at("numberAvailable").non_negative(status.number_available);
        at.at("numberUnavailable").non_negative(status.number_unavailable);
        at.at("observedGeneration").non_negative(status.observed_generation);
        workload::validate_collisions(status.collision_count, old.status.collision_count, &at);
    }
}
