//! PodSecurity: holds pods, and the templates that they are made from, against their namespace's standards.

mod config;
mod namespace;

pub(super) use config::Settings;
use setpoint_api::Object;
use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::{Namespace, Pod, PodSpec, PodTemplate, PodTemplateSpec, ReplicationController};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_kinds::admission::pod_security::{Level, PREFIX, Policy, Standard};

use super::{Plugin, Request, built_in};
use crate::error::ApiError;

pub(super) async fn validate(request: &Request<'_>, new: &dyn Object) -> Result<(), ApiError> {
    let part = request.place.subresource;
    if let Some(pod) = new.downcast_ref::<Pod>().filter(|_| part != "status") {
        return check(request, new, &pod.metadata, &pod.spec);
    }
    if !part.is_empty() {
        return Ok(());
    }
    if let Some(namespace) = new.downcast_ref::<Namespace>() {
        built_in::validate(Plugin::PodSecurity, request, new)?;
        Box::pin(namespace::warn(request, namespace)).await;
    }
    template_of(new).map_or(Ok(()), |template| check(request, new, &template.metadata, &template.spec))
}

/// Only a pod is refused. For a template the sender is warned, and its pods are refused later.
fn check(request: &Request, new: &dyn Object, metadata: &ObjectMeta, spec: &PodSpec) -> Result<(), ApiError> {
    let (settings, pod) = (&request.server.config.admission.pod_security, new.downcast_ref::<Pod>());
    let annotate = |key: &str, value: &dyn Fn() -> String| {
        if request.notes.is_audited() {
            request.notes.annotate(&format!("{PREFIX}{key}"), value());
        }
    };
    let exempt = |reason: &str| annotate("exempt", &|| reason.into());
    if let Some(reason) = settings.exempts_request(request) {
        exempt(reason);
        return Ok(());
    }
    let namespace = request.server.registry.of::<Namespace>().collection().get("", request.namespace);
    let labels = own_labels(namespace.iter().flat_map(|namespace| namespace.index().labels()));
    let Policy { enforce, audit, warn } = settings.defaults.for_namespace(&labels);
    let is_checked =
        [pod.map(|_| enforce), Some(audit), Some(warn)].iter().flatten().any(|it| it.level != Level::Privileged);
    if is_checked {
        if pod.zip(request.old.and_then(|old| old.downcast_ref())).is_some_and(|(new, old)| runs_the_same(new, old)) {
            return Ok(());
        }
        if settings.exempts_pod(spec) {
            exempt("runtimeClass");
            return Ok(());
        }
    }
    for (setting, value) in &labels {
        if let Some(why) = Policy::mistake(setting, value) {
            annotate("error", &|| format!("the namespace's label {PREFIX}{setting} {why}"));
        }
    }

    let shortfall = |standard: Standard| {
        let violations = Vec::from_iter(standard.violations(metadata, spec).iter().map(ToString::to_string));
        (!violations.is_empty()).then(|| format!("PodSecurity \"{standard}\": {}", violations.join(", ")))
    };
    if let Some(shortfall) = request.notes.is_audited().then(|| shortfall(audit)).flatten() {
        annotate("audit-violations", &|| format!("would violate {shortfall}"));
    }
    if pod.is_some() {
        annotate("enforce-policy", &|| enforce.to_string());
        if let Some(shortfall) = shortfall(enforce) {
            return Err(request.forbid(Some(new), format_args!("violates {shortfall}")));
        }
    }
    if (pod.is_none() || warn != enforce)
        && let Some(shortfall) = shortfall(warn)
    {
        request.notes.warn(format!("would violate {shortfall}"));
    }
    Ok(())
}

/// The labels that are this plugin's, without their prefix.
fn own_labels<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<(&'a str, &'a str)> {
    labels.filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value))).collect()
}

/// A pod from before the policy can still be labelled, released and resized. Only new code in it is checked.
fn runs_the_same(new: &Pod, old: &Pod) -> bool {
    fn images(spec: &PodSpec) -> impl Iterator<Item = (&String, &String)> {
        let planned = spec.init_containers.iter().chain(spec.containers()).map(|it| (&it.name, &it.image));
        let added = spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common);
        planned.chain(added.map(|it| (&it.name, &it.image)))
    }
    images(&new.spec).eq(images(&old.spec))
}

fn template_of(object: &dyn Object) -> Option<&PodTemplateSpec> {
    (object.downcast_ref().map(|it: &Deployment| &it.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &ReplicaSet| &it.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &StatefulSet| &it.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &DaemonSet| &it.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &Job| &it.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &CronJob| &it.spec.job_template.spec.template))
        .or_else(|| object.downcast_ref().map(|it: &PodTemplate| &it.template))
        .or_else(|| object.downcast_ref::<ReplicationController>()?.spec.template.as_deref())
}
