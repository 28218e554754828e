//! Keeps a node's Node object there and true.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use setpoint_api::core::v1::{Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Quantity, Time};
use setpoint_reconcile::{Decision, Note, Write};

use super::script::PREFIX;
use crate::telling::{VERSION, cordon_note, note};

const OS: &str = "linux";
/// The same on every host, so that a test means the same everywhere.
const ARCHITECTURE: &str = "amd64";
const GIB: i64 = 1 << 30;

/// Type, status and reason.
const CONDITIONS: [(&str, &str, &str); 4] = [
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
];

/// The Node as it was last seen.
#[derive(Default)]
pub(super) struct Registration {
    stored: Option<Arc<Node>>,
    /// The resources whose capacity has changed, and whose allocatable amount has yet to follow.
    resized: BTreeSet<String>,
}

impl Registration {
    /// Takes in a change to the Node, and returns what there is to tell about it.
    pub(super) fn observe(&mut self, after: Option<Arc<Node>>) -> Option<Note> {
        let before = std::mem::replace(&mut self.stored, after);
        let Some((before, after)) = before.as_ref().zip(self.stored.as_ref()) else {
            self.resized.clear();
            return None;
        };
        let (old, new) = (&before.status, &after.status);
        let resources = old.capacity.keys().chain(new.capacity.keys());
        self.resized.extend(resources.filter(|name| old.capacity.get(name) != new.capacity.get(name)).cloned());
        self.resized.retain(|name| {
            let allocatable = new.allocatable.get(name);
            allocatable == old.allocatable.get(name) && allocatable != new.capacity.get(name)
        });
        cordon_note(before, after)
    }

    /// Creates the Node, or mends the stored one. The Lease is the heartbeat, so a sound Node is never written.
    pub(super) fn decide(&self, name: &str, address: Ipv4Addr, now: Time) -> Decision {
        let stored = self.stored.as_deref();
        let mut node =
            stored.cloned().unwrap_or_else(|| Node { metadata: ObjectMeta::named("", name), ..Node::default() });
        let marker = format!("{PREFIX}node");
        for (label, value) in [
            ("kubernetes.io/hostname", name),
            ("kubernetes.io/os", OS),
            ("kubernetes.io/arch", ARCHITECTURE),
            (&marker, "true"),
        ] {
            node.metadata.labels.entry(label.into()).or_insert_with(|| value.into());
        }
        node.status.allocatable.retain(|resource, _| !self.resized.contains(resource));
        describe(&mut node.status, name, address, now);
        let ready = note(&node, "NodeReady", "is ready");
        let write = match stored {
            None => {
                let starting = note(&node, "Starting", "is starting; it is simulated, and runs nothing");
                Write::create(node).on_success(starting).on_success(ready)
            }
            Some(stored) if node.metadata.labels != stored.metadata.labels => Write::update(node),
            Some(stored) if node.status == stored.status => return Decision::default(),
            Some(stored) if node.condition("Ready") == stored.condition("Ready") => Write::update_status(node),
            Some(_) => Write::update_status(node).on_success(ready),
        };
        Decision::new([write])
    }
}

