//! The rule on its own, with three nodes: `a` and `b` in the zone `east`, and `c` in `west`.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::json::from_value;
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::BIND_COMPLETED;
use setpoint_reconcile::{Key, Write};

use super::Volumes;
use crate::cluster::Cluster;
use crate::rule::{Change, Progress, Rule, Update};
use crate::site::Site;

pub(super) const ZONE: &str = "topology.kubernetes.io/zone";

pub(super) struct Bench {
    pub rule: Volumes,
    cluster: Cluster,
    version: u32,
}

/// A pod in `shop` that uses these claims.
pub(super) fn pod(name: &str, claims: &[&str]) -> Pod {
    let volumes = claims.iter().map(|claim| json!({"persistentVolumeClaim": {"claimName": claim}}));
    crate::tests::pod(name, json!({"volumes": Vec::from_iter(volumes)}))
}

/// Of the class `late`.
pub(super) fn claim(name: &str, size: &str) -> PersistentVolumeClaim {
    let spec = json!({"storageClassName": "late", "resources": {"requests": {"storage": size}}});
    from_value(json!({"metadata": {"namespace": "shop", "name": name, "uid": name}, "spec": spec})).unwrap()
}

pub(super) fn bound(name: &str, volume: &str) -> PersistentVolumeClaim {
    let mut claim = claim(name, "1Gi");
    claim.spec.volume_name = volume.into();
    claim.metadata.annotations.insert(BIND_COMPLETED.into(), "yes".into());
    claim
}

/// Free, of the class `late`, and only on `nodes` if there are any.
pub(super) fn volume(name: &str, size: &str, nodes: &[&str]) -> PersistentVolume {
    let term = |node| json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [node]}]});
    let affinity = json!({"required": {"nodeSelectorTerms": Vec::from_iter(nodes.iter().map(term))}});
    let spec = json!({
        "storageClassName": "late",
        "capacity": {"storage": size},
        "csi": {"driver": "disks", "volumeHandle": name},
        "nodeAffinity": (!nodes.is_empty()).then_some(affinity),
    });
    from_value(json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}})).unwrap()
}

pub(super) fn class(provisioner: &str, topologies: Value) -> StorageClass {
    let mut class = json!({"metadata": {"name": "late"}, "volumeBindingMode": "WaitForFirstConsumer"});
    (class["provisioner"], class["allowedTopologies"]) = (provisioner.into(), topologies);
    from_value(class).unwrap()
}

impl Bench {
    pub(super) fn new(provisioner: &str) -> Self {
        let mut bench = Self { rule: Volumes::default(), cluster: Cluster::default(), version: 0 };
        for (name, zone) in [("a", "east"), ("b", "east"), ("c", "west")] {
            let node = json!({"metadata": {"name": name, "labels": {"host": name, ZONE: zone}}});
            bench.cluster.set_node(name, Some(Arc::new(from_value(node).unwrap())));
        }
        bench.put(class(provisioner, Value::Null));
        bench
    }

    /// Stores `object` at a new version.
    pub(super) fn put<K: Kind>(&mut self, mut object: K) -> Vec<Change> {
        self.version += 1;
        object.metadata_mut().resource_version = self.version.to_string();
        self.observe(&Update::put(object))
    }

    pub(super) fn observe(&mut self, update: &Update) -> Vec<Change> {
        let mut changes = Vec::new();
        self.rule.observe(update, &mut changes);
        changes
    }

    /// Why `site` cannot take the pod; empty if it can.
    fn refusal(&self, pod: &Pod, site: &Site) -> String {
        let (check, mut reasons) = (self.rule.prepare(pod), Vec::new());
        match &check {
            Ok(check) => check.iter().for_each(|check| check.filter(site, &mut reasons)),
            Err(blocked) => return blocked.reason.clone(),
        }
        reasons.iter().map(ToString::to_string).collect()
    }

    pub(super) fn refusal_on(&self, pod: &Pod, node: &str) -> String {
        self.refusal(pod, &Site::of(self.cluster.hosts.get(node).unwrap()))
    }

    /// The same, if `victim` were preempted.
    pub(super) fn refusal_without(&self, pod: &Pod, node: &str, victim: &Pod) -> String {
        let host = self.cluster.hosts.get(node).unwrap();
        self.refusal(pod, &Site::of(host).without([&*host.residents[&Key::of(victim)]]))
    }

    pub(super) fn place(&mut self, pod: &Pod, node: &str) {
        self.cluster.enter(&Key::of(pod), node, &Arc::new(pod.clone()));
        self.rule.enter(pod, node);
    }

    /// The names of the nodes that can take the pod, run together.
    pub(super) fn fits(&self, pod: &Pod) -> String {
        ["a", "b", "c"].into_iter().filter(|node| self.refusal_on(pod, node).is_empty()).collect()
    }

    /// Whether the pod, if it were turned away now, would be tried again for what `change` does.
    pub(super) fn wakes(&mut self, pod: &Pod, change: impl FnOnce(&mut Self) -> Vec<Change>) -> bool {
        let awaits = self.rule.prepare(pod).map_or_else(|blocked| blocked.awaits, |check| check.unwrap().awaits());
        change(self).iter().any(|change| awaits.contains(change))
    }

    pub(super) fn reserve(&mut self, pod: &Pod, node: &str) -> Vec<Write> {
        self.rule.reserve(pod, self.cluster.hosts.get(node).unwrap())
    }

    pub(super) fn release(&mut self, pod: &Pod) -> Vec<Change> {
        let mut changes = Vec::new();
        self.rule.release(pod, &mut changes);
        changes
    }

    /// `done`, `waiting`, or why it has failed.
    pub(super) fn progress(&self, pod: &Pod, node: &str) -> String {
        match self.rule.progress(pod, self.cluster.hosts.get(node).unwrap()) {
            Progress::Done => "done".into(),
            Progress::Waiting(_) => "waiting".into(),
            Progress::Failed(why) => why,
        }
    }
}
