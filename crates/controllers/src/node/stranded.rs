//! Removes the pods that are bound to a node which does not exist, since no agent will ever confirm their end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Resource, Turn, Write};
use tokio::time::Instant;

use super::{disruption, node_of};
use crate::Context;

/// How long a node has to register, or to register again, before its pods are given up.
const QUARANTINE: Duration = Duration::from_secs(40);

struct Sweeper {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    client: Client,
    /// For each missing node that has pods.
    missing_since: Mutex<HashMap<Key, Instant>>,
}

pub(crate) async fn run(context: Context) {
    let (nodes, pods) = (context.caches.of::<Node>(), context.caches.of::<Pod>());
    let driver = context.driver("pod-garbage-collector");
    nodes.wake(driver.queue());
    nodes.synced().await;
    pods.on_change({
        let (nodes, queue) = (nodes.clone(), driver.queue().clone());
        move |before, after| {
            if let Some(name) = node_of(after.or(before)).filter(|_| node_of(before) != node_of(after))
                && nodes.get(&Key::cluster(name)).is_none()
            {
                queue.add(Key::cluster(name));
            }
        }
    });
    let sweeper = Arc::new(Sweeper { nodes, pods, client: driver.client().clone(), missing_since: Mutex::default() });
    driver.run_async(move |node, turn| Arc::clone(&sweeper).step(node, turn)).await;
}

impl Sweeper {
    async fn step(self: Arc<Self>, node: Key, turn: Turn) -> Result<Decision, Error> {
        let pods = if self.nodes.get(&node).is_none() { self.pods.on_node(node.name()) } else { Vec::new() };
        if pods.is_empty() {
            self.missing_since.lock().remove(&node);
            return Ok(Decision::default());
        }
        let missing_for = self.missing_since.lock().entry(node.clone()).or_insert_with(Instant::now).elapsed();
        if missing_for >= QUARANTINE && self.client.get_metadata(&Resource::of::<Node>(), &node).await?.is_some() {
            // The cache is behind. It may never show the node, if that is deleted again meanwhile.
            return Ok(Decision::default().wake_after(QUARANTINE));
        }
        Ok(decide(&pods, missing_for, &turn))
    }
}

fn decide(pods: &[Arc<Pod>], missing_for: Duration, turn: &Turn) -> Decision {
    if missing_for < QUARANTINE {
        return Decision::default().wake_after(QUARANTINE - missing_for);
    }
    // A finalizer may keep a pod for a while, and whoever set it needs to see that the pod has ended.
    let fail = |pod: &Arc<Pod>| {
        let status = json!({"phase": "Failed", "observedGeneration": pod.metadata.generation});
        let message = format!("Its node {} does not exist", pod.spec.node_name);
        disruption::mark(pod, "DeletionByPodGC", message, status, turn)
    };
    let remove = |pod: &Arc<Pod>| {
        let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
        Write::delete_with(Resource::of::<Pod>(), &pod.metadata, at_once)
    };
    Decision::new(pods.iter().filter(|pod| !pod.is_finished()).map(fail))
        .then(pods.iter().filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0)).map(remove))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, bodies, object};

    fn pod(name: &str, phase: &str, grace: Option<i64>) -> Arc<Pod> {
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "deletionGracePeriodSeconds": grace});
        Arc::new(object(json!({"metadata": metadata, "status": {"phase": phase}})))
    }

    #[test]
    fn a_node_has_time_to_come_back() {
        let decision = decide(&[pod("a", "Running", None)], Duration::from_secs(15), &Turn::at(at(0)));
        assert_eq!((decision.summary().len(), decision.wake()), (0, Some(Duration::from_secs(25))));
    }

    #[test]
    fn its_pods_fail_and_are_removed_without_grace() {
        let pods = [pod("a", "Running", Some(30)), pod("done", "Succeeded", None), pod("held", "Failed", Some(0))];
        let decision = decide(&pods, QUARANTINE, &Turn::at(at(0)));
        assert_eq!(decision.summary(), ["patch pods/status shop/a", "delete pods shop/a", "delete pods shop/done"]);
        let [mark, delete, _] = bodies(&decision).try_into().unwrap();
        assert_eq!(
            [&mark["status"]["phase"], &mark["status"]["conditions"][0]["reason"]],
            ["Failed", "DeletionByPodGC"]
        );
        assert_eq!(delete, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "a"}}));
    }
}
