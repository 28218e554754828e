//! Keeps a node's Node object there and true.

use std::net::Ipv4Addr;

use setpoint_api::core::v1::{Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Quantity, Time};
use setpoint_reconcile::{Decision, Note, Write};

use super::script::PREFIX;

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

/// Creates the Node, or mends the one that is `stored`. The Lease is the heartbeat, so a sound Node is never written.
pub(super) fn decide(name: &str, address: Ipv4Addr, stored: Option<&Node>, now: Time) -> Decision {
    let mut node = stored.cloned().unwrap_or_else(|| Node { metadata: ObjectMeta::named("", name), ..Node::default() });
    let marker = format!("{PREFIX}node");
    for (label, value) in [
        ("kubernetes.io/hostname", name),
        ("kubernetes.io/os", OS),
        ("kubernetes.io/arch", ARCHITECTURE),
        (&marker, "true"),
    ] {
        node.metadata.labels.entry(label.into()).or_insert_with(|| value.into());
    }
    describe(&mut node.status, name, address, now);
    let Some(stored) = stored else {
        let note = Note::normal(&node, "Starting", "Starting a simulated node, which runs nothing");
        return Decision::new([Write::create(node).on_success(note)]);
    };
    if node.metadata.labels != stored.metadata.labels {
        return Decision::new([Write::update(node)]);
    }
    Decision::default().status(stored, node.status)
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
    status.allocatable = status.capacity.clone();
    status.addresses = vec![
        NodeAddress { type_: "InternalIP".into(), address: address.to_string() },
        NodeAddress { type_: "Hostname".into(), address: name.into() },
    ];
    status.node_info = NodeSystemInfo {
        os_image: "simulated (runs nothing)".into(),
        kernel_version: "none".into(),
        container_runtime_version: concat!("simulated://", env!("CARGO_PKG_VERSION")).into(),
        kubelet_version: "v1.34.3+setpoint".into(),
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

    fn at(stored: Option<&Node>, seconds: i64) -> Decision {
        decide("n", Ipv4Addr::new(10, 128, 1, 1), stored, Time::from_unix(seconds).unwrap())
    }

    fn registered() -> Node {
        let decision = at(None, 1);
        assert_eq!(decision.summary(), ["create nodes n"]);
        decision.writes().next().unwrap().object::<Node>().unwrap().clone()
    }

    #[test]
    fn one_write_registers_a_ready_node_that_says_it_is_simulated() {
        let node = registered();
        assert_eq!(node.condition("Ready").unwrap().status, "True");
        assert_eq!(node.status.allocatable["memory"].to_string(), "128Gi");
        assert!(node.status.node_info.container_runtime_version.starts_with("simulated://"));
        assert!(at(Some(&node), 100_000).summary().is_empty());
    }

    #[test]
    fn a_node_that_was_given_up_on_reports_again() {
        let mut node = registered();
        node.status.conditions.iter_mut().for_each(|condition| condition.status = "Unknown".into());
        node.status = at(Some(&node), 99).new_status::<Node>().unwrap().clone();
        let ready = node.condition("Ready").unwrap();
        assert_eq!((&*ready.status, ready.last_heartbeat_time.unix()), ("True", 99));
    }

    #[test]
    fn a_users_changes_to_capacity_become_allocatable() {
        let mut node = registered();
        node.status.capacity.extend(["cpu", "example.com/gpu"].map(|name| (name.into(), Quantity::from_units(2))));
        assert_eq!(at(Some(&node), 2).new_status::<Node>().unwrap().allocatable, node.status.capacity);
    }

    #[test]
    fn a_missing_label_comes_back_and_a_changed_one_stays() {
        let mut node = registered();
        node.metadata.labels.insert("kubernetes.io/arch".into(), "arm64".into());
        assert!(at(Some(&node), 2).summary().is_empty());
        node.metadata.labels.remove("kubernetes.io/hostname");
        assert_eq!(at(Some(&node), 2).summary(), ["update nodes n"]);
    }
}
