//! Whether the node takes a pod. The scheduler may have been bypassed, or have worked from old facts.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::{Node, Pod, Taint};
use setpoint_api::{Map, Quantity, Time};
use setpoint_placement::NodeChoice;
use setpoint_quota::{Counted, Footprint};
use setpoint_reconcile::Key;
use setpoint_runtime::HostPort;

use super::Shared;
use super::memory::Verdict;
use super::resize::Pending;
use super::slot::{Slot, Stage};
use crate::agent::launch::host_ports;
use crate::agent::machine::Pressure;

/// From this priority on, a pod is part of the cluster itself.
const CRITICAL: i32 = 2_000_000_000;
const SECOND_LOOK: Duration = Duration::from_secs(5);
/// The longest that a pod waits for those whose place it takes.
const HANDOVER: Duration = Duration::from_secs(10);

/// What a pod takes of the node.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    /// By the names in a Node's `allocatable`.
    requests: Map<Quantity>,
    ports: Vec<HostPort>,
}

impl Claim {
    pub(super) fn of(pod: &Pod) -> Self {
        // Without its status, a pod counts for what its spec says.
        let bare = Pod { spec: pod.spec.clone(), ..Pod::default() };
        let amounts = Footprint::of(Counted::of::<Pod>(), &bare, Time::default()).amounts;
        let requests =
            amounts.iter().filter_map(|(name, amount)| Some((name.strip_prefix("requests.")?.into(), *amount)));
        let requests = requests.filter(|(_, amount)| !amount.is_zero());
        Self { requests: requests.chain([("pods".into(), Quantity::from_units(1))]).collect(), ports: host_ports(pod) }
    }

    fn port_shared_with(&self, other: &Self) -> Option<&HostPort> {
        let clash = |one: &HostPort, other: &HostPort| {
            (one.protocol, one.host_port) == (other.protocol, other.host_port)
                && one.host_address.zip(other.host_address).is_none_or(|(one, other)| one == other)
        };
        self.ports.iter().find(|port| other.ports.iter().any(|other| clash(port, other)))
    }
}

/// A resource of which there is too little.
struct Shortage<'a> {
    name: &'a str,
    requested: Quantity,
    used: Quantity,
    allocatable: Quantity,
}

impl Shortage<'_> {
    fn describe(&self) -> String {
        let Self { name, requested, used, allocatable } = self;
        format!(
            "Node didn't have enough resource: {name}, requested: {requested}, used: {used}, capacity: {allocatable}"
        )
    }
}

fn shortages<'a>(claim: &'a Claim, others: &'a [Claim], node: &'a Node) -> impl Iterator<Item = Shortage<'a>> {
    claim.requests.iter().filter_map(|(name, &requested)| {
        let allocatable = match node.status.allocatable.get(name) {
            // An extended resource that the node does not list may be one that the whole cluster shares.
            None if name.contains('/') => return None,
            listed => listed.copied().unwrap_or_default(),
        };
        let used =
            others.iter().filter_map(|other| other.requests.get(name)).fold(Quantity::default(), |sum, it| sum + *it);
        (requested + used > allocatable).then_some(Shortage { name, requested, used, allocatable })
    })
}

/// Why the node does not take `pod`, if so.
fn objection(pod: &Pod, claim: &Claim, others: &[Claim], node: &Node, pressure: Pressure) -> Option<Verdict> {
    let refuse = |reason: &str, message| Some(Verdict { reason: reason.into(), message, is_disruption: false });
    let is_tolerated = |taint: &Taint| pod.spec.tolerations.iter().any(|toleration| toleration.tolerates(taint));
    let memory_taint =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let minds_memory = pod.status.qos_class == "BestEffort" && !is_tolerated(&memory_taint);
    let pressures = [
        ("MemoryPressure", pressure.memory && minds_memory),
        ("DiskPressure", pressure.disk),
        ("PIDPressure", pressure.processes),
    ];
    if let Some((name, _)) = pressures.iter().find(|(_, holds)| *holds && pod.spec.priority < Some(CRITICAL)) {
        return refuse(Verdict::EVICTED, format!("The node had condition: [{name}]."));
    }
    if let Some(os) = pod.spec.os.as_ref().filter(|os| os.name != "linux") {
        return refuse("PodOSNotSupported", format!("The pod is for {}, and the node runs linux", os.name));
    }
    if let Some(shortage) = shortages(claim, others, node).next() {
        return refuse(&format!("OutOf{}", shortage.name), shortage.describe());
    }
    if let Some(requirement) = NodeChoice::of(&pod.spec).unmet(node) {
        return refuse("NodeAffinity", format!("The node does not meet the pod's requirement {requirement}"));
    }
    if let Some(port) = others.iter().find_map(|other| claim.port_shared_with(other)) {
        return refuse("NodePorts", format!("Another pod has the node's port {}", port.host_port));
    }
    let taint = node.spec.taints.iter().find(|taint| taint.effect == "NoExecute" && !is_tolerated(taint))?;
    refuse("TaintToleration", format!("The pod does not tolerate the node's taint {}", taint.key))
}

/// Why a pod cannot grow from `held` to `claim`, if so.
fn objection_to_resize(held: &Claim, claim: &Claim, others: &[Claim], node: &Node) -> Option<Pending> {
    let grows = |shortage: &Shortage| Some(&shortage.requested) > held.requests.get(shortage.name);
    let worst = shortages(claim, others, node).filter(grows).max_by_key(|it| it.requested > it.allocatable)?;
    let reason = if worst.requested > worst.allocatable { "Infeasible" } else { "Deferred" };
    Some(Pending { reason, message: worst.describe() })
}

