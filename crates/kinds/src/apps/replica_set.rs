//! ReplicaSet, with its `status` and `scale`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apps::v1::{ReplicaSet, ReplicaSetStatus};
use setpoint_api::autoscaling::v1::ScaleStatus;

use super::workload;
use crate::columns::{Column, age};
use crate::core::pod;
use crate::facets::{ScaleRules, StatusRules};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

impl Rules for ReplicaSet {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::integer("Desired", "How many pods are wanted."),
        Column::integer("Current", "How many pods there are."),
        Column::integer("Ready", "How many pods are ready."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
        workload::SELECTOR,
    ];

    fn apply_defaults(&mut self) {
        self.spec.replicas.get_or_insert(1);
        pod::default_template(&mut self.spec.template);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = ReplicaSetStatus::default();
        self.metadata.generation = 1;
        pod::drop_disabled(&mut self.spec.template.spec);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        pod::drop_disabled(&mut self.spec.template.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("replicas").non_negative(self.replicas());
        at.at("minReadySeconds").non_negative(spec.min_ready_seconds);
        workload::validate_pods(spec.selector.as_deref(), &spec.template, context, &at);
        if let Some(old) = old {
            workload::validate_same_selector(spec.selector.as_deref(), old.spec.selector.as_deref(), &at);
        }
        workload::warn(&self.metadata, old.map(|old| &old.metadata), &spec.template, problems);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let mut cells = vec![self.metadata.name.as_str().into()];
        cells.extend([self.replicas(), self.status.replicas, self.status.ready_replicas].map(Value::from));
        cells.push(age(&self.metadata, now));
        cells.extend(workload::wide_cells(&self.spec.template, self.spec.selector.as_deref()));
        cells
    }
}

impl StatusRules for ReplicaSet {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        // Its feature is off by default.
        self.status.terminating_replicas = None;
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        let labelled = [("fullyLabeledReplicas", status.fully_labeled_replicas)];
        workload::validate_counts(status.replicas, &labelled, status.ready_replicas, status.available_replicas, &at);
        at.at("observedGeneration").non_negative(status.observed_generation);
    }
}

impl ScaleRules for ReplicaSet {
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
    use crate::facets::{Facet, ScaleOf, StatusOf, Whole};
    use crate::testing::{create, now, update};

    #[test]
    fn its_selector_must_find_pods_that_keep_running() {
        for (change, expected) in [
            (json!({"selector": null}), "spec.selector Required, spec.template.metadata.labels Invalid"),
            (json!({"selector": {"matchLabels": null}}), "spec.selector Invalid"),
            (json!({"selector": {"matchLabels": {"app": "other"}}}), "spec.template.metadata.labels Invalid"),
            (
                json!({"selector": {"matchLabels": {"app": "a b"}}}),
                "spec.selector Invalid, spec.selector.matchLabels Invalid",
            ),
            (
                json!({"template": {"spec": {"restartPolicy": "Never"}}}),
                "spec.template.spec.restartPolicy NotSupported",
            ),
            (json!({"template": {"spec": {"containers": []}}}), "spec.template.spec.containers Required"),
            (json!({"replicas": -1}), "spec.replicas Invalid"),
        ] {
            assert_eq!(create::<Whole<ReplicaSet>>(sample(change)).problems(), expected);
        }
    }

    #[test]
    fn scaling_advances_the_generation_and_a_status_does_not() {
        let set = create::<Whole<ReplicaSet>>(sample(json!({}))).stored();
        let set = update::<ScaleOf<ReplicaSet>>(&set, json!({"spec": {"replicas": 3}})).stored();
        let set =
            update::<StatusOf<ReplicaSet>>(&set, json!({"spec": {"replicas": 9}, "status": {"replicas": 2}})).stored();
        assert_eq!(set.metadata.generation, 2);
        assert_eq!(json!(set.cells(now())), json!(["a", 3, 2, 0, "0s", "app", "app:1", "app=shop"]));
        let too_ready = update::<StatusOf<ReplicaSet>>(&set, json!({"status": {"readyReplicas": 3}}));
        assert_eq!(too_ready.problems(), "status.readyReplicas Invalid");
        assert_eq!(ScaleOf::show(set).status.selector, "app=shop");
    }
}
