//! One pod's turn: choose a node, see the work before the binding through, or find out what is in the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use setpoint_reconcile::Key;

use super::{Assumed, Placement, Planner, Preemption, Step, guarded};
use crate::attempt::Attempt;
use crate::demand::Demand;
use crate::explain;
use crate::line::Wait;
use crate::preempt::{self, Diagnosis, Remedy};
use crate::report::Obstacle;
use crate::rule::{Blocked, Change, Progress};
use crate::rules::{self, unsupported};
use crate::site::Site;

/// How long the work before a binding may take. Provisioning a volume can take minutes.
const PREPARATION: Duration = Duration::from_secs(600);

/// What an attempt has found.
enum Finding {
    Node(String),
    NoNode(Diagnosis, Vec<Change>),
    Blocked(Blocked),
}

impl Planner {
    /// Decides about one pod. `None` if nothing is left to do until something changes, or [`Self::next_wake`].
    pub(crate) fn step(&mut self, now: Instant) -> Option<Step> {
        loop {
            self.announce_changes();
            self.cluster.census.trim(|change| self.line.is_awaited(change));
            let key = self.line.pop(&self.cluster, now)?;
            let step = guarded(&key, || self.take_turn(&key, now))
                .unwrap_or_else(|| self.give_up(&key, "the scheduler met an internal error; see its log".into(), now));
            if step.is_some() {
                return step;
            }
        }
    }

    fn take_turn(&mut self, key: &Key, now: Instant) -> Option<Step> {
        let waiting = self.unbound.get(key)?;
        let pod = Demand::new(key.clone(), Arc::clone(&waiting.pod));
        match waiting.assumed.clone() {
            Some(Assumed { node, deadline: Some(deadline) }) => return self.advance(key, node, deadline, now),
            Some(Assumed { node, .. }) if self.would_still_take(&node, &pod) => {
                return Some(Step::Bind(Placement { is_repeat: true, ..self.placement(key, node)? }));
            }
            _ => self.unassume(key),
        }
        let fields = unsupported::demands(&pod.pod.spec);
        if !fields.is_empty() {
            // These fields cannot change, so the pod does not return to the line.
            self.set_nomination(key, None);
            return self.report(key, Obstacle::Unsupported(fields));
        }
        match self.attempt(&pod) {
            Finding::Node(node) => self.reserve(key, node, now),
            Finding::NoNode(diagnosis, changes) => self.turn_away(pod, diagnosis, changes, now),
            Finding::Blocked(Blocked { reason, awaits }) => {
                self.set_nomination(key, None);
                self.line.park(self.unbound.get(key)?.rank, key.clone(), Wait { changes: awaits, ..Wait::default() });
                self.report(key, Obstacle::NoNode(explain::none_available(self.cluster.hosts.all().len(), &reason)))
            }
        }
    }

    /// A binding that may have happened is repeated as it was, unless the node itself would no longer take the pod.
    /// Every pod that has been placed since has made allowance for this one.
    fn would_still_take(&self, node: &str, pod: &Demand) -> bool {
        self.cluster.hosts.get(node).is_some_and(|host| {
            let site = Site::of(host).without(host.residents.get(&pod.key).map(Box::as_ref));
            rules::admits(pod, &site, &mut Vec::new())
        })
    }

    fn attempt(&mut self, pod: &Demand) -> Finding {
        let attempt = match Attempt::prepare(pod, &self.cluster, &self.rules) {
            Ok(attempt) => attempt,
            Err(blocked) => return Finding::Blocked(blocked),
        };
        let nominated = self.unbound.get(&pod.key).and_then(|waiting| waiting.nominated.as_ref());
        let nominated = nominated.and_then(|node| self.cluster.hosts.get(node));
        match self.search.best(&attempt, nominated) {
            Some(host) => Finding::Node(host.name().into()),
            None => Finding::NoNode(preempt::diagnose(&attempt, nominated), attempt.awaits()),
        }
    }

    fn reserve(&mut self, key: &Key, node: String, now: Instant) -> Option<Step> {
        let (waiting, deadline) = (self.unbound.get_mut(key)?, now + PREPARATION);
        (waiting.assumed, waiting.obstacle) = (Some(Assumed { node: node.clone(), deadline: Some(deadline) }), None);
        let host = self.cluster.hosts.get(&node)?;
        let writes = Vec::from_iter(self.rules.iter_mut().flat_map(|rule| rule.reserve(&waiting.pod, host)));
        self.account_for(key);
        if writes.is_empty() {
            return self.advance(key, node, deadline, now);
        }
        Some(Step::Prepare(Placement { writes, ..self.placement(key, node)? }))
    }