impl Shared {
    /// Gives `slot` its claim, unless `object` finds fault with that, given the other pods' claims.
    fn claim<E>(&self, slot: &Slot, claim: &Claim, object: impl FnOnce(&[Claim]) -> Option<E>) -> Result<(), E> {
        let slots = self.slots.lock();
        // The scheduler has given away the room of a pod that was deleted by force.
        let others = slots.values().filter(|other| !std::ptr::eq(&***other, slot) && !other.wanted.borrow().is_gone);
        if let Some(objection) = object(&others.filter_map(|other| other.claim.lock().clone()).collect::<Vec<_>>()) {
            return Err(objection);
        }
        *slot.claim.lock() = Some(claim.clone());
        Ok(())
    }

    /// Waits for the end of the pods that were deleted by force, and have this one's name or one of its host ports. A
    /// StatefulSet's next pod would otherwise start while the last one still writes to their volumes.
    async fn outlast_forerunners(&self, pod: &Pod, claim: &Claim) {
        let is_forerunner = |other: &&Arc<Slot>| {
            let shares_port = other.claim.lock().as_ref().is_some_and(|held| claim.port_shared_with(held).is_some());
            let wanted = other.wanted.borrow();
            let old = &wanted.pod.metadata;
            let is_namesake = (&old.namespace, &old.name) == (&pod.metadata.namespace, &pod.metadata.name);
            wanted.is_gone && (is_namesake || shares_port)
        };
        let forerunners = Vec::from_iter(self.slots.lock().values().filter(is_forerunner).cloned());
        for other in forerunners {
            // The slot holds the sender, so the wait cannot fail.
            let _ = other.shown.subscribe().wait_for(|shown| shown.stage != Stage::Live).await;
        }
    }

    /// Waits for the node to be registered, and takes the pod or says why not.
    pub(super) async fn admit(&self, slot: &Slot, pod: &Pod) -> Result<(), Verdict> {
        if let Some((reason, message)) = self.launcher.refusal(pod) {
            return Err(Verdict { reason: reason.into(), message, is_disruption: false });
        }
        let claim = Claim::of(pod);
        // A forerunner that cannot be stopped must not hold the pod up for good.
        let _ = tokio::time::timeout(HANDOVER, self.outlast_forerunners(pod, &claim)).await;
        let is_described = |node: &Option<Arc<Node>>| node.as_ref().is_some_and(|it| !it.status.allocatable.is_empty());
        let node = self.node.subscribe().wait_for(is_described).await.ok().and_then(|node| node.clone());
        let judge = |node: &Node| {
            let pressure = self.machine.pressure();
            self.claim(slot, &claim, |others| objection(pod, &claim, others, node, pressure))
        };
        let Err(verdict) = judge(&node.unwrap_or_default()) else { return Ok(()) };
        // A refusal is for good, and the scheduler may have seen a newer Node than the cache has.
        let key = Key::cluster(&self.context.config.name);
        match tokio::time::timeout(SECOND_LOOK, self.context.client.get::<Node>(&key)).await {
            Ok(Ok(Some(node))) => judge(&node),
            _ => Err(verdict),
        }
    }

    /// Lets an admitted pod have the resources in its spec, or says why not.
    pub(super) fn admit_resize(&self, slot: &Slot, pod: &Pod) -> Result<(), Pending> {
        let (node, held) = (self.node.borrow().clone(), slot.claim.lock().clone());
        let Some((node, held)) = node.zip(held) else {
            return Err(Pending { reason: "Deferred", message: "The node is not registered yet".into() });
        };
        let claim = Claim::of(pod);
        self.claim(slot, &claim, |others| objection_to_resize(&held, &claim, others, &node))?;
        self.room.send_replace(());
        Ok(())
    }
}

/// The reason for the Event about a refusal. An Event's reason is a constant, so rare resources share one.
pub(super) fn event_reason(verdict: &Verdict) -> &'static str {
    const KNOWN: [&str; 10] = [
        "SysctlForbidden",
        Verdict::EVICTED,
        "PodOSNotSupported",
        "NodeAffinity",
        "NodePorts",
        "TaintToleration",
        "OutOfcpu",
        "OutOfmemory",
        "OutOfpods",
        "OutOfephemeral-storage",
    ];
    KNOWN.into_iter().find(|known| *known == verdict.reason).unwrap_or("OutOfResource")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::from_value;

    use super::*;

    #[test]
    fn pressure_and_taints_keep_out_only_the_pods_that_they_concern() {
        let (memory, disk) =
            (Pressure { memory: true, ..Pressure::default() }, Pressure { disk: true, ..Pressure::default() });
        let tolerant = || json!({"tolerations": [{"operator": "Exists"}]});
        for (pressure, effect, class, spec, reason) in [
            (memory, "NoSchedule", "BestEffort", json!({}), Some("Evicted")),
            (memory, "NoSchedule", "BestEffort", tolerant(), None),
            (memory, "NoSchedule", "Burstable", json!({}), None),
            (disk, "NoSchedule", "Guaranteed", tolerant(), Some("Evicted")),
            (disk, "NoSchedule", "BestEffort", json!({"priority": CRITICAL}), None),
            (Pressure::default(), "NoExecute", "Burstable", json!({}), Some("TaintToleration")),
            (Pressure::default(), "NoExecute", "Burstable", tolerant(), None),
        ] {
            let node =
                json!({"spec": {"taints": [{"key": "a", "effect": effect}]}, "status": {"allocatable": {"pods": "1"}}});
            let pod: Pod = from_value(json!({"spec": spec, "status": {"qosClass": class}})).unwrap();
            let verdict = objection(&pod, &Claim::of(&pod), &[], &from_value(node).unwrap(), pressure);
            assert_eq!(
                verdict.map(|verdict| verdict.reason).as_deref(),
                reason,
                "{pressure:?} {effect} {class} {spec}"
            );
        }
    }
}
