//! One Deployment, its sets and their pods in memory, with both controllers and a node acting a step at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::apps::v1::{Deployment, ReplicaSet};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Object, Time};
use setpoint_reconcile::{Decision, HasStatus, Key, Turn, Verb, Write};

use super::{Surroundings, decide};
use crate::replica_set::fixtures::{at, ready, with, workload};
use crate::replica_set::{self, size};

/// An image whose pods never become ready.
pub(super) const BROKEN: &str = "broken";

pub(super) struct World {
    pub(super) deployment: Deployment,
    pub(super) sets: BTreeMap<String, Arc<ReplicaSet>>,
    pub(super) pods: BTreeMap<String, Arc<Pod>>,
    pub(super) now: Time,
    /// The writes that succeeded, and the messages of the Deployment's Events.
    pub(super) writes: Vec<String>,
    pub(super) events: Vec<String>,
    /// What each actor has decided and not yet sent.
    pub(super) unsent: BTreeMap<Actor, VecDeque<Write>>,
    version: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Actor {
    Deployment,
    Set(String),
    /// The node, for this pod.
    Node(String),
}

impl World {
    /// A Deployment with a server's defaults, and then the fields of `spec`.
    pub(super) fn new(replicas: i32, spec: &Value) -> Self {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
        let defaults = json!({"strategy": strategy, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600});
        let deployment = with(&workload(replicas), &json!({ "spec": defaults }));
        Self {
            deployment: with(&deployment, &json!({ "spec": spec })),
            sets: BTreeMap::new(),
            pods: BTreeMap::new(),
            now: at(0),
            writes: Vec::new(),
            events: Vec::new(),
            unsent: BTreeMap::new(),
            version: 0,
        }
    }

    /// A user changes the Deployment.
    pub(super) fn edit(&mut self, changes: &Value) -> &mut Self {
        self.deployment = with(&self.deployment, changes);
        self.deployment.metadata.generation += 1;
        self.deployment.metadata.resource_version = self.next_version();
        self
    }

