//! Which pods are made and deleted next.

use std::ops::Range;

use setpoint_api::apps::v1::StatefulSet;
use setpoint_api::core::v1::Pod;

use super::members::{Members, Ordinal};
use crate::history::stamp_of;

/// Something to do for one ordinal.
pub(super) enum Step<'a> {
    /// Create its claims, or once those exist its pod.
    Fill(Ordinal),
    /// Create any claim that this pod is still waiting for.
    Supply(&'a Pod),
    Delete(&'a Pod),
}

pub(super) fn is_parallel(set: &StatefulSet) -> bool {
    set.spec.pod_management_policy == "Parallel"
}

pub(super) fn is_rolling(set: &StatefulSet) -> bool {
    set.spec.update_strategy.type_ != "OnDelete"
}

/// The ordinals whose pods come back with the `current` revision, and not with the latest.
pub(super) fn held_back(members: &Members<'_>, current: &str) -> Range<Ordinal> {
    let first = members.wanted.start;
    if !is_rolling(members.set) {
        first..first
    } else if members.set.spec.update_strategy.rolling_update.is_some() {
        first..members.past_partition().start
    } else {
        // With no partition to go by, a rollout has yet to reach as many ordinals as it has pods left to replace.
        let pods = members.pods.range(members.wanted.clone()).map(|(_, pod)| pod);
        let left = pods.filter(|pod| !pod.metadata.is_deleting() && stamp_of(pod) == current).count();
        first..first + Ordinal::try_from(left).unwrap_or(0)
    }
}

/// The steps that may be taken now, all at once. There is one for each missing pod, so take only as many as needed.
pub(super) fn next<'a>(
    members: &'a Members<'a>,
    is_updated: impl Fn(&Pod) -> bool,
) -> Box<dyn Iterator<Item = Step<'a>> + 'a> {
    let outdated = next_outdated(members, is_updated).map(Step::Delete);
    if is_parallel(members.set) {
        let surplus = members.surplus().filter(|pod| !pod.metadata.is_deleting()).map(Step::Delete);
        let repairs = members.wanted.clone().filter_map(|ordinal| repair(members, ordinal));
        return Box::new(surplus.chain(outdated).chain(repairs));
    }
    // One pod at a time: the lowest that is unsettled, then the surplus from the top, then the update from the top.
    let is_unsettled = |ordinal: &Ordinal| members.pods.get(ordinal).is_none_or(|pod| !members.is_settled(pod));
    let step = match (members.wanted.clone().find(is_unsettled), members.surplus().next()) {
        (Some(ordinal), _) => repair(members, ordinal),
        (None, Some(highest)) => may_leave(members, highest).then_some(Step::Delete(highest)),
        (None, None) => outdated,
    };
    Box::new(step.into_iter())
}

/// What a wanted ordinal needs, other than time.
fn repair<'a>(members: &Members<'a>, ordinal: Ordinal) -> Option<Step<'a>> {
    match members.pods.get(&ordinal) {
        None => Some(Step::Fill(ordinal)),
        Some(pod) if pod.metadata.is_deleting() => None,
        Some(pod) if pod.is_finished() => Some(Step::Delete(pod)),
        Some(pod) => (pod.status.phase == "Pending").then_some(Step::Supply(pod)),
    }
}

/// A pod in trouble leaves only if it is the only one, since it may hold data that the others in trouble need.
fn may_leave(members: &Members<'_>, highest: &Pod) -> bool {
    let others_are_well = || members.surplus().skip(1).all(|pod| members.is_settled(pod) || pod.is_finished());
    !highest.metadata.is_deleting() && (members.is_available(highest) || highest.is_finished() || others_are_well())
}

/// The highest pod that a rolling update has yet to replace, once all above it are updated and settled.
fn next_outdated<'a>(members: &Members<'a>, is_updated: impl Fn(&Pod) -> bool) -> Option<&'a Pod> {
    let mut from_top = members.past_partition().rev().map(|ordinal| members.pods.get(&ordinal).copied());
    let pod = from_top.find(|pod| pod.is_none_or(|pod| !is_updated(pod) || !members.is_settled(pod)))??;
    // One that has finished is deleted for that reason.
    (is_rolling(members.set) && !is_updated(pod) && crate::pods::is_live(pod)).then_some(pod)
}