fn describe(status: &mut NodeStatus, name: &str, address: Ipv4Addr, now: Time) {
    // Only what is missing is filled in, so that a user can resize a node or give it devices.
    for (resource, amount) in [
        ("cpu", Quantity::from_units(32)),
        ("memory", Quantity::from_bytes(128 * GIB)),
        ("ephemeral-storage", Quantity::from_bytes(1024 * GIB)),
        ("pods", Quantity::from_units(110)),
    ] {
        status.capacity.entry(resource.into()).or_insert(amount);
    }
    for (resource, amount) in &status.capacity {
        status.allocatable.entry(resource.clone()).or_insert(*amount);
    }
    status.addresses = vec![
        NodeAddress { type_: "InternalIP".into(), address: address.to_string() },
        NodeAddress { type_: "Hostname".into(), address: name.into() },
    ];
    status.node_info = NodeSystemInfo {
        os_image: "simulated (runs nothing)".into(),
        kernel_version: "none".into(),
        container_runtime_version: concat!("simulated://", env!("CARGO_PKG_VERSION")).into(),
        kubelet_version: VERSION.into(),
        operating_system: OS.into(),
        architecture: ARCHITECTURE.into(),
        ..NodeSystemInfo::default()
    };
    for (type_, holds, reason) in CONDITIONS {
        let condition = NodeCondition {
            type_: type_.into(),
            status: holds.into(),
            reason: reason.into(),
            message: "the node is simulated".into(),
            last_heartbeat_time: now,
            last_transition_time: now,
        };
        match status.conditions.iter_mut().find(|old| old.type_ == type_) {
            Some(old) if old.status == holds => {}
            Some(old) => *old = condition,
            None => status.conditions.push(condition),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(versions: &[&Node], seconds: i64) -> Decision {
        let mut registration = Registration::default();
        versions.iter().for_each(|node| drop(registration.observe(Some(Arc::new((*node).clone())))));
        registration.decide("n", Ipv4Addr::new(10, 128, 1, 1), Time::from_unix(seconds).unwrap())
    }

    fn written(decision: &Decision) -> Node {
        decision.writes().next().unwrap().object::<Node>().unwrap().clone()
    }

    fn told(decision: &Decision) -> Vec<(&str, &str)> {
        decision.writes().flat_map(Write::success_notes).map(|note| (note.reason, &*note.regarding.uid)).collect()
    }

    fn registered() -> Node {
        let decision = after(&[], 1);
        assert_eq!(decision.summary(), ["create nodes n"]);
        assert_eq!(told(&decision), [("Starting", "n"), ("NodeReady", "n")]);
        written(&decision)
    }

    #[test]
    fn one_write_registers_a_ready_node_that_says_it_is_simulated() {
        let node = registered();
        assert_eq!(node.condition("Ready").unwrap().status, "True");
        assert_eq!(node.status.allocatable["memory"].to_string(), "128Gi");
        assert!(node.status.node_info.container_runtime_version.starts_with("simulated://"));
        assert!(after(&[&node], 100_000).summary().is_empty());
    }

    #[test]
    fn a_node_that_was_given_up_on_reports_again() {
        let mut node = registered();
        node.status.conditions.iter_mut().for_each(|condition| condition.status = "Unknown".into());
        let decision = after(&[&node], 99);
        assert_eq!(told(&decision), [("NodeReady", "n")]);
        let node = written(&decision);
        let ready = node.condition("Ready").unwrap();
        assert_eq!((&*ready.status, ready.last_heartbeat_time.unix()), ("True", 99));
    }

    #[test]
    fn a_users_changes_to_capacity_become_allocatable() {
        let mut node = registered();
        node.status.capacity.extend(["cpu", "example.com/gpu"].map(|name| (name.into(), Quantity::from_units(2))));
        let resized = written(&after(&[&registered(), &node], 2));
        assert_eq!(resized.status.allocatable, node.status.capacity);
        let mut restored = resized.clone();
        restored.status.capacity = registered().status.capacity;
        assert_eq!(written(&after(&[&resized, &restored], 3)).status, registered().status);
    }

    #[test]
    fn a_users_allocatable_amount_stays_with_or_without_a_new_capacity() {
        let mut node = registered();
        node.status.allocatable.insert("cpu".into(), Quantity::from_units(2));
        assert!(after(&[&registered(), &node], 2).summary().is_empty());
        node.status.capacity.insert("cpu".into(), Quantity::from_units(4));
        assert!(after(&[&registered(), &node], 2).summary().is_empty());
        assert!(after(&[&node], 2).summary().is_empty(), "after a restart");
    }

    #[test]
    fn a_cordon_and_its_end_are_told() {
        let mut registration = Registration::default();
        let reasons = [false, true, true, false].map(|cordoned| {
            let mut node = registered();
            node.spec.unschedulable = cordoned;
            registration.observe(Some(Arc::new(node))).map(|note| note.reason)
        });
        assert_eq!(reasons, [None, Some("NodeNotSchedulable"), None, Some("NodeSchedulable")]);
    }

    #[test]
    fn a_missing_label_comes_back_and_a_changed_one_stays() {
        let mut node = registered();
        node.metadata.labels.insert("kubernetes.io/arch".into(), "arm64".into());
        assert!(after(&[&node], 2).summary().is_empty());
        node.metadata.labels.remove("kubernetes.io/hostname");
        assert_eq!(after(&[&node], 2).summary(), ["update nodes n"]);
    }
}
