//! DeviceClass.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::resource::v1::DeviceClass;

use super::parts::{self, MAX_ITEMS};
use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

impl Rules for DeviceClass {
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::AGE];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.spec.extended_resource_name = None;
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.spec.extended_resource_name = None;
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        parts::validate_selectors(&self.spec.selectors, &problems.at("spec.selectors"));
        parts::validate_list(&self.spec.config, MAX_ITEMS, &problems.at("spec.config"), |config, at| {
            parts::validate_configuration(&config.device_configuration, at);
        });
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), age(&self.metadata, now)]
    }
}
