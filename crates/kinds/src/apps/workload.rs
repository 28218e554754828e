//! What the kinds share that keep a set of pods running from a template.

use serde_json::Value;
use setpoint_api::core::v1::{Container, PodTemplateSpec};
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use setpoint_api::{IntOrString, Map, Selector};

use crate::columns::or_none;
use crate::core::pod;
use crate::{Column, Context, Problems, metadata};

pub(super) const SELECTS_ALL: &str = "must not be empty, which would select every pod";
pub(crate) const CONTAINERS: Column = Column::text("Containers", "The names of the template's containers.").wide();
pub(crate) const IMAGES: Column = Column::text("Images", "The images of the template's containers.").wide();
pub(crate) const SELECTOR: Column = Column::text("Selector", "The labels by which it finds its pods.").wide();

/// The cells for [`CONTAINERS`], [`IMAGES`] and [`SELECTOR`].
pub(super) fn wide_cells(template: &PodTemplateSpec, selector: Option<&LabelSelector>) -> [Value; 3] {
    let [containers, images] = container_cells(template);
    [containers, images, or_none(&selector_text(selector))]
}

/// The cells for [`CONTAINERS`] and [`IMAGES`].
pub(crate) fn container_cells(template: &PodTemplateSpec) -> [Value; 2] {
    let list = |field: fn(&Container) -> &str| Vec::from_iter(template.spec.containers().iter().map(field)).join(",");
    [list(|it| &it.name).into(), list(|it| &it.image).into()]
}

/// Labels, as a query for them would spell them.
pub(crate) fn labels_text(labels: &Map<String>) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

/// A stored selector, as a query would spell it.
pub(crate) fn selector_text(selector: Option<&LabelSelector>) -> String {
    selector.and_then(|selector| Selector::try_from(selector).ok()).map(|it| it.to_string()).unwrap_or_default()
}

/// Checks `selector` and `template` under `spec`: pods that the selector finds, and that run until they are deleted.
pub(super) fn validate_pods(
    selector: Option<&LabelSelector>,
    template: &PodTemplateSpec,
    context: &Context,
    spec: &Problems,
) {
    if validate_selector(selector, template, spec) {
        pod::validate_template(template, context, &spec.at("template"));
        validate_lasting(template, spec);
    }
}

/// Checks that `selector` finds some pods, among them the template's, and tells whether it could be read at all.
pub(super) fn validate_selector(selector: Option<&LabelSelector>, template: &PodTemplateSpec, spec: &Problems) -> bool {
    let at = spec.at("selector");
    validate_selected(selector, template, spec);
    let Some(selector) = selector else {
        at.required("");
        return true;
    };
    metadata::validate_selector(selector, &at);
    let parsed = Selector::try_from(selector).inspect_err(|why| at.invalid(selector, why));
    if parsed.as_ref().is_ok_and(Selector::is_empty) {
        at.invalid(selector, SELECTS_ALL);
    }
    parsed.is_ok()
}

/// Checks that `selector`, unless it is malformed, finds the template's pods.
pub(crate) fn validate_selected(selector: Option<&LabelSelector>, template: &PodTemplateSpec, spec: &Problems) {
    if selector.is_none_or(|it| Selector::try_from(it).is_ok_and(|parsed| !parsed.matches(&template.metadata.labels))) {
        report_unselected(template, spec);
    }
}

pub(crate) fn report_unselected(template: &PodTemplateSpec, spec: &Problems) {
    spec.at("template.metadata.labels")
        .invalid(&template.metadata.labels, "`selector` does not match template `labels`");
}

/// Checks that the template's pods run until they are deleted.
pub(crate) fn validate_lasting(template: &PodTemplateSpec, spec: &Problems) {
    let at = spec.at("template.spec");
    at.at("restartPolicy").one_of(&template.spec.restart_policy, &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        at.at("activeDeadlineSeconds").forbidden("these pods run until they are deleted; use a Job for a deadline");
    }
}

/// Checks that an update keeps the selector, since another would strand the pods that exist.
pub(super) fn validate_same_selector(new: Option<&LabelSelector>, old: Option<&LabelSelector>, spec: &Problems) {
    let absent = LabelSelector::default();
    spec.at("selector").immutable(new.unwrap_or(&absent), old.unwrap_or(&absent));
}

/// Checks that `share` is a count or a percentage.
pub(super) fn validate_share(share: &IntOrString, at: &Problems) {
    match share {
        IntOrString::Int(count) => at.non_negative(*count),
        IntOrString::String(text) if share.percent().is_none() => {
            at.invalid(text, "must be a number, or a percentage such as 25%");
        }
        IntOrString::String(_) => {}
    }
}

/// Checks that `part` is a count, or a percentage that is no more than the whole.
pub(crate) fn validate_part(part: &IntOrString, at: &Problems) {
    validate_share(part, at);
    if part.percent() > Some(100) {
        at.invalid(part.to_string(), "must not be more than 100%");
    }
}

/// Whether a count or percentage comes to nothing.
pub(super) fn is_zero(share: &IntOrString) -> bool {
    match share {
        IntOrString::Int(count) => *count == 0,
        // Text that is no number counts as nothing, as in Kubernetes.
        IntOrString::String(text) => share.percent().map_or_else(|| text.parse().unwrap_or(0) == 0, |part| part == 0),
    }
}

/// Checks the counts in a status. `parts` are the kind's own counts of some of the `replicas`.
pub(crate) fn validate_counts(replicas: i32, parts: &[(&str, i32)], ready: i32, available: i32, status: &Problems) {
    status.at("replicas").non_negative(replicas);
    for &(field, count) in parts.iter().chain(&[("readyReplicas", ready), ("availableReplicas", available)]) {
        status.at(field).non_negative(count);
        if count > replicas {
            status.at(field).invalid(count, "must not be more than replicas");
        }
    }
    if available > ready {
        status.at("availableReplicas").invalid(available, "must not be more than readyReplicas");
    }
}

/// Checks the count that makes a revision's name differ from one that is taken.
pub(super) fn validate_collisions(new: Option<i32>, old: Option<i32>, status: &Problems) {
    if new.is_some_and(i32::is_negative) || new < old {
        status.at("collisionCount").invalid(new.unwrap_or(0), "can only count up from zero");
    }
}

/// Warns of the name when it is given, and of the template whenever the spec changes.
pub(crate) fn warn(meta: &ObjectMeta, old: Option<&ObjectMeta>, template: &PodTemplateSpec, problems: &Problems) {
    if old.is_none() {
        pod::warn_of_name(&meta.name, problems);
    }
    if old.is_none_or(|old| old.generation != meta.generation) {
        pod::warn_of_template(template, &problems.at("spec.template"));
    }
}

#[cfg(test)]
pub(super) fn sample(change: Value) -> Value {
    let pod = serde_json::json!({"containers": [{"name": "app", "image": "app:1"}]});
    let labels = serde_json::json!({"app": "shop"});
    let template = serde_json::json!({"metadata": {"labels": labels}, "spec": pod});
    let mut spec = serde_json::json!({"selector": {"matchLabels": labels}, "template": template});
    crate::testing::merge(&mut spec, change);
    serde_json::json!({"spec": spec})
}
