//! A Deployment's history, which `kubectl rollout` reads from the annotations of its sets.

use setpoint_api::Map;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_reconcile::Write;

use super::plan::{DESIRED_REPLICAS, MAX_REPLICAS, Plan};
use super::rollback::ROLLBACK_TO;
use super::template::ALTERED;
use super::{Surroundings, status, strategy};

/// On a set, its place in the history; on a Deployment, that of its current set.
pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
/// The revisions that a set had before it became current again, with commas between them.
pub(super) const HISTORY: &str = "deployment.kubernetes.io/revision-history";
/// The most bytes in [`HISTORY`]. The earliest revisions make room.
const MAX_HISTORY: usize = 2000;
/// The annotations of a Deployment that its current set does not inherit.
const NOT_INHERITED: [&str; 7] = [
    REVISION,
    HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
    "kubectl.kubernetes.io/last-applied-configuration",
    ROLLBACK_TO,
    ALTERED,
];

/// Zero if it has none.
pub(super) fn of(set: &ReplicaSet) -> i64 {
    set.metadata.annotations.get(REVISION).and_then(|revision| revision.parse().ok()).unwrap_or(0)
}

/// The revision that the current set should have: the highest.
fn latest(plan: &Plan<'_>) -> i64 {
    let next = plan.old.iter().map(|member| of(member.set)).fold(0, i64::max).saturating_add(1);
    plan.current.map_or(next, |current| of(current.set).max(next))
}

/// The revision that the Deployment should name, unless it does.
pub(super) fn to_announce(plan: &Plan<'_>) -> Option<String> {
    let latest = plan.has_current().then(|| latest(plan).to_string())?;
    (plan.deployment.metadata.annotations.get(REVISION) != Some(&latest)).then_some(latest)
}

pub(super) fn is_inherited(annotation: &str) -> bool {
    !NOT_INHERITED.contains(&annotation)
}

/// Those of `annotations` that a Deployment and its current set have in common.
pub(super) fn inherited(annotations: &Map<String>) -> impl Iterator<Item = (String, String)> {
    annotations.iter().filter(|(key, _)| is_inherited(key)).map(|(key, value)| (key.clone(), value.clone()))
}

/// Gives the current set its revision, and the Deployment's annotations, such as `kubernetes.io/change-cause`.
pub(super) fn annotate_current(annotations: &mut Map<String>, plan: &Plan<'_>) {
    annotations.extend(inherited(&plan.deployment.metadata.annotations));
    let latest = latest(plan).to_string();
    if let Some(earlier) = annotations.insert(REVISION.into(), latest.clone()).filter(|earlier| *earlier != latest) {
        let history = annotations.get(HISTORY).map(|history| format!("{history},{earlier}")).unwrap_or(earlier);
        let mut kept = history.as_str();
        while kept.len() > MAX_HISTORY {
            kept = kept.split_once(',').map_or("", |(_, later)| later);
        }
        annotations.insert(HISTORY.into(), kept.into());
    }
}

/// Deletes the old sets beyond `revisionHistoryLimit`, but not during a rollout, which may yet be undone.
pub(super) fn expired(plan: &Plan<'_>, around: &impl Surroundings) -> Vec<Write> {
    let spec = &plan.deployment.spec;
    let limit = spec.revision_history_limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    if plan.old.len() <= limit || !(spec.paused || status::is_complete(plan)) {
        return Vec::new();
    }
    let mut history: Vec<_> = plan.old.iter().filter(|member| !member.set.metadata.is_deleting()).collect();
    history.sort_by_key(|member| of(member.set));
    history.truncate(history.len().saturating_sub(limit));
    // `Recreate` finds the pods that it must wait for through their set.
    let waits = strategy::recreates(plan.deployment);
    history.retain(|member| if waits { strategy::has_stopped(member, around) } else { member.is_empty() });
    history.iter().map(|member| Write::delete(member.set)).collect()
}
