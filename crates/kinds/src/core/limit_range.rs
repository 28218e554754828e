//! LimitRange.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use setpoint_api::core::v1::{LimitRange, LimitRangeItem};
use setpoint_api::{Map, Quantity, Time, names};

use super::pod;
use crate::columns::Column;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const CONTAINER: &str = "Container";
const POD: &str = "Pod";
const CLAIM: &str = "PersistentVolumeClaim";

impl Rules for LimitRange {
    const HABITS: Habits = Habits { create_on_update: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::new("Created At", "date", "When it was created.")];

    fn apply_defaults(&mut self) {
        for item in self.spec.limits.iter_mut().flatten() {
            if item.type_ == CONTAINER {
                fill(&mut item.default, &item.max);
                fill(&mut item.default_request, &item.default);
                fill(&mut item.default_request, &item.min);
            }
            let LimitRangeItem { max, min, default, default_request, max_limit_request_ratio, .. } = item;
            [max, min, default, default_request, max_limit_request_ratio].into_iter().for_each(pod::round);
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        // This kind alone needs no name: it gets a UUID, made here by mirroring each group of its uid.
        if self.metadata.name.is_empty() {
            let groups = self.metadata.uid.split('-').map(|group| String::from_iter(group.chars().rev()));
            self.metadata.name = Vec::from_iter(groups).join("-");
        }
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let mut types = HashSet::new();
        for (item, at) in problems.at("spec.limits").each(self.spec.limits()) {
            let at_type = at.at("type");
            at_type.name(&item.type_, names::qualified_name);
            if !item.type_.contains('/') && ![CONTAINER, POD, CLAIM].contains(&item.type_.as_str()) {
                at_type.invalid(&item.type_, "must be Container, Pod or PersistentVolumeClaim, or start with a domain");
            }
            if !types.insert(&item.type_) {
                at_type.duplicate(&item.type_);
            }
            validate_item(item, &at);
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.metadata.creation_timestamp.to_string().into()]
    }
}

fn fill(amounts: &mut Map<Quantity>, from: &Map<Quantity>) {
    for (name, amount) in from {
        amounts.entry(name.clone()).or_insert(*amount);
    }
}

fn validate_item(item: &LimitRangeItem, at: &Problems) {
    let mut resources = BTreeSet::new();
    for (field, amounts) in [
        ("max", &item.max),
        ("min", &item.min),
        ("default", &item.default),
        ("defaultRequest", &item.default_request),
        ("maxLimitRequestRatio", &item.max_limit_request_ratio),
    ] {
        let at = at.at(field);
        if item.type_ == POD && field.starts_with("default") && !amounts.is_empty() {
            at.forbidden("a pod as a whole gets no defaults");
            continue;
        }
        for name in amounts.keys() {
            match item.type_.as_str() {
                POD | CONTAINER => pod::validate_container_resource(name, &at.key(name)),
                _ => at.key(name).resource_name(name),
            }
            resources.insert(name);
        }
    }
    if item.type_ == CLAIM && !item.min.contains_key("storage") && !item.max.contains_key("storage") {
        at.at("limits").required("a claim's limit needs a min or a max for storage");
    }
    resources.into_iter().for_each(|name| validate_order(item, name, at));
}

/// Checks that the amounts of the resource `name` leave room for some pod.
fn validate_order(item: &LimitRangeItem, name: &str, at: &Problems) {
    let (min, max) = (("min", item.min.get(name)), ("max", item.max.get(name)));
    let default = ("default", item.default.get(name).filter(|_| item.type_ != POD));
    let request = ("defaultRequest", item.default_request.get(name).filter(|_| item.type_ != POD));
    for (lower, upper, blamed) in [
        (min, max, min),
        (min, request, request),
        (request, max, request),
        (request, default, request),
        (min, default, default),
        (default, max, default),
    ] {
        if let (Some(low), Some(high), Some(value)) = (lower.1, upper.1, blamed.1)
            && low > high
        {
            let why = format_args!("the {} of {low} is more than the {} of {high}", lower.0, upper.0);
            at.at(blamed.0).key(name).invalid(value, why);
        }
    }
    if let (Some(request), Some(default)) = (request.1, default.1)
        && request != default
        && !pod::can_overcommit(name)
    {
        at.at("defaultRequest").key(name).invalid(request, format_args!("must equal the default of {default}"));
    }
    let (Some(ratio), at) = (item.max_limit_request_ratio.get(name), at.at("maxLimitRequestRatio")) else { return };
    if *ratio < Quantity::from_units(1) {
        at.key(name).invalid(ratio, "must be at least 1");
    }
    if let (Some(min), Some(max)) = (min.1, max.1)
        && ratio.millis() as f64 > max.millis() as f64 / min.millis() as f64 * 1000.0
    {
        at.key(name).invalid(ratio, format_args!("must not exceed the ratio of the max, {max}, to the min, {min}"));
    }
}
