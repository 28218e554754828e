//! Removes the pods whose end no agent will ever confirm: all those of a node that does not exist, and the terminating
//! ones of a node that is not ready and has been declared out of service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Patch, Resource, Turn, Write};
use tokio::time::Instant;

use super::{Health, disruption, node_of};
use crate::Context;

/// How long a node has to register, or to register again, before its pods are given up.
const QUARANTINE: Duration = Duration::from_secs(40);
pub(crate) const ACCOUNT: &str = "pod-garbage-collector";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Since when each pod has been without its node, by uid. A replacement has a clock of its own, or its owner and this
/// controller would make and remove pods as fast as they can.
type Clocks = HashMap<String, Instant>;

struct Sweeper {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    client: Client,
    /// For each missing node that has pods.
    clocks: Mutex<HashMap<Key, Clocks>>,
}

pub(crate) async fn run(context: Context) {
    let (nodes, pods) = (context.caches.of::<Node>(), context.caches.of::<Pod>());
    let driver = context.driver(ACCOUNT);
    nodes.wake(driver.queue());
    nodes.synced().await;
    pods.on_change({
        let (nodes, queue) = (nodes.clone(), driver.queue().clone());
        move |before, after| {
            let state = |pod: Option<&Arc<Pod>>| (node_of(pod).is_some(), pod.map(|pod| pod.metadata.is_deleting()));
            if let Some(name) = node_of(after.or(before)).filter(|_| state(before) != state(after))
                && nodes.get(&Key::cluster(name)).is_none_or(|node| is_out_of_service(&node))
            {
                queue.add(Key::cluster(name));
            }
        }
    });
    let sweeper = Arc::new(Sweeper { nodes, pods, client: driver.client().clone(), clocks: Mutex::default() });
    driver.run_async(move |node, turn| Arc::clone(&sweeper).step(node, turn)).await;
}

impl Sweeper {
    async fn step(self: Arc<Self>, node: Key, turn: Turn) -> Result<Decision, Error> {
        let earlier = self.clocks.lock().remove(&node);
        if let Some(found) = self.nodes.get(&node) {
            let pods = if is_out_of_service(&found) { self.pods.on_node(node.name()) } else { Vec::new() };
            return Ok(finish_deletions(&pods));
        }
        let mut clocks = earlier.unwrap_or_default();
        let decision = give_up(&self.pods.on_node(node.name()), &mut clocks, Instant::now(), &turn);
        if !clocks.is_empty() {
            self.clocks.lock().insert(node.clone(), clocks);
        }
        if decision.writes().next().is_some()
            && self.client.get_metadata(&Resource::of::<Node>(), &node).await?.is_some()
        {
            // The cache is behind. It may never show the node, if that is deleted again meanwhile.
            return Ok(Decision::default().wake_after(QUARANTINE));
        }
        Ok(decision)
    }
}

fn is_out_of_service(node: &Node) -> bool {
    Health::of(node) != Health::Ready && node.spec.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE)
}

/// `pods` are those of a missing node.
fn give_up(pods: &[Arc<Pod>], clocks: &mut Clocks, now: Instant, turn: &Turn) -> Decision {
    let earlier = std::mem::take(clocks);
    let (mut due, mut waits) = (Vec::new(), Vec::new());
    for pod in pods {
        let since = earlier.get(&pod.metadata.uid).copied().unwrap_or(now);
        clocks.insert(pod.metadata.uid.clone(), since);
        match QUARANTINE.saturating_sub(now - since) {
            Duration::ZERO => due.push(pod.as_ref()),
            wait => waits.push(wait),
        }
    }
    let fail = |pod: &Pod| {
        let message = format!("Its node {} does not exist", pod.spec.node_name);
        disruption::mark(pod, "DeletionByPodGC", message, failed(pod), turn)
    };
    remove(&due, fail).wake_after(waits.into_iter().min())
}

