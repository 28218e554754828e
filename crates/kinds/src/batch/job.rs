//! Job: its defaults, the labels that tie its pods to it, and what an update may change.

use serde_json::Value;
use setpoint_api::batch::v1::{Job, JobSpec, JobStatus};
use setpoint_api::core::v1::{Affinity, PodTemplateSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Map, Selector, Time, names};

use super::job_spec::{self, NON_INDEXED, REPLACE_FAILED, REPLACE_TERMINATING, is_indexed};
use super::job_status;
use crate::apps::workload;
use crate::columns::{Column, age, elapsed, or_none};
use crate::core::pod;
use crate::rules::{Rules, SelectableField};
use crate::{Context, Habits, Problems, Refusal, metadata};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";

impl Rules for Job {
    const HABITS: Habits = Habits { orphans_by_default: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Status", "How far it has come."),
        Column::text("Completions", "How many pods have succeeded, of those that must."),
        Column::text("Duration", "How long it has run."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
        workload::SELECTOR,
    ];
    const FIELDS: &'static [SelectableField<Self>] =
        &[("status.successful", |job| job.status.succeeded.to_string().into())];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        if spec.parallelism.is_none() {
            spec.parallelism = Some(1);
            spec.completions.get_or_insert(1);
        }
        spec.backoff_limit.get_or_insert(if spec.backoff_limit_per_index.is_some() { i32::MAX } else { 6 });
        spec.completion_mode.get_or_insert_with(|| NON_INDEXED.into());
        spec.suspend.get_or_insert(false);
        spec.manual_selector.get_or_insert(false);
        let replace = if spec.pod_failure_policy.is_some() { REPLACE_FAILED } else { REPLACE_TERMINATING };
        spec.pod_replacement_policy.get_or_insert_with(|| replace.into());
        job_spec::apply_defaults(spec);
        if self.metadata.labels.is_empty() {
            self.metadata.labels.clone_from(&spec.template.metadata.labels);
            // Given early, this tells `prepare_create` that the labels are the template's, and not just equal to them.
            self.metadata.generation = self.metadata.generation.max(1);
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        let (meta, spec) = (&mut self.metadata, &mut self.spec);
        let follows_template = meta.generation == 1 && meta.labels == spec.template.metadata.labels;
        self.status = JobStatus::default();
        meta.generation = 1;
        pod::drop_disabled(&mut spec.template.spec);
        if spec.manual_selector != Some(true) {
            for (key, value) in own_labels(meta) {
                spec.template.metadata.labels.entry(key).or_insert(value);
            }
            let selector = spec.selector.get_or_insert_default();
            selector.match_labels.entry(UID_LABEL.into()).or_insert_with(|| meta.uid.clone());
        }
        if follows_template {
            meta.labels.clone_from(&spec.template.metadata.labels);
        }
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        pod::drop_disabled(&mut self.spec.template.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (meta, spec, at) = (&self.metadata, &self.spec, problems.at("spec"));
        job_spec::validate(spec, context, &at);
        match &spec.selector {
            Some(selector) => metadata::validate_selector(selector, &at.at("selector")),
            None => at.at("selector").required(""),
        }
        workload::validate_selected(spec.selector.as_deref(), &spec.template, &at);
        if spec.manual_selector != Some(true) {
            validate_own_labels(self, old, &at);
        }
        if let Some(completions) = spec.completions.filter(|completions| is_indexed(spec) && *completions > 0)
            && let Err(why) = names::dns_label(&format!("{}-{}", meta.name, completions - 1))
        {
            let why = format_args!("with an index after it, is each pod's host name, which {why}");
            problems.at("metadata.name").invalid(&meta.name, why);
        }
        if let Some(old) = old {
            validate_update(spec, old, &at);
        }
        job_spec::warn(meta, old.map(|old| &old.metadata), spec, problems, &at);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (spec, status) = (&self.spec, &self.status);
        let wanted = match (spec.completions, spec.parallelism) {
            (Some(completions), _) => completions.to_string(),
            (None, Some(parallelism @ 2..)) => format!("1 of {parallelism}"),
            (None, _) => "1".into(),
        };
        let duration = status.start_time.map(|start| elapsed(start, status.completion_time.unwrap_or(now)));
        let [containers, images] = workload::container_cells(&spec.template);
        vec![
            self.metadata.name.as_str().into(),
            job_status::summary(self).into(),
            format!("{}/{wanted}", status.succeeded).into(),
            duration.unwrap_or_default().into(),
            age(&self.metadata, now),
            containers,
            images,
            or_none(&workload::selector_text(spec.selector.as_deref())),
        ]
    }
}

/// The labels by which a Job tells its pods from all others, each under its present key and its older one.
fn own_labels(job: &ObjectMeta) -> Map<String> {
    let by_uid = [UID_LABEL, "controller-uid"].map(|key| (key.into(), job.uid.clone()));
    let by_name = ["batch.kubernetes.io/job-name", "job-name"].map(|key| (key.into(), job.name.clone()));
    by_uid.into_iter().chain(by_name).collect()
}

fn validate_own_labels(job: &Job, old: Option<&Job>, spec: &Problems) {
    let Some(selector) = job.spec.selector.as_deref() else { return };
    let (mut expected, at) = (own_labels(&job.metadata), spec.at("template.metadata.labels"));
    if old.is_some_and(|old| !old.spec.template.metadata.labels.contains_key(UID_LABEL)) {
        expected.retain(|key, _| !key.contains('/'));
    }
    for (key, value) in &expected {
        match job.spec.template.metadata.labels.get(key) {
            None => at.key(key).required(format_args!("must be {value:?}")),
            Some(other) if other != value => at.key(key).invalid(other, format_args!("must be {value:?}")),
            Some(_) => {}
        }
    }
    if Selector::try_from(selector).is_ok_and(|parsed| !parsed.matches(&expected)) {
        spec.at("selector").invalid(selector, "is generated; leave it out, or set manualSelector");
    }
}

fn validate_update(spec: &JobSpec, Job { spec: old, status, .. }: &Job, at: &Problems) {
    at.at("selector").immutable(&spec.selector, &old.selector);
    at.at("completionMode").immutable(&spec.completion_mode, &old.completion_mode);
    at.at("podFailurePolicy").immutable(&spec.pod_failure_policy, &old.pod_failure_policy);
    at.at("successPolicy").immutable(&spec.success_policy, &old.success_policy);
    at.at("backoffLimitPerIndex").immutable(&spec.backoff_limit_per_index, &old.backoff_limit_per_index);
    at.at("managedBy").immutable(&spec.managed_by, &old.managed_by);
    match spec.completions {
        _ if !is_indexed(spec) => at.at("completions").immutable(&spec.completions, &old.completions),
        Some(count) if spec.completions != old.completions && spec.completions != spec.parallelism => {
            at.at("completions").invalid(count, "can change only together with parallelism, and to the same number");
        }
        _ => {}
    }
    // A queue may still decide where a Job runs while it holds it back.
    if old.suspend == Some(true) && status.start_time.is_none() {
        at.at("template").immutable(&without_placement(&spec.template), &without_placement(&old.template));
    } else {
        at.at("template").immutable(&spec.template, &old.template);
    }
}

fn without_placement(template: &PodTemplateSpec) -> PodTemplateSpec {
    let PodTemplateSpec { mut metadata, mut spec } = template.clone();
    metadata.labels.clear();
    metadata.annotations.clear();
    spec.node_selector.clear();
    spec.tolerations.clear();
    spec.scheduling_gates.clear();
    spec.affinity.take_if(|affinity| {
        affinity.node_affinity = None;
        **affinity == Affinity::default()
    });
    PodTemplateSpec { metadata, spec }
}
