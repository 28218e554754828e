//! One entry of `spec.metrics`: where its value comes from, and what that value should be.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::autoscaling::v2::{
    ContainerResourceMetricStatus, CrossVersionObjectReference, ExternalMetricStatus, MetricIdentifier, MetricSpec,
    MetricStatus, MetricTarget, MetricValueStatus, ObjectMetricStatus, PodsMetricStatus, ResourceMetricStatus,
};
use setpoint_api::{SelectorError, Time};
use setpoint_reconcile::Error;

use crate::scale::UnknownKind;

pub(super) const INVALID_SOURCE: &str = "InvalidMetricSourceType";

pub(super) struct Metric<'a> {
    pub(super) source: Source<'a>,
    pub(super) goal: Goal,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// Such as `cpu`, for each pod or for one container of each.
    Resource {
        name: &'a str,
        container: Option<&'a str>,
    },
    Pods(&'a MetricIdentifier),
    Object(&'a MetricIdentifier, &'a CrossVersionObjectReference),
    External(&'a MetricIdentifier),
}

/// Always above zero. Amounts are in thousandths.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// A percentage of the pods' requests.
    Utilization(i64),
    /// An amount for each pod.
    Average(i64),
    /// An amount in all.
    Total(i64),
}

/// What a source said, in thousandths.
#[derive(Debug, PartialEq)]
pub(super) enum Reading {
    /// By the pod's name.
    PerPod(HashMap<String, Sample>),
    Total(i128),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sample {
    pub(super) value: i64,
    /// It is an average over the `window` that ends then.
    pub(super) taken: Time,
    pub(super) window: Duration,
}

/// Why a metric says nothing about the size.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the metric has no source of the type {0:?}")]
    NoSource(String),
    #[error("the metric has no target above zero that suits its source")]
    NoGoal,
    #[error("its selector is invalid: {0}")]
    Selector(Arc<SelectorError>),
    #[error(transparent)]
    UnknownKind(Arc<UnknownKind>),
    #[error("unable to fetch metrics from {0} metrics API: {1}")]
    Request(&'static str, Arc<Error>),
    #[error("no metrics returned from {0} metrics API")]
    Empty(&'static str),
    #[error("the custom metrics API gave {0} values for one object")]
    Several(usize),
    #[error("no pods match the target's selector")]
    NoPods,
    #[error("did not receive metrics for targeted pods, or none of those is ready")]
    NoSamples,
    #[error("missing request for {resource} in {place}")]
    NoRequest { resource: String, place: String },
    #[error("the pods request none of it")]
    ZeroRequests,
}

/// The reason of the condition and the Event for a metric that fails.
pub(super) fn failure_reason(spec: &MetricSpec) -> &'static str {
    match spec.type_.as_str() {
        "Resource" => "FailedGetResourceMetric",
        "ContainerResource" => "FailedGetContainerResourceMetric",
        "Pods" => "FailedGetPodsMetric",
        "Object" => "FailedGetObjectMetric",
        "External" => "FailedGetExternalMetric",
        _ => INVALID_SOURCE,
    }
}

impl<'a> Metric<'a> {
    pub(super) fn of(spec: &'a MetricSpec) -> Result<Self, Fault> {
        let resource = |name: &'a String, container| Source::Resource { name, container };
        let found = match spec.type_.as_str() {
            "Resource" => spec.resource.as_ref().map(|it| (resource(&it.name, None), &it.target)),
            "ContainerResource" => {
                spec.container_resource.as_ref().map(|it| (resource(&it.name, Some(&it.container)), &it.target))
            }
            "Pods" => spec.pods.as_ref().map(|it| (Source::Pods(&it.metric), &it.target)),
            "Object" => spec.object.as_ref().map(|it| (Source::Object(&it.metric, &it.described_object), &it.target)),
            "External" => spec.external.as_ref().map(|it| (Source::External(&it.metric), &it.target)),
            _ => None,
        };
        let (source, target) = found.ok_or_else(|| Fault::NoSource(spec.type_.clone()))?;
        Ok(Self { source, goal: goal(source, target).filter(|goal| goal.level() > 0).ok_or(Fault::NoGoal)? })
    }

    /// What is read, for a message about a failure.
    pub(super) fn quantity(&self) -> String {
        match (self.source, self.goal) {
            (Source::Resource { name, .. }, Goal::Utilization(_)) => format!("{name} utilization"),
            (Source::Resource { name, .. }, _) => format!("{name} usage"),
            _ => self.to_string(),
        }
    }

    pub(super) fn status(&self, current: MetricValueStatus) -> MetricStatus {
        let of = |type_: &str| MetricStatus { type_: type_.into(), ..MetricStatus::default() };
        match self.source {
            Source::Resource { name, container: None } => {
                let status = ResourceMetricStatus { name: name.into(), current };
                MetricStatus { resource: Some(status.into()), ..of("Resource") }
            }
            Source::Resource { name, container: Some(container) } => {
                let status = ContainerResourceMetricStatus { name: name.into(), container: container.into(), current };
                MetricStatus { container_resource: Some(status.into()), ..of("ContainerResource") }
            }
            Source::Pods(metric) => {
                MetricStatus { pods: Some(PodsMetricStatus { metric: metric.clone(), current }.into()), ..of("Pods") }
            }
            Source::Object(metric, object) => {
                let status = ObjectMetricStatus { metric: metric.clone(), described_object: object.clone(), current };
                MetricStatus { object: Some(status.into()), ..of("Object") }
            }
            Source::External(metric) => {
                let status = ExternalMetricStatus { metric: metric.clone(), current };
                MetricStatus { external: Some(status.into()), ..of("External") }
            }
        }
    }
}

/// Servers do not hold a target to its `type`. That counts only for an object; elsewhere the fields that are set do.
fn goal(source: Source, target: &MetricTarget) -> Option<Goal> {
    let average = target.average_value.map(|amount| Goal::Average(amount.millis()));
    let total = target.value.map(|amount| Goal::Total(amount.millis()));
    match (source, target.type_.as_str()) {
        (Source::Resource { .. }, _) => average.or(target.average_utilization.map(|it| Goal::Utilization(it.into()))),
        (Source::Pods(_), _) | (Source::Object(..), "AverageValue") => average,
        (Source::Object(..), "Value") => total,
        (Source::Object(..), _) => None,
        (Source::External(_), _) => average.or(total),
    }
}

impl Goal {
    pub(super) fn level(self) -> i128 {
        let (Self::Utilization(level) | Self::Average(level) | Self::Total(level)) = self;
        level.into()
    }
}

impl fmt::Display for Metric<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Resource { name, container } => {
                let of = if container.is_some() { " container" } else { "" };
                let is_share = matches!(self.goal, Goal::Utilization(_));
                let share = if is_share { " utilization (percentage of request)" } else { "" };
                write!(formatter, "{name}{of} resource{share}")
            }
            Source::Pods(metric) => write!(formatter, "pods metric {}", metric.name),
            Source::Object(metric, object) => write!(formatter, "{} metric {}", object.kind, metric.name),
            Source::External(metric) => write!(formatter, "external metric {}", metric.name),
        }
    }
}
