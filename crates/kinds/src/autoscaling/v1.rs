//! The `v1` view. It has fields only for the use of CPU, and carries all else as JSON in annotations, so that a client
//! which reads an autoscaler and writes it back loses nothing.

use std::marker::PhantomData;

use serde_json::Value;
use setpoint_api::autoscaling::{v1, v2};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::reflect::Reflect;
use setpoint_api::table::Resource;
use setpoint_api::{Kind, json};

use super::metrics::{self, CPU, RESOURCE};
use super::v1_metrics::{reference_from_v1, reference_to_v1, spec_from_v1, spec_to_v1, status_from_v1, status_to_v1};
use crate::facets::{Conversion, Facet};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const CURRENT_METRICS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

/// The same URL as the facet `F`, in `v1`.
pub(crate) struct AsV1<F>(PhantomData<F>);

impl<F: Facet<Stored = v2::HorizontalPodAutoscaler, Shown = v2::HorizontalPodAutoscaler>> Facet for AsV1<F> {
    type Stored = v2::HorizontalPodAutoscaler;
    type Shown = v1::HorizontalPodAutoscaler;
    const RESOURCE: &'static Resource = v1::HorizontalPodAutoscaler::RESOURCE;
    const SUBRESOURCE: &'static str = F::SUBRESOURCE;
    const AS_STORED: Option<Conversion<Self::Shown, Self::Stored>> = Some(with_a_metric);

    fn show(stored: Self::Stored) -> Self::Shown {
        to_v1(stored)
    }

    fn apply_defaults(sent: &mut Self::Shown) {
        sent.spec.min_replicas.get_or_insert(1);
        // The default metric shows as a field.
        if sent.spec.target_cpu_utilization_percentage.is_none()
            && read::<Vec<v1::MetricSpec>>(&sent.metadata, METRICS).is_none_or(|others| others.is_empty())
        {
            sent.spec.target_cpu_utilization_percentage = Some(super::DEFAULT_CPU_PERCENT);
        }
    }

    fn accept(sent: Self::Shown, old: Option<&Self::Stored>, context: &Context) -> Result<Self::Stored, Refusal> {
        let mut sent = from_v1(sent);
        sent.apply_defaults();
        F::accept(sent, old, context)
    }

    fn validate(new: &Self::Stored, old: Option<&Self::Stored>, context: &Context, problems: &Problems) {
        F::validate(new, old, context, problems);
    }
}

/// In `v1`, to name no metric is to name the default one.
fn with_a_metric(shown: v1::HorizontalPodAutoscaler) -> v2::HorizontalPodAutoscaler {
    let mut stored = from_v1(shown);
    if stored.spec.metrics.is_empty() {
        stored.spec.metrics.push(metrics::cpu(super::DEFAULT_CPU_PERCENT));
    }
    stored
}

/// They are never stored.
pub(super) fn drop_annotations(meta: &mut ObjectMeta) {
    meta.annotations.retain(|key, _| ![METRICS, CURRENT_METRICS, CONDITIONS, BEHAVIOR].contains(&key.as_str()));
}

fn write_list<T>(meta: &mut ObjectMeta, key: &str, items: impl IntoIterator<Item = T>)
where
    Vec<T>: Reflect,
{
    let items = Vec::from_iter(items);
    if !items.is_empty() {
        meta.annotations.insert(key.into(), String::from_utf8_lossy(&json::to_vec(&items)).into_owned());
    }
}

/// As in Kubernetes, an annotation that cannot be read counts as absent.
fn read<T: Reflect + Default>(meta: &ObjectMeta, key: &str) -> Option<T> {
    json::from_slice(meta.annotations.get(key)?.as_bytes()).ok()
}

fn cpu_target(metric: &v2::MetricSpec) -> Option<i32> {
    metric.resource.as_ref().filter(|it| metric.type_ == RESOURCE && it.name == CPU)?.target.average_utilization
}

fn cpu_use(metric: &v2::MetricStatus) -> Option<i32> {
    metric.resource.as_ref().filter(|it| metric.type_ == RESOURCE && it.name == CPU)?.current.average_utilization
}

