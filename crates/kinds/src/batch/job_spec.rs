//! What a Job runs and when it counts as done, by itself or as a CronJob's template.

use setpoint_api::batch::v1::{
    JobSpec, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule, SuccessPolicyRule,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::names;

use super::indexes::Indexes;
use crate::core::pod::{self, Seen, fill};
use crate::networking::ingress_class::is_domain_and_path;
use crate::{Context, Problems};

pub(super) const NON_INDEXED: &str = "NonIndexed";
pub(super) const REPLACE_FAILED: &str = "Failed";
pub(super) const REPLACE_TERMINATING: &str = "TerminatingOrFailed";
const INDEXED: &str = "Indexed";
/// The status lists indexes, and these two limits keep it small enough to store.
const MANY_INDEXES: i32 = 100_000;
const MAX_OPEN_AMONG_MANY: i32 = 10_000;
const MAX_RULES: usize = 20;
const MAX_EXIT_CODES: usize = 255;
const MAX_MANAGER: usize = 63;
const MAX_INDEXES_BYTES: usize = 64 * 1024;

pub(super) fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.as_deref() == Some(INDEXED)
}

/// The defaults that a template gets too.
pub(super) fn apply_defaults(spec: &mut JobSpec) {
    pod::default_template(&mut spec.template);
    for rule in spec.pod_failure_policy.iter_mut().flat_map(|policy| policy.rules_mut()) {
        rule.on_pod_conditions.iter_mut().for_each(|pattern| fill(&mut pattern.status, "True"));
    }
}

/// Checks all but the selector.
pub(super) fn validate(spec: &JobSpec, context: &Context, at: &Problems) {
    for (field, count) in [
        ("parallelism", spec.parallelism),
        ("completions", spec.completions),
        ("backoffLimit", spec.backoff_limit),
        ("backoffLimitPerIndex", spec.backoff_limit_per_index),
        ("maxFailedIndexes", spec.max_failed_indexes),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished),
    ] {
        at.at(field).non_negative(count.unwrap_or(0));
    }
    at.at("activeDeadlineSeconds").non_negative(spec.active_deadline_seconds.unwrap_or(0));
    if let Some(manager) = &spec.managed_by {
        if at.at("managedBy").present(manager) && !is_domain_and_path(manager) {
            at.at("managedBy").invalid(manager, "must be a domain and a path, such as example.com/queue");
        }
        if manager.len() > MAX_MANAGER {
            at.at("managedBy").too_long(MAX_MANAGER);
        }
    }
    validate_mode(spec, at);
    validate_policies(spec, at);

    pod::validate_template(&spec.template, context, &at.at("template"));
    let (restart, at) = (spec.template.spec.restart_policy.as_str(), at.at("template.spec.restartPolicy"));
    match restart {
        // The default, so perhaps not what was sent.
        "Always" => at.required("a Job's pods need OnFailure or Never"),
        "OnFailure" if spec.pod_failure_policy.is_some() => {
            at.invalid(restart, "must be Never with a podFailurePolicy")
        }
        _ => at.one_of(restart, &["OnFailure", "Never"]),
    }
}

fn validate_mode(spec: &JobSpec, at: &Problems) {
    let (per_index, max_failed) = (spec.backoff_limit_per_index, spec.max_failed_indexes);
    let (at_per_index, at_max_failed) = (at.at("backoffLimitPerIndex"), at.at("maxFailedIndexes"));
    if max_failed.is_some() && per_index.is_none() {
        at_per_index.required("maxFailedIndexes needs it");
    }
    match spec.completion_mode.as_deref().unwrap_or(NON_INDEXED) {
        INDEXED => {}
        NON_INDEXED => {
            let why = "applies only when completionMode is Indexed";
            per_index.into_iter().for_each(|limit| at_per_index.invalid(limit, why));
            return max_failed.into_iter().for_each(|limit| at_max_failed.invalid(limit, why));
        }
        other => return at.at("completionMode").unsupported(other, &[NON_INDEXED, INDEXED]),
    }
    let tracks_many = per_index.is_some() && spec.completions > Some(MANY_INDEXES);
    let limit = if tracks_many { MAX_OPEN_AMONG_MANY } else { MANY_INDEXES };
    for (field, count) in [("parallelism", spec.parallelism), ("maxFailedIndexes", max_failed)] {
        if let Some(count) = count.filter(|count| *count > limit) {
            at.at(field).invalid(count, format_args!("must be at most {limit} in this Indexed Job"));
        }
    }
    match (spec.completions, max_failed) {
        (None, _) => at.at("completions").required("an Indexed Job needs it"),
        (Some(all), Some(failed)) if failed > all => at_max_failed.invalid(failed, "must be at most completions"),
        (_, None) if tracks_many => at_max_failed.required(format_args!("over {MANY_INDEXES} completions need it")),
        _ => {}
    }
}

