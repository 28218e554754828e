//! Deployment, with its `status` and `scale`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apps::v1::{Deployment, DeploymentStatus, DeploymentStrategy};
use setpoint_api::autoscaling::v1::ScaleStatus;

use super::{ROLLING_UPDATE, workload};
use crate::columns::{Column, age};
use crate::core::pod;
use crate::facets::{ScaleRules, StatusRules};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const RECREATE: &str = "Recreate";

impl Rules for Deployment {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Ready", "How many pods are ready, of those wanted."),
        Column::text("Up-to-date", "How many pods have the current template."),
        Column::text("Available", "How many pods have been ready for long enough."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
        workload::SELECTOR,
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.progress_deadline_seconds.get_or_insert(600);
        if spec.strategy.type_.is_empty() {
            spec.strategy.type_ = ROLLING_UPDATE.into();
        }
        if spec.strategy.type_ == ROLLING_UPDATE {
            let rolling = spec.strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert_with(|| "25%".into());
            rolling.max_surge.get_or_insert_with(|| "25%".into());
        }
        pod::default_template(&mut spec.template);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = DeploymentStatus::default();
        self.metadata.generation = 1;
        pod::drop_disabled(&mut self.spec.template.spec);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        pod::drop_disabled(&mut self.spec.template.spec);
        // Annotations count, since the controller copies them to ReplicaSets.
        let changed = self.spec != old.spec || self.metadata.annotations != old.metadata.annotations;
        self.metadata.generation += i64::from(changed);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("replicas").non_negative(self.replicas());
        at.at("minReadySeconds").non_negative(spec.min_ready_seconds);
        at.at("revisionHistoryLimit").non_negative(spec.revision_history_limit.unwrap_or(0));
        if let Some(deadline) = spec.progress_deadline_seconds.filter(|it| *it < 0 || *it <= spec.min_ready_seconds) {
            at.at("progressDeadlineSeconds").invalid(deadline, "must be positive, and more than minReadySeconds");
        }
        validate_strategy(&spec.strategy, &at.at("strategy"));
        workload::validate_pods(spec.selector.as_deref(), &spec.template, context, &at);
        if let Some(old) = old {
            workload::validate_same_selector(spec.selector.as_deref(), old.spec.selector.as_deref(), &at);
        }
        workload::warn(&self.metadata, old.map(|old| &old.metadata), &spec.template, problems);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let mut cells = vec![
            self.metadata.name.as_str().into(),
            format!("{}/{}", self.status.ready_replicas, self.replicas()).into(),
            self.status.updated_replicas.into(),
            self.status.available_replicas.into(),
            age(&self.metadata, now),
        ];
        cells.extend(workload::wide_cells(&self.spec.template, self.spec.selector.as_deref()));
        cells
    }
}

fn validate_strategy(strategy: &DeploymentStrategy, at: &Problems) {
    at.one_of(&strategy.type_, &[RECREATE, ROLLING_UPDATE]);
    let (Some(rolling), at) = (&strategy.rolling_update, at.at("rollingUpdate")) else { return };
    if strategy.type_ == RECREATE {
        at.forbidden("may not be specified when strategy `type` is 'Recreate'");
    } else if strategy.type_ == ROLLING_UPDATE {
        let (Some(unavailable), Some(surge)) = (&rolling.max_unavailable, &rolling.max_surge) else { return };
        workload::validate_part(unavailable, &at.at("maxUnavailable"));
        workload::validate_share(surge, &at.at("maxSurge"));
        if workload::is_zero(unavailable) && workload::is_zero(surge) {
            at.at("maxUnavailable").invalid(0, "must not be zero when maxSurge is, or no pod could be replaced");
        }
    }
}

impl StatusRules for Deployment {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        self.metadata.labels.clone_from(&old.metadata.labels);
        // Its feature is off by default.
        self.status.terminating_replicas = None;
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        let updated = [("updatedReplicas", status.updated_replicas)];
        workload::validate_counts(status.replicas, &updated, status.ready_replicas, status.available_replicas, &at);
        at.at("unavailableReplicas").non_negative(status.unavailable_replicas);
        at.at("observedGeneration").non_negative(status.observed_generation);
        workload::validate_collisions(status.collision_count, old.status.collision_count, &at);
    }
}

impl ScaleRules for Deployment {
    fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn set_replicas(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }

    fn scale_status(&self) -> ScaleStatus {
        ScaleStatus { replicas: self.status.replicas, selector: workload::selector_text(self.spec.selector.as_deref()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::workload::sample;
    use super::*;
    use crate::facets::{StatusOf, Whole};
    use crate::testing::{create, now, update};

    #[test]
    fn a_rollout_must_be_able_to_move() {
        let rolling = |unavailable: Value, surge: Value| {
            let limits = json!({"maxUnavailable": unavailable, "maxSurge": surge});
            json!({"strategy": {"rollingUpdate": limits}})
        };
        for (change, expected) in [
            (rolling(json!(0), json!("200%")), ""),
            (rolling(json!("0%"), json!(0)), "spec.strategy.rollingUpdate.maxUnavailable Invalid"),
            (rolling(json!("101%"), json!(1)), "spec.strategy.rollingUpdate.maxUnavailable Invalid"),
            (rolling(json!(1), json!("1")), "spec.strategy.rollingUpdate.maxSurge Invalid"),
            (json!({"strategy": {"type": "Recreate", "rollingUpdate": {}}}), "spec.strategy.rollingUpdate Forbidden"),
            (json!({"strategy": {"type": "Other"}}), "spec.strategy NotSupported"),
            (json!({"minReadySeconds": 600}), "spec.progressDeadlineSeconds Invalid"),
        ] {
            assert_eq!(create::<Whole<Deployment>>(sample(change)).problems(), expected);
        }
    }

    #[test]
    fn annotations_advance_the_generation_and_the_selector_stays() {
        let stored = create::<Whole<Deployment>>(sample(json!({}))).stored();
        assert_eq!(json!(stored.cells(now())), json!(["a", "0/1", 0, 0, "0s", "app", "app:1", "app=shop"]));
        for (field, generation) in [("labels", 1), ("annotations", 2)] {
            let changed = update::<Whole<Deployment>>(&stored, json!({"metadata": {field: {"k": "v"}}})).stored();
            assert_eq!(changed.metadata.generation, generation);
        }
        let narrower = json!({"spec": {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}});
        assert_eq!(update::<Whole<Deployment>>(&stored, narrower).problems(), "spec.selector Invalid");
    }

    #[test]
    fn the_collision_count_never_falls() {
        let set =
            |stored: &_, count| update::<StatusOf<Deployment>>(stored, json!({"status": {"collisionCount": count}}));
        let stored = set(&create::<Whole<Deployment>>(sample(json!({}))).stored(), 2).stored();
        assert_eq!(set(&stored, 1).problems(), "status.collisionCount Invalid");
    }
}
