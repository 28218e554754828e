//! Running counts, for each node, of the pods that a query matches and of the pods that have a term.
//!
//! A query is counted from the first time that it is asked, through an index of the one label that it names, and kept
//! up to date from then on. So an attempt never looks at other pods, and a cluster that asks nothing counts nothing.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use super::query::{Anchor, anchors};
use super::{Catalog, Namespaces, Query, Term};
use crate::hosts::{Host, Resident};
use crate::rule::Change;

/// The topics of a pod that has joined or left the set of a query, or the holders of a term, with the id of either.
pub(crate) const ARRIVAL: &str = "arrival";
pub(crate) const DEPARTURE: &str = "departure";

/// With this many more tallies than pending pods wait on, those that none waits on are forgotten.
const SPARE_TALLIES: usize = 1024;

/// A number of pods for each host that has any, by its position.
pub(crate) type PerHost = HashMap<usize, i64>;

#[derive(Default)]
pub(crate) struct Census {
    namespaces: Namespaces,
    terms: Catalog<(Arc<Term>, PerHost)>,
    /// Asking a new query adds to this, which changes no answer.
    asked: RefCell<Asked>,
    awaited_tallies: usize,
}

#[derive(Default)]
struct Asked {
    tallies: Catalog<PerHost>,
    /// The pods under each anchor of the `facets`, with their hosts' positions.
    index: HashMap<Anchor, HashMap<Key, usize>>,
    facets: HashSet<u64>,
}

impl Census {
    pub(crate) fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    /// For a change to the labels of namespaces, which outdates the tallies that depend on them.
    pub(super) fn namespaces_mut(&mut self) -> &mut Namespaces {
        self.asked.get_mut().tallies.retain(|query| !query.selects_namespaces());
        &mut self.namespaces
    }

    /// Calls `read` with the number of pods on each host that `query` matches.
    pub(crate) fn tally(&self, query: &Arc<Query>, hosts: &[Host], read: impl FnOnce(&PerHost)) {
        let asked = &mut *self.asked.borrow_mut();
        if let Some(tally) = asked.tallies.get(&query.id) {
            return read(tally);
        }
        let mut tally = PerHost::new();
        for anchor in &query.anchors {
            asked.ensure_indexed(anchor.facet, hosts);
            for (key, &position) in asked.index.get(anchor).into_iter().flatten() {
                let resident = hosts.get(position).and_then(|host| host.residents.get(key));
                if resident.is_some_and(|resident| query.matches(&resident.pod, &self.namespaces)) {
                    adjust(&mut tally, position, 1);
                }
            }
        }
        read(asked.tallies.entry(&query.id, query, || tally));
    }

    /// The terms of placed pods that are about `pod`, each with where its holders are.
    pub(crate) fn terms_about(&self, pod: &Pod) -> impl Iterator<Item = &(Arc<Term>, PerHost)> {
        self.terms.matching(pod, &self.namespaces).into_iter().filter_map(|id| self.terms.get(&id))
    }

    /// The terms of `pod`. Replicas share one copy of each.
    pub(super) fn terms_of(&self, pod: &Pod) -> Vec<Arc<Term>> {
        let known = |term: &Term| self.terms.get(&term.id).map(|(known, _)| Arc::clone(known));
        Term::all_of(pod).map(|term| known(&term).unwrap_or_else(|| Arc::new(term))).collect()
    }

    pub(super) fn count(&mut self, resident: &Resident, position: usize, changes: &mut Vec<Change>) {
        self.recount(&resident.key, position, None, Some(&resident.pod), changes);
        for term in &resident.terms {
            let (_, holders) = self.terms.entry(&term.id, &term.query, || (Arc::clone(term), PerHost::new()));
            adjust(holders, position, 1);
        }
    }

    pub(super) fn uncount(&mut self, resident: &Resident, position: usize, changes: &mut Vec<Change>) {
        self.recount(&resident.key, position, Some(&resident.pod), None, changes);
        for term in &resident.terms {
            let Some((_, holders)) = self.terms.get_mut(&term.id) else { continue };
            adjust(holders, position, -1);
            if holders.is_empty() {
                self.terms.remove(&term.id);
            }
            changes.push(Change(DEPARTURE, term.id.clone()));
        }
    }

    /// Moves a pod between tallies. Its terms never change.
    pub(super) fn recount(
        &mut self,
        key: &Key,
        position: usize,
        before: Option<&Pod>,
        after: Option<&Pod>,
        changes: &mut Vec<Change>,
    ) {
        let Asked { tallies, index, facets } = self.asked.get_mut();
        if facets.is_empty() {
            return;
        }
        for anchor in before.into_iter().flat_map(anchors) {
            if index.get_mut(&anchor).is_some_and(|pods| pods.remove(key).is_some() && pods.is_empty()) {
                index.remove(&anchor);
            }
        }
        for anchor in after.into_iter().flat_map(anchors).filter(|anchor| facets.contains(&anchor.facet)) {
            index.entry(anchor).or_default().insert(key.clone(), position);
        }
        let [was, is] = [before, after].map(|pod| pod.map(|pod| tallies.matching(pod, &self.namespaces)));
        let (was, is) = (was.unwrap_or_default(), is.unwrap_or_default());
        for (ids, by, topic) in [(was.difference(&is), -1, DEPARTURE), (is.difference(&was), 1, ARRIVAL)] {
            for id in ids {
                tallies.get_mut(id).into_iter().for_each(|tally| adjust(tally, position, by));
                changes.push(Change(topic, id.clone()));
            }
        }
    }

    /// Bounds the number of tallies. One that a pod waits on must stay, or nothing would announce the change.
    pub(crate) fn trim(&mut self, is_awaited: impl Fn(&Change) -> bool) {
        let tallies = &mut self.asked.get_mut().tallies;
        if tallies.len() > self.awaited_tallies + SPARE_TALLIES {
            tallies
                .retain(|query| [ARRIVAL, DEPARTURE].iter().any(|topic| is_awaited(&Change(topic, query.id.clone()))));
            self.awaited_tallies = tallies.len();
        }
    }
}

impl Asked {
    /// The one pass over all pods, which is made once for each label key that a query ever names.
    fn ensure_indexed(&mut self, facet: u64, hosts: &[Host]) {
        if !self.facets.insert(facet) {
            return;
        }
        for host in hosts {
            for (key, resident) in &host.residents {
                for anchor in anchors(&resident.pod).filter(|anchor| anchor.facet == facet) {
                    self.index.entry(anchor).or_default().insert(key.clone(), host.position);
                }
            }
        }
    }
}

fn adjust(counts: &mut PerHost, position: usize, by: i64) {
    let count = counts.entry(position).or_default();
    *count += by;
    if *count == 0 {
        counts.remove(&position);
    }
}
