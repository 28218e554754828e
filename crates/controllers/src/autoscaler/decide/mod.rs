//! From a target's scale and metrics to its next size, with the reasons.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use setpoint_api::autoscaling::v1::Scale;
use setpoint_api::autoscaling::v2::{HorizontalPodAutoscalerSpec as Spec, MetricStatus};
use setpoint_api::core::v1::Pod;
use setpoint_api::{Selector, SelectorError};
use setpoint_reconcile::Error;

use super::Autoscaling;
use super::metric::{self, Fault, Metric, Reading};
use super::pace::{History, Limit};
use super::propose::Load;
use super::verdict::{ABLE, ACTIVE, LIMITED, Verdict};

const FAILED_COMPUTE: &str = "FailedComputeMetricsReplicas";

/// The target's pods, and a reading for each of the autoscaler's metrics.
pub(super) struct Survey {
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) readings: Vec<Result<Reading, Fault>>,
}

/// Why the target's pods are not known.
#[derive(Debug, thiserror::Error)]
pub(super) enum BadSelector {
    #[error("a selector is required, and the target's scale has none")]
    Missing,
    #[error("the selector in the target's scale is invalid: {0}")]
    Invalid(#[from] SelectorError),
    #[error("the target's pods are controlled by multiple HPAs: {0} selects some of them too")]
    Ambiguous(String),
}

/// A change of size to make.
pub(super) struct Resize {
    pub(super) size: i32,
    why: String,
}

fn min_replicas(spec: &Spec) -> i32 {
    spec.min_replicas.unwrap_or(1)
}

pub(super) fn is_within_bounds(spec: &Spec, scale: &Scale) -> bool {
    (min_replicas(spec)..=spec.max_replicas).contains(&scale.spec.replicas)
}

pub(super) fn selector(scale: &Scale) -> Result<Selector, BadSelector> {
    Some(scale.status.selector.parse::<Selector>()?).filter(|found| !found.is_empty()).ok_or(BadSelector::Missing)
}

pub(super) fn without_scale(verdict: &mut Verdict, why: &str) {
    verdict.set(ABLE, false, "FailedGetScale", format!("cannot read the target's scale: {why}"));
    verdict.warn("FailedGetScale", why);
}

/// For a target that is outside the bounds. No metric or policy counts then, and zero turns the autoscaler off.
pub(super) fn by_bounds(verdict: &mut Verdict, scale: &Scale, history: &mut History) -> Option<Resize> {
    begin(verdict, scale, history);
    let (spec, current) = (&verdict.scaler.spec, scale.spec.replicas);
    if current == 0 {
        verdict.set(ACTIVE, false, "ScalingDisabled", "scaling is disabled while the target has zero replicas");
        verdict.status.desired_replicas = 0;
        return None;
    }
    Some(if current > spec.max_replicas {
        Resize { size: spec.max_replicas, why: "Current number of replicas above Spec.MaxReplicas".into() }
    } else {
        Resize { size: min_replicas(spec), why: "Current number of replicas below Spec.MinReplicas".into() }
    })
}

pub(super) fn by_metrics(
    verdict: &mut Verdict,
    scale: &Scale,
    survey: Result<Survey, BadSelector>,
    history: &mut History,
    settings: &Autoscaling,
) -> Option<Resize> {
    begin(verdict, scale, history);
    let survey = survey.inspect_err(|why| without_pods(verdict, why)).ok()?;
    let (spec, current) = (&verdict.scaler.spec, scale.spec.replicas);
    let load = Load { scale, pods: &survey.pods, settings, now: verdict.now };
    let (wanted, metric) = largest_proposal(verdict, &load, survey.readings)?;

    let steady = history.stabilize(spec.behavior.as_deref(), settings, current, wanted, verdict.now);
    let (reason, message) = match (steady == wanted, spec.behavior.is_some() && wanted >= current) {
        (true, _) => ("ReadyForNewScale", "no recent recommendation stands in the way of this one"),
        (false, true) => ("ScaleUpStabilized", "holding to a recent recommendation that was lower"),
        (false, false) => ("ScaleDownStabilized", "holding to a recent recommendation that was higher"),
    };
    verdict.set(ABLE, true, reason, message);

    let bounds = (min_replicas(spec), spec.max_replicas);
    let (size, limit) = history.limit(spec.behavior.as_deref(), bounds, current, steady, verdict.now);
    let (reason, message) = match limit {
        None => ("DesiredWithinRange", format!("no bound or policy stands in the way of {steady} replicas")),
        Some(Limit::Max) => ("TooManyReplicas", format!("the metrics call for more than maxReplicas, {size}")),
        Some(Limit::Min) => ("TooFewReplicas", format!("the metrics call for fewer than minReplicas, {size}")),
        Some(Limit::RateUp) => ("ScaleUpLimit", format!("the target may not grow past {size} replicas yet")),
        Some(Limit::RateDown) => ("ScaleDownLimit", format!("the target may not shrink past {size} replicas yet")),
    };
    verdict.set(LIMITED, limit.is_some(), reason, message);

    if size == current {
        verdict.status.desired_replicas = current;
        return None;
    }
    let why = match (size > current, wanted > current) {
        (true, true) => format!("{metric} above target"),
        (true, false) => "A recent recommendation was higher".into(),
        (false, _) => "All metrics below target".into(),
    };
    Some(Resize { size, why })
}

/// Reports how the write of a new size ended.
pub(super) fn resized(verdict: &mut Verdict, Resize { size, why }: &Resize, error: Option<&Error>) {
    if let Some(error) = error {
        verdict.set(ABLE, false, "FailedUpdateScale", format!("cannot change the target's scale: {error}"));
        return verdict.warn("FailedRescale", format!("New size: {size}; reason: {why}; error: {error}"));
    }
    verdict.set(ABLE, true, "SucceededRescale", format!("scaled the target to {size}"));
    verdict.inform("SuccessfulRescale", format!("New size: {size}; reason: {why}"));
    verdict.status.desired_replicas = *size;
    verdict.status.last_scale_time = Some(verdict.now.into());
}

fn begin(verdict: &mut Verdict, scale: &Scale, history: &mut History) {
    history.begin(&verdict.scaler.spec, scale.spec.replicas, verdict.now);
    verdict.set(ABLE, true, "SucceededGetScale", "the target's scale can be read");
    verdict.status.current_replicas = scale.spec.replicas;
    verdict.status.current_metrics = None;
}

fn without_pods(verdict: &mut Verdict, why: &BadSelector) {
    let (condition, event) = match why {
        BadSelector::Missing => ("InvalidSelector", "SelectorRequired"),
        BadSelector::Invalid(_) => ("InvalidSelector", "InvalidSelector"),
        BadSelector::Ambiguous(_) => ("AmbiguousSelector", "AmbiguousSelector"),
    };
    verdict.set(ACTIVE, false, condition, why.to_string());
    verdict.warn(event, why.to_string());
    verdict.warn(FAILED_COMPUTE, why.to_string());
}

/// The most replicas that any metric calls for, and that metric's name. While one fails, the others may add replicas
/// but not remove any.
fn largest_proposal(
    verdict: &mut Verdict,
    load: &Load,
    readings: Vec<Result<Reading, Fault>>,
) -> Option<(i32, String)> {
    let (mut largest, mut faults, mut statuses) = (None::<(i32, String)>, Vec::new(), Vec::new());
    for (spec, reading) in verdict.scaler.spec.metrics.iter().zip(readings) {
        let proposal = Metric::of(spec).map_err(|fault| fault.to_string()).and_then(|metric| {
            match reading.and_then(|reading| load.propose(&metric, &reading)) {
                Ok(proposal) => Ok((metric, proposal)),
                Err(fault) => Err(format!("failed to get {}: {fault}", metric.quantity())),
            }
        });
        match proposal {
            Ok((metric, proposal)) => {
                if largest.as_ref().is_none_or(|(most, _)| proposal.replicas > *most) {
                    largest = Some((proposal.replicas, metric.to_string()));
                }
                statuses.push(metric.status(proposal.current));
            }
            Err(why) => {
                verdict.warn(metric::failure_reason(spec), &why);
                faults.push((metric::failure_reason(spec), why));
                // Readers pair statuses with specs by position.
                statuses.push(MetricStatus::default());
            }
        }
    }
    let (failed, all) = (faults.len(), statuses.len());
    verdict.status.current_metrics = (all > 0).then_some(statuses);
    let usable = largest.filter(|(most, _)| failed == 0 || *most >= load.scale.spec.replicas);
    match (&usable, faults.first()) {
        (Some((_, metric)), _) => verdict.set(ACTIVE, true, "ValidMetricFound", format!("the size follows {metric}")),
        (None, Some((reason, why))) => {
            verdict.set(ACTIVE, false, reason, format!("cannot work out a size: {why}"));
            verdict.warn(FAILED_COMPUTE, format!("{failed} of {all} metrics are invalid; the first: {why}"));
        }
        (None, None) => verdict.set(ACTIVE, false, metric::INVALID_SOURCE, "the autoscaler has no metrics"),
    }
    usable
}
