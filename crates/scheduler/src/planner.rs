//! Decides where pods go, from what it is told of pods, nodes and bindings. No I/O and no clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Key;

use crate::demand::{Demand, Load};
use crate::hosts::Hosts;
use crate::line::{Line, Rank};
use crate::report::Obstacle;
use crate::rules::{self, Repellers, unsupported};
use crate::search::{self, Search};

/// The rest after a failed binding, which doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// What to do next.
pub(crate) enum Step {
    Bind(Placement),
    /// Tell the user about this pod's [`Obstacle`].
    Report(Key),
}

/// A pod, and the node that it counts against from now on.
pub(crate) struct Placement {
    pub pod: Arc<Pod>,
    pub node: String,
    rank: Rank,
    /// An earlier binding to this node may have happened, whatever the answer to this one.
    is_repeat: bool,
}

/// How a binding failed.
pub(crate) enum BindFailure {
    /// It did not happen, for this reason.
    Refused(String),
    /// It may have happened.
    Unknown(String),
    /// The pod has been bound, replaced or deleted, as the cache is about to show.
    Overtaken,
}

/// A pod that is this scheduler's to place.
struct Unbound {
    pod: Arc<Pod>,
    rank: Rank,
    /// The node that it is, or may be, bound to though the cache does not show it. This never expires, so no
    /// delay or lost reply gives the same room out twice.
    assumed: Option<String>,
    failures: u32,
    obstacle: Option<Obstacle>,
}

/// What one pod takes, and from which node.
type Charge = Option<(String, Load)>;

#[derive(Default)]
pub(crate) struct Planner {
    scheduler_name: String,
    hosts: Hosts,
    /// The unfinished pods that have a node, whoever placed them.
    bound: HashMap<Key, Arc<Pod>>,
    repellers: Repellers,
    unbound: HashMap<Key, Unbound>,
    line: Line,
    search: Search,
}

impl Planner {
    pub(crate) fn new(scheduler_name: &str) -> Self {
        Self { scheduler_name: scheduler_name.into(), ..Self::default() }
    }

    /// The node of this name is now `node`.
    pub(crate) fn observe_node(&mut self, name: &str, node: Option<Arc<Node>>) {
        match node {
            Some(node) => self.hosts.put(node),
            None => self.hosts.remove(name),
        }
    }

    /// The pod at `key` is now `pod`. Versions in between may have been skipped.
    pub(crate) fn observe_pod(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        let before = self.charge_of(key);
        let pod = pod.filter(|pod| !pod.is_finished());
        let bound = pod.as_ref().filter(|pod| !pod.spec.node_name.is_empty());
        self.repellers.set(key, bound);
        match bound {
            Some(pod) => self.bound.insert(key.clone(), Arc::clone(pod)),
            None => self.bound.remove(key),
        };
        self.observe_unbound(key, pod.filter(|pod| self.should_place(pod)));
        self.recharge(key, before);
    }

    fn should_place(&self, pod: &Pod) -> bool {
        pod.spec.node_name.is_empty()
            && pod.spec.scheduler_name == self.scheduler_name
            && pod.spec.scheduling_gates.is_empty()
            && !pod.metadata.is_deleting()
    }

    fn observe_unbound(&mut self, key: &Key, pod: Option<Arc<Pod>>) {
        if let Some((known, pod)) = self.unbound.get_mut(key).zip(pod.as_ref())
            && known.pod.metadata.uid == pod.metadata.uid
        {
            if known.pod.spec != pod.spec || known.pod.metadata.labels != pod.metadata.labels {
                self.line.unpark(known.rank);
            }
            known.pod = Arc::clone(pod);
            return;
        }
        if let Some(gone) = self.unbound.remove(key) {
            self.line.leave(gone.rank);
        }
        if let Some(pod) = pod {
            let rank = self.line.join(key.clone(), &pod);
            self.unbound.insert(key.clone(), Unbound { pod, rank, assumed: None, failures: 0, obstacle: None });
        }
    }

