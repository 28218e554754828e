//! Turns the conditions of a node that has gone silent to `Unknown`.
//!
//! A heartbeat is a renewal of the node's Lease or a new report of its `Ready` condition. It only notes the time, by
//! this process's clock and never the node's. Each node has one timer, for when its silence would be too long.
//!
//! Silence counts only while this process could have heard the node, and the server confirms it before a node is marked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::Time;
use setpoint_api::coordination::v1::Lease;
use setpoint_api::core::v1::{Node, NodeCondition};
use setpoint_reconcile::{Cache, Client, Decision, Driver, Error, Key, Note, Query, Recorder, Turn};
use tokio::time::{Instant, timeout};

use super::{ACCOUNT, Health};
use crate::{Config, Context};

const LEASES: &str = "kube-node-lease";
/// The conditions that a node's agent reports. Others belong to other programs.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// A server that takes longer than this to read a Lease may be keeping the nodes' renewals waiting too.
const PROMPT_ANSWER: Duration = Duration::from_secs(5);

struct Monitor {
    config: Config,
    nodes: Cache<Node>,
    leases: Cache<Lease>,
    /// The node controller's own role does not cover Leases.
    reader: Client,
    heard: Arc<Mutex<HashMap<String, Instant>>>,
    /// When the server last failed to give a prompt answer.
    doubted: Mutex<Instant>,
}

pub(crate) async fn run(context: Context) {
    let (nodes, leases) = (context.caches.of::<Node>(), context.caches.of::<Lease>());
    let client = (context.clients)(ACCOUNT);
    let recorder = Recorder::core(client.clone(), ACCOUNT, "");
    let driver = Driver::with_recorder(ACCOUNT, client, &context.caches, recorder.clone());
    // No node is silent while nobody listens.
    leases.synced().await;
    let heard = Arc::new(Mutex::new(HashMap::<String, Instant>::new()));
    nodes.on_change({
        let (heard, queue) = (Arc::clone(&heard), driver.queue().clone());
        move |before, after| {
            let (before, after) = (before.map(Arc::as_ref), after.map(Arc::as_ref));
            announcement(before, after).into_iter().for_each(|note| recorder.record(note));
            if let Some(node) = after {
                if before.is_none_or(|before| has_reported(before, node)) {
                    heard.lock().insert(node.metadata.name.clone(), Instant::now());
                }
                queue.add(Key::of(node));
            } else if let Some(gone) = before {
                heard.lock().remove(&gone.metadata.name);
            }
        }
    });
    leases.on_change({
        let heard = Arc::clone(&heard);
        move |before, after| {
            if let Some(lease) = after.filter(|lease| is_renewal(before.map(Arc::as_ref), lease))
                && let Some(last) = heard.lock().get_mut(&lease.metadata.name)
            {
                *last = Instant::now();
            }
        }
    });
    let (reader, doubted) = (context.caches.client().clone(), Mutex::new(Instant::now()));
    let monitor = Arc::new(Monitor { config: context.config, nodes, leases, reader, heard, doubted });
    driver.run_async(move |key, turn| Arc::clone(&monitor).step(key, turn)).await;
}

impl Monitor {
    async fn step(self: Arc<Self>, key: Key, turn: Turn) -> Result<Decision, Error> {
        let cached = self.leases.get(&Key::new(LEASES, key.name()));
        let decision = self.judge(&key, &turn);
        if decision.new_status::<Node>().is_none() {
            return Ok(decision);
        }
        let query = Query { namespace: LEASES.into(), ..Query::field("metadata.name", key.name()) };
        let answer = timeout(PROMPT_ANSWER, self.reader.list::<Lease>(&query)).await;
        let live = answer.unwrap_or(Err(Error::Timeout(PROMPT_ANSWER)));
        let live = live.inspect_err(|_| *self.doubted.lock() = Instant::now())?;
        if live.iter().any(|live| is_renewal(cached.as_deref(), live))
            && let Some(last) = self.heard.lock().get_mut(key.name())
        {
            *last = Instant::now();
        }
        Ok(self.judge(&key, &turn))
    }

    fn judge(&self, key: &Key, turn: &Turn) -> Decision {
        let silence = self.heard.lock().get(key.name()).map(Instant::elapsed);
        let Some((node, silence)) = self.nodes.get(key).zip(silence) else { return Decision::default() };
        let listening = self.leases.in_contact_for().min(self.nodes.in_contact_for());
        decide(&node, silence.min(listening).min(self.doubted.lock().elapsed()), &self.config, turn)
    }
}

fn has_reported(before: &Node, after: &Node) -> bool {
    let report = |node: &Node| (Health::of(node), node.condition("Ready").map(|ready| ready.last_heartbeat_time));
    Health::of(after) != Health::Unreachable && report(before) != report(after)
}

fn is_renewal(before: Option<&Lease>, after: &Lease) -> bool {
    after.metadata.namespace == LEASES && before.and_then(|lease| lease.spec.renew_time) != after.spec.renew_time
}

