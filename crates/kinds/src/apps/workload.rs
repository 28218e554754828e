//! What the kinds share that keep a set of pods running from a template.

use serde_json::Value;
use setpoint_api::core::v1::{Container, PodTemplateSpec};
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use setpoint_api::{IntOrString, Selector};

use crate::core::pod;
use crate::{Column, Context, Problems, metadata};

pub(super) const CONTAINERS: Column = Column::text("Containers", "The names of the template's containers.").wide();
pub(super) const IMAGES: Column = Column::text("Images", "The images of the template's containers.").wide();
pub(super) const SELECTOR: Column = Column::text("Selector", "The labels by which it finds its pods.").wide();

/// The cells for [`CONTAINERS`], [`IMAGES`] and [`SELECTOR`].
pub(super) fn wide_cells(template: &PodTemplateSpec, selector: Option<&LabelSelector>) -> [Value; 3] {
    let list = |field: fn(&Container) -> &str| Vec::from_iter(template.spec.containers().iter().map(field)).join(",");
    [list(|it| &it.name).into(), list(|it| &it.image).into(), selector_text(selector).into()]
}

/// A stored selector, as a query would spell it.
pub(super) fn selector_text(selector: Option<&LabelSelector>) -> String {
    selector.and_then(|selector| Selector::try_from(selector).ok()).map(|it| it.to_string()).unwrap_or_default()
}

/// Checks `selector` and `template` under `spec`: pods that the selector finds, and that run until they are deleted.
pub(super) fn validate_pods(
    selector: Option<&LabelSelector>,
    template: &PodTemplateSpec,
    context: &Context,
    spec: &Problems,
) {
    let (at_selector, at) = (spec.at("selector"), spec.at("template"));
    let selects_template = match selector {
        None => {
            at_selector.required("");
            false
        }
        Some(selector) => {
            metadata::validate_selector(selector, &at_selector);
            match Selector::try_from(selector) {
                Err(why) => return at_selector.invalid(selector, why),
                Ok(parsed) if parsed.is_empty() => {
                    at_selector.invalid(selector, "must not be empty, which would select every pod");
                    true
                }
                Ok(parsed) => parsed.matches(&template.metadata.labels),
            }
        }
    };
    if !selects_template {
        at.at("metadata.labels").invalid(&template.metadata.labels, "`selector` does not match template `labels`");
    }
    pod::validate_template(template, context, &at);
    at.at("spec.restartPolicy").one_of(&template.spec.restart_policy, &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        at.at("spec.activeDeadlineSeconds")
            .forbidden("these pods run until they are deleted; use a Job for a deadline");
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
    *share == IntOrString::Int(0) || share.percent() == Some(0)
}

/// Checks the counts in a status. `part` is the kind's own count of some of the `replicas`.
pub(super) fn validate_counts(replicas: i32, part: (&str, i32), ready: i32, available: i32, status: &Problems) {
    status.at("replicas").non_negative(replicas);
    for (field, count) in [part, ("readyReplicas", ready), ("availableReplicas", available)] {
        status.at(field).non_negative(count);
        if count > replicas {
            status.at(field).invalid(count, "must not be more than replicas");
        }
    }
    if available > ready {
        status.at("availableReplicas").invalid(available, "must not be more than readyReplicas");
    }
}

/// Warns of the name when it is given, and of the template whenever the spec changes.
pub(super) fn warn(meta: &ObjectMeta, old: Option<&ObjectMeta>, template: &PodTemplateSpec, problems: &Problems) {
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
