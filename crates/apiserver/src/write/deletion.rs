//! When a deleted object goes: grace periods, finalizers and propagation. No I/O.

use setpoint_api::meta::v1::{DeleteOptions, ObjectMeta};
use setpoint_api::{Object, Time};
use setpoint_kinds::Stored;

/// What a deletion does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It goes now.
    Removed,
    /// It is stored as marked, and something else finishes the job.
    Marked,
    /// It is stored as marked, so that watchers see it end, and then it goes.
    MarkedThenRemoved,
}

/// Marks `object` as the deletion asks, and says what becomes of it.
pub(super) fn mark(kind: &dyn Stored, object: &mut dyn Object, options: &DeleteOptions, now: Time) -> Fate {
    let requested = options.grace_period_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let (grace, is_held) = (kind.grace_period(object, requested), kind.is_held(object));
    let metadata = object.metadata_mut();
    let is_first = !metadata.is_deleting();
    if is_held && !is_first {
        return Fate::Marked;
    }
    let grace = match (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) {
        (None, _) => grace.map(|seconds| (seconds.max(0), now.plus_seconds(seconds.max(0)))),
        (Some(deadline), Some(granted)) if grace.is_some() && granted > 0 => match requested {
            Some(shorter) if shorter < granted => Some(shortened(deadline, granted, shorter, now)),
            _ => return Fate::Marked,
        },
        _ => None,
    };
    if kind.habits().has_dependents {
        set_propagation(metadata, options, kind.habits().orphans_by_default);
    }
    let waits = is_held || !metadata.finalizers.is_empty();
    match grace {
        Some((seconds, deadline)) => {
            (metadata.deletion_grace_period_seconds, metadata.deletion_timestamp) = (Some(seconds), Some(deadline));
        }
        None if !waits => return Fate::Removed,
        None => {
            metadata.deletion_timestamp = Some(metadata.deletion_timestamp.map_or(now, |earlier| earlier.min(now)));
            metadata.deletion_grace_period_seconds = Some(0).filter(|_| !is_held);
        }
    }
    if is_first {
        // Controllers that compare generations must notice.
        metadata.generation += i64::from(metadata.generation > 0 && !is_held);
        kind.mark_deleted(object);
    }
    if matches!(grace, Some((0, _))) && !waits { Fate::MarkedThenRemoved } else { Fate::Marked }
}

/// The shorter period runs from the first deletion. If it is already over, a node still gets a second to act.
fn shortened(deadline: Time, granted: i64, shorter: i64, now: Time) -> (i64, Time) {
    let deadline = deadline.plus_seconds(shorter - granted);
    if deadline < now { (shorter.min(1), now) } else { (shorter, deadline) }
}

/// Without a policy, the finalizers that the object already has decide, and then its kind's habit.
fn set_propagation(metadata: &mut ObjectMeta, options: &DeleteOptions, orphans_by_default: bool) {
    let wanted = match (options.orphan_dependents, options.propagation_policy.as_deref()) {
        (None, None) if !orphans_by_default || metadata.has_finalizer(ObjectMeta::FOREGROUND_DELETION) => return,
        (None, None) | (Some(true), _) | (_, Some("Orphan")) => Some(ObjectMeta::ORPHAN),
        (_, Some("Foreground")) => Some(ObjectMeta::FOREGROUND_DELETION),
        _ => None,
    };
    let is_policy = |finalizer: &str| [ObjectMeta::ORPHAN, ObjectMeta::FOREGROUND_DELETION].contains(&finalizer);
    metadata.finalizers.retain(|finalizer| !is_policy(finalizer) || Some(finalizer.as_str()) == wanted);
    if let Some(missing) = wanted.filter(|wanted| !metadata.has_finalizer(wanted)) {
        metadata.finalizers.push(missing.into());
    }
}

/// Whether an update takes away the last thing that kept a deleted object.
pub(super) fn is_released(kind: &dyn Stored, new: &dyn Object, old: &dyn Object) -> bool {
    old.metadata().is_deleting()
        && old.metadata().deletion_grace_period_seconds.unwrap_or(0) == 0
        && new.metadata().finalizers.is_empty()
        && !kind.is_held(new)
}
