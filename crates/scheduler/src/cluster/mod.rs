//! What the planner knows of the cluster, kept up to date one change at a time.

mod census;
mod query;
mod term;
mod topology;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

pub(crate) use census::{ARRIVAL, Census, DEPARTURE, PerHost};
pub(crate) use query::{Catalog, Namespaces, Query};
use setpoint_api::core::v1::{Namespace, Node, Pod, Service};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_api::policy::v1::PodDisruptionBudget;
use setpoint_api::{Map, Selector};
use setpoint_reconcile::{Caches, Key};
pub(crate) use term::{Force, Term};
pub(crate) use topology::{Counts, Topology};

use crate::demand::{Demand, Load};
use crate::hosts::{Host, Hosts, Resident};
use crate::rule::{Change, Feed, Update};
use crate::site::Site;

/// The topic of a node that has come, gone, or changed in a way that a rule looks at.
pub(crate) const NODES: &str = "nodes";
/// The topic of a change to the labels of any namespace.
pub(crate) const NAMESPACES: &str = "namespaces";

#[derive(Default)]
pub(crate) struct Cluster {
    pub hosts: Hosts,
    /// Counts the pods of the nodes that exist.
    pub census: Census,
    pub topology: Topology,
    pub services: Catalog<Selector>,
    pub budgets: Catalog<Budget>,
    /// What has happened since the pending pods were last told.
    pub changes: Vec<Change>,
    /// The node that each resident counts against.
    placed: HashMap<Key, String>,
    /// For each node, the pending pods that room is being made for.
    nominees: HashMap<String, BTreeMap<Key, Resident>>,
}

pub(crate) struct Budget {
    pub object: Arc<PodDisruptionBudget>,
    /// Its `disruptionsAllowed`, less the victims that it cannot know of yet.
    pub allowed: i32,
}

impl Cluster {
    /// The caches to [`observe`](Self::observe), besides those of pods and nodes.
    pub(crate) fn feeds(caches: &Caches) -> [Feed; 3] {
        [Feed::of::<Namespace>(caches), Feed::of::<Service>(caches), Feed::of::<PodDisruptionBudget>(caches)]
    }

    pub(crate) fn observe(&mut self, update: &Update) {
        let key = &update.key;
        if let Some(namespace) = update.of::<Namespace>() {
            self.set_namespace(key.name(), namespace.as_ref().map(|namespace| &namespace.metadata.labels));
        } else if let Some(service) = update.of::<Service>() {
            self.services.remove(key);
            let match_labels = service.map(|service| service.spec.selector.clone()).unwrap_or_default();
            let selector = Selector::try_from(&LabelSelector { match_labels, ..LabelSelector::default() });
            if let Some(selector) = selector.ok().filter(|selector| !selector.is_empty()) {
                self.services.entry(key, &Arc::new(Query::live(key.namespace(), selector.clone())), || selector);
            }
        } else if let Some(budget) = update.of::<PodDisruptionBudget>() {
            self.budgets.remove(key);
            if let Some(object) = budget
                && let Some(Ok(selector)) = object.spec.selector.as_deref().map(Selector::try_from)
            {
                let budget = Budget { allowed: object.status.disruptions_allowed, object };
                self.budgets.entry(key, &Arc::new(Query::live(key.namespace(), selector)), || budget);
            }
        }
    }

    fn set_namespace(&mut self, name: &str, labels: Option<&Map<String>>) {
        if self.census.namespaces().get(name) == labels {
            return;
        }
        match labels {
            Some(labels) => self.census.namespaces_mut().insert(name.into(), labels.clone()),
            None => self.census.namespaces_mut().remove(name),
        };
        self.changes.push(Change::any(NAMESPACES));
    }

