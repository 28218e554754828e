//! The nodes and the provisioners of a sandbox, for which all goes well and at once.
//!
//! They leave alone the pods that were already on a node, and the Nodes themselves, so those stay as well or ill as
//! they really are.

use std::collections::{BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::{NO_PROVISIONER, SELECTED_NODE, binds_late, class_of_claim};
use setpoint_reconcile::{Caches, Client, Error, Key, Method, Patch, Resource, Write};

use crate::references::{self, Reference};

/// New pods have been ready for this long, so that no rollout waits for `minReadySeconds`.
const HEAD_START: Duration = Duration::from_hours(24);
/// From a range for benchmarks, so that no Service's pods could have them.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub(super) struct StandIns {
    client: Client,
    caches: Caches,
    /// Those whose ConfigMaps and Secrets have been copied.
    pub(super) namespaces: HashSet<String>,
    /// The uids of pods that need no start, and of claims that need no volume.
    seen: HashSet<String>,
    started: u32,
}

impl StandIns {
    pub(super) async fn new(client: Client, caches: Caches, namespaces: HashSet<String>) -> Result<Self, Error> {
        let (pods, claims) = (caches.of::<Pod>(), caches.of::<PersistentVolumeClaim>());
        let (nodes, classes) = (caches.of::<Node>(), caches.of::<StorageClass>());
        tokio::join!(pods.synced(), claims.synced(), nodes.synced(), classes.synced());
        let is_held = |claim: &&Arc<PersistentVolumeClaim>| {
            claim.metadata.annotations.contains_key("volume.kubernetes.io/storage-provisioner")
        };
        let seen = claims.all().iter().filter(is_held).map(|it| it.metadata.uid.clone()).collect();
        let mut stand_ins = Self { client, caches, namespaces, seen, started: 0 };
        for pod in pods.all().iter().filter(|pod| pod.status.phase == "Pending" && pod.status.start_time.is_some()) {
            // One that lacks something starts if the change brings it. Any other trouble stays.
            if !is_starting(pod) && stand_ins.can_start(pod).await? {
                stand_ins.seen.insert(pod.metadata.uid.clone());
            }
        }
        Ok(stand_ins)
    }

    /// Does what is due.
    pub(super) async fn act(&mut self) -> Result<(), Error> {
        let nodes = self.caches.of::<Node>();
        let is_up = |name: &str| {
            nodes.get(&Key::cluster(name)).is_some_and(|it| it.condition("Ready").is_some_and(|it| it.status == "True"))
        };
        for pod in self.caches.of::<Pod>().all() {
            let is_leaving = pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
            let is_new = pod.status.phase == "Pending" && !self.seen.contains(&pod.metadata.uid);
            let write = match () {
                () if !(is_leaving || is_new) || !is_up(&pod.spec.node_name) => continue,
                () if is_leaving => {
                    let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
                    Write::delete_with(Resource::of::<Pod>(), &pod.metadata, at_once)
                }
                () if !self.can_start(&pod).await? => continue,
                () => Write::patch(&*pod, Patch::Merge(json!({"status": self.start(&pod)}))).subresource("status"),
            };
            unless_overtaken(self.client.write(&write).await)?;
        }
        for claim in self.caches.of::<PersistentVolumeClaim>().all() {
            if let Some(volume) = self.provision(&claim) {
                let content = Some(("application/json", volume.to_string().into()));
                let path = Resource::of::<PersistentVolume>().collection_path("")?;
                unless_overtaken(self.client.send(Method::POST, &path, content).await)?;
            }
        }
        Ok(())
    }

    async fn can_start(&self, pod: &Pod) -> Result<bool, Error> {
        Ok(!self.namespaces.contains(&pod.metadata.namespace) || lacking(&self.client, pod).await?.is_none())
    }

