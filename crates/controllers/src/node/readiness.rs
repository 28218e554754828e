//! Marks the pods of a failing node as not ready, so that Services stop sending to them.
//!
//! A change of a pod's status does not wake it. A node that is not ready may still report on its pods, and the two
//! writers would take turns for ever.

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Decision, Key, Note, Turn, Write};

use super::{ACCOUNT, Health, node_of};
use crate::Context;

pub(crate) async fn run(context: Context) {
    let (nodes, pods) = (context.caches.of::<Node>(), context.caches.of::<Pod>());
    let driver = context.driver(ACCOUNT);
    nodes.on_change({
        let (pods, queue) = (pods.clone(), driver.queue().clone());
        move |before, after| {
            if let Some(node) = after.filter(|node| Health::of(node).is_failing())
                && before.is_none_or(|before| Health::of(before) != Health::of(node))
            {
                pods.on_node(&node.metadata.name).iter().for_each(|pod| queue.add(Key::of(pod.as_ref())));
            }
        }
    });
    pods.on_change({
        let (nodes, queue) = (nodes.clone(), driver.queue().clone());
        move |before, after| {
            if let Some(pod) = after.filter(|pod| node_of(before) != node_of(after) && pod.is_ready())
                && nodes.get(&Key::cluster(&pod.spec.node_name)).is_some_and(|node| Health::of(&node).is_failing())
            {
                queue.add(Key::of(pod.as_ref()));
            }
        }
    });
    driver
        .run(move |key, turn| {
            let Some(pod) = pods.get(key) else { return Decision::default() };
            nodes.get(&Key::cluster(&pod.spec.node_name)).map(|node| decide(&pod, &node, turn)).unwrap_or_default()
        })
        .await;
}

fn decide(pod: &Pod, node: &Node, turn: &Turn) -> Decision {
    if !pod.is_ready() || !Health::of(node).is_failing() {
        return Decision::default();
    }
    let mut marked = pod.clone();
    for ready in marked.status.conditions.iter_mut().filter(|condition| condition.type_ == "Ready") {
        (ready.status, ready.last_transition_time) = ("False".into(), turn.now.into());
    }
    let note = Note::warning(pod, "NodeNotReady", format!("Its node {} is not ready", node.metadata.name));
    Decision::new([Write::update_status(marked).on_success(note)])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies, object};
    use crate::node::sample;

    fn decide_for(pod: &str, node: &str) -> Decision {
        let conditions = json!([{"type": "Ready", "status": pod}, {"type": "ContainersReady", "status": pod}]);
        decide(&object(json!({"status": {"conditions": conditions}})), &sample("a", node), &Turn::at(at(5)))
    }

    #[test]
    fn only_a_ready_pod_on_a_failing_node_is_marked() {
        for (pod, node, writes) in
            [("True", "False", 1), ("True", "Unknown", 1), ("True", "True", 0), ("True", "", 0), ("False", "False", 0)]
        {
            assert_eq!(decide_for(pod, node).writes().count(), writes, "{pod} on {node}");
        }
    }

    #[test]
    fn only_its_ready_condition_changes() {
        let conditions = &bodies(&decide_for("True", "Unknown"))[0]["status"]["conditions"];
        assert_eq!([&conditions[0]["status"], &conditions[1]["status"]], ["False", "True"]);
        assert_eq!(conditions[0]["lastTransitionTime"], at(5).to_string());
    }
}