    /// Binds a pod if the rules' work for it is done.
    fn advance(&mut self, key: &Key, node: String, deadline: Instant, now: Instant) -> Option<Step> {
        let waiting = self.unbound.get_mut(key)?;
        let Some(host) = self.cluster.hosts.get(&node) else {
            return self.give_up(key, format!("node {node} went away before the pod could be bound to it"), now);
        };
        let mut unfinished = self.rules.iter().map(|rule| rule.progress(&waiting.pod, host));
        match unfinished.find(|progress| !matches!(progress, Progress::Done)).unwrap_or(Progress::Done) {
            Progress::Done => {
                waiting.assumed = Some(Assumed { node: node.clone(), deadline: None });
                self.placement(key, node).map(Step::Bind)
            }
            Progress::Waiting(changes) if now < deadline => {
                self.line.rest(waiting.rank, key.clone(), deadline);
                self.line.park(waiting.rank, key.clone(), Wait { changes, ..Wait::default() });
                self.report(key, Obstacle::Volumes(node))
            }
            Progress::Waiting(_) => {
                let minutes = PREPARATION.as_secs() / 60;
                self.give_up(key, format!("the pod's volumes were not ready on node {node} in {minutes} minutes"), now)
            }
            Progress::Failed(why) => self.give_up(key, why, now),
        }
    }

    /// Parks a pod that fits nowhere, and begins to make room for it if that can be done.
    fn turn_away(&mut self, mut pod: Demand, found: Diagnosis, changes: Vec<Change>, now: Instant) -> Option<Step> {
        let key = &pod.key.clone();
        self.set_nomination(key, found.remedy.as_ref().map(|remedy| remedy.node.clone()));
        if let Some(remedy) = &found.remedy {
            self.claim_room(&pod, remedy);
            // It has its victims, so lesser pods on other nodes are no reason to wake it.
            pod.may_preempt = false;
        }
        let waiting = self.unbound.get(key)?;
        let (rank, latest) = (waiting.rank, Arc::clone(&waiting.pod));
        // A wake for room alone is never in vain; one for a change that the pod awaits often is.
        let not_before = (waiting.obstacle.is_some() && !changes.is_empty()).then(|| now + self.line.calm());
        self.line.park(rank, key.clone(), Wait { room: Some((pod, self.cluster.hosts.epoch())), changes, not_before });
        let report = self.report(key, Obstacle::NoNode(found.message));
        let Some(Remedy { node, victims }) = found.remedy.filter(|remedy| !remedy.victims.is_empty()) else {
            return report;
        };
        Some(Step::Preempt(Preemption { verdict: self.verdict(key, &latest)?, pod: latest, node, victims }))
    }

    /// Dooms the victims. Lesser pods that were nominated to the same node may have lost their room, so they try again.
    fn claim_room(&mut self, pod: &Demand, remedy: &Remedy) {
        remedy.victims.iter().for_each(|victim| self.set_doomed(&remedy.node, victim, true));
        let lesser = self.cluster.nominees(&remedy.node).filter(|nominee| nominee.load.priority < pod.load.priority);
        for outranked in lesser.filter_map(|nominee| self.unbound.get(&nominee.key)) {
            self.line.unpark(outranked.rank);
        }
    }

    fn give_up(&mut self, key: &Key, why: String, now: Instant) -> Option<Step> {
        self.unassume(key);
        self.back_off(key, now);
        self.report(key, Obstacle::Error(why))
    }

    fn report(&mut self, key: &Key, obstacle: Obstacle) -> Option<Step> {
        self.unbound.get_mut(key)?.obstacle = Some(obstacle);
        Some(Step::Report(key.clone()))
    }

    fn placement(&mut self, key: &Key, node: String) -> Option<Placement> {
        let waiting = self.unbound.get_mut(key)?;
        waiting.obstacle = None;
        Some(Placement {
            pod: Arc::clone(&waiting.pod),
            node,
            writes: Vec::new(),
            rank: waiting.rank,
            is_repeat: false,
        })
    }
}
