//! One DaemonSet, its nodes, pods and revisions in memory.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::apps::v1::{ControllerRevision, DaemonSet};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Decision, Turn, Verb, Write};

use super::blueprint::node_of;
use super::{Seen, decide};
use crate::fixtures::{at, object};
use crate::replica_set::fixtures::{ready, with, workload};

/// An image whose pods never become ready.
pub(super) const BROKEN: &str = "broken";

pub(super) struct World {
    pub(super) set: DaemonSet,
    pub(super) seen: Seen,
    pub(super) now: Time,
    made: usize,
}

pub(super) fn node(name: &str, changes: &Value) -> Node {
    with(&object(json!({"metadata": {"name": name}})), changes)
}

pub(super) fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
    json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": limits}})
}

pub(super) fn image(pod: &Pod) -> &str {
    &pod.spec.containers()[0].image
}

impl World {
    /// Nodes named `a`, `b` and so on, and a DaemonSet with the fields of `spec` that has done nothing yet.
    pub(super) fn new(nodes: usize, spec: &Value) -> Self {
        let nodes = ('a'..).take(nodes).map(|name| Arc::new(node(&name.to_string(), &json!({})))).collect();
        let set = with(&workload(0), &json!({ "spec": spec }));
        Self { set, seen: Seen { nodes, ..Seen::default() }, now: at(0), made: 0 }
    }

    pub(super) fn set_image(&mut self, image: &str) -> &mut Self {
        let containers = json!([{"name": "main", "image": image}]);
        self.set = with(&self.set, &json!({"spec": {"template": {"spec": {"containers": containers}}}}));
        self.set.metadata.generation += 1;
        self.wait(1)
    }

    pub(super) fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now = self.now.plus_seconds(seconds);
        self
    }

    pub(super) fn decide(&self) -> Decision {
        decide(&self.set, &self.seen, &Turn::at(self.now))
    }

    /// The controller takes turns until it has nothing to do.
    pub(super) fn reconcile(&mut self) -> &mut Self {
        for _ in 0..20 {
            let decision = self.decide();
            if decision.summary().is_empty() {
                return self;
            }
            decision.writes().for_each(|write| self.apply(write));
            if let Some(status) = decision.new_status::<DaemonSet>() {
                self.set.status = status.clone();
            }
        }
        panic!("no end of writes: {:?}", self.decide().summary());
    }

    /// The controller and the nodes take turns until none has anything to do.
    pub(super) fn settle(&mut self) -> &mut Self {
        for _ in 0..100 {
            let pods = self.reconcile().seen.pods.len();
            if (0..pods).rev().filter(|index| self.run_pod(*index)).count() == 0 {
                return self;
            }
        }
        panic!("pods come and go without end");
    }

    /// The scheduler and the node do their part for one pod. False if there is none.
    pub(super) fn run_pod(&mut self, index: usize) -> bool {
        let pod = Arc::make_mut(&mut self.seen.pods[index]);
        if pod.metadata.is_deleting() {
            self.seen.pods.remove(index);
        } else if pod.spec.node_name.is_empty() {
            pod.spec.node_name = node_of(pod).into();
        } else if pod.status.conditions.is_empty() && image(pod) != BROKEN {
            pod.status.conditions.push(ready(self.now));
        } else {
            return false;
        }
        true
    }

    pub(super) fn apply(&mut self, write: &Write) {
        let Seen { pods, revisions, .. } = &mut self.seen;
        let name = write.key.name();
        match (write.verb(), write.resource.plural.as_ref()) {
            (Verb::Create, "pods") => {
                self.made += 1;
                let mut pod = write.object::<Pod>().unwrap().clone();
                (pod.metadata.name, pod.metadata.creation_timestamp) = (format!("web-{}", self.made), self.now);
                pods.push(Arc::new(pod));
            }
            (Verb::Delete, "pods") => {
                if let Some(pod) = pods.iter_mut().find(|pod| pod.metadata.name == name) {
                    Arc::make_mut(pod).metadata.deletion_timestamp = Some(self.now);
                }
            }
            (_, "controllerrevisions") => {
                revisions.retain(|revision| revision.metadata.name != name);
                revisions.extend(write.object::<ControllerRevision>().cloned().map(Arc::new));
            }
            _ => panic!("unexpected: {write}"),
        }
    }
}
