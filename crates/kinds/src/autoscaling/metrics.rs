//! What an autoscaler measures, and what it aims for.

use setpoint_api::autoscaling::v2::{MetricIdentifier, MetricSpec, MetricTarget, ResourceMetricSource};
use setpoint_api::{Quantity, names};

use super::validate_reference;
use crate::Problems;
use crate::core::pod::validate_container_resource;

pub(super) const CPU: &str = "cpu";
pub(super) const OBJECT: &str = "Object";
pub(super) const EXTERNAL: &str = "External";
pub(super) const PODS: &str = "Pods";
pub(super) const RESOURCE: &str = "Resource";
pub(super) const CONTAINER_RESOURCE: &str = "ContainerResource";
pub(super) const UTILIZATION: &str = "Utilization";
pub(super) const VALUE: &str = "Value";
pub(super) const AVERAGE_VALUE: &str = "AverageValue";

/// The metric that aims for this share of the CPU that pods request.
pub(super) fn cpu(percent: i32) -> MetricSpec {
    let target = MetricTarget { type_: UTILIZATION.into(), average_utilization: Some(percent), ..Default::default() };
    let resource = Some(Box::new(ResourceMetricSource { name: CPU.into(), target }));
    MetricSpec { type_: RESOURCE.into(), resource, ..MetricSpec::default() }
}

pub(super) fn validate(metrics: &[MetricSpec], scales_to_zero: bool, at: &Problems) {
    at.each(metrics).for_each(|(metric, at)| validate_metric(metric, &at));
    if scales_to_zero && !metrics.iter().any(|metric| [OBJECT, EXTERNAL].contains(&metric.type_.as_str())) {
        at.forbidden("with no pods, only an Object or External metric can be measured");
    }
}

fn validate_metric(metric: &MetricSpec, at: &Problems) {
    let sources = [
        (OBJECT, "object", metric.object.is_some()),
        (EXTERNAL, "external", metric.external.is_some()),
        (PODS, "pods", metric.pods.is_some()),
        (RESOURCE, "resource", metric.resource.is_some()),
        (CONTAINER_RESOURCE, "containerResource", metric.container_resource.is_some()),
    ];
    at.at("type").present(&metric.type_);
    at.at("type").one_of(&metric.type_, &sources.map(|(type_, ..)| type_));
    let has_several = sources.iter().filter(|(.., is_set)| *is_set).count() > 1;
    for (type_, field, is_set) in sources {
        match (metric.type_ == type_, is_set) {
            (true, false) => at.at(field).required(format_args!("the type is {type_}")),
            (false, true) if has_several => at.at(field).forbidden("only the source for the metric's type may be set"),
            _ => {}
        }
    }
    validate_first_source(metric, at);
}

fn validate_first_source(metric: &MetricSpec, at: &Problems) {
    if let Some(source) = &metric.object {
        validate_reference(&source.described_object, false, &at.at("object.describedObject"));
        validate_named(&source.metric, &source.target, true, &at.at("object"));
    } else if let Some(source) = &metric.external {
        validate_named(&source.metric, &source.target, true, &at.at("external"));
        if source.target.value.is_some() && source.target.average_value.is_some() {
            at.at("external.target.value").forbidden("cannot be combined with averageValue");
        }
    } else if let Some(source) = &metric.pods {
        validate_named(&source.metric, &source.target, false, &at.at("pods"));
    } else if let Some(source) = &metric.resource {
        at.at("resource.name").present(&source.name);
        validate_resource_target(&source.target, &at.at("resource.target"));
    } else if let Some(source) = &metric.container_resource {
        let at = at.at("containerResource");
        if at.at("name").present(&source.name) {
            validate_container_resource(&source.name, &at.at("name"));
        }
        at.at("container").required_name(&source.container, names::dns_label);
        validate_resource_target(&source.target, &at.at("target"));
    }
}

fn validate_named(metric: &MetricIdentifier, target: &MetricTarget, takes_value: bool, at: &Problems) {
    at.at("metric.name").required_name(&metric.name, names::path_segment);
    validate_target(target, &at.at("target"));
    if target.average_value.is_none() && !(takes_value && target.value.is_some()) {
        at.at("target.averageValue").required(if takes_value { "give it or a value" } else { "" });
    }
}

fn validate_resource_target(target: &MetricTarget, at: &Problems) {
    validate_target(target, at);
    match (target.average_utilization, target.average_value) {
        (None, None) => at.at("averageUtilization").required("give it or an averageValue"),
        (Some(_), Some(_)) => at.at("averageValue").forbidden("cannot be combined with averageUtilization"),
        _ => {}
    }
}

fn validate_target(target: &MetricTarget, at: &Problems) {
    at.at("type").present(&target.type_);
    if ![UTILIZATION, VALUE, AVERAGE_VALUE].contains(&target.type_.as_str()) {
        at.at("type").invalid(&target.type_, "must be Utilization, Value or AverageValue");
    }
    for (field, amount) in [("value", target.value), ("averageValue", target.average_value)] {
        if let Some(amount) = amount.filter(|amount| *amount <= Quantity::default()) {
            at.at(field).invalid(amount, "must be positive");
        }
    }
    at.at("averageUtilization").within(target.average_utilization.unwrap_or(1), 1..=i32::MAX.into());
}