    pub(super) fn set_image(&mut self, image: &str) -> &mut Self {
        self.edit(&json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}}))
    }

    pub(super) fn scale(&mut self, replicas: i32) -> &mut Self {
        self.edit(&json!({"spec": {"replicas": replicas}}))
    }

    pub(super) fn pause(&mut self, paused: bool) -> &mut Self {
        self.edit(&json!({"spec": {"paused": paused}}))
    }

    /// Each set as `image=size`, in the order of their images.
    pub(super) fn sizes(&self) -> String {
        let size = |set: &Arc<ReplicaSet>| format!("{}={}", set.spec.template.spec.containers()[0].image, size(set));
        let mut sizes: Vec<_> = self.sets.values().map(size).collect();
        sizes.sort();
        sizes.join(" ")
    }

    pub(super) fn decide(&self, turn: &Turn) -> Decision {
        decide(&self.deployment, &Vec::from_iter(self.sets.values().cloned()), self, turn)
    }

    pub(super) fn actors(&self) -> Vec<Actor> {
        let (sets, pods) = (self.sets.keys().cloned().map(Actor::Set), self.pods.keys().cloned().map(Actor::Node));
        [Actor::Deployment].into_iter().chain(sets).chain(pods).collect()
    }

    /// Lets everyone act, in turns, until nobody has anything to do.
    pub(super) fn settle(&mut self) -> &mut Self {
        self.settle_with(|_| true, |_| {})
    }

    /// The same with only those who `act`, and a look at the world after each step.
    pub(super) fn settle_with(&mut self, act: impl Fn(&Actor) -> bool, look: impl Fn(&Self)) -> &mut Self {
        for _ in 0..500 {
            let mut is_busy = false;
            for actor in self.actors().iter().filter(|actor| act(actor)) {
                while self.step(actor) {
                    is_busy = true;
                    look(self);
                    if self.unsent.get(actor).is_none_or(VecDeque::is_empty) {
                        break;
                    }
                }
            }
            if !is_busy {
                return self;
            }
        }
        panic!("no end of writes: {:?}", self.writes.last_chunk::<9>());
    }

    /// `actor` sends one write, or decides if it has none left. False if it had nothing to do.
    pub(super) fn step(&mut self, actor: &Actor) -> bool {
        let mut unsent = self.unsent.remove(actor).unwrap_or_default();
        if let Some(write) = unsent.pop_front() {
            if self.apply(&write).is_some() {
                self.unsent.insert(actor.clone(), unsent);
                self.writes.push(write.to_string());
                let note = write.success_note().filter(|_| *actor == Actor::Deployment);
                self.events.extend(note.map(|note| note.message.clone()));
            }
            return true;
        }
        let turn = Turn::at(self.now);
        let writes = match actor {
            Actor::Deployment => writes_of(&self.decide(&turn), &self.deployment),
            Actor::Set(name) => self.sets.get(name).map_or_else(VecDeque::new, |set| {
                let pods = Vec::from_iter(self.pods.values().cloned());
                writes_of(
                    &replica_set::decide(set.as_ref(), &pods, || pods.clone(), Default::default(), &turn),
                    set.as_ref(),
                )
            }),
            Actor::Node(name) => return self.run_pod(name).is_some(),
        };
        let is_busy = !writes.is_empty();
        self.unsent.insert(actor.clone(), writes);
        is_busy
    }

    fn run_pod(&mut self, name: &str) -> Option<()> {
        let pod = self.pods.get_mut(name)?;
        if pod.metadata.is_deleting() {
            return self.pods.remove(name).map(drop);
        }
        let starts = !pod.is_ready() && pod.spec.containers()[0].image != BROKEN;
        starts.then(|| Arc::make_mut(pod).status.conditions.push(ready(self.now)))
    }

    /// `None` for a conflict.
    fn apply(&mut self, write: &Write) -> Option<()> {
        let (version, name) = (self.next_version(), write.key.name());
        match (write.verb(), write.resource.plural.as_ref()) {
            (Verb::Create, "pods") => {
                let mut pod = write.object::<Pod>()?.clone();
                pod.metadata.name = format!("{}{version}", pod.metadata.generate_name);
                // Uneven, so that the crowding of nodes has a say in which pods go.
                pod.spec.node_name = format!("node-{}", self.version.trailing_zeros());
                self.pods.insert(pod.metadata.name.clone(), Arc::new(self.born(pod)));
            }
            (Verb::Delete, "pods") => {
                Arc::make_mut(self.pods.get_mut(name)?).metadata.deletion_timestamp = Some(self.now)
            }
            (Verb::Create, "replicasets") if !self.sets.contains_key(name) => {
                self.sets.insert(name.into(), Arc::new(self.born(write.object::<ReplicaSet>()?.clone())));
            }
            (Verb::Update, "replicasets") => {
                let stored = self.sets.get_mut(name)?;
                let mut set = successor(stored.as_ref(), write, version)?;
                set.metadata.generation += i64::from(set.spec != stored.spec);
                *stored = Arc::new(set);
            }
            (Verb::Delete, "replicasets") => drop(self.sets.remove(name)),
            (Verb::Update, "deployments") => self.deployment = successor(&self.deployment, write, version)?,
            _ => panic!("unexpected: {write}"),
        }
        Some(())
    }

    fn born<K: Object>(&self, mut object: K) -> K {
        let ObjectMeta { uid, resource_version, generation, creation_timestamp, .. } = object.metadata_mut();
        (*uid, *resource_version) = (format!("uid-{}", self.version), self.version.to_string());
        (*generation, *creation_timestamp) = (1, self.now);
        object
    }

    fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }
}

fn successor<K: Object + Clone>(stored: &K, write: &Write, version: String) -> Option<K> {
    let mut object = write.object::<K>()?.clone();
    let based_on = std::mem::replace(&mut object.metadata_mut().resource_version, version);
    (based_on == stored.metadata().resource_version).then_some(object)
}

fn writes_of<K: HasStatus<Status: Clone>>(decision: &Decision, object: &K) -> VecDeque<Write> {
    let status = decision.new_status::<K>().map(|status| {
        let mut changed = object.clone();
        *changed.status_mut() = status.clone();
        Write::update_status(changed)
    });
    decision.writes().cloned().chain(status).collect()
}

impl Surroundings for World {
    fn has_set(&self, key: &Key) -> bool {
        self.sets.contains_key(key.name())
    }

    fn runs_pods(&self, set: &ReplicaSet) -> bool {
        self.pods.values().any(|pod| pod.metadata.controller().is_some_and(|owner| owner.uid == set.metadata.uid))
    }
}
