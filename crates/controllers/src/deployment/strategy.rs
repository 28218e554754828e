//! How large each of a Deployment's sets should be next.

use std::cmp::Reverse;

use setpoint_api::IntOrString;
use setpoint_api::apps::v1::Deployment;

use super::plan::{MAX_REPLICAS, Member, Plan, narrow};
use super::{Surroundings, revision};

/// How many pods a Deployment may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    /// `spec.replicas`.
    pub(super) desired: i64,
    /// That plus `maxSurge`.
    pub(super) most: i64,
    /// That less `maxUnavailable`.
    pub(super) least_available: i64,
}

impl Bounds {
    pub(super) fn of(deployment: &Deployment) -> Self {
        let replicas = deployment.spec.replicas.unwrap_or(1).max(0);
        let share = |of: &Option<IntOrString>, round_up| {
            i64::from(of.as_ref().and_then(|of| of.share_of(replicas, round_up)).unwrap_or(0).max(0))
        };
        let rolling = deployment.spec.strategy.rolling_update.as_deref();
        let slack = rolling.map(|rolling| (share(&rolling.max_surge, true), share(&rolling.max_unavailable, false)));
        let (surge, unavailable) = match slack.unwrap_or_default() {
            _ if recreates(deployment) => (0, 0),
            // Percentages can round to this, and then no pod could ever be replaced.
            (0, 0) => (0, 1),
            slack => slack,
        };
        let desired = i64::from(replicas);
        Self { desired, most: narrow(desired + surge).into(), least_available: (desired - unavailable).max(0) }
    }
}

pub(super) fn recreates(deployment: &Deployment) -> bool {
    deployment.spec.strategy.type_ == "Recreate"
}

pub(super) fn choose_sizes(plan: &mut Plan<'_>, around: &impl Surroundings) {
    let is_scaled = plan.members().any(|member| member.predates_scaling(plan.bounds));
    if is_scaled || plan.deployment.spec.paused {
        scale(plan, is_scaled, around);
    } else if recreates(plan.deployment) {
        recreate(plan, around);
    } else {
        roll(plan);
    }
}

fn recreate(plan: &mut Plan<'_>, around: &impl Surroundings) {
    plan.old.iter_mut().for_each(|member| member.size = 0);
    if plan.old.iter().all(|member| has_stopped(member, around)) {
        plan.size_current(plan.bounds.desired);
    }
}

/// Whether it has no pods left, not even terminating ones.
pub(super) fn has_stopped(member: &Member<'_>, around: &impl Surroundings) -> bool {
    member.is_empty() && !around.runs_pods(member.set)
}

/// One step of a rolling update: the current set grows into the surge, and old ones give up what can be spared.
fn roll(plan: &mut Plan<'_>) {
    let Bounds { desired, most, least_available } = plan.bounds;
    let size = plan.current.map_or(0, |current| current.size).min(desired);
    // Until an old set has reported on its last change, nobody knows how many pods it has.
    if !plan.old.iter().all(Member::is_observed) {
        return plan.size_current(size);
    }
    let room = most - size - plan.old.iter().map(occupied).sum::<i64>();
    plan.size_current((size + room.max(0)).min(desired));

    // Unavailable pods go first, though enough stay to make up the minimum should they recover.
    let updated = plan.current.map_or(0, |current| current.available());
    let spare = updated + plan.old.iter().map(|member| member.size).sum::<i64>() - least_available;
    shrink(&mut plan.old, spare, Member::available);
    let spare = updated + plan.old.iter().map(Member::available).sum::<i64>() - least_available;
    shrink(&mut plan.old, spare, |_| 0);
}

/// How much of the surge a set takes. One that is being deleted no longer follows its size, so it is not waited for.
fn occupied(member: &Member<'_>) -> i64 {
    if member.set.metadata.is_deleting() { member.size } else { member.size.max(member.set.status.replicas.into()) }
}

/// Takes up to `spare` from `members` in order, and leaves each at least its `floor`.
fn shrink<'a>(members: &mut [Member<'a>], mut spare: i64, floor: impl Fn(&Member<'a>) -> i64) {
    for member in members {
        let taken = spare.min(member.size - floor(member)).max(0);
        member.size -= taken;
        spare -= taken;
    }
}

/// Follows `spec.replicas` without taking a rollout any further.
fn scale(plan: &mut Plan<'_>, is_scaled: bool, around: &impl Surroundings) {
    let (bounds, recreates) = (plan.bounds, recreates(plan.deployment));
    let is_whole = |current: Member<'_>| current.size == bounds.desired && current.available() == bounds.desired;
    match plan.members().filter(|member| member.size > 0).count() {
        0 | 1 => scale_one(plan, around),
        _ if plan.current.is_some_and(|current| is_whole(current) && !current.predates_scaling(bounds)) => {
            plan.old.iter_mut().for_each(|member| member.size = 0);
        }
        _ if is_scaled && !recreates => share_out(plan),
        _ => {}
    }
}

/// Scales the one set that has a size, or else the one that had it last, as soon as the pods of the others make room.
fn scale_one(plan: &mut Plan<'_>, around: &impl Surroundings) {
    let (Bounds { desired, most, .. }, recreates) = (plan.bounds, recreates(plan.deployment));
    let current = plan.current.map(|current| &current.set.metadata.name);
    let mut others: Vec<_> = plan.members_mut().collect();
    others.sort_by_key(|it| (it.size > 0, Some(&it.set.metadata.name) == current, revision::of(it.set)));
    let Some(chosen) = others.pop() else { return };
    let may_grow = others.iter().all(|other| if recreates { has_stopped(other, around) } else { other.is_observed() });
    let room = if may_grow { most - others.iter().map(|other| occupied(other)).sum::<i64>() } else { 0 };
    chosen.size = chosen.size.max(room).min(desired);
}

/// Scales in mid-rollout. Each set keeps its share of the whole, so a bad release gets no more of the pods than it had.
fn share_out(plan: &mut Plan<'_>) {
    let (whole, total) = (if plan.bounds.desired == 0 { 0 } else { plan.bounds.most }, plan.total());
    let mut left = whole - total;
    let grows = left > 0;
    let mut active: Vec<_> = plan.members_mut().filter(|member| member.size > 0).collect();
    // The largest first. Among equals, growth goes to the newer and loss to the older.
    active.sort_by_key(|member| member.seniority());
    if grows {
        active.reverse();
    }
    active.sort_by_key(|member| Reverse(member.size));
    for member in &mut active {
        if left == 0 {
            break;
        }
        // Each set notes its own whole, so one that an interrupted turn has already resized stays as it is.
        let earlier = member.noted(MAX_REPLICAS).filter(|earlier| *earlier > 0).unwrap_or(total);
        let wanted = (member.size * whole + earlier / 2) / earlier - member.size;
        let change = if grows { wanted.min(left) } else { wanted.max(left) };
        member.size += change;
        left -= change;
    }
    for member in active {
        let change = left.max(-member.size);
        member.size += change;
        left -= change;
    }
}
