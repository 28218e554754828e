//! Inter-pod affinity and anti-affinity: a pod's terms about other pods, and other pods' terms about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Checks, Exclusion, Merits};
use crate::cluster::{ARRIVAL, Cluster, Counts, DEPARTURE, Force, NAMESPACES, NODES, Namespaces, Query, Term};
use crate::demand::Demand;
use crate::hosts::{Host, Resident};
use crate::rule::{Change, Check};
use crate::site::Site;

/// What a placed pod's required affinity counts for, in drawing the pods that it names to its domain.
const PULL_OF_A_DEMAND: i64 = 1;

/// The pod's required affinity. A companion is one pod that matches all the terms.
struct Near<'a> {
    /// `None` if a term selects no pod.
    companions: Option<Arc<Query>>,
    /// For each term, the companions in each domain, and what to say of a node without any.
    terms: Vec<(Counts, String)>,
    /// The sum of all those counts.
    total: i64,
    is_own_companion: bool,
    namespaces: &'a Namespaces,
}

pub(super) fn near<'a>(pod: &'a Demand, cluster: &'a Cluster) -> Checks<'a> {
    let affinity = pod.pod.spec.affinity.as_ref().and_then(|affinity| affinity.pod_affinity.as_ref());
    let required = affinity.map_or(&[][..], |near| &near.required_during_scheduling_ignored_during_execution);
    if required.is_empty() {
        return Vec::new();
    }
    let (companions, namespaces) = (Query::of_terms(required, pod.key.namespace()), cluster.census.namespaces());
    let companions = companions.map(Arc::new);
    let terms = Vec::from_iter(required.iter().map(|term| {
        let (label, words) = (&term.topology_key, "node(s) didn't match pod affinity rules");
        match &companions {
            Some(query) => (cluster.count(query, label), format!("{words} ({query} by {label})")),
            None => (cluster.topology.counts(label, cluster.hosts.all()), format!("{words} (a term selects no pod)")),
        }
    }));
    let total = terms.iter().flat_map(|(counts, _)| &counts.by_domain).sum();
    let is_own_companion = companions.as_ref().is_some_and(|query| query.matches(&pod.pod, namespaces));
    vec![Box::new(Near { companions, terms, total, is_own_companion, namespaces })]
}

impl Check for Near<'_> {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        // A nominated pod is no companion, as it may never come.
        let is_companion =
            |each: &Resident| self.companions.iter().any(|query| query.matches(&each.pod, self.namespaces));
        let gone: i64 = site.leaving.iter().map(|&each| i64::from(is_companion(each))).sum();
        // The first pod of a group that keeps together has nobody to join.
        let is_first = self.is_own_companion && self.total == gone * self.terms.len() as i64;
        let unmet = self.terms.iter().find(|(counts, _)| !counts.at(site.host).is_some_and(|n| is_first || n > gone));
        reasons.extend(unmet.map(|(_, words)| Exclusion::Unsuited(words)));
    }

    fn awaits(&self) -> Vec<Change> {
        let topics: &[_] = if self.is_own_companion { &[ARRIVAL, DEPARTURE] } else { &[ARRIVAL] };
        self.companions.iter().flat_map(|query| awaiting(query, topics)).collect()
    }
}

/// One term of the pod's required anti-affinity.
struct Apart<'a> {
    rivals: Arc<Query>,
    counts: Counts,
    words: String,
    namespaces: &'a Namespaces,
}

pub(super) fn apart<'a>(pod: &'a Demand, cluster: &'a Cluster) -> Checks<'a> {
    let check = |Term { query, topology, .. }| -> Box<dyn Check> {
        let words = format!("node(s) didn't match pod anti-affinity rules ({query} by {topology})");
        let counts = cluster.count(&query, &topology);
        Box::new(Apart { rivals: query, counts, words, namespaces: cluster.census.namespaces() })
    };
    Term::all_of(&pod.pod).filter(|term| term.force == Force::Apart).map(check).collect()
}

