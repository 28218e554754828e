//! Pod, and the pod templates of workloads.

mod affinity;
mod amounts;
mod annotations;
mod binding;
mod checks;
mod columns;
mod containers;
mod create;
mod defaults;
mod dns;
mod downward;
mod env;
mod gates;
mod image;
mod mounts;
mod platform;
mod probes;
mod resources;
mod running;
mod security;
mod spec;
mod status;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod tolerations;
mod update;
pub(crate) mod volumes;
mod walk;
mod warnings;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodSpec, PodTemplateSpec};
use setpoint_api::meta::v1::TableRowCondition;

pub(crate) use self::affinity::validate_node_selector;
pub(crate) use self::amounts::peaks;
pub use self::annotations::is_mirror;
pub(crate) use self::binding::{Bindings, PodBinding};
pub(crate) use self::checks::{Seen, climbs};
pub(crate) use self::defaults::{apply_to_template as default_template, fill, round};
pub(crate) use self::gates::drop_disabled;
pub(crate) use self::resources::{
    can_overcommit, container_resource as validate_container_resource, validate_overhead,
};
pub(crate) use self::running::{EphemeralContainers, Resize};
pub(crate) use self::tolerations::validate as validate_tolerations;
pub(crate) use self::volumes::claim::validate_metadata as validate_claim_metadata;
pub(crate) use self::walk::{planned, planned_mut};
pub(crate) use self::warnings::{successor_of_node_label, warn_of_fractional_bytes, warn_of_name, warn_of_node_label};
use crate::rules::{Rules, SelectableField};
use crate::{Column, Context, Habits, Problems, Refusal, metadata};

impl Rules for Pod {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = columns::COLUMNS;
    const FIELDS: &'static [SelectableField<Self>] = &[
        ("spec.nodeName", |pod| (&pod.spec.node_name).into()),
        ("spec.restartPolicy", |pod| (&pod.spec.restart_policy).into()),
        ("spec.schedulerName", |pod| (&pod.spec.scheduler_name).into()),
        ("spec.serviceAccountName", |pod| (&pod.spec.service_account_name).into()),
        ("spec.hostNetwork", |pod| if pod.spec.host_network { "true" } else { "false" }.into()),
        ("status.phase", |pod| (&pod.status.phase).into()),
        ("status.podIP", |pod| (&pod.status.pod_ip).into()),
        ("status.nominatedNodeName", |pod| (&pod.status.nominated_node_name).into()),
    ];
    const FIELD_ALIASES: &'static [(&'static str, &'static str)] = &[("spec.host", "spec.nodeName")];

    fn apply_defaults(&mut self) {
        defaults::apply_to_pod(self);
    }

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        create::prepare(self, context.now);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        drop_disabled(&mut self.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (meta, at_annotations) = (&self.metadata, problems.at("metadata.annotations"));
        annotations::validate(&meta.annotations, &self.spec, &at_annotations);
        let Some(old) = old else { return validate_new(self, context, problems) };
        annotations::validate_update(&meta.annotations, &old.metadata.annotations, &at_annotations);
        // Most updates are to labels, owners or finalizers, and the stored spec has been checked.
        if meta.generation != old.metadata.generation {
            validate_spec(self, context, problems);
            update::validate(&self.spec, &old.spec, &problems.at("spec"));
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        columns::cells(self, now)
    }

    fn row_conditions(&self) -> Vec<TableRowCondition> {
        columns::row_conditions(self)
    }

    fn grace_period(&self, requested: Option<i64>) -> Option<i64> {
        // No node has anything to shut down.
        if self.spec.node_name.is_empty() || self.is_finished() {
            return Some(0);
        }
        let seconds = requested.or(self.spec.termination_grace_period_seconds).unwrap_or(0);
        Some(if seconds < 0 { 1 } else { seconds })
    }
}

/// Checks a workload's template, apart from the restart policies that its kind allows.
pub(crate) fn validate_template(template: &PodTemplateSpec, context: &Context, at: &Problems) {
    let (meta, at_annotations, at_spec) = (&template.metadata, at.at("annotations"), at.at("spec"));
    metadata::validate_labels(&meta.labels, &at.at("labels"));
    metadata::validate_annotations(&meta.annotations, &at_annotations);
    annotations::validate(&meta.annotations, &template.spec, &at_annotations);
    annotations::validate_agreement(&meta.annotations, &template.spec, &at_spec);
    spec::validate(&template.spec, "", context, &at_spec);
    forbid_ephemeral(&template.spec, &at_spec);
}

/// Points out what is unwise in a workload's template.
pub(crate) fn warn_of_template(template: &PodTemplateSpec, at: &Problems) {
    warnings::warn(&template.metadata, &template.spec, at);
    annotations::warn_of_app_armor(&template.metadata.annotations, &template.spec, false, at);
}

fn validate_new(pod: &Pod, context: &Context, problems: &Problems) {
    let at = problems.at("spec");
    validate_spec(pod, context, problems);
    annotations::validate_agreement(&pod.metadata.annotations, &pod.spec, &at);
    forbid_ephemeral(&pod.spec, &at);
    if !pod.spec.node_name.is_empty() && !pod.spec.scheduling_gates.is_empty() {
        at.at("nodeName").forbidden("cannot be set while the pod has scheduling gates");
    }
    warn_of_name(&pod.metadata.name, problems);
    warnings::warn(&pod.metadata, &pod.spec, problems);
    annotations::warn_of_app_armor(&pod.metadata.annotations, &pod.spec, true, problems);
}

/// The checks of a template's spec, and those that wait until admission has completed a pod.
fn validate_spec(pod: &Pod, context: &Context, problems: &Problems) {
    let (spec, at) = (&pod.spec, problems.at("spec"));
    spec::validate(spec, &pod.metadata.name, context, &at);
    if annotations::is_mirror(&pod.metadata) && !spec.resource_claims.is_empty() {
        problems.at("[]").forbidden("a static pod cannot claim resources");
    }
    for (field, list) in walk::lists(spec) {
        at.at(field).each(list).for_each(|(container, at)| containers::validate_final_image(container, &at));
    }
    for (volume, at) in at.at("volumes").each(&spec.volumes).filter(|_| spec.service_account_name.is_empty()) {
        let parts = volume.volume_source.projected.as_ref().map_or(&[][..], |projected| projected.sources());
        for (part, at) in at.at("projected.sources").each(parts) {
            at.none_set(&[("serviceAccountToken", part.service_account_token.is_some())], "needs a serviceAccountName");
        }
    }
}

fn forbid_ephemeral(spec: &PodSpec, at: &Problems) {
    let why = "they are added to an existing pod, through its ephemeralcontainers subresource";
    at.none_set(&[("ephemeralContainers", !spec.ephemeral_containers.is_empty())], why);
}