fn to_v1(stored: v2::HorizontalPodAutoscaler) -> v1::HorizontalPodAutoscaler {
    let v2::HorizontalPodAutoscaler { type_meta, mut metadata, spec, status } = stored;
    let target_cpu_utilization_percentage = spec.metrics.iter().find_map(cpu_target);
    let current_cpu_utilization_percentage = status.current_metrics().iter().rev().find_map(cpu_use);
    write_list(&mut metadata, METRICS, spec.metrics.into_iter().filter(|it| cpu_target(it).is_none()).map(spec_to_v1));
    write_list(&mut metadata, CURRENT_METRICS, status.current_metrics.into_iter().flatten().map(status_to_v1));
    // A condition is the same JSON in both versions.
    write_list(&mut metadata, CONDITIONS, status.conditions);
    metadata.annotations.extend(spec.behavior.map(|behavior| (BEHAVIOR.into(), behavior_text(&behavior))));
    let spec = v1::HorizontalPodAutoscalerSpec {
        scale_target_ref: reference_to_v1(spec.scale_target_ref),
        min_replicas: spec.min_replicas,
        max_replicas: spec.max_replicas,
        target_cpu_utilization_percentage,
    };
    let status = v1::HorizontalPodAutoscalerStatus {
        observed_generation: status.observed_generation,
        last_scale_time: status.last_scale_time,
        current_replicas: status.current_replicas,
        desired_replicas: status.desired_replicas,
        current_cpu_utilization_percentage,
    };
    v1::HorizontalPodAutoscaler { type_meta, metadata, spec, status }
}

fn from_v1(sent: v1::HorizontalPodAutoscaler) -> v2::HorizontalPodAutoscaler {
    let v1::HorizontalPodAutoscaler { type_meta, metadata, spec, status } = sent;
    let others = read::<Vec<_>>(&metadata, METRICS).unwrap_or_default().into_iter().map(spec_from_v1);
    let spec = v2::HorizontalPodAutoscalerSpec {
        scale_target_ref: reference_from_v1(spec.scale_target_ref),
        min_replicas: spec.min_replicas,
        max_replicas: spec.max_replicas,
        metrics: others.chain(spec.target_cpu_utilization_percentage.map(metrics::cpu)).collect(),
        behavior: metadata.annotations.get(BEHAVIOR).and_then(|text| read_behavior(text)).map(Box::new),
    };
    let only_cpu = status.current_cpu_utilization_percentage.map(|percent| {
        let current = v2::MetricValueStatus { average_utilization: Some(percent), ..Default::default() };
        let resource = Some(Box::new(v2::ResourceMetricStatus { name: CPU.into(), current }));
        vec![v2::MetricStatus { type_: RESOURCE.into(), resource, ..Default::default() }]
    });
    let all = read::<Vec<_>>(&metadata, CURRENT_METRICS).map(|all| all.into_iter().map(status_from_v1).collect());
    let status = v2::HorizontalPodAutoscalerStatus {
        observed_generation: status.observed_generation,
        last_scale_time: status.last_scale_time,
        current_replicas: status.current_replicas,
        desired_replicas: status.desired_replicas,
        current_metrics: all.or(only_cpu),
        conditions: read(&metadata, CONDITIONS).unwrap_or_default(),
    };
    v2::HorizontalPodAutoscaler { type_meta, metadata, spec, status }
}

/// Unlike all other JSON in the API, this has capitalised keys and spells out its nulls.
fn behavior_text(behavior: &v2::HorizontalPodAutoscalerBehavior) -> String {
    let policy_text = |policy: &v2::HPAScalingPolicy| {
        let (type_, value, period) = (Value::from(&*policy.type_), policy.value, policy.period_seconds);
        format!(r#"{{"Type":{type_},"Value":{value},"PeriodSeconds":{period}}}"#)
    };
    let [up, down] = [&behavior.scale_up, &behavior.scale_down].map(|rules| {
        let Some(rules) = rules else { return "null".into() };
        let (window, select) = (Value::from(rules.stabilization_window_seconds), Value::from(rules.select_policy.as_deref()));
        let policies = Vec::from_iter(rules.policies.iter().map(policy_text)).join(",");
        format!(
            r#"{{"StabilizationWindowSeconds":{window},"SelectPolicy":{select},"Policies":[{policies}],"Tolerance":null}}"#
        )
    });
    format!(r#"{{"ScaleUp":{up},"ScaleDown":{down}}}"#)
}

/// Takes keys with or without their capital.
fn read_behavior(text: &str) -> Option<v2::HorizontalPodAutoscalerBehavior> {
    let mut plain = String::with_capacity(text.len());
    let mut pieces = text.split_inclusive('"').peekable();
    while let Some(piece) = pieces.next() {
        let is_key = pieces.peek().is_some_and(|next| next.trim_start().starts_with(':'));
        let mut letters = piece.chars();
        plain.extend(letters.next().map(|first| if is_key { first.to_ascii_lowercase() } else { first }));
        plain.push_str(letters.as_str());
    }
    json::from_slice(plain.as_bytes()).ok().filter(|behavior| *behavior != Default::default())
}