/// `pods` are on a node that is out of service, or on none.
pub(crate) fn finish_deletions(pods: &[Arc<Pod>]) -> Decision {
    let leaving = Vec::from_iter(pods.iter().map(Arc::as_ref).filter(|pod| pod.metadata.is_deleting()));
    remove(&leaving, |pod| {
        let patch = json!({"metadata": {"uid": pod.metadata.uid}, "status": failed(pod)});
        Write::patch(pod, Patch::Strategic(patch)).subresource("status")
    })
}

fn failed(pod: &Pod) -> Value {
    json!({"phase": "Failed", "observedGeneration": pod.metadata.generation})
}

/// Each pod fails first: a finalizer may keep it for a while, and whoever set that needs to see that it has ended.
fn remove(pods: &[&Pod], fail: impl Fn(&Pod) -> Write) -> Decision {
    Decision::new(pods.iter().copied().filter(|pod| !pod.is_finished()).map(fail)).then(
        pods.iter().copied().filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0)).map(delete_at_once),
    )
}

pub(crate) fn delete_at_once(pod: &Pod) -> Write {
    let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
    Write::delete_with(Resource::of::<Pod>(), &pod.metadata, at_once)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, bodies, object};

    fn pod(name: &str, phase: &str, grace: Option<i64>) -> Arc<Pod> {
        let metadata = json!({"namespace": "shop", "name": name, "uid": name, "deletionGracePeriodSeconds": grace});
        Arc::new(object(json!({"metadata": metadata, "status": {"phase": phase}})))
    }

    fn missing_for(pods: &[Arc<Pod>], time: Duration) -> Decision {
        let (mut clocks, start, turn) = (Clocks::new(), Instant::now(), Turn::at(at(0)));
        assert_eq!(give_up(pods, &mut clocks, start, &turn).wake(), Some(QUARANTINE));
        give_up(pods, &mut clocks, start + time, &turn)
    }

    #[test]
    fn a_node_has_time_to_come_back() {
        let decision = missing_for(&[pod("a", "Running", None)], Duration::from_secs(15));
        assert_eq!((decision.summary().len(), decision.wake()), (0, Some(Duration::from_secs(25))));
    }

    #[test]
    fn its_pods_fail_and_are_removed_without_grace() {
        let pods = [pod("a", "Running", Some(30)), pod("done", "Succeeded", None), pod("held", "Failed", Some(0))];
        let decision = missing_for(&pods, QUARANTINE);
        assert_eq!(decision.summary(), ["patch pods/status shop/a", "delete pods shop/a", "delete pods shop/done"]);
        let [mark, delete, _] = bodies(&decision).try_into().unwrap();
        assert_eq!(
            [&mark["status"]["phase"], &mark["status"]["conditions"][0]["reason"]],
            ["Failed", "DeletionByPodGC"]
        );
        assert_eq!(delete, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "a"}}));
    }

    #[test]
    fn a_replacement_waits_out_the_quarantine_again() {
        let start = Instant::now();
        let mut clocks = Clocks::from([("first".into(), start)]);
        let decision = give_up(&[pod("second", "Pending", None)], &mut clocks, start + QUARANTINE, &Turn::at(at(0)));
        assert_eq!((decision.summary().len(), decision.wake(), clocks.len()), (0, Some(QUARANTINE), 1));
    }

    #[test]
    fn a_node_that_is_out_of_service_and_not_ready_loses_its_terminating_pods() {
        for (ready, key, is_out) in
            [("Unknown", OUT_OF_SERVICE, true), ("True", OUT_OF_SERVICE, false), ("False", "other", false)]
        {
            let mut node = crate::node::sample("a", ready);
            node.spec.taints.push(object(json!({"key": key, "effect": "NoExecute"})));
            assert_eq!(is_out_of_service(&node), is_out, "{ready} with {key}");
        }
        let mut leaving = pod("leaving", "Running", Some(30));
        Arc::make_mut(&mut leaving).metadata.deletion_timestamp = Some(at(0));
        let decision = finish_deletions(&[leaving, pod("staying", "Running", None)]);
        assert_eq!(decision.summary(), ["patch pods/status shop/leaving", "delete pods shop/leaving"]);
        assert_eq!(bodies(&decision)[1]["gracePeriodSeconds"], 0);
    }
}
