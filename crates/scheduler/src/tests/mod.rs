//! The planner, driven as the binder drives it, with no server.

mod placing;
mod random;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::json::from_value;
use setpoint_reconcile::Key;

use crate::planner::{Placement, Planner, Step};

/// A pod with this spec, for the default scheduler unless it says otherwise.
pub(crate) fn pod(name: &str, spec: Value) -> Pod {
    let mut pod: Pod =
        from_value(json!({"metadata": {"namespace": "shop", "name": name, "uid": name}, "spec": spec})).unwrap();
    if pod.spec.scheduler_name.is_empty() {
        pod.spec.scheduler_name = "default-scheduler".into();
    }
    pod
}

/// The spec of a pod with these requests.
fn asking(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": requests}}]})
}

fn cpu(amount: &str) -> Value {
    asking(json!({"cpu": amount}))
}

/// A node with two cores, 4 GiB and room for ten pods, changed by `with`: its `labels`, `spec` and `room`.
fn node(name: &str, with: Value) -> Node {
    let mut room = json!({"cpu": "2", "memory": "4Gi", "pods": "10"});
    for (resource, amount) in with["room"].as_object().into_iter().flatten() {
        room[resource] = amount.clone();
    }
    let metadata = json!({"name": name, "labels": with["labels"]});
    from_value(json!({"metadata": metadata, "spec": with["spec"], "status": {"allocatable": room}})).unwrap()
}

struct Bench {
    planner: Planner,
    now: Instant,
    /// The bindings that have been asked for.
    placements: Vec<Placement>,
    /// The latest version of each pod that has been put.
    pods: std::collections::BTreeMap<Key, Arc<Pod>>,
}

impl Bench {
    fn with(nodes: impl IntoIterator<Item = Node>) -> Self {
        let planner = Planner::new("default-scheduler");
        let mut bench = Self { planner, now: Instant::now(), placements: Vec::new(), pods: Default::default() };
        nodes.into_iter().for_each(|node| bench.put_node(node));
        bench
    }

    fn put_node(&mut self, node: Node) {
        self.planner.observe_node(&node.metadata.name.clone(), Some(Arc::new(node)));
    }

    fn put(&mut self, pod: Pod) -> &mut Self {
        let (key, pod) = (Key::of(&pod), Arc::new(pod));
        self.pods.insert(key.clone(), Arc::clone(&pod));
        self.planner.observe_pod(&key, Some(pod));
        self
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Pod)) -> &mut Self {
        let mut pod = Pod::clone(&self.pods[&Key::new("shop", name)]);
        change(&mut pod);
        self.put(pod)
    }

    fn delete(&mut self, name: &str) -> &mut Self {
        let key = Key::new("shop", name);
        self.pods.remove(&key);
        self.planner.observe_pod(&key, None);
        self
    }

    fn wait(&mut self, millis: u64) -> &mut Self {
        self.now += Duration::from_millis(millis);
        self
    }

    /// Takes every step there is, and gives a line for each: `pod -> node`, or `pod: obstacle`.
    fn run(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while let Some(step) = self.planner.step(self.now) {
            match step {
                Step::Bind(placement) => {
                    lines.push(format!("{} -> {}", placement.pod.metadata.name, placement.node));
                    self.placements.push(placement);
                }
                Step::Report(key) => {
                    let obstacle = self.planner.obstacle(&self.pods[&key]).unwrap();
                    lines.push(format!("{}: {}", key.name(), obstacle.message()));
                }
            }
        }
        lines
    }
}
