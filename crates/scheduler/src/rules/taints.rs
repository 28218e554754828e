//! Taints and cordons, and the tolerations that get a pod past them.

use std::sync::LazyLock;

use setpoint_api::core::v1::Taint;

use super::{Exclusion, Merits};
use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::site::Site;

/// A cordon holds from the moment it is set, before a controller has added this taint for it.
static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    effect: "NoSchedule".into(),
    ..Taint::default()
});

pub(super) fn cordon<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
    if site.host.node.spec.unschedulable && !tolerates(pod, &CORDON) {
        reasons.push(Exclusion::Cordoned);
    }
}

pub(super) fn filter<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
    reasons.extend(repelling(pod, site.host).map(|taint| Exclusion::Taint { key: &taint.key, value: &taint.value }));
}

/// The first taint that keeps the pod off the node.
pub(super) fn repelling<'a>(pod: &Demand, host: &'a Host) -> Option<&'a Taint> {
    let repels = |taint: &&Taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute") && !tolerates(pod, taint);
    host.node.spec.taints.iter().find(repels)
}

/// Counts against a node each taint that asks the pod to go elsewhere if it can.
pub(super) fn score(pod: &Demand, _: &Cluster, feasible: &[&Host]) -> Merits {
    let discourages = |taint: &Taint| i64::from(taint.effect == "PreferNoSchedule" && !tolerates(pod, taint));
    let counts = feasible.iter().map(|host| host.node.spec.taints.iter().map(discourages).sum());
    super::shares_of_highest(counts).into_iter().map(|share| 1.0 - share).collect()
}

fn tolerates(demand: &Demand, taint: &Taint) -> bool {
    demand.pod.spec.tolerations.iter().any(|toleration| toleration.tolerates(taint))
}
