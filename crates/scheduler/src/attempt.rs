//! One try at placing one pod: its checks, prepared once and then held against many nodes.

use std::cell::Cell;

use crate::cluster::Cluster;
use crate::demand::Demand;
use crate::hosts::Host;
use crate::rule::{Blocked, Change, Check, Rule};
use crate::rules::{self, Exclusion};
use crate::site::Site;

pub(crate) struct Attempt<'a> {
    pub pod: &'a Demand,
    pub cluster: &'a Cluster,
    /// Only those that this pod needs, each with whether it has excluded a node.
    checks: Vec<(Box<dyn Check + 'a>, Cell<bool>)>,
}

impl<'a> Attempt<'a> {
    pub(crate) fn prepare(pod: &'a Demand, cluster: &'a Cluster, rules: &'a [Box<dyn Rule>]) -> Result<Self, Blocked> {
        let mut checks = Vec::new();
        for rule in rules {
            checks.extend(rule.prepare(&pod.pod)?);
        }
        checks.extend(rules::CHECKS.iter().flat_map(|prepare| prepare(pod, cluster)));
        Ok(Self { pod, cluster, checks: checks.into_iter().map(|check| (check, Cell::new(false))).collect() })
    }

    pub(crate) fn site(&self, host: &'a Host) -> Site<'a> {
        self.cluster.site(host, self.pod)
    }

    /// Whether `site` can take the pod. If not, `reasons` is left holding why.
    pub(crate) fn admits<'b>(&'b self, site: &Site<'b>, reasons: &mut Vec<Exclusion<'b>>) -> bool {
        rules::admits(self.pod, site, reasons)
            && self.checks.iter().all(|(check, has_excluded)| {
                check.filter(site, reasons);
                has_excluded.set(has_excluded.get() || !reasons.is_empty());
                reasons.is_empty()
            })
    }

    /// What could change the verdict of a check that has excluded a node. The other checks are not in the way.
    pub(crate) fn awaits(&self) -> Vec<Change> {
        let in_the_way = self.checks.iter().filter(|(_, has_excluded)| has_excluded.get());
        in_the_way.flat_map(|(check, _)| check.awaits()).collect()
    }
}