fn validate_policies(spec: &JobSpec, at: &Problems) {
    let mut replacements = &[REPLACE_FAILED, REPLACE_TERMINATING][..];
    if let Some(policy) = &spec.pod_failure_policy {
        // The policy judges a pod by how it ends, so the replacement must wait for that.
        replacements = &[REPLACE_FAILED];
        let at = at.at("podFailurePolicy.rules");
        validate_length(policy.rules().len(), MAX_RULES, &at);
        at.each(policy.rules()).for_each(|(rule, at)| validate_failure_rule(rule, spec, &at));
    }
    at.at("podReplacementPolicy").optional_choice(spec.pod_replacement_policy.as_deref(), replacements);

    let Some(policy) = &spec.success_policy else { return };
    if !is_indexed(spec) {
        return at.at("successPolicy").invalid(policy, "applies only when completionMode is Indexed");
    }
    let at = at.at("successPolicy.rules");
    if policy.rules().is_empty() {
        at.required("");
    }
    validate_length(policy.rules().len(), MAX_RULES, &at);
    at.each(policy.rules()).for_each(|(rule, at)| validate_success_rule(rule, spec.completions, &at));
}

fn validate_length(length: usize, limit: usize, at: &Problems) {
    if length > limit {
        at.too_many(length, limit);
    }
}

fn validate_failure_rule(rule: &PodFailurePolicyRule, spec: &JobSpec, at: &Problems) {
    at.at("action").required_choice(&rule.action, &["Count", "FailIndex", "FailJob", "Ignore"]);
    if rule.action == "FailIndex" && spec.backoff_limit_per_index.is_none() {
        at.at("action").invalid(&rule.action, "needs a backoffLimitPerIndex");
    }
    if rule.on_exit_codes.is_some() != rule.on_pod_conditions.is_empty() {
        at.invalid(rule, "must have either onExitCodes or onPodConditions");
    }
    rule.on_exit_codes.iter().for_each(|codes| validate_exit_codes(codes, spec, &at.at("onExitCodes")));
    validate_length(rule.on_pod_conditions.len(), MAX_RULES, &at.at("onPodConditions"));
    for (pattern, at) in at.at("onPodConditions").each(&rule.on_pod_conditions) {
        at.at("type").name(&pattern.type_, names::qualified_name);
        at.at("status").one_of(&pattern.status, &["False", "True", "Unknown"]);
    }
}

fn validate_exit_codes(codes: &PodFailurePolicyOnExitCodesRequirement, spec: &JobSpec, at: &Problems) {
    at.at("operator").required_choice(&codes.operator, &["In", "NotIn"]);
    let mut containers = spec.template.spec.containers().iter().chain(&spec.template.spec.init_containers);
    if let Some(name) = codes.container_name.as_ref().filter(|name| !containers.any(|it| it.name == **name)) {
        at.at("containerName").invalid(name, "must name one of the template's containers or init containers");
    }
    let (values, at, mut seen) = (codes.values(), at.at("values"), Seen::new());
    if values.is_empty() || !values.is_sorted() {
        at.invalid(values, "must be one or more exit codes, in rising order");
    }
    validate_length(values.len(), MAX_EXIT_CODES, &at);
    for (code, at) in at.each(values) {
        if *code == 0 && codes.operator == "In" {
            at.invalid(code, "is no failure");
        }
        if seen.repeats(code) {
            at.duplicate(code);
        }
    }
}

fn validate_success_rule(rule: &SuccessPolicyRule, completions: Option<i32>, at: &Problems) {
    let mut most = completions.unwrap_or(i32::MAX);
    if let Some(text) = &rule.succeeded_indexes {
        if text.len() > MAX_INDEXES_BYTES {
            at.at("succeededIndexes").too_long(MAX_INDEXES_BYTES);
        }
        let indexes = Indexes::parse(text, most).inspect_err(|why| at.at("succeededIndexes").invalid(text, why));
        most = indexes.map_or(0, |indexes| indexes.count()).min(most);
    }
    match rule.succeeded_count {
        Some(count) => at.at("succeededCount").within(count, 0..=most.into()),
        None if rule.succeeded_indexes.is_none() => at.required("give succeededIndexes, succeededCount or both"),
        None => {}
    }
}

/// Warns of the name when it is given, and of the spec, which is `at`, whenever it changes.
pub(super) fn warn(meta: &ObjectMeta, old: Option<&ObjectMeta>, spec: &JobSpec, root: &Problems, at: &Problems) {
    if old.is_none() {
        pod::warn_of_name(&meta.name, root);
    }
    if old.is_none_or(|old| old.generation != meta.generation) {
        pod::warn_of_template(&spec.template, &at.at("template"));
        if is_indexed(spec) && spec.completions > Some(MANY_INDEXES) && spec.parallelism > Some(MAX_OPEN_AMONG_MANY) {
            at.warn("with so many completions and so much parallelism, status.completedIndexes may outgrow storage");
        }
    }
}
