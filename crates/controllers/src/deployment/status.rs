//! What a Deployment reports: counts, and the conditions `Available`, `Progressing` and `ReplicaFailure`.

use std::time::Duration;

use setpoint_api::Time;
use setpoint_api::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus, ReplicaSetStatus};
use setpoint_reconcile::Turn;

use super::plan::{Member, Plan, narrow};
use super::template;

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";
const REPLICA_FAILURE: &str = "ReplicaFailure";

// The reasons for `Progressing`.
const CREATED: &str = "NewReplicaSetCreated";
const FOUND: &str = "FoundNewReplicaSet";
const ADVANCED: &str = "ReplicaSetUpdated";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";
const RESUMED: &str = "DeploymentResumed";
pub(super) const CREATE_ERROR: &str = "ReplicaSetCreateError";

pub(super) const CANNOT_CREATE: &str = "Cannot create a ReplicaSet: ";

/// The Deployment's status with fresh counts, and its conditions as they were.
pub(super) fn counted(plan: &Plan<'_>) -> DeploymentStatus {
    let sum = |count: fn(&ReplicaSetStatus) -> i32| -> i64 {
        plan.members().map(|member| i64::from(count(&member.set.status))).sum()
    };
    let available = sum(|status| status.available_replicas);
    DeploymentStatus {
        observed_generation: plan.deployment.metadata.generation,
        replicas: narrow(sum(|status| status.replicas)),
        updated_replicas: plan.current.map_or(0, |current| current.set.status.replicas),
        ready_replicas: narrow(sum(|status| status.ready_replicas)),
        available_replicas: narrow(available),
        unavailable_replicas: narrow(plan.total() - available),
        terminating_replicas: None,
        ..plan.deployment.status.clone()
    }
}

/// Whether the current set has all the pods, and they are available.
pub(super) fn is_complete(plan: &Plan<'_>) -> bool {
    let counts = plan.current.map(|current| (current.set.status.replicas, current.set.status.available_replicas));
    let desired = narrow(plan.bounds.desired);
    plan.has_current()
        && counts.unwrap_or_default() == (desired, desired)
        && plan.old.iter().all(|member| member.set.status.replicas == 0)
}

/// The status once `plan` has been carried out. `is_new_revision` starts the clock of a new rollout.
pub(super) fn after(plan: &Plan<'_>, is_new_revision: bool, turn: &Turn) -> DeploymentStatus {
    let mut status = without_progress(plan, turn.now.into());
    if deadline(plan.deployment).is_none() {
        status.conditions.retain(|condition| condition.type_ != PROGRESSING);
    } else if let Some(news) = progress(plan, &status, is_new_revision, turn) {
        set(&mut status, PROGRESSING, news, turn.now.into());
    }
    status
}

/// The status of a Deployment that lacks its current set, and cannot get one.
pub(super) fn unable_to_create(plan: &Plan<'_>, cause: &str, turn: &Turn) -> DeploymentStatus {
    let mut status = without_progress(plan, turn.now.into());
    if deadline(plan.deployment).is_some() {
        let news = News { status: "False", reason: CREATE_ERROR, message: format!("{CANNOT_CREATE}{cause}") };
        set_if_changed(&mut status, PROGRESSING, news, turn.now.into());
    }
    status
}

pub(super) fn lacks_its_set(deployment: &Deployment) -> bool {
    find(&deployment.status, PROGRESSING).is_some_and(|progress| progress.reason == CREATE_ERROR)
}

/// How long until a rollout with this status has made no progress for too long. `None` if no clock is running.
pub(super) fn time_left(deployment: &Deployment, status: &DeploymentStatus, turn: &Turn) -> Option<Duration> {
    let stopped = [COMPLETE, TIMED_OUT, PAUSED, CREATE_ERROR];
    let last = find(status, PROGRESSING).filter(|last| !stopped.contains(&last.reason.as_str()))?;
    // The time of the last progress was cut to the second, so one more keeps the verdict from coming early.
    Some(turn.until(last.last_update_time.plus_seconds(deadline(deployment)? + 1)))
}

/// The largest value stands for none.
fn deadline(deployment: &Deployment) -> Option<i64> {
    deployment.spec.progress_deadline_seconds.filter(|seconds| *seconds != i32::MAX).map(i64::from)
}

