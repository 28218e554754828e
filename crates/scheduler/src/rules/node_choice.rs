//! `nodeSelector` and node affinity: a pod's choice of nodes by their labels and names.

use super::Exclusion;
use crate::demand::Demand;
use crate::hosts::Host;

pub(super) fn filter<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) {
    reasons.extend(pod.choice.unmet(&host.node).map(Exclusion::NotChosen));
}

pub(super) fn preference(pod: &Demand, host: &Host) -> i64 {
    pod.choice.preference(&host.node)
}
