//! Topology spread: keeps the numbers of a group's pods in the domains of a label close to each other.

use std::sync::Arc;

use setpoint_api::core::v1::{Pod, TopologySpreadConstraint};
use setpoint_api::{Operator, Requirement, Selector};

use super::{Checks, Exclusion, Merits, affinity, taints};
use crate::cluster::{ARRIVAL, Cluster, Counts, DEPARTURE, NODES, Namespaces, Query};
use crate::demand::Demand;
use crate::hosts::Host;
use crate::rule::{Change, Check};
use crate::site::Site;

/// The labels and skews by which a workload's pods are spread if they have no constraint of their own.
const DEFAULTS: [(&str, i64); 2] = [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];
/// The controllers whose pods are such a workload.
const WORKLOADS: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];

const UNMET: &str = "node(s) didn't match pod topology spread constraints";

/// One constraint, with the group's pods counted.
struct Spread<'a> {
    label: &'a str,
    max_skew: i64,
    /// `None` if it selects no pod.
    group: Option<Arc<Query>>,
    /// Which hosts' pods and domains count, by position. `None` for all.
    included: Option<Arc<[bool]>>,
    counts: Counts,
}

/// Which nodes a constraint takes into account.
#[derive(Clone, Copy)]
struct Inclusion<'a> {
    only_chosen: bool,
    only_tolerated: bool,
    /// They must have all of these labels.
    labels: &'a [&'a str],
}

impl<'a> Spread<'a> {
    /// Those that `pod` has for this case, each with its `minDomains`.
    fn all_of(pod: &'a Demand, when_unsatisfiable: &str, cluster: &Cluster) -> Vec<(Self, usize)> {
        let all = &pod.pod.spec.topology_spread_constraints;
        let constraints = || all.iter().filter(|constraint| constraint.when_unsatisfiable == when_unsatisfiable);
        let labels = Vec::from_iter(constraints().map(|constraint| constraint.topology_key.as_str()));
        Vec::from_iter(constraints().map(|constraint| {
            let inclusion = Inclusion {
                only_chosen: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
                only_tolerated: constraint.node_taints_policy.as_deref() == Some("Honor"),
                labels: &labels,
            };
            let (group, included) = (group_of(constraint, &pod.pod).map(Arc::new), inclusion.hosts(pod, cluster));
            let spread = Self::new(&constraint.topology_key, constraint.max_skew.into(), group, included, cluster);
            (spread, constraint.min_domains.and_then(|least| least.try_into().ok()).unwrap_or(1))
        }))
    }

    fn defaults_of(pod: &Demand, cluster: &Cluster) -> Vec<Self> {
        let Some(group) = workload_of(&pod.pod, cluster).map(Arc::new) else { return Vec::new() };
        let included = Inclusion { only_chosen: true, only_tolerated: false, labels: &[] }.hosts(pod, cluster);
        DEFAULTS.map(|(label, skew)| Self::new(label, skew, Some(Arc::clone(&group)), included.clone(), cluster)).into()
    }

    fn new(
        label: &'a str,
        max_skew: i64,
        group: Option<Arc<Query>>,
        included: Option<Arc<[bool]>>,
        cluster: &Cluster,
    ) -> Self {
        let mut counts = cluster.topology.counts(label, cluster.hosts.all());
        if let Some(group) = group.as_ref().filter(|_| !counts.by_domain.is_empty()) {
            let weight = |position| includes(included.as_deref(), position).into();
            cluster.census.tally(group, cluster.hosts.all(), |pods| counts.add(pods, weight));
        }
        Self { label, max_skew, group, included, counts }
    }

    /// The domains of the hosts at these positions, each once.
    fn domains_of(&self, positions: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mut seen = vec![false; self.counts.by_domain.len()];
        let domains = positions.filter_map(|position| self.counts.domain(position));
        domains.filter(move |&domain| !std::mem::replace(&mut seen[domain], true))
    }
}

fn includes(included: Option<&[bool]>, position: usize) -> bool {
    included.is_none_or(|included| included.get(position) == Some(&true))
}

impl Inclusion<'_> {
    /// `None` if it leaves out no node that has the constraint's label.
    fn hosts(self, pod: &Demand, cluster: &Cluster) -> Option<Arc<[bool]>> {
        let chosen = Vec::from_iter(pod.choice.requirements().filter(|_| self.only_chosen));
        if chosen.is_empty() && !self.only_tolerated && self.labels.len() < 2 {
            return None;
        }
        let tolerations = self.only_tolerated.then_some(&pod.pod.spec.tolerations);
        let name = format!("{chosen:?} {tolerations:?} {:?}", self.labels);
        Some(cluster.topology.subset(&name, cluster.hosts.all(), |host| {
            self.labels.iter().all(|&label| host.node.metadata.labels.contains_key(label))
                && (!self.only_chosen || pod.choice.unmet(&host.node).is_none())
                && (!self.only_tolerated || taints::repelling(pod, host).is_none())
        }))
    }
}

/// The API server merges `matchLabelKeys` into the selector, but not for a pod that an older one has stored.
fn group_of(constraint: &TopologySpreadConstraint, pod: &Pod) -> Option<Query> {
    let selector = Selector::try_from(constraint.label_selector.as_deref()?).ok()?;
    let is_new = |key: &&String| selector.requirements().iter().all(|each| each.key() != *key);
    let same = |key: &String| Requirement::new(key, Operator::In, vec![pod.metadata.labels.get(key)?.clone()]).ok();
    let shared = constraint.match_label_keys.iter().filter(is_new).filter_map(same);
    let selector = Selector::from_iter(selector.requirements().iter().cloned().chain(shared));
    (!selector.is_empty()).then(|| Query::live(&pod.metadata.namespace, selector))
}

