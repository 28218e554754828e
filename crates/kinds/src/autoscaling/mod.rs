//! The `autoscaling` group: HorizontalPodAutoscaler with its `status`, stored as `v2` and also shown as `v1`.

mod behavior;
mod columns;
mod metrics;
#[cfg(test)]
mod tests;
mod v1;
mod v1_metrics;

use serde_json::Value;
use setpoint_api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, HorizontalPodAutoscalerStatus,
};
use setpoint_api::{Time, names};

pub(crate) use self::v1::AsV1;
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Column, Context, Problems, Refusal};

const DEFAULT_CPU_PERCENT: i32 = 80;

impl Rules for HorizontalPodAutoscaler {
    const COLUMNS: &'static [Column] = columns::COLUMNS;

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.min_replicas.get_or_insert(1);
        if spec.metrics.is_empty() {
            spec.metrics.push(metrics::cpu(DEFAULT_CPU_PERCENT));
        }
        spec.behavior.iter_mut().for_each(|it| behavior::apply_defaults(it));
        v1::drop_annotations(&mut self.metadata);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = HorizontalPodAutoscalerStatus::default();
        self.spec.behavior.iter_mut().for_each(|it| behavior::drop_disabled(it));
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.spec.behavior.iter_mut().for_each(|it| behavior::drop_disabled(it));
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        let least = spec.min_replicas.unwrap_or(1);
        if least < 1 {
            at.at("minReplicas").invalid(least, "must be at least 1");
        }
        if spec.max_replicas < least.max(1) {
            at.at("maxReplicas").invalid(spec.max_replicas, "must be at least 1, and at least minReplicas");
        }
        let target = &spec.scale_target_ref;
        validate_reference(target, target.kind != "ReplicationController", &at.at("scaleTargetRef"));
        metrics::validate(&spec.metrics, least == 0, &at.at("metrics"));
        spec.behavior.iter().for_each(|it| behavior::validate(it, &at.at("behavior")));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        columns::cells(self, now)
    }
}

fn validate_reference(reference: &CrossVersionObjectReference, needs_group: bool, at: &Problems) {
    at.at("kind").required_name(&reference.kind, names::path_segment);
    at.at("name").required_name(&reference.name, names::path_segment);
    let (group, version) = reference.api_version.split_once('/').unwrap_or_default();
    if version.contains('/') || (needs_group && group.is_empty()) {
        at.at("apiVersion").invalid(&reference.api_version, "must be GROUP/VERSION, such as apps/v1");
    }
}

impl StatusRules for HorizontalPodAutoscaler {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        problems.at("status.currentReplicas").non_negative(self.status.current_replicas);
        problems.at("status.desiredReplicas").non_negative(self.status.desired_replicas);
    }
}
