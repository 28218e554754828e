//! What the Node should say, and the write that gets it there.

use std::net::IpAddr;

use setpoint_api::core::v1::{ContainerImage, Node, NodeAddress, NodeCondition, NodeStatus, NodeSystemInfo};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Map, Quantity, Time};
use setpoint_reconcile::{Note, Write};

use super::Pressure;
use super::host::Identity;
use super::settings::{Settings, Signal};
use crate::agent::server::Endpoint;
use crate::telling::note;

/// The label by which the control plane knows a node that runs this agent.
const MARKER: (&str, &str) = ("setpoint.dev/node", "real");

/// What is fixed for as long as the agent runs.
#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    pub(super) name: String,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) max_pods: u16,
    pub(super) settings: Settings,
    pub(super) endpoint: Endpoint,
    pub(super) identity: Identity,
}

/// What changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Facts {
    /// As `name://version`. Empty until the runtime has answered.
    pub(super) runtime: String,
    /// Why the node is not ready, if so.
    pub(super) trouble: Option<String>,
    pub(super) memory_bytes: u64,
    pub(super) disk_bytes: u64,
    pub(super) pressure: Pressure,
    /// `None` until they have been listed.
    pub(super) images: Option<Vec<ContainerImage>>,
}

/// Creates the Node, or mends the stored one. The Lease is the heartbeat, so a sound Node is never written.
pub(super) fn decide(profile: &Profile, facts: &Facts, stored: Option<&Node>, now: Time) -> Option<Write> {
    let mut node = stored.cloned().unwrap_or_else(|| unregistered(profile));
    label(&mut node.metadata, profile);
    if stored.is_some_and(|stored| stored.metadata != node.metadata) {
        return Some(Write::update(node));
    }
    describe(&mut node.status, profile, facts);
    let mut notes = Vec::from_iter(stored.and_then(|stored| reboot_note(stored, &node)));
    for condition in conditions(facts) {
        if condition.apply(&mut node.status, now) && (stored.is_some() || condition.event != "NodeNotReady") {
            notes.push(note(&node, condition.event, &condition.what));
        }
    }
    let write = match stored {
        None => Write::create(node),
        Some(stored) if stored.status == node.status => return None,
        Some(_) => Write::update_status(node),
    };
    Some(notes.into_iter().fold(write, Write::on_success))
}

fn unregistered(profile: &Profile) -> Node {
    let mut node = Node { metadata: ObjectMeta::named("", &profile.name), ..Node::default() };
    node.metadata.labels.clone_from(&profile.settings.labels);
    node.spec.taints.clone_from(&profile.settings.taints);
    node
}

fn label(metadata: &mut ObjectMeta, profile: &Profile) {
    let NodeSystemInfo { operating_system, architecture, .. } = &profile.identity.info;
    let true_by_nature = [
        ("kubernetes.io/os", operating_system.as_str()),
        ("kubernetes.io/arch", architecture),
        ("beta.kubernetes.io/os", operating_system),
        ("beta.kubernetes.io/arch", architecture),
        MARKER,
    ];
    metadata.labels.extend(true_by_nature.map(|(name, value)| (name.into(), value.into())));
    metadata.labels.entry("kubernetes.io/hostname".into()).or_insert_with(|| as_label(&profile.name).into());
    metadata.annotations.extend(profile.endpoint.annotations.iter().cloned());
}

/// A node's name may be longer than a label's value.
fn as_label(name: &str) -> &str {
    name.get(..63).unwrap_or(name).trim_end_matches(['-', '.'])
}

fn describe(status: &mut NodeStatus, profile: &Profile, facts: &Facts) {
    let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
    // Other resources are extended ones, which administrators add.
    status.capacity.extend([
        ("cpu".into(), Quantity::from_units(signed(profile.identity.cores))),
        ("memory".into(), Quantity::from_bytes(signed(facts.memory_bytes))),
        ("ephemeral-storage".into(), Quantity::from_bytes(signed(facts.disk_bytes))),
        ("pods".into(), Quantity::from_units(profile.max_pods.into())),
    ]);
    status.allocatable = allocatable(&status.capacity, &profile.settings);

    let internal = profile.addresses.iter().map(|address| ("InternalIP", address.to_string()));
    let addresses = internal.chain([("Hostname", profile.name.clone())]);
    status.addresses = addresses.map(|(type_, address)| NodeAddress { type_: type_.into(), address }).collect();
    status.daemon_endpoints.kubelet_endpoint.port = profile.endpoint.port.into();

    let known = std::mem::replace(&mut status.node_info, profile.identity.info.clone()).container_runtime_version;
    status.node_info.container_runtime_version = if facts.runtime.is_empty() { known } else { facts.runtime.clone() };
    if let Some(images) = &facts.images {
        status.images.clone_from(images);
    }
}

