//! A pod's requests against what a node has left.

use super::Exclusion;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::resources::Amount;

/// The [`share_left`] of an empty node.
pub(super) const WHOLE: i64 = 1 << 16;

pub(super) fn filter<'a>(pod: &'a Demand, host: &'a Host, reasons: &mut Vec<Exclusion<'a>>) {
    let (wanted, used, total) = (&pod.load.requests, &host.used.requests, &host.allocatable);
    // A pod that asks for none of a resource fits even where that resource is over-committed.
    let mut check = |wanted: Amount, left: Amount, reason| {
        if wanted > 0 && wanted > left {
            reasons.push(reason);
        }
    };
    check(wanted.pods, total.pods - used.pods, Exclusion::TooManyPods);
    check(wanted.cpu, total.cpu - used.cpu, Exclusion::Insufficient("cpu"));
    check(wanted.memory, total.memory - used.memory, Exclusion::Insufficient("memory"));
    for (name, &amount) in &wanted.others {
        check(amount, total.other(name) - used.other(name), Exclusion::Insufficient(name));
    }
}

/// How much of the node would still be free with the pod on it. Pod slots count beside CPU and memory, so pods that
/// request nothing spread too.
pub(super) fn share_left(pod: &Demand, host: &Host) -> i64 {
    let (wanted, used, total) = (&pod.load.requests, &host.used.requests, &host.allocatable);
    let share = |taken: Amount, total: Amount| {
        // A node's amounts come from one quantity each, so they fit 64 bits, which divide much faster than 128.
        let (left, total) = ((total - taken).max(0) as i64, total.max(1) as i64);
        left as f64 / total as f64
    };
    let sum = share(used.cpu + wanted.cpu, total.cpu)
        + share(used.memory + wanted.memory, total.memory)
        + share(used.pods + wanted.pods, total.pods);
    (sum / 3.0 * WHOLE as f64) as i64
}