/// The pods of the same controller, or else those behind the same Services.
fn workload_of(pod: &Pod, cluster: &Cluster) -> Option<Query> {
    if let Some(owner) = pod.metadata.controller().filter(|owner| WORKLOADS.contains(&owner.kind.as_str())) {
        return Some(Query::siblings(&pod.metadata.namespace, &owner.uid));
    }
    let services = cluster.services.matching(pod, cluster.census.namespaces());
    let selectors = services.iter().filter_map(|key| cluster.services.get(key));
    let selector = Selector::from_iter(selectors.flat_map(Selector::requirements).cloned());
    (!selector.is_empty()).then(|| Query::live(&pod.metadata.namespace, selector))
}

/// A constraint with `DoNotSchedule`.
struct Skew<'a> {
    spread: Spread<'a>,
    /// The counts of the two emptiest domains, with the domains. One of them is not the node's own.
    emptiest: [(i64, Option<usize>); 2],
    /// One if the pod belongs to the group.
    own: i64,
    words: String,
    namespaces: &'a Namespaces,
}

/// A node must have the labels of all such constraints.
struct Labelled(Counts, String);

pub(super) fn checks<'a>(pod: &'a Demand, cluster: &'a Cluster) -> Checks<'a> {
    let (mut labels, mut skews, namespaces) = (Checks::new(), Checks::new(), cluster.census.namespaces());
    for (spread, min_domains) in Spread::all_of(pod, "DoNotSchedule", cluster) {
        let (hosts, label) = (cluster.hosts.all(), spread.label);
        let missing = format!("{UNMET} (missing required label) ({label})");
        labels.push(Box::new(Labelled(cluster.topology.counts(label, hosts), missing)));
        let Some(group) = &spread.group else { continue };
        let (mut emptiest, mut domains) = ([(i64::MAX, None); 2], 0);
        for domain in spread.domains_of((0..hosts.len()).filter(|&at| includes(spread.included.as_deref(), at))) {
            let entry = (spread.counts.by_domain[domain], Some(domain));
            emptiest = [emptiest[0].min(entry), emptiest[0].max(entry).min(emptiest[1])];
            domains += 1;
        }
        let mut words = format!("{UNMET} ({group} by {label}, maxSkew {}", spread.max_skew);
        if domains < min_domains {
            // The domains that are missing count as empty.
            emptiest = [(0, None); 2];
            words += &format!(", {domains} of minDomains {min_domains}");
        }
        let own = group.matches(&pod.pod, namespaces).into();
        skews.push(Box::new(Skew { spread, emptiest, own, words: words + ")", namespaces }));
    }
    labels.append(&mut skews);
    labels
}

impl Check for Labelled {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        reasons.extend(self.0.at(site.host).is_none().then_some(Exclusion::Unsuited(&self.1)));
    }

    fn awaits(&self) -> Vec<Change> {
        vec![Change::any(NODES)]
    }
}

impl Check for Skew<'_> {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        let Spread { counts, group, max_skew, .. } = &self.spread;
        let surplus = site.surplus(|each| group.iter().any(|group| group.matches(&each.pod, self.namespaces)));
        let here = counts.at(site.host).unwrap_or(0) + surplus;
        let [(least, domain), (next, _)] = self.emptiest;
        let elsewhere = if domain == counts.domain(site.host.position) { next } else { least };
        if here + self.own - here.min(elsewhere) > *max_skew {
            reasons.push(Exclusion::Occupied(&self.words));
        }
    }

    fn awaits(&self) -> Vec<Change> {
        self.spread.group.iter().flat_map(|group| affinity::awaiting(group, &[ARRIVAL, DEPARTURE])).collect()
    }
}

/// Favours the domains with few of the group's pods. A pod weighs more where there are more domains to choose from,
/// and a greater `maxSkew` waters the differences down.
pub(super) fn score(pod: &Demand, cluster: &Cluster, feasible: &[&Host]) -> Merits {
    let is_default = pod.pod.spec.topology_spread_constraints.is_empty();
    let spreads = if is_default {
        Spread::defaults_of(pod, cluster)
    } else {
        Spread::all_of(pod, "ScheduleAnyway", cluster).into_iter().map(|(spread, _)| spread).collect()
    };
    if spreads.is_empty() {
        return Vec::new();
    }
    // A node that lacks a label which the pod names earns nothing.
    let is_rated = |host: &Host| is_default || spreads.iter().all(|spread| spread.counts.at(host).is_some());
    let mut crowding = Vec::from_iter(feasible.iter().map(|host| is_rated(host).then_some(0.0)));
    for spread in &spreads {
        let rated = feasible.iter().zip(&crowding).filter_map(|(host, sum)| sum.and(Some(host.position)));
        let weight = (spread.domains_of(rated).count() as f64 + 2.0).ln();
        for (host, sum) in feasible.iter().zip(&mut crowding) {
            if let Some((count, sum)) = spread.counts.at(host).zip(sum.as_mut()) {
                *sum += count as f64 * weight + (spread.max_skew - 1) as f64;
            }
        }
    }
    let (least, most) =
        crowding.iter().flatten().fold((f64::MAX, 0.0), |(least, most), &sum| (least.min(sum), sum.max(most)));
    let merit = |sum: f64| if most > 0.0 { 1.0 - (sum - least) / most } else { 1.0 };
    crowding.into_iter().map(|sum| sum.map_or(0.0, merit)).collect()
}
