//! Taints and cordons, and the tolerations that get a pod past them.

use std::sync::LazyLock;

use setpoint_api::core::v1::Taint;

use super::Exclusion;
use crate::demand::Demand;
use crate::hosts::Host;

/// A cordon holds from the moment it is set, before a controller has added this taint for it.
static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    effect: "NoSchedule".into(),
    ..Taint::default()
});

pub(super) fn cordon<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) {
    if host.node.spec.unschedulable && !tolerates(pod, &CORDON) {
        reasons.push(Exclusion::Cordoned);
    }
}

pub(super) fn filter<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) {
    let repels = |taint: &&Taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute") && !tolerates(pod, taint);
    if let Some(taint) = host.node.spec.taints.iter().find(repels) {
        reasons.push(Exclusion::Taint { key: &taint.key, value: &taint.value });
    }
}

/// How many of the node's taints ask the pod to go elsewhere if it can.
pub(super) fn discouraging(pod: &Demand, host: &Host) -> i64 {
    let taints = host.node.spec.taints.iter();
    taints.map(|taint| i64::from(taint.effect == "PreferNoSchedule" && !tolerates(pod, taint))).sum()
}

fn tolerates(demand: &Demand, taint: &Taint) -> bool {
    demand.pod.spec.tolerations.iter().any(|toleration| toleration.tolerates(taint))
}
