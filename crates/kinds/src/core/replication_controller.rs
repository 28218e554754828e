//! ReplicationController, the ReplicaSet's forerunner, with its `status` and `scale`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::autoscaling::v1::ScaleStatus;
use setpoint_api::core::v1::{ReplicationController, ReplicationControllerStatus};

use super::pod;
use crate::apps::workload;
use crate::columns::{Column, age};
use crate::facets::{ScaleRules, StatusRules};
use crate::rules::{Rules, SelectableField};
use crate::{Context, Habits, Problems, Refusal};

impl Rules for ReplicationController {
    const HABITS: Habits = Habits { orphans_by_default: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = ReplicaSet::COLUMNS;
    const FIELDS: &'static [SelectableField<Self>] = &[("status.replicas", |it| it.status.replicas.to_string().into())];

    fn apply_defaults(&mut self) {
        self.spec.replicas.get_or_insert(1);
        let Some(template) = &mut self.spec.template else { return };
        pod::default_template(template);
        for labels in [&mut self.spec.selector, &mut self.metadata.labels].into_iter().filter(|it| it.is_empty()) {
            labels.clone_from(&template.metadata.labels);
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = ReplicationControllerStatus::default();
        self.metadata.generation = 1;
        self.spec.template.iter_mut().for_each(|template| pod::drop_disabled(&mut template.spec));
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.spec.template.iter_mut().for_each(|template| pod::drop_disabled(&mut template.spec));
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("replicas").non_negative(self.replicas());
        at.at("minReadySeconds").non_negative(spec.min_ready_seconds);
        if spec.selector.is_empty() {
            at.at("selector").required("give a selector, or labels in the template");
        }
        let Some(template) = &spec.template else { return at.at("template").required("") };
        if spec.selector.iter().any(|(key, value)| template.metadata.labels.get(key) != Some(value)) {
            workload::report_unselected(template, &at);
        }
        pod::validate_template(template, context, &at.at("template"));
        workload::validate_lasting(template, &at);
        if old.is_none() {
            workload::warn(&self.metadata, None, template, problems);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let mut cells = vec![self.metadata.name.as_str().into()];
        cells.extend([self.replicas(), self.status.replicas, self.status.ready_replicas].map(Value::from));
        cells.push(age(&self.metadata, now));
        cells.extend(self.spec.template.as_deref().map(workload::container_cells).unwrap_or_default());
        cells.push(workload::labels_text(&self.spec.selector).into());
        cells
    }
}

impl StatusRules for ReplicationController {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (status, at) = (&self.status, problems.at("status"));
        let labelled = [("fullyLabeledReplicas", status.fully_labeled_replicas)];
        workload::validate_counts(status.replicas, &labelled, status.ready_replicas, status.available_replicas, &at);
        at.at("observedGeneration").non_negative(status.observed_generation);
    }
}

impl ScaleRules for ReplicationController {
    fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn set_replicas(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }

    fn scale_status(&self) -> ScaleStatus {
        ScaleStatus { replicas: self.status.replicas, selector: workload::labels_text(&self.spec.selector) }
    }
}
