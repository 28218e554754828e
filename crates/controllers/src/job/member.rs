//! One pod, as its Job sees it.

use std::collections::HashSet;

use setpoint_api::Time;
use setpoint_api::batch::v1::{Job, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule};
use setpoint_api::core::v1::{ContainerStatus, Pod};

use super::{finalizer, is_indexed};

/// An annotation, and also a label.
pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub(super) struct Member<'a> {
    pub(super) pod: &'a Pod,
    /// Its completion index, if the Job has that one.
    pub(super) index: Option<i32>,
    pub(super) fate: Fate,
    pub(super) tracking: Tracking,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Live,
    /// It is being deleted, and its Job waits to see how it ends.
    Stopping,
    Succeeded,
    /// Also a pod that is being deleted, if its Job does not wait.
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tracking {
    /// It has the finalizer, and its end is yet to be entered in the status.
    Open,
    /// It has the finalizer, and is in `uncountedTerminatedPods`.
    Listed,
    /// It has been counted, or never will be.
    Closed,
}

/// The rule of a `podFailurePolicy` that applies to a pod.
pub(super) struct Ruling<'a> {
    pub(super) action: &'a str,
    pub(super) position: usize,
    /// What about the pod it matched.
    pub(super) cause: String,
}

impl<'a> Member<'a> {
    pub(super) fn all(job: &Job, pods: Vec<&'a Pod>) -> Vec<Self> {
        let uncounted = job.status.uncounted_terminated_pods.iter();
        let listed = HashSet::<_>::from_iter(uncounted.flat_map(|pods| pods.succeeded.iter().chain(&pods.failed)));
        let indexes = 0..job.spec.completions.filter(|_| is_indexed(job)).unwrap_or(0);
        let member = |pod: &'a Pod| Self {
            pod,
            index: number(pod, INDEX).filter(|index| indexes.contains(index)),
            fate: match pod.status.phase.as_str() {
                "Succeeded" => Fate::Succeeded,
                "Failed" => Fate::Failed,
                _ if !pod.metadata.is_deleting() => Fate::Live,
                _ if waits_for_ends(job) => Fate::Stopping,
                _ => Fate::Failed,
            },
            tracking: match finalizer::is_on(pod) {
                false => Tracking::Closed,
                true if listed.contains(&pod.metadata.uid) => Tracking::Listed,
                true => Tracking::Open,
            },
        };
        pods.into_iter().map(member).collect()
    }

    pub(super) fn is_live(&self) -> bool {
        self.fate == Fate::Live
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.pod.metadata.is_deleting() && !self.pod.is_finished()
    }

    /// Whether it does work that `job` has. A pod whose index is gone counts for nothing.
    pub(super) fn belongs(&self, job: &Job) -> bool {
        self.index.is_some() || !is_indexed(job)
    }

    /// Whether its failure would count against the limits of `job`.
    pub(super) fn counts_as_failure(&self, job: &Job) -> bool {
        self.belongs(job) && self.ruling(job).is_none_or(|ruling| ruling.action != "Ignore")
    }

    pub(super) fn ruling<'j>(&self, job: &'j Job) -> Option<Ruling<'j>> {
        let rules = job.spec.pod_failure_policy.as_ref()?.rules();
        rules
            .iter()
            .enumerate()
            .find_map(|(position, rule)| Some(Ruling { action: &rule.action, position, cause: cause(rule, self.pod)? }))
    }

    /// When it ended, by the best sign that it has.
    pub(super) fn ended_at(&self) -> Time {
        let Pod { metadata, status, .. } = self.pod;
        let exits = containers(self.pod).filter_map(|container| container.state.terminated.as_ref());
        let exited = exits.map(|exit| exit.finished_at).max().filter(|time| self.pod.is_finished() && !time.is_unset());
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        let deleted = metadata.deletion_timestamp.map(|time| time.plus_seconds(grace.saturating_neg()));
        let unready = || status.condition("Ready").map(|ready| ready.last_transition_time);
        exited.into_iter().chain(deleted).min().or_else(unready).unwrap_or_default().max(metadata.creation_timestamp)
    }
}

/// Whether a pod that is being deleted keeps its place until it has ended.
fn waits_for_ends(job: &Job) -> bool {
    job.spec.pod_replacement_policy.as_deref() == Some("Failed") || job.spec.pod_failure_policy.is_some()
}

/// The number in one of its annotations.
pub(super) fn number<N: std::str::FromStr>(pod: &Pod, annotation: &str) -> Option<N> {
    pod.metadata.annotations.get(annotation)?.parse().ok()
}

pub(super) fn restarts(pod: &Pod) -> i64 {
    containers(pod).map(|container| i64::from(container.restart_count)).sum()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses)
}

fn cause(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    if let Some(codes) = &rule.on_exit_codes {
        return containers(pod).find_map(|container| {
            let code = matching_code(codes, container)?;
            Some(format!("its container {} failed with exit code {code}", container.name))
        });
    }
    let shown = rule.on_pod_conditions.iter().find(|pattern| {
        pod.status.condition(&pattern.type_).is_some_and(|condition| condition.status == pattern.status)
    })?;
    Some(format!("it has condition {}={}", shown.type_, shown.status))
}

fn matching_code(codes: &PodFailurePolicyOnExitCodesRequirement, container: &ContainerStatus) -> Option<i32> {
    let code = container.state.terminated.as_ref()?.exit_code;
    let is_meant = codes.container_name.as_ref().is_none_or(|name| *name == container.name);
    (is_meant && code != 0 && codes.values().contains(&code) == (codes.operator == "In")).then_some(code)
}
