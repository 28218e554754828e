//! An autoscaler as a row of a table.

use serde_json::Value;
use setpoint_api::autoscaling::v2::{
    HorizontalPodAutoscaler, MetricSpec, MetricStatus, MetricTarget, MetricValueStatus,
};
use setpoint_api::{Quantity, Time};

use super::metrics::{CONTAINER_RESOURCE, EXTERNAL, OBJECT, PODS, RESOURCE};
use crate::columns::{Column, age, or_none};

const METRICS_SHOWN: usize = 2;
const UNKNOWN: &str = "<unknown>";

pub(super) const COLUMNS: &[Column] = &[
    Column::NAME,
    Column::text("Reference", "The object that it scales."),
    Column::text("Targets", "Each metric as it is, and as it should be."),
    Column::text("MinPods", "The fewest replicas that it sets."),
    Column::text("MaxPods", "The most replicas that it sets."),
    Column::text("Replicas", "How many replicas it last saw."),
    Column::AGE,
];

pub(super) fn cells(
    HorizontalPodAutoscaler { metadata, spec, status, .. }: &HorizontalPodAutoscaler,
    now: Time,
) -> Vec<Value> {
    let shown = spec.metrics.iter().take(METRICS_SHOWN).enumerate().map(|(index, metric)| {
        describe(metric, status.current_metrics().get(index).unwrap_or(&MetricStatus::default()))
            .unwrap_or_else(|| "<unknown type>".into())
    });
    let mut targets = Vec::from_iter(shown).join(", ");
    if spec.metrics.len() > METRICS_SHOWN {
        targets += &format!(" + {} more...", spec.metrics.len() - METRICS_SHOWN);
    }
    vec![
        metadata.name.as_str().into(),
        format!("{}/{}", spec.scale_target_ref.kind, spec.scale_target_ref.name).into(),
        or_none(&targets),
        spec.min_replicas.unwrap_or(1).to_string().into(),
        spec.max_replicas.into(),
        status.current_replicas.into(),
        age(metadata, now),
    ]
}

fn describe(metric: &MetricSpec, status: &MetricStatus) -> Option<String> {
    match metric.type_.as_str() {
        OBJECT => Some(of_total(&metric.object.as_ref()?.target, status.object.as_ref().map(|it| &it.current))),
        EXTERNAL => Some(of_total(&metric.external.as_ref()?.target, status.external.as_ref().map(|it| &it.current))),
        PODS => Some(of_average(&metric.pods.as_ref()?.target, status.pods.as_ref().map(|it| &it.current))),
        RESOURCE => {
            let current = status.resource.as_ref().map(|it| &it.current);
            metric.resource.as_ref().map(|it| of_resource(&it.name, &it.target, current))
        }
        CONTAINER_RESOURCE => {
            let current = status.container_resource.as_ref().map(|it| &it.current);
            metric.container_resource.as_ref().map(|it| of_resource(&it.name, &it.target, current))
        }
        _ => None,
    }
}

fn ratio(current: Option<Quantity>, target: Option<Quantity>) -> String {
    [current, target].map(|amount| amount.map_or(UNKNOWN.into(), |amount| amount.to_string())).join("/")
}

fn of_average(target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    ratio(current.and_then(|it| it.average_value), target.average_value)
}

fn of_total(target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    match target.average_value {
        Some(_) => of_average(target, current) + " (avg)",
        None => ratio(current.and_then(|it| it.value), target.value),
    }
}

fn of_resource(name: &str, target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    let percent = |share: Option<i32>| share.map_or(UNKNOWN.into(), |share| format!("{share}%"));
    match target.average_utilization {
        None => format!("{name}: {}", of_average(target, current)),
        wanted => format!("{name}: {}/{}", percent(current.and_then(|it| it.average_utilization)), percent(wanted)),
    }
}