fn without_progress(plan: &Plan<'_>, now: Time) -> DeploymentStatus {
    let mut status = counted(plan);
    let (holds, reason, message) = if i64::from(status.available_replicas) >= plan.bounds.least_available {
        ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
    };
    set_if_changed(&mut status, AVAILABLE, News { status: holds, reason, message: message.into() }, now);

    let mut conditions = plan.members().flat_map(|member| &member.set.status.conditions);
    match conditions.find(|condition| condition.type_ == REPLICA_FAILURE) {
        Some(failure) => {
            let news = News { status: &failure.status, reason: &failure.reason, message: failure.message.clone() };
            if find(&status, REPLICA_FAILURE).is_none_or(|old| old.message != news.message || !news.repeats(old)) {
                set(&mut status, REPLICA_FAILURE, news, failure.last_transition_time);
            }
        }
        None => status.conditions.retain(|condition| condition.type_ != REPLICA_FAILURE),
    }
    status
}

/// What `Progressing` should say from now on; `None` to leave it, and its clock, alone.
fn progress(plan: &Plan<'_>, status: &DeploymentStatus, is_new_revision: bool, turn: &Turn) -> Option<News<'static>> {
    let deployment = plan.deployment;
    let last = find(status, PROGRESSING).map(|last| last.reason.as_str());
    let about_set = |status, reason, what: &str| {
        let name = plan.current.map_or_else(|| template::set_name(deployment), |it| it.set.metadata.name.clone());
        Some(News { status, reason, message: format!("ReplicaSet {name:?} {what}.") })
    };
    if deployment.spec.paused {
        let paused = News { status: "Unknown", reason: PAUSED, message: "The rollout is paused.".into() };
        return (!matches!(last, Some(PAUSED | TIMED_OUT))).then_some(paused);
    }
    // Scaling, or the loss of a pod, does not reopen a rollout that has ended.
    if last == Some(COMPLETE) && !is_new_revision && status.replicas == status.updated_replicas {
        None
    } else if is_complete(plan) {
        about_set("True", COMPLETE, "has successfully progressed")
    } else if plan.new_size.is_some() {
        about_set("True", CREATED, "has been created")
    } else if plan.current.is_some() && (is_new_revision || last.is_none()) {
        about_set("True", FOUND, "has the wanted template")
    } else if last.is_none() || has_advanced(&deployment.status, status) || plan.members().any(Member::is_resized) {
        about_set("True", ADVANCED, "is progressing")
    } else if last == Some(PAUSED) {
        Some(News { status: "Unknown", reason: RESUMED, message: "The rollout has been resumed.".into() })
    } else if time_left(deployment, status, turn) == Some(Duration::ZERO) {
        about_set("False", TIMED_OUT, &format!("has timed out progressing after {} s", deadline(deployment)?))
    } else {
        None
    }
}

fn has_advanced(before: &DeploymentStatus, after: &DeploymentStatus) -> bool {
    let outdated = |status: &DeploymentStatus| status.replicas.saturating_sub(status.updated_replicas);
    after.updated_replicas > before.updated_replicas
        || outdated(after) < outdated(before)
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
}

/// What a condition says.
struct News<'a> {
    status: &'a str,
    reason: &'a str,
    message: String,
}

impl News<'_> {
    fn repeats(&self, condition: &DeploymentCondition) -> bool {
        condition.status == self.status && condition.reason == self.reason
    }
}

fn find<'a>(status: &'a DeploymentStatus, type_: &str) -> Option<&'a DeploymentCondition> {
    status.conditions.iter().find(|condition| condition.type_ == type_)
}

/// A difference in wording alone is not worth a write.
fn set_if_changed(status: &mut DeploymentStatus, type_: &str, news: News<'_>, now: Time) {
    if !find(status, type_).is_some_and(|old| news.repeats(old)) {
        set(status, type_, news, now);
    }
}

fn set(status: &mut DeploymentStatus, type_: &str, news: News<'_>, now: Time) {
    let unchanged = find(status, type_).filter(|old| old.status == news.status);
    let condition = DeploymentCondition {
        type_: type_.into(),
        status: news.status.into(),
        reason: news.reason.into(),
        message: news.message,
        last_update_time: now,
        last_transition_time: unchanged.map_or(now, |old| old.last_transition_time),
    };
    match status.conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}
