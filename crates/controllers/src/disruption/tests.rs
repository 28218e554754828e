use std::collections::BTreeSet;

use serde_json::{Value, json};
use setpoint_api::policy::v1::PodDisruptionBudgetStatus as Status;

use super::*;
use crate::fixtures::{at, object};

fn budget(spec: Value) -> Budget {
    object(json!({"metadata": {"namespace": "shop", "name": "web", "generation": 3}, "spec": spec}))
}

/// A pod for each letter: `r`eady, `u`nready, `d`eleted or `f`ailed but still ready, or ready with `n`o owner.
fn pods(states: &str) -> Vec<Arc<Pod>> {
    let pod = |(number, state)| {
        let metadata = json!({
            "name": format!("web-{number}"),
            "deletionTimestamp": (state == 'd').then(|| at(0).to_string()),
            "ownerReferences": [{"controller": state != 'n'}],
        });
        let ready = json!({"type": "Ready", "status": if state == 'u' { "False" } else { "True" }});
        let phase = if state == 'f' { "Failed" } else { "Running" };
        Arc::new(object(json!({"metadata": metadata, "status": {"phase": phase, "conditions": [ready]}})))
    };
    states.chars().enumerate().map(pod).collect()
}

fn look(budget: &Budget, states: &str, wanted: i32, now: i64) -> Decision {
    decide(budget, &Census { pods: &pods(states), wanted, departed: &BTreeSet::new() }, &Turn::at(at(now)))
}

fn status(decision: &Decision) -> &Status {
    decision.new_status::<Budget>().unwrap()
}

fn reasons(decision: &Decision) -> Vec<&str> {
    decision.notes().iter().map(|note| note.reason).collect()
}

#[test]
fn the_allowance_is_what_is_healthy_beyond_the_demand() {
    for (spec, states, wanted, expected_desired_healthy_allowed, notes) in [
        (json!({"minAvailable": 2}), "rrrud", 9, [5, 2, 3, 1], &[][..]),
        (json!({"minAvailable": 1}), "rf", 2, [2, 1, 1, 0], &[]),
        (json!({"minAvailable": 2}), "nnn", 0, [3, 2, 3, 1], &[]),
        (json!({"minAvailable": 4}), "rrr", 3, [3, 4, 3, 0], &[]),
        (json!({"minAvailable": 0}), "", 0, [0, 0, 0, 0], &["NoPods"]),
        (json!({"minAvailable": "50%"}), "rrrrr", 7, [7, 4, 5, 1], &[]),
        (json!({"maxUnavailable": 1}), "rrr", 4, [4, 3, 3, 0], &[]),
        (json!({"maxUnavailable": 1}), "rrrr", 3, [3, 2, 4, 2], &[]),
        (json!({"maxUnavailable": "30%"}), "rrrr", 4, [4, 2, 4, 2], &[]),
        (json!({"maxUnavailable": i32::MAX}), "rr", 2, [2, 0, 2, 2], &[]),
        (json!({"maxUnavailable": "100%"}), "rr", i32::MAX, [i32::MAX, 0, 2, 2], &[]),
        (json!({"maxUnavailable": 1}), "nn", 0, [0, 0, 2, 0], &["UnmanagedPods"]),
        (json!({"maxUnavailable": 1}), "rrn", 2, [2, 1, 3, 2], &["UnmanagedPods"]),
        (json!({}), "rr", 2, [0, 0, 2, 0], &[]),
    ] {
        let mut budget = budget(spec.clone());
        let decision = look(&budget, states, wanted, 0);
        let found = status(&decision);
        let counts = [found.expected_pods, found.desired_healthy, found.current_healthy, found.disruptions_allowed];
        assert_eq!((counts, reasons(&decision)), (expected_desired_healthy_allowed, notes.to_vec()), "{spec} {states}");
        let condition = &found.conditions[0];
        let verdict = if counts[3] > 0 { ("True", "SufficientPods") } else { ("False", "InsufficientPods") };
        assert_eq!((condition.status.as_str(), condition.reason.as_str()), verdict);
        assert_eq!([found.observed_generation, condition.observed_generation], [3, 3]);

        budget.status = found.clone();
        let later = look(&budget, states, wanted, 60);
        assert!(later.summary().is_empty() && later.notes().is_empty() && later.wake().is_none(), "{spec} {states}");
    }
}

#[test]
fn an_evicted_pod_is_unhealthy_until_it_goes_or_the_eviction_lapses() {
    let mut budget = budget(json!({"minAvailable": 2}));
    budget.status.disrupted_pods = [("web-0".into(), at(0)), ("gone".into(), at(0))].into();
    for (states, now, listed, allowed, wake, notes) in [
        ("rrr", 20, &["web-0"][..], 0, Some(100), &[][..]),
        ("drr", 20, &[], 0, None, &[]),
        ("rrr", 120, &[], 1, None, &["NotDeleted"]),
    ] {
        let decision = look(&budget, states, 0, now);
        assert_eq!(Vec::from_iter(status(&decision).disrupted_pods.keys()), listed);
        assert_eq!((status(&decision).disruptions_allowed, reasons(&decision)), (allowed, notes.to_vec()));
        assert_eq!(decision.wake().map(|wake| wake.as_secs()), wake);
    }
    let replaced = Census { pods: &pods("rrr"), wanted: 0, departed: &["web-0".into()].into() };
    assert_eq!(status(&decide(&budget, &replaced, &Turn::at(at(1)))).disruptions_allowed, 1);
}

#[test]
fn a_budget_that_cannot_be_worked_out_allows_nothing_and_keeps_its_evictions() {
    let mut budget = budget(json!({"maxUnavailable": 2}));
    budget.status.disrupted_pods.insert("web-0".into(), at(0));
    budget.status = status(&look(&budget, "rrr", 3, 0)).clone();
    assert_eq!(budget.status.disruptions_allowed, 1);

    budget.metadata.generation += 1;
    budget.spec.max_unavailable = Some("half".into());
    let decision = look(&budget, "rrr", 3, 5);
    assert_eq!(reasons(&decision), ["CalculateExpectedPodCountFailed"]);
    budget.status = status(&decision).clone();
    let Status { disruptions_allowed, observed_generation, disrupted_pods, conditions, .. } = &budget.status;
    assert_eq!((*disruptions_allowed, *observed_generation, disrupted_pods.len()), (0, 3, 1));
    assert!(is_failing(&budget) && conditions[0].last_transition_time == at(5));
    assert!(look(&budget, "rrr", 3, 9).summary().is_empty());
}

#[test]
fn a_missing_selector_is_not_an_empty_one() {
    assert!(selector(&budget(json!({}))).is_none());
    assert!(selector(&budget(json!({"selector": {}}))).unwrap().unwrap().is_empty());
}

#[test]
fn only_a_change_that_counts_wakes_a_budget() {
    let pod = |state| pods(state).remove(0);
    for (before, after, delay) in [
        ("r", "r", None),
        ("u", "r", Some(GATHER_READY)),
        ("r", "u", Some(Duration::ZERO)),
        ("r", "d", Some(Duration::ZERO)),
        ("r", "n", Some(Duration::ZERO)),
    ] {
        assert_eq!(urgency(Some(&pod(before)), Some(&pod(after))), delay, "{before} {after}");
    }
}
