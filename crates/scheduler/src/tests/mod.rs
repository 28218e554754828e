//! The planner, driven as the binder drives it, with no server.

mod judged;
mod neighbours;
mod oracle;
mod placing;
mod preempting;
mod random;
mod stateful;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::json::from_value;
use setpoint_reconcile::Key;

use crate::planner::{Placement, Planner, Preemption, Step};
use crate::rule::{Rule, Update};
use crate::rules;

const NOTHING: [&str; 0] = [];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const HOSTNAME: &str = "kubernetes.io/hostname";

/// A pod with this spec, for the default scheduler unless it says otherwise.
pub(crate) fn pod(name: &str, spec: Value) -> Pod {
    let mut pod: Pod =
        from_value(json!({"metadata": {"namespace": "shop", "name": name, "uid": name}, "spec": spec})).unwrap();
    if pod.spec.scheduler_name.is_empty() {
        pod.spec.scheduler_name = "default-scheduler".into();
    }
    pod
}

fn labelled(name: &str, app: &str, spec: Value) -> Pod {
    let mut pod = pod(name, spec);
    pod.metadata.labels.insert("app".into(), app.into());
    pod
}

/// A term about the pods of `app`, by the domains of `label`.
fn about(app: &str, label: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": label})
}

/// The spec of a pod that requires this term of `podAffinity` or `podAntiAffinity`.
fn required(kind: &str, term: Value) -> Value {
    json!({"affinity": {kind: {REQUIRED: [term]}}})
}

/// The spec of a pod with these requests.
fn asking(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": requests}}]})
}

fn cpu(amount: &str) -> Value {
    asking(json!({"cpu": amount}))
}

/// A node with two cores, 4 GiB and room for ten pods, changed by `with`: its `labels`, `spec`, `room`, `images`.
pub(crate) fn node(name: &str, with: Value) -> Node {
    let mut room = json!({"cpu": "2", "memory": "4Gi", "pods": "10"});
    for (resource, amount) in with["room"].as_object().into_iter().flatten() {
        room[resource] = amount.clone();
    }
    let metadata = json!({"name": name, "labels": with["labels"]});
    let status = json!({"allocatable": room, "images": with["images"]});
    let mut node: Node = from_value(json!({"metadata": metadata, "spec": with["spec"], "status": status})).unwrap();
    node.metadata.labels.insert(HOSTNAME.into(), name.into());
    node
}

pub(crate) struct Bench {
    pub planner: Planner,
    pub now: Instant,
    /// The bindings, and the writes before bindings, that have been asked for.
    pub placements: Vec<Placement>,
    preemptions: Vec<Preemption>,
    /// The latest version of each pod that has been put.
    pods: std::collections::BTreeMap<Key, Arc<Pod>>,
}

impl Bench {
    pub(crate) fn with(nodes: impl IntoIterator<Item = Node>) -> Self {
        Self::with_rules(nodes, rules::stateful())
    }

    fn with_rules(nodes: impl IntoIterator<Item = Node>, rules: Vec<Box<dyn Rule>>) -> Self {
        let (planner, (placements, preemptions, pods)) = (Planner::new("default-scheduler", rules), Default::default());
        let mut bench = Self { planner, now: Instant::now(), placements, preemptions, pods };
        for node in nodes {
            bench.put_node(node);
        }
        bench
    }

    pub(crate) fn observe(&mut self, update: Update) -> &mut Self {
        self.planner.observe(&update);
        self
    }

    pub(crate) fn put_node(&mut self, node: Node) -> &mut Self {
        self.observe(Update::put(node))
    }

    pub(crate) fn delete_node(&mut self, name: &str) -> &mut Self {
        self.observe(Update::gone::<Node>(Key::cluster(name)))
    }

    pub(crate) fn put(&mut self, pod: Pod) -> &mut Self {
        self.pods.insert(Key::of(&pod), Arc::new(pod.clone()));
        self.observe(Update::put(pod))
    }

    pub(crate) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Pod)) -> &mut Self {
        let mut pod = Pod::clone(&self.pods[&Key::new("shop", name)]);
        change(&mut pod);
        self.put(pod)
    }

    pub(crate) fn delete(&mut self, name: &str) -> &mut Self {
        let key = Key::new("shop", name);
        self.pods.remove(&key);
        self.observe(Update::gone::<Pod>(key))
    }

    pub(crate) fn wait(&mut self, millis: u64) -> &mut Self {
        self.now += Duration::from_millis(millis);
        self
    }

    /// The writes of the last placement have succeeded.
    pub(crate) fn prepared(&mut self) -> &mut Self {
        self.planner.prepared(&self.placements.pop().unwrap());
        self
    }

    /// Takes every step there is, and gives a line for each: `pod => node` for writes before a binding, `pod -> node`
    /// for a binding, `pod preempts victims on node`, or `pod: obstacle` without what it says of preemption.
    pub(crate) fn run(&mut self) -> Vec<String> {
        Vec::from_iter(std::iter::from_fn(|| self.step()))
    }

    fn step(&mut self) -> Option<String> {
        Some(match self.planner.step(self.now)? {
            Step::Prepare(placement) | Step::Bind(placement) => {
                let arrow = if placement.writes.is_empty() { "->" } else { "=>" };
                let line = format!("{} {arrow} {}", placement.pod.metadata.name, placement.node);
                self.placements.push(placement);
                line
            }
            Step::Preempt(preemption) => {
                let victims = Vec::from_iter(preemption.victims.iter().map(|victim| &*victim.metadata.name)).join(" ");
                let line = format!("{} preempts {victims} on {}", preemption.pod.metadata.name, preemption.node);
                self.preemptions.push(preemption);
                line
            }
            Step::Report(key) => {
                let message = self.planner.verdict(&key, &self.pods[&key]).unwrap().obstacle.message();
                format!("{}: {}", key.name(), message.split(" preemption: ").next().unwrap())
            }
        })
    }
}
