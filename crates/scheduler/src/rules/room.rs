//! A pod's requests against what a node has left.

use super::{Exclusion, Merits};
use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::resources::{Amount, Resources};
use crate::site::Site;

pub(super) fn filter<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
    shortages(&pod.load.requests, &site.used.requests, &site.host.allocatable, |reason| reasons.push(reason));
}

/// Whether the node would have room for the pod if it had no others.
pub(crate) fn fits_alone(pod: &Demand, host: &Host) -> bool {
    let mut fits = true;
    shortages(&pod.load.requests, &Resources::default(), &host.allocatable, |_| fits = false);
    fits
}

fn shortages<'a>(wanted: &'a Resources, used: &Resources, total: &Resources, mut found: impl FnMut(Exclusion<'a>)) {
    // A pod that asks for none of a resource fits even where that resource is over-committed.
    let mut check = |wanted: Amount, left: Amount, reason| {
        if wanted > 0 && wanted > left {
            found(reason);
        }
    };
    check(wanted.pods, total.pods - used.pods, Exclusion::TooManyPods);
    check(wanted.cpu, total.cpu - used.cpu, Exclusion::Insufficient("cpu"));
    check(wanted.memory, total.memory - used.memory, Exclusion::Insufficient("memory"));
    for (name, &amount) in &wanted.others {
        check(amount, total.other(name) - used.other(name), Exclusion::Insufficient(name));
    }
}

/// How much of the node's CPU and memory would still be free with the pod on it.
pub(super) fn least_allocated(pod: &Demand, _: &Cluster, feasible: &[&Host]) -> Merits {
    let merit = |host: &&Host| {
        let [cpu, memory] = shares(host, [0, 1].map(|each| host.used.presumed[each] + pod.load.presumed[each]));
        1.0 - (cpu.or(memory).unwrap_or(1.0) + memory.or(cpu).unwrap_or(1.0)) / 2.0
    };
    feasible.iter().map(merit).collect()
}

/// How close the used shares of CPU and memory would be, so that neither runs out while much of the other is left.
pub(super) fn balance(pod: &Demand, _: &Cluster, feasible: &[&Host]) -> Merits {
    let wanted = &pod.load.requests;
    if wanted.cpu == 0 && wanted.memory == 0 {
        // It changes no balance, so all such pods would go to the same node.
        return Vec::new();
    }
    let merit = |host: &&Host| {
        let used = &host.used.requests;
        let [cpu, memory] = shares(host, [used.cpu + wanted.cpu, used.memory + wanted.memory]);
        1.0 - cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0)
    };
    feasible.iter().map(merit).collect()
}

/// What these amounts are of the node's CPU and memory, up to one. `None` for what it has none of.
fn shares(host: &Host, [cpu, memory]: [Amount; 2]) -> [Option<f64>; 2] {
    // A node's amounts come from one quantity each, so they fit 64 bits, which convert much faster than 128.
    let share =
        |taken: Amount, total: Amount| (total > 0).then(|| taken.min(total) as i64 as f64 / total as i64 as f64);
    [share(cpu, host.allocatable.cpu), share(memory, host.allocatable.memory)]
}