/// Capacity, less what is reserved and what a hard threshold keeps free.
fn allocatable(capacity: &Map<Quantity>, settings: &Settings) -> Map<Quantity> {
    let left = |resource: &str, all: Quantity| {
        let kept = settings.thresholds.iter().find(|threshold| {
            threshold.patience.is_none()
                && matches!(threshold.signal, Signal::Memory | Signal::NodeBytes)
                && threshold.signal.resource() == resource
        });
        let kept = kept.map(|threshold| threshold.least.of(all.units().unsigned_abs()));
        let kept = kept.map(|bytes| Quantity::from_bytes(bytes.try_into().unwrap_or(i64::MAX)));
        let taken = settings.reserved.get(resource).copied().into_iter().chain(kept);
        taken.fold(all, |left, taken| left + -taken).max(Quantity::default())
    };
    capacity.iter().map(|(resource, all)| (resource.clone(), left(resource, *all))).collect()
}

fn reboot_note(stored: &Node, node: &Node) -> Option<Note> {
    let (before, after) = (&stored.status.node_info.boot_id, &node.status.node_info.boot_id);
    let what = format!("has been rebooted, boot id: {after}");
    (!before.is_empty() && before != after).then(|| Note { type_: "Warning", ..note(node, "Rebooted", &what) })
}

struct Condition {
    type_: &'static str,
    holds: bool,
    reason: &'static str,
    /// The reason of the Event that tells of a change to this state.
    event: &'static str,
    /// Follows the node's name in a sentence.
    what: String,
}

fn conditions(facts: &Facts) -> [Condition; 4] {
    let condition = |type_, holds, (reason, event, what): (_, _, &str)| Condition {
        type_,
        holds,
        reason,
        event,
        what: what.into(),
    };
    let Pressure { memory, disk, processes } = facts.pressure;
    let of_memory = if memory {
        ("KubeletHasInsufficientMemory", "NodeHasInsufficientMemory", "is short of memory")
    } else {
        ("KubeletHasSufficientMemory", "NodeHasSufficientMemory", "has enough memory")
    };
    let of_disk = if disk {
        ("KubeletHasDiskPressure", "NodeHasDiskPressure", "is short of room on disk")
    } else {
        ("KubeletHasNoDiskPressure", "NodeHasNoDiskPressure", "has enough room on disk")
    };
    let of_processes = if processes {
        ("KubeletHasInsufficientPID", "NodeHasInsufficientPID", "is short of process IDs")
    } else {
        ("KubeletHasSufficientPID", "NodeHasSufficientPID", "has enough process IDs")
    };
    [
        condition("MemoryPressure", memory, of_memory),
        condition("DiskPressure", disk, of_disk),
        condition("PIDPressure", processes, of_processes),
        match &facts.trouble {
            None => condition("Ready", true, ("KubeletReady", "NodeReady", "is ready")),
            Some(why) => {
                condition("Ready", false, ("KubeletNotReady", "NodeNotReady", &format!("is not ready: {why}")))
            }
        },
    ]
}

impl Condition {
    /// Puts it in `status`, and says whether that is a transition.
    fn apply(&self, status: &mut NodeStatus, now: Time) -> bool {
        let new = NodeCondition {
            type_: self.type_.into(),
            status: if self.holds { "True" } else { "False" }.into(),
            reason: self.reason.into(),
            message: format!("the node {}", self.what),
            last_heartbeat_time: now,
            last_transition_time: now,
        };
        let Some(old) = status.conditions.iter_mut().find(|old| old.type_ == self.type_) else {
            status.conditions.push(new);
            return true;
        };
        let is_transition = old.status != new.status;
        if is_transition {
            *old = new;
        } else if (&old.reason, &old.message) != (&new.reason, &new.message) {
            *old = NodeCondition { last_transition_time: old.last_transition_time, ..new };
        }
        is_transition
    }
}

#[cfg(test)]
mod tests;