    pub(crate) fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) {
        let epoch = self.hosts.epoch();
        match (node, self.hosts.get(name).map(|host| host.position)) {
            (Some(node), Some(_)) => self.hosts.put(node),
            (Some(node), None) => {
                self.hosts.put(node);
                self.for_residents(self.hosts.all().len() - 1, Census::count);
            }
            (None, Some(position)) => {
                // The last host takes its position.
                let last = self.hosts.all().len() - 1;
                self.for_residents(last, Census::uncount);
                if position != last {
                    self.for_residents(position, Census::uncount);
                }
                self.hosts.remove(name);
                self.for_residents(position, Census::count);
            }
            (None, None) => {}
        }
        if self.hosts.epoch() != epoch {
            self.topology = Topology::default();
            self.changes.push(Change::any(NODES));
        }
    }

    fn for_residents(&mut self, position: usize, each: fn(&mut Census, &Resident, usize, &mut Vec<Change>)) {
        for resident in self.hosts.all().get(position).into_iter().flat_map(|host| host.residents.values()) {
            each(&mut self.census, resident, position, &mut self.changes);
        }
    }

    /// Takes a newer version of a resident. `false` if this very pod does not count against this node.
    pub(crate) fn refresh(&mut self, key: &Key, node: &str, pod: &Arc<Pod>) -> bool {
        let resident = self.hosts.resident_mut(node, key);
        let Some(resident) = resident.filter(|resident| resident.pod.metadata.uid == pod.metadata.uid) else {
            return false;
        };
        let (load, before) = (Load::of(pod), std::mem::replace(&mut resident.pod, Arc::clone(pod)));
        if load != resident.load
            && let Some(mut resized) = self.hosts.release(node, key)
        {
            resized.load = load;
            self.hosts.charge(node, resized);
        }
        let (old, new) = (&before.metadata, &pod.metadata);
        if (&old.labels, old.is_deleting(), old.controller()) != (&new.labels, new.is_deleting(), new.controller())
            && let Some(host) = self.hosts.get(node)
        {
            self.census.recount(key, host.position, Some(&before), Some(pod), &mut self.changes);
        }
        true
    }

    /// Counts a pod against a node. Any earlier pod at `key` must have left.
    pub(crate) fn enter(&mut self, key: &Key, node: &str, pod: &Arc<Pod>) {
        let resident = self.resident(key, pod);
        if let Some(host) = self.hosts.get(node) {
            self.census.count(&resident, host.position, &mut self.changes);
        }
        self.hosts.charge(node, Box::new(resident));
        self.placed.insert(key.clone(), node.into());
    }

    /// Undoes [`Self::enter`], and gives the node and the pod if there were any.
    pub(crate) fn leave(&mut self, key: &Key) -> Option<(String, Arc<Pod>)> {
        let node = self.placed.remove(key)?;
        let resident = self.hosts.release(&node, key)?;
        if let Some(host) = self.hosts.get(&node) {
            self.census.uncount(&resident, host.position, &mut self.changes);
        }
        Some((node, resident.pod))
    }

    /// Holds room on `node` for a pending pod.
    pub(crate) fn nominate(&mut self, key: &Key, node: &str, pod: &Arc<Pod>) {
        let nominee = self.resident(key, pod);
        self.nominees.entry(node.into()).or_default().insert(key.clone(), nominee);
    }

    /// Undoes [`Self::nominate`].
    pub(crate) fn withdraw(&mut self, key: &Key, node: &str) {
        let Some(nominees) = self.nominees.get_mut(node) else { return };
        if nominees.remove(key).is_some() {
            self.hosts.open(node);
        }
        if nominees.is_empty() {
            self.nominees.remove(node);
        }
    }

    pub(crate) fn has_nominees(&self) -> bool {
        !self.nominees.is_empty()
    }

    pub(crate) fn nominees(&self, node: &str) -> impl Iterator<Item = &Resident> {
        self.nominees.get(node).into_iter().flat_map(BTreeMap::values)
    }

    /// `host` as `pod` finds it: with the pods that room is held for there, unless it outranks them.
    pub(crate) fn site<'a>(&'a self, host: &'a Host, pod: &Demand) -> Site<'a> {
        let mut site = Site::of(host);
        if self.has_nominees() {
            let ahead = |nominee: &&Resident| nominee.load.priority >= pod.load.priority && nominee.key != pod.key;
            self.nominees(host.name()).filter(ahead).for_each(|nominee| site.add(nominee));
        }
        site
    }

    /// The number of pods that `query` matches for each value of `label`.
    pub(crate) fn count(&self, query: &Arc<Query>, label: &str) -> Counts {
        let mut counts = self.topology.counts(label, self.hosts.all());
        self.census.tally(query, self.hosts.all(), |pods| counts.add(pods, |_| 1));
        counts
    }

    fn resident(&self, key: &Key, pod: &Arc<Pod>) -> Resident {
        let (load, terms) = (Load::of(pod), self.census.terms_of(pod));
        Resident { key: key.clone(), pod: Arc::clone(pod), load, terms, is_doomed: false }
    }
}

/// The same on every run, so that a seeded history repeats.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
