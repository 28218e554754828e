//! The two versions as views of one object.

use serde_json::{Value, json};
use setpoint_api::autoscaling::v2::HorizontalPodAutoscaler;
use setpoint_api::json::to_value;

use super::AsV1;
use crate::facets::{Facet, StatusOf, Whole};
use crate::testing::{Written, create, merge, update};

type V2 = Whole<HorizontalPodAutoscaler>;
type V2Status = StatusOf<HorizontalPodAutoscaler>;

const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";

fn created<F: Facet>(change: Value) -> Written<F::Stored> {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shop"});
    let mut sent = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 5}});
    merge(&mut sent, change);
    create::<F>(sent)
}

/// One metric of each type, with its amounts in `field`.
fn metrics(field: &str, amounts: impl Fn(&str, &str, Value) -> Value) -> Value {
    let metric = json!({"name": "m", "selector": {"matchLabels": {"a": "b"}}});
    let (total, average) =
        (amounts("Value", "value", json!("3")), amounts("AverageValue", "averageValue", json!("1k")));
    let mut share = amounts("Utilization", "averageUtilization", json!(60));
    if field == "current" {
        share["averageValue"] = json!("100m");
    }
    json!([
        {"type": "Object", "object": {"describedObject": {"kind": "Service", "name": "s"}, "metric": metric, field: total}},
        {"type": "External", "external": {"metric": metric, field: total}},
        {"type": "Pods", "pods": {"metric": metric, field: average}},
        {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "c", field: share}},
        {"type": "Resource", "resource": {"name": "memory", field: average}},
        {"type": "Resource", "resource": {"name": "cpu", field: share}},
    ])
}

#[test]
fn a_client_of_v1_writes_back_all_that_it_read() {
    let wanted = metrics("target", |type_, field, amount| json!({"type": type_, field: amount}));
    let stored = created::<V2>(json!({"spec": {"metrics": wanted, "behavior": {}}})).stored();
    let current = metrics("current", |_, field, amount| json!({field: amount}));
    let status = json!({"currentMetrics": current, "conditions": [{"type": "AbleToScale", "status": "True"}]});
    let stored = update::<V2Status>(&stored, json!({"status": status})).stored();

    let shown = AsV1::<V2>::show(stored.clone());
    assert_eq!(shown.spec.target_cpu_utilization_percentage, Some(60));
    assert_eq!((shown.status.current_cpu_utilization_percentage, shown.metadata.annotations.len()), (Some(60), 4));
    assert!(shown.metadata.annotations[BEHAVIOR].starts_with(r#"{"ScaleUp":{"StabilizationWindowSeconds":0,"#));
    assert_eq!(update::<AsV1<V2>>(&stored, json!({})).stored(), stored);
    assert_eq!(update::<AsV1<V2Status>>(&stored, json!({})).stored(), stored);
}

#[test]
fn an_annotation_is_checked_like_the_field_unless_it_cannot_be_read() {
    let annotated = |text: &str| created::<AsV1<V2>>(json!({"metadata": {"annotations": {BEHAVIOR: text}}}));
    assert_eq!(annotated(r#"{"Scale"#).stored(), created::<V2>(json!({})).stored());
    assert_eq!(
        annotated(r#"{"ScaleUp" : {"selectPolicy": "max"}}"#).problems(),
        "spec.behavior.scaleUp.selectPolicy NotSupported"
    );
    let disabled = annotated(r#"{"scaleDown": {"SelectPolicy": "Disabled"}}"#).stored();
    assert_eq!(to_value(&disabled.spec)["behavior"]["scaleDown"]["selectPolicy"], "Disabled");
}