impl Check for Apart<'_> {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        let surplus = || site.surplus(|each| self.rivals.matches(&each.pod, self.namespaces));
        if self.counts.at(site.host).is_some_and(|count| count + surplus() > 0) {
            reasons.push(Exclusion::Occupied(&self.words));
        }
    }

    fn awaits(&self) -> Vec<Change> {
        awaiting(&self.rivals, &[DEPARTURE])
    }
}

/// The required anti-affinity of other pods to this one.
struct Repelled<'a> {
    pod: &'a Demand,
    /// Each term that placed pods have against it, with its holders in each domain.
    terms: Vec<(&'a Term, Counts)>,
    namespaces: &'a Namespaces,
}

pub(super) fn repelled<'a>(pod: &'a Demand, cluster: &'a Cluster) -> Checks<'a> {
    let against = cluster.census.terms_about(&pod.pod).filter(|(term, _)| term.force == Force::Apart);
    let terms = Vec::from_iter(against.map(|(term, holders)| {
        let mut counts = cluster.topology.counts(&term.topology, cluster.hosts.all());
        counts.add(holders, |_| 1);
        (&**term, counts)
    }));
    if terms.is_empty() && !cluster.has_nominees() {
        return Vec::new();
    }
    vec![Box::new(Repelled { pod, terms, namespaces: cluster.census.namespaces() })]
}

impl Check for Repelled<'_> {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        let placed = self.terms.iter().filter(|(term, counts)| {
            let gone = || site.leaving.iter().flat_map(|each| &each.terms).filter(|held| held.id == term.id).count();
            counts.at(site.host).is_some_and(|count| count > gone() as i64)
        });
        let nominated = site.coming.iter().flat_map(|nominee| &nominee.terms).filter(|term| {
            term.force == Force::Apart
                && site.host.node.metadata.labels.contains_key(&term.topology)
                && term.query.matches(&self.pod.pod, self.namespaces)
        });
        let first = placed.map(|&(term, _)| term).chain(nominated.map(Arc::as_ref)).next();
        reasons.extend(first.map(|term| Exclusion::Repelled { pods: &term.pods, by: &term.topology }));
    }

    fn awaits(&self) -> Vec<Change> {
        let departures = self.terms.iter().map(|(term, _)| Change(DEPARTURE, term.id.clone()));
        let selects_namespaces = self.terms.iter().any(|(term, _)| term.query.selects_namespaces());
        departures.chain([Change::any(NODES)]).chain(selects_namespaces.then(|| Change::any(NAMESPACES))).collect()
    }
}

/// These `topics` about the pods of `query`, and whatever else can change its counts by domain.
pub(super) fn awaiting(query: &Query, topics: &[&'static str]) -> Vec<Change> {
    let pods = topics.iter().map(|topic| Change(topic, query.id.clone()));
    pods.chain([Change::any(NODES)]).chain(query.selects_namespaces().then(|| Change::any(NAMESPACES))).collect()
}

/// Each pod in a node's domain adds the weight of the newcomer's wishes about it, and of its own about the newcomer.
pub(super) fn score(pod: &Demand, cluster: &Cluster, feasible: &[&Host]) -> Merits {
    let (mut by_label, hosts) = (BTreeMap::new(), cluster.hosts.all());
    let mut add = |label: &String, pods: &_, weight| {
        let counts = by_label.entry(label.clone()).or_insert_with(|| cluster.topology.counts(label, hosts));
        counts.add(pods, |_| weight);
    };
    for term in Term::all_of(&pod.pod) {
        if let Force::Wish(weight) = term.force {
            cluster.census.tally(&term.query, hosts, |pods| add(&term.topology, pods, weight));
        }
    }
    for (term, holders) in cluster.census.terms_about(&pod.pod) {
        match term.force {
            Force::Wish(weight) => add(&term.topology, holders, weight),
            Force::Near => add(&term.topology, holders, PULL_OF_A_DEMAND),
            Force::Apart => {}
        }
    }
    if by_label.is_empty() {
        return Vec::new();
    }
    let pull = |host: &&Host| by_label.values().filter_map(|counts| counts.at(host)).sum();
    let pulls: Vec<i64> = feasible.iter().map(pull).collect();
    let least = pulls.iter().copied().min().unwrap_or(0);
    super::shares_of_highest(pulls.into_iter().map(|pull| pull - least))
}
