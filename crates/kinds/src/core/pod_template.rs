//! PodTemplate: a template that is stored by itself.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::PodTemplate;

use super::pod;
use crate::apps::workload;
use crate::columns::{Column, or_none};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

impl Rules for PodTemplate {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Containers", "The names of its containers."),
        Column::text("Images", "The images of its containers."),
        Column::text("Pod Labels", "The labels that pods get from it."),
    ];

    fn apply_defaults(&mut self) {
        pod::default_template(&mut self.template);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation = 1;
        pod::drop_disabled(&mut self.template.spec);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        pod::drop_disabled(&mut self.template.spec);
        self.metadata.generation += i64::from(self.template != old.template);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        pod::validate_template(&self.template, context, &problems.at("template"));
        if old.is_none_or(|old| old.metadata.generation != self.metadata.generation) {
            pod::warn_of_template(&self.template, &problems.at("template"));
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        let [containers, images] = workload::container_cells(&self.template);
        let labels = or_none(&workload::labels_text(&self.template.metadata.labels));
        vec![self.metadata.name.as_str().into(), containers, images, labels]
    }
}
