//! `nodeSelector` and node affinity: a pod's choice of nodes by their labels and names.

use super::{Exclusion, Merits};
use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::site::Site;

pub(super) fn filter<'a>(pod: &'a Demand, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
    reasons.extend(pod.choice.unmet(&site.host.node).map(Exclusion::NotChosen));
}

pub(super) fn score(pod: &Demand, _: &Cluster, feasible: &[&Host]) -> Merits {
    super::shares_of_highest(feasible.iter().map(|host| pod.choice.preference(&host.node)))
}
