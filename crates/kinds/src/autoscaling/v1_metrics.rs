//! Metrics in the flatter form that `v1` keeps in its annotations. A target's type follows from which value is set.

use setpoint_api::Quantity;
use setpoint_api::autoscaling::{v1, v2};
use setpoint_api::meta::v1::LabelSelector;

use super::metrics::{AVERAGE_VALUE, UTILIZATION, VALUE};

pub(super) fn reference_to_v1(of: v2::CrossVersionObjectReference) -> v1::CrossVersionObjectReference {
    v1::CrossVersionObjectReference { kind: of.kind, name: of.name, api_version: of.api_version }
}

pub(super) fn reference_from_v1(of: v1::CrossVersionObjectReference) -> v2::CrossVersionObjectReference {
    v2::CrossVersionObjectReference { kind: of.kind, name: of.name, api_version: of.api_version }
}

fn convert<A, B>(source: Option<Box<A>>, convert: impl FnOnce(A) -> B) -> Option<Box<B>> {
    source.map(|source| Box::new(convert(*source)))
}

fn named(name: String, selector: Option<Box<LabelSelector>>) -> v2::MetricIdentifier {
    v2::MetricIdentifier { name, selector }
}

fn target(type_: &str, value: Option<Quantity>, average_value: Option<Quantity>) -> v2::MetricTarget {
    v2::MetricTarget { type_: type_.into(), value, average_value, average_utilization: None }
}

fn resource_target(average_utilization: Option<i32>, average_value: Option<Quantity>) -> v2::MetricTarget {
    let type_ = if average_utilization.is_some() { UTILIZATION } else { AVERAGE_VALUE };
    v2::MetricTarget { average_utilization, ..target(type_, None, average_value) }
}

fn total(value: Quantity, average_value: Option<Quantity>) -> v2::MetricValueStatus {
    v2::MetricValueStatus { value: Some(value), average_value, average_utilization: None }
}

fn average(value: Quantity, average_utilization: Option<i32>) -> v2::MetricValueStatus {
    v2::MetricValueStatus { value: None, average_value: Some(value), average_utilization }
}

pub(super) fn spec_to_v1(metric: v2::MetricSpec) -> v1::MetricSpec {
    v1::MetricSpec {
        type_: metric.type_,
        object: convert(metric.object, |it| v1::ObjectMetricSource {
            target: reference_to_v1(it.described_object),
            metric_name: it.metric.name,
            selector: it.metric.selector,
            target_value: it.target.value.unwrap_or_default(),
            average_value: it.target.average_value,
        }),
        pods: convert(metric.pods, |it| v1::PodsMetricSource {
            metric_name: it.metric.name,
            selector: it.metric.selector,
            target_average_value: it.target.average_value.unwrap_or_default(),
        }),
        resource: convert(metric.resource, |it| v1::ResourceMetricSource {
            name: it.name,
            target_average_utilization: it.target.average_utilization,
            target_average_value: it.target.average_value,
        }),
        container_resource: convert(metric.container_resource, |it| v1::ContainerResourceMetricSource {
            name: it.name,
            container: it.container,
            target_average_utilization: it.target.average_utilization,
            target_average_value: it.target.average_value,
        }),
        external: convert(metric.external, |it| v1::ExternalMetricSource {
            metric_name: it.metric.name,
            metric_selector: it.metric.selector,
            target_value: it.target.value,
            target_average_value: it.target.average_value,
        }),
    }
}

pub(super) fn spec_from_v1(metric: v1::MetricSpec) -> v2::MetricSpec {
    v2::MetricSpec {
        type_: metric.type_,
        object: convert(metric.object, |it| v2::ObjectMetricSource {
            described_object: reference_from_v1(it.target),
            metric: named(it.metric_name, it.selector),
            target: match it.average_value {
                Some(_) => target(AVERAGE_VALUE, Some(it.target_value), it.average_value),
                None => target(VALUE, Some(it.target_value), None),
            },
        }),
        pods: convert(metric.pods, |it| v2::PodsMetricSource {
            metric: named(it.metric_name, it.selector),
            target: target(AVERAGE_VALUE, None, Some(it.target_average_value)),
        }),
        resource: convert(metric.resource, |it| v2::ResourceMetricSource {
            name: it.name,
            target: resource_target(it.target_average_utilization, it.target_average_value),
        }),
        container_resource: convert(metric.container_resource, |it| v2::ContainerResourceMetricSource {
            name: it.name,
            container: it.container,
            target: resource_target(it.target_average_utilization, it.target_average_value),
        }),
        external: convert(metric.external, |it| {
            let type_ = if it.target_value.is_some() { VALUE } else { AVERAGE_VALUE };
            let target = target(type_, it.target_value, it.target_average_value);
            v2::ExternalMetricSource { metric: named(it.metric_name, it.metric_selector), target }
        }),
    }
}

pub(super) fn status_to_v1(metric: v2::MetricStatus) -> v1::MetricStatus {
    v1::MetricStatus {
        type_: metric.type_,
        object: convert(metric.object, |it| v1::ObjectMetricStatus {
            target: reference_to_v1(it.described_object),
            metric_name: it.metric.name,
            selector: it.metric.selector,
            current_value: it.current.value.unwrap_or_default(),
            average_value: it.current.average_value,
        }),
        pods: convert(metric.pods, |it| v1::PodsMetricStatus {
            metric_name: it.metric.name,
            selector: it.metric.selector,
            current_average_value: it.current.average_value.unwrap_or_default(),
        }),
        resource: convert(metric.resource, |it| v1::ResourceMetricStatus {
            name: it.name,
            current_average_utilization: it.current.average_utilization,
            current_average_value: it.current.average_value.unwrap_or_default(),
        }),
        container_resource: convert(metric.container_resource, |it| v1::ContainerResourceMetricStatus {
            name: it.name,
            container: it.container,
            current_average_utilization: it.current.average_utilization,
            current_average_value: it.current.average_value.unwrap_or_default(),
        }),
        external: convert(metric.external, |it| v1::ExternalMetricStatus {
            metric_name: it.metric.name,
            metric_selector: it.metric.selector,
            current_value: it.current.value.unwrap_or_default(),
            current_average_value: it.current.average_value,
        }),
    }
}

pub(super) fn status_from_v1(metric: v1::MetricStatus) -> v2::MetricStatus {
    v2::MetricStatus {
        type_: metric.type_,
        object: convert(metric.object, |it| v2::ObjectMetricStatus {
            described_object: reference_from_v1(it.target),
            metric: named(it.metric_name, it.selector),
            current: total(it.current_value, it.average_value),
        }),
        pods: convert(metric.pods, |it| v2::PodsMetricStatus {
            metric: named(it.metric_name, it.selector),
            current: average(it.current_average_value, None),
        }),
        resource: convert(metric.resource, |it| v2::ResourceMetricStatus {
            name: it.name,
            current: average(it.current_average_value, it.current_average_utilization),
        }),
        container_resource: convert(metric.container_resource, |it| v2::ContainerResourceMetricStatus {
            name: it.name,
            container: it.container,
            current: average(it.current_average_value, it.current_average_utilization),
        }),
        external: convert(metric.external, |it| v2::ExternalMetricStatus {
            metric: named(it.metric_name, it.metric_selector),
            current: total(it.current_value, it.current_average_value),
        }),
    }
}