    /// The schedulers that pods are waiting for, and that a sandbox does not have.
    pub(super) fn other_schedulers(&self) -> BTreeSet<String> {
        let waiting = self.caches.of::<Pod>().all().into_iter().filter(|pod| pod.spec.node_name.is_empty());
        waiting.map(|pod| pod.spec.scheduler_name.clone()).filter(|name| name != "default-scheduler").collect()
    }

    /// A pod that is meant to end has succeeded.
    fn start(&mut self, pod: &Pod) -> Value {
        self.seen.insert(pod.metadata.uid.clone());
        self.started += 1;
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.started).to_string();
        let long_ago = Time::now().plus_seconds(-HEAD_START.as_secs().cast_signed()).to_string();
        let is_task = pod.metadata.controller().is_some_and(|owner| owner.kind == "Job");
        let status = if is_task { "False" } else { "True" };
        let conditions = [("PodScheduled", "True"), ("ContainersReady", status), ("Ready", status)]
            .map(|(type_, status)| json!({"type": type_, "status": status, "lastTransitionTime": long_ago}));
        let phase = if is_task { "Succeeded" } else { "Running" };
        json!({
            "phase": phase, "startTime": long_ago, "conditions": conditions, "podIP": address, "podIPs": [{"ip": address}],
            "containerStatuses": null, "initContainerStatuses": null,
        })
    }

    /// The volume that is due for `claim`, if one is.
    fn provision(&mut self, claim: &PersistentVolumeClaim) -> Option<Value> {
        let PersistentVolumeClaim { metadata, spec, .. } = claim;
        let class = self.caches.of::<StorageClass>().get(&Key::cluster(class_of_claim(claim)?))?;
        let has_node = !binds_late(&class) || metadata.annotations.contains_key(SELECTED_NODE);
        let is_due = spec.volume_name.is_empty() && class.provisioner != NO_PROVISIONER && has_node;
        (is_due && self.seen.insert(metadata.uid.clone())).then(|| {
            let spec = json!({
                "capacity": {"storage": spec.resources.requests.get("storage").map(ToString::to_string)},
                "accessModes": spec.access_modes,
                "volumeMode": spec.volume_mode,
                "storageClassName": class.metadata.name,
                "claimRef": {"namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid},
                "hostPath": {"path": "/nowhere"},
            });
            json!({"metadata": {"name": format!("pvc-{}", metadata.uid)}, "spec": spec})
        })
    }
}

/// Whether it came to its node in the last minute, and nothing has gone wrong there.
fn is_starting(pod: &Pod) -> bool {
    let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let mut reasons = containers.flat_map(|it| &it.state.waiting).map(|waiting| waiting.reason.as_str());
    pod.status.start_time.is_some_and(|started| Time::now().since(started) < Duration::from_mins(1))
        && reasons.all(|reason| matches!(reason, "ContainerCreating" | "PodInitializing"))
}

/// The first thing that `pod` needs to start, and that is not there.
pub(super) async fn lacking(client: &Client, pod: &Pod) -> Result<Option<String>, Error> {
    let key_of = |name| Key::new(&pod.metadata.namespace, name);
    for reference in references::of(&pod.spec) {
        let lacking = match reference {
            // A new namespace gets it from a controller that has the cluster's authority.
            Reference::ConfigMap("kube-root-ca.crt", _) => None,
            Reference::ConfigMap(name, key) => match client.get::<ConfigMap>(&key_of(name)).await? {
                Some(map) => key
                    .filter(|key| !references::has_key(&map, key))
                    .map(|key| format!("the key {key} of the ConfigMap {name}")),
                None => Some(format!("the ConfigMap {name}")),
            },
            Reference::Secret(name) => {
                client.get::<Secret>(&key_of(name)).await?.is_none().then(|| format!("the Secret {name}"))
            }
        };
        if lacking.is_some() {
            return Ok(lacking);
        }
    }
    Ok(None)
}

/// The caches may be a moment behind.
fn unless_overtaken<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    outcome.map(drop).or_else(|error| if error.is_not_found() || error.is_conflict() { Ok(()) } else { Err(error) })
}