    /// Decides about one pod. `None` if nothing is left to do until something changes, or [`Self::next_wake`].
    pub(crate) fn step(&mut self, now: Instant) -> Option<Step> {
        let (key, waiting) = loop {
            let (rank, key) = self.line.pop(&self.hosts, now)?;
            if self.unbound.get(&key).is_some_and(|waiting| waiting.rank == rank) {
                break (key.clone(), self.unbound.get_mut(&key)?);
            }
        };
        let fields = unsupported::demands(&waiting.pod.spec);
        if !fields.is_empty() {
            // These fields cannot change, so the pod does not return to the line.
            waiting.obstacle = Some(Obstacle::Unsupported(fields));
            return Some(Step::Report(key));
        }
        let barred = self.repellers.domains_barred_to(&waiting.pod, &self.hosts);
        let demand = Demand::new(Arc::clone(&waiting.pod), barred);
        // A binding that may have happened is repeated as it was, unless its node would no longer take the pod.
        let earlier = waiting.assumed.take().inspect(|node| self.hosts.release(node, &demand.load));
        let host = (earlier.as_ref())
            .and_then(|node| self.hosts.get(node))
            .filter(|host| rules::admits(&demand, host, &mut Vec::new()))
            .or_else(|| self.search.best(&demand, self.hosts.all()));
        let Some(node) = host.map(|host| host.node.metadata.name.clone()) else {
            waiting.obstacle = Some(Obstacle::NoNode(search::explain(&demand, self.hosts.all())));
            self.line.park(waiting.rank, key.clone(), demand, self.hosts.epoch());
            return Some(Step::Report(key));
        };
        self.hosts.charge(&node, &demand.load);
        (waiting.assumed, waiting.obstacle) = (Some(node.clone()), None);
        let is_repeat = earlier.is_some_and(|earlier| earlier == node);
        Some(Step::Bind(Placement { pod: demand.pod, node, rank: waiting.rank, is_repeat }))
    }

    /// Arranges another try. A binding that succeeds needs no word: the cache will show it.
    pub(crate) fn bind_failed(&mut self, placement: &Placement, failure: BindFailure, now: Instant) {
        let key = Key::of(&*placement.pod);
        let before = self.charge_of(&key);
        let Some(waiting) = self.unbound.get_mut(&key).filter(|waiting| waiting.rank == placement.rank) else { return };
        if matches!(failure, BindFailure::Refused(_)) && !placement.is_repeat {
            waiting.assumed = None;
        }
        if let BindFailure::Refused(error) | BindFailure::Unknown(error) = failure {
            waiting.obstacle = Some(Obstacle::BindFailed(error));
        }
        let rest = FIRST_REST.saturating_mul(2_u32.saturating_pow(waiting.failures)).min(LONGEST_REST);
        waiting.failures = waiting.failures.saturating_add(1);
        self.line.rest(waiting.rank, key.clone(), now + rest);
        self.recharge(&key, before);
    }

    /// When to call [`Self::step`] again if nothing changes.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.line.next_wake()
    }

    /// What keeps this pod from a node, if anything is known to.
    pub(crate) fn obstacle(&self, pod: &Pod) -> Option<&Obstacle> {
        self.unbound.get(&Key::of(pod)).filter(|known| known.pod.metadata.uid == pod.metadata.uid)?.obstacle.as_ref()
    }

    fn charge_of(&self, key: &Key) -> Charge {
        if let Some(pod) = self.bound.get(key) {
            return Some((pod.spec.node_name.clone(), Load::of(pod)));
        }
        let waiting = self.unbound.get(key)?;
        Some((waiting.assumed.clone()?, Load::of(&waiting.pod)))
    }

    /// Brings the nodes' totals in line with a change to the pod at `key`.
    fn recharge(&mut self, key: &Key, before: Charge) {
        let after = self.charge_of(key);
        if before == after {
            return;
        }
        if let Some((node, load)) = before {
            self.hosts.release(&node, &load);
        }
        if let Some((node, load)) = after {
            self.hosts.charge(&node, &load);
        }
    }
}
