use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::autoscaling::v2::{HorizontalPodAutoscaler as Scaler, HorizontalPodAutoscalerStatus as Status};
use setpoint_reconcile::Note;

use super::super::fixtures::{NOW, cpu, external, pods, samples, scale};
use super::*;
use crate::fixtures::{at, object};

fn scaler(metrics: &[Value]) -> Scaler {
    object(json!({"spec": {"minReplicas": 2, "maxReplicas": 10, "metrics": metrics}}))
}

fn survey(size: usize, readings: impl IntoIterator<Item = Result<Reading, Fault>>) -> Result<Survey, BadSelector> {
    Ok(Survey { pods: pods(&"r".repeat(size)), readings: readings.into_iter().collect() })
}

/// One evaluation with no window, whose write of a new size ends in `error`.
fn evaluate(
    scaler: &Scaler,
    size: i32,
    survey: Result<Survey, BadSelector>,
    error: Option<&Error>,
    now: i64,
) -> Outcome {
    let settings = Autoscaling { downscale_stabilization: Duration::ZERO, ..Autoscaling::default() };
    let (mut verdict, history) = (Verdict::new(scaler, scaler.status.clone(), at(now).into()), &mut History::default());
    let resize = if is_within_bounds(&scaler.spec, &scale(size)) {
        by_metrics(&mut verdict, &scale(size), survey, history, &settings)
    } else {
        by_bounds(&mut verdict, &scale(size), history)
    };
    resize.inspect(|resize| resized(&mut verdict, resize, error));
    let (status, notes) = verdict.finish();
    Outcome { status, notes }
}

struct Outcome {
    status: Status,
    notes: Vec<Note>,
}

impl Outcome {
    /// The desired size, the conditions with a `!` before those that are false, and the Events.
    fn line(&self) -> String {
        let conditions = self
            .status
            .conditions
            .iter()
            .map(|condition| format!("{}{}", if condition.status == "True" { "" } else { "!" }, condition.reason));
        let events = Vec::from_iter(self.notes.iter().map(|note| note.reason)).join(" ");
        format!("{}: {}; {events}", self.status.desired_replicas, Vec::from_iter(conditions).join(" "))
    }
}

#[test]
fn the_conditions_say_what_set_the_size() {
    for (size, used, expected) in [
        (4, 50, "4: ReadyForNewScale ValidMetricFound !DesiredWithinRange; "),
        (4, 75, "6: SucceededRescale ValidMetricFound !DesiredWithinRange; SuccessfulRescale"),
        (4, 500, "8: SucceededRescale ValidMetricFound ScaleUpLimit; SuccessfulRescale"),
        (10, 500, "10: ReadyForNewScale ValidMetricFound TooManyReplicas; "),
        (4, 1, "2: SucceededRescale ValidMetricFound TooFewReplicas; SuccessfulRescale"),
        (0, 50, "0: SucceededGetScale !ScalingDisabled; "),
        (1, 50, "2: SucceededRescale; SuccessfulRescale"),
        (11, 50, "10: SucceededRescale; SuccessfulRescale"),
    ] {
        let outcome = evaluate(&scaler(&[cpu(50)]), size, survey(size as usize, [Ok(samples(&[used; 11]))]), None, NOW);
        assert_eq!(outcome.line(), expected);
        assert_eq!(outcome.status.current_replicas, size);
        assert_eq!(outcome.status.last_scale_time, expected.contains("Rescale").then(|| at(NOW)));
    }
}

#[test]
fn the_largest_proposal_wins_and_a_failing_metric_stops_only_a_step_down() {
    let scaler = scaler(&[cpu(50), external("averageValue", "10")]);
    let failed = "FailedGetExternalMetric";
    for (used, queue, expected) in [
        (25, Some(60), "6: SucceededRescale ValidMetricFound !DesiredWithinRange; SuccessfulRescale".into()),
        (75, None, format!("6: SucceededRescale ValidMetricFound !DesiredWithinRange; {failed} SuccessfulRescale")),
        (50, None, format!("4: ReadyForNewScale ValidMetricFound !DesiredWithinRange; {failed}")),
        (25, None, format!("0: SucceededGetScale !{failed}; {failed} FailedComputeMetricsReplicas")),
    ] {
        let queued = queue.map(|length| Reading::Total(length * 1000)).ok_or(Fault::Empty("external"));
        let outcome = evaluate(&scaler, 4, survey(4, [Ok(samples(&[used; 4])), queued]), None, NOW);
        assert_eq!(outcome.line(), expected);
        let [first, second] = outcome.status.current_metrics() else { panic!("{:?}", outcome.status) };
        assert_eq!(first.resource.as_ref().unwrap().current.average_utilization, Some(used as i32));
        let each = second.external.as_ref().and_then(|status| status.current.average_value);
        assert_eq!(each.map(|each| each.to_string()).as_deref(), queue.map(|_| "15"));
    }
}

#[test]
fn a_target_whose_pods_are_not_known_is_left_alone() {
    for (why, expected) in [
        (BadSelector::Missing, "!InvalidSelector; SelectorRequired"),
        (BadSelector::Ambiguous("other".into()), "!AmbiguousSelector; AmbiguousSelector"),
    ] {
        let line = evaluate(&scaler(&[cpu(50)]), 4, Err(why), None, NOW).line();
        assert_eq!(line, format!("0: SucceededGetScale {expected} FailedComputeMetricsReplicas"));
    }
}

#[test]
fn the_same_outcome_later_is_the_same_status() {
    let refused = Error::Request("refused".into());
    for (used, error) in [(50, None), (75, Some(&refused))] {
        let mut scaler = scaler(&[cpu(50)]);
        let first = evaluate(&scaler, 4, survey(4, [Ok(samples(&[used; 4]))]), error, NOW);
        assert_eq!(first.line().contains("!FailedUpdateScale"), error.is_some());
        scaler.status = first.status;
        assert_eq!(evaluate(&scaler, 4, survey(4, [Ok(samples(&[used; 4]))]), error, NOW + 15).status, scaler.status);
    }
}
