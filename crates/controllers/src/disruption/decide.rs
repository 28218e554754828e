//! How many disruptions a budget allows.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::Condition;
use setpoint_api::policy::v1::{PodDisruptionBudget as Budget, PodDisruptionBudgetStatus as Status};
use setpoint_api::{IntOrString, Map, Time};
use setpoint_reconcile::{Decision, Note, Turn};

/// How long after its eviction a pod may take to be deleted. After that the eviction is taken to have failed.
pub(super) const DELETION_TIME: Duration = Duration::from_secs(120);
pub(super) const UNCOUNTABLE: &str = "CalculateExpectedPodCountFailed";
const ALLOWED: &str = "DisruptionAllowed";
const SYNC_FAILED: &str = "SyncFailed";

/// What is known of a budget's pods.
pub(super) struct Census<'a> {
    /// All that it selects.
    pub(super) pods: &'a [Arc<Pod>],
    /// How many their owners want in all. It matters only if the budget [`counts_owners`].
    pub(super) wanted: i32,
    /// The names in `disruptedPods` whose pods have gone, whichever pod has the name now.
    pub(super) departed: &'a BTreeSet<String>,
}

/// Whether the budget is relative to how many pods there should be.
pub(super) fn counts_owners(budget: &Budget) -> bool {
    budget.spec.max_unavailable.is_some() || matches!(budget.spec.min_available, Some(IntOrString::String(_)))
}

/// A pod that was failed behind its node's back keeps its `Ready` condition.
pub(super) fn is_healthy(pod: &Pod) -> bool {
    pod.is_ready() && !pod.is_finished()
}

pub(super) fn is_failing(budget: &Budget) -> bool {
    budget.status.conditions.iter().any(|condition| condition.type_ == ALLOWED && condition.reason == SYNC_FAILED)
}

pub(super) fn decide(budget: &Budget, census: &Census, turn: &Turn) -> Decision {
    let Some((expected_pods, desired_healthy)) = demand(budget, census) else {
        return fail_safe(budget, UNCOUNTABLE, &"the budget is neither a number nor a percentage", turn);
    };
    let (mut decision, mut notes) = (Decision::default(), remarks(budget, census.pods));
    let (mut disrupted_pods, mut current_healthy) = (Map::new(), 0_i32);
    for pod in census.pods.iter().filter(|pod| !pod.metadata.is_deleting()) {
        let name = &pod.metadata.name;
        if let Some(&evicted) = budget.status.disrupted_pods.get(name).filter(|_| !census.departed.contains(name)) {
            let left = turn.until(evicted + DELETION_TIME);
            if !left.is_zero() {
                disrupted_pods.insert(name.clone(), evicted);
                decision = decision.wake_after(left);
                continue;
            }
            let message = format!("The budget {} allowed its eviction, but it was not deleted", budget.metadata.name);
            notes.push(Note::warning(pod.as_ref(), "NotDeleted", message));
        }
        current_healthy = current_healthy.saturating_add(is_healthy(pod).into());
    }
    // A budget that expects nothing does not know its pods yet.
    let disruptions_allowed =
        if expected_pods > 0 { current_healthy.saturating_sub(desired_healthy).max(0) } else { 0 };
    let mut status = Status {
        observed_generation: budget.metadata.generation,
        disrupted_pods,
        disruptions_allowed,
        current_healthy,
        desired_healthy,
        expected_pods,
        conditions: budget.status.conditions.clone(),
    };
    let reason = if disruptions_allowed > 0 { "SufficientPods" } else { "InsufficientPods" };
    explain(&mut status, reason, String::new(), turn.now.into());
    report(decision, budget, status, notes)
}

/// Allows no disruption, since the budget cannot be worked out. The counts and the evictions under way stay.
pub(super) fn fail_safe(budget: &Budget, reason: &'static str, why: &dyn Display, turn: &Turn) -> Decision {
    let mut status = Status { disruptions_allowed: 0, ..budget.status.clone() };
    explain(&mut status, SYNC_FAILED, why.to_string(), turn.now.into());
    let note = Note::warning(budget, reason, format!("Cannot count the pods, so none may be evicted: {why}"));
    report(Decision::default(), budget, status, vec![note])
}

/// How many pods there should be, and how many of them must be healthy. Both kinds of percentage round up.
fn demand(budget: &Budget, census: &Census) -> Option<(i32, i32)> {
    let expected =
        if counts_owners(budget) { census.wanted } else { i32::try_from(census.pods.len()).unwrap_or(i32::MAX) };
    Some(match (&budget.spec.max_unavailable, &budget.spec.min_available) {
        (Some(most), _) => (expected, expected.saturating_sub(most.share_of(expected, true)?).max(0)),
        (None, Some(least)) => (expected, least.share_of(expected, true)?),
        (None, None) => (0, 0),
    })
}

fn remarks(budget: &Budget, pods: &[Arc<Pod>]) -> Vec<Note> {
    if pods.is_empty() {
        return vec![Note::normal(budget, "NoPods", "No matching pods found")];
    }
    let has_unmanaged = counts_owners(budget) && pods.iter().any(|pod| pod.metadata.controller().is_none());
    let advice = "Some of the selected pods are unmanaged, and do not count as expected. To protect them, give \
                  spec.minAvailable as a number";
    Vec::from_iter(has_unmanaged.then(|| Note::warning(budget, "UnmanagedPods", advice)))
}

fn explain(status: &mut Status, reason: &str, message: String, now: Time) {
    let condition = Condition {
        type_: ALLOWED.into(),
        status: if status.disruptions_allowed > 0 { "True" } else { "False" }.into(),
        observed_generation: status.observed_generation,
        last_transition_time: now,
        reason: reason.into(),
        message,
    };
    match status.conditions.iter_mut().find(|old| old.type_ == ALLOWED) {
        Some(old) if old.status == condition.status => {
            *old = Condition { last_transition_time: old.last_transition_time, ..condition };
        }
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}

/// Notes go with a change of status, so a budget at rest makes no Events.
fn report(decision: Decision, budget: &Budget, status: Status, notes: Vec<Note>) -> Decision {
    if status == budget.status {
        decision
    } else {
        notes.into_iter().fold(decision.status(budget, status), Decision::note)
    }
}