fn announcement(before: Option<&Node>, after: Option<&Node>) -> Option<Note> {
    let (node, reason, what) = match (before, after) {
        (None, Some(node)) => (node, "RegisteredNode", "is now monitored"),
        (Some(node), None) => (node, "RemovingNode", "was deleted and is no longer monitored"),
        (Some(before), Some(node)) if Health::of(before) == Health::Ready && Health::of(node).is_failing() => {
            (node, "NodeNotReady", "is no longer ready")
        }
        _ => return None,
    };
    Some(Note::normal(node, reason, format!("Node {} {what}", node.metadata.name)))
}

fn decide(node: &Node, silence: Duration, config: &Config, turn: &Turn) -> Decision {
    let grace = match Health::of(node) {
        Health::Unreported => config.node_startup_grace_period,
        _ => config.node_monitor_grace_period,
    };
    if silence < grace {
        return Decision::default().wake_after(grace - silence);
    }
    let mut status = node.status.clone();
    for type_ in REPORTED {
        let unknown = |reason: &str, message: &str, last_heartbeat_time| NodeCondition {
            type_: type_.into(),
            status: "Unknown".into(),
            last_heartbeat_time,
            last_transition_time: Time::from(turn.now),
            reason: reason.into(),
            message: message.into(),
        };
        match status.conditions.iter_mut().find(|condition| condition.type_ == type_) {
            Some(condition) if condition.status == "Unknown" => {}
            Some(old) => {
                *old = unknown("NodeStatusUnknown", "The node has stopped reporting.", old.last_heartbeat_time)
            }
            None => {
                let created = node.metadata.creation_timestamp;
                status.conditions.push(unknown("NodeStatusNeverUpdated", "The node has never reported this.", created));
            }
        }
    }
    Decision::default().status(node, status)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};
    use crate::node::sample;

    fn after_silence(node: &Node, seconds: u64) -> Decision {
        decide(node, Duration::from_secs(seconds), &Config::default(), &Turn::at(at(100)))
    }

    #[test]
    fn a_node_is_left_alone_until_its_grace_period_ends() {
        for (ready, silence, left) in [("True", 0, 50), ("False", 49, 1), ("", 55, 5)] {
            let decision = after_silence(&sample("a", ready), silence);
            assert_eq!((decision.summary().len(), decision.wake()), (0, Some(Duration::from_secs(left))), "{ready}");
        }
    }

    #[test]
    fn silence_makes_the_agents_conditions_unknown_once() {
        let mut node: Node = object(json!({"status": {"conditions": [
            {"type": "Ready", "status": "True", "lastHeartbeatTime": at(1).to_string()},
            {"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"},
        ]}}));
        node.status = after_silence(&node, 50).new_status::<Node>().unwrap().clone();
        let never = ("Unknown", "NodeStatusNeverUpdated");
        assert_eq!(
            Vec::from_iter(node.status.conditions.iter().map(|found| (found.status.as_str(), found.reason.as_str()))),
            [("Unknown", "NodeStatusUnknown"), ("False", "RouteCreated"), never, never, never]
        );
        let ready = node.condition("Ready").unwrap();
        assert_eq!((ready.last_heartbeat_time, ready.last_transition_time), (at(1), at(100)));
        let again = after_silence(&node, 500);
        assert_eq!((again.summary().len(), again.wake()), (0, None));
    }

    #[test]
    fn only_the_nodes_own_reports_are_heartbeats() {
        let (ready, unknown) = (sample("a", "True"), sample("a", "Unknown"));
        let (mut later, mut cordoned) = (ready.clone(), ready.clone());
        later.status.conditions[0].last_heartbeat_time = at(5);
        cordoned.spec.unschedulable = true;
        assert!(has_reported(&ready, &later) && has_reported(&unknown, &ready));
        assert!(!has_reported(&ready, &cordoned) && !has_reported(&ready, &unknown));
    }

    #[test]
    fn only_a_new_time_on_a_nodes_lease_is_a_heartbeat() {
        let lease = |namespace: &str, time: i64| -> Lease {
            object(
                json!({"metadata": {"namespace": namespace}, "spec": {"renewTime": format!("2030-01-01T00:00:0{time}.000000Z")}}),
            )
        };
        assert!(is_renewal(None, &lease(LEASES, 5)));
        assert!(is_renewal(Some(&lease(LEASES, 5)), &lease(LEASES, 2)), "a node's clock may step back");
        assert!(!is_renewal(Some(&lease(LEASES, 5)), &lease(LEASES, 5)));
        assert!(!is_renewal(None, &lease("default", 5)));
    }

    #[test]
    fn coming_failing_and_going_are_announced() {
        for (before, after, reason) in [
            (None, Some("True"), Some("RegisteredNode")),
            (Some("True"), Some("Unknown"), Some("NodeNotReady")),
            (Some("False"), Some("Unknown"), None),
            (Some("True"), Some("True"), None),
            (Some("True"), None, Some("RemovingNode")),
        ] {
            let [before, after] = [before, after].map(|ready| ready.map(|ready| sample("a", ready)));
            assert_eq!(announcement(before.as_ref(), after.as_ref()).map(|note| note.reason), reason);
        }
    }
}
