//! Someone who keeps changing their mind, on machines that keep failing.

mod manifests;

use http::Method;
use serde_json::{Value, json};
use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::{
    Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController, Service,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::policy::v1::PodDisruptionBudget;
use setpoint_api::scheduling::v1::PriorityClass;
use setpoint_api::storage::v1::StorageClass;
use setpoint_api::{Kind, table};
use setpoint_reconcile::{Client, Key, Resource};

use self::manifests::READY;
use crate::checks::{Invariant, Verdict};
use crate::cluster::{NODE_PREFIX, NODES};
use crate::network::Network;
use crate::world::{World, is_live};

/// The second is deleted now and then.
const NAMESPACES: [&str; 2] = ["shop", "lab"];
/// How many workloads a run has names for. A name is used again after a deletion, which leads to adoptions.
const WORKLOADS: usize = 7;
const VOLUMES: u8 = 8;

type Type = &'static table::Resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Workload {
    Deployment,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

impl Workload {
    fn resource(self) -> Type {
        match self {
            Self::Deployment => Deployment::RESOURCE,
            Self::ReplicaSet => ReplicaSet::RESOURCE,
            Self::ReplicationController => ReplicationController::RESOURCE,
            Self::StatefulSet => StatefulSet::RESOURCE,
            Self::DaemonSet => DaemonSet::RESOURCE,
            Self::Job => Job::RESOURCE,
            Self::CronJob => CronJob::RESOURCE,
        }
    }

    /// How often it is chosen.
    fn weight(self) -> usize {
        match self {
            Self::Deployment => 5,
            Self::StatefulSet | Self::Job => 3,
            Self::DaemonSet => 2,
            Self::ReplicaSet | Self::ReplicationController | Self::CronJob => 1,
        }
    }
}

pub(crate) struct User {
    client: Client,
    network: Network,
    verdict: Verdict,
    workloads: Vec<(Workload, Key)>,
}

impl User {
    pub(crate) fn new(network: Network, verdict: Verdict, kinds: &[Workload]) -> Self {
        let kinds = Vec::from_iter(kinds.iter().flat_map(|kind| vec![*kind; kind.weight()]));
        let workloads = (1..=WORKLOADS).map(|number| {
            let (kind, namespace) = (pick(&kinds), NAMESPACES[usize::from(one_in(4))]);
            (kind, Key::new(namespace, &format!("{}{number}", kind.resource().singular)))
        });
        Self { workloads: workloads.collect(), client: network.administrator(), network, verdict }
    }

    pub(crate) async fn set_up(&self) {
        for name in NAMESPACES {
            self.create(Namespace::RESOURCE, "", json!({"metadata": {"name": name}})).await;
        }
        self.create(PriorityClass::RESOURCE, "", json!({"metadata": {"name": "high"}, "value": 100})).await;
        for (name, mode) in manifests::CLASSES {
            let provisioner = "kubernetes.io/no-provisioner";
            let class = json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode});
            self.create(StorageClass::RESOURCE, "", class).await;
        }
        for number in 1..=NODES {
            self.start_node(number).await;
        }
        for _ in 0..VOLUMES {
            self.tend_volume(&World::default()).await;
        }
        for (kind, key) in &self.workloads {
            self.launch(*kind, key).await;
        }
    }

    /// Does one thing.
    pub(crate) async fn act(&self, world: &World) {
        match fastrand::u8(..100) {
            0..55 => self.tend_workload(world).await,
            55..75 => self.trouble_pod(world).await,
            75..85 => self.trouble_node(world).await,
            85..91 => self.tend_volume(world).await,
            91..97 => self.tend_claim(world).await,
            _ => match world.get::<Namespace>("", NAMESPACES[1]) {
                Some(namespace) => self.delete(Namespace::RESOURCE, &namespace.metadata, "Background").await,
                None => self.create(Namespace::RESOURCE, "", json!({"metadata": {"name": NAMESPACES[1]}})).await,
            },
        }
    }

    /// Brings the nodes back, and stops the CronJobs. Bad releases and everything else stay as they are.
    pub(crate) async fn heal(&self, world: &World) {
        for number in 1..=NODES {
            self.start_node(number).await;
        }
        for cron_job in world.all::<CronJob>() {
            self.patch(CronJob::RESOURCE, &cron_job.metadata, "", json!({"spec": {"suspend": true}})).await;
        }
    }

    async fn launch(&self, kind: Workload, key: &Key) {
        self.create(kind.resource(), key.namespace(), manifests::workload(kind, key.name())).await;
        if one_in(2) {
            self.create(Service::RESOURCE, key.namespace(), manifests::service(key.name())).await;
        }
        if one_in(3) {
            self.create(PodDisruptionBudget::RESOURCE, key.namespace(), manifests::budget(key.name())).await;
        }
    }

    async fn tend_workload(&self, world: &World) {
        let (kind, key) = pick(&self.workloads);
        let Some(object) = world.of_kind(kind.resource().kind).find(|object| Key::of(*object) == key) else {
            self.create(Namespace::RESOURCE, "", json!({"metadata": {"name": key.namespace()}})).await;
            return self.launch(kind, &key).await;
        };
        let (object, policy) = (object.metadata(), pick(&["Background", "Foreground", "Orphan"]));
        let spec = match (kind, fastrand::u8(..20)) {
            (_, 0..2) | (Workload::Job, 2..10) => return self.delete(kind.resource(), object, policy).await,
            (Workload::Job, 10..14) => json!({"parallelism": fastrand::u8(1..=3)}),
            (Workload::Job | Workload::CronJob, _) => json!({"suspend": one_in(3)}),
            (_, 2) => match world.get::<Service>(key.namespace(), key.name()) {
                Some(service) => return self.delete(Service::RESOURCE, &service.metadata, "Background").await,
                None => return self.create(Service::RESOURCE, key.namespace(), manifests::service(key.name())).await,
            },
            (Workload::Deployment, 3) => match fastrand::choice(world.dependents::<ReplicaSet>(object)) {
                Some(set) => return self.delete(ReplicaSet::RESOURCE, &set.metadata, policy).await,
                None => return,
            },
            (Workload::Deployment, 4) => json!({"strategy": manifests::strategy()}),
            (Workload::Deployment, 5) => json!({"paused": one_in(2)}),
            (Workload::StatefulSet, 3..5) => {
                json!({"updateStrategy": {"rollingUpdate": {"partition": pick(&[0, 0, 2])}}})
            }
            (Workload::DaemonSet, _) | (Workload::Deployment | Workload::StatefulSet, 10..) => {
                json!({"template": manifests::release()})
            }
            _ => json!({"replicas": fastrand::u8(..=7)}),
        };
        self.patch(kind.resource(), object, "", json!({"spec": spec})).await;
    }

    async fn trouble_pod(&self, world: &World) {
        let Some(pod) = fastrand::choice(Vec::from_iter(world.all::<Pod>().filter(|pod| is_live(pod)))) else { return };
        let (object, is_replica) = (&pod.metadata, world.controller::<ReplicaSet>(&pod.metadata).is_some());
        match fastrand::u8(..10) {
            0..2 => self.delete(Pod::RESOURCE, object, "Background").await,
            2..5 => {
                let eviction =
                    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": object.name}});
                self.send(Method::POST, &(path(Pod::RESOURCE, object) + "/eviction"), eviction).await;
            }
            // As when a kubelet runs out of memory.
            5..8 if !pod.spec.node_name.is_empty() => {
                let conditions = json!([{"type": "Ready", "status": "False"}]);
                let status = json!({"phase": "Failed", "reason": "Evicted", "conditions": conditions});
                self.patch(Pod::RESOURCE, object, "/status", json!({"status": status})).await;
            }
            8 if is_replica => {
                self.patch(Pod::RESOURCE, object, "", json!({"metadata": {"labels": {"app": "set-aside"}}})).await;
            }
            _ => {
                let ready = (!object.annotations.contains_key(READY)).then_some("false");
                self.patch(Pod::RESOURCE, object, "", json!({"metadata": {"annotations": {READY: ready}}})).await;
            }
        }
    }

    async fn trouble_node(&self, world: &World) {
        let dead = (1..=NODES).find(|number| self.network.is_down(&node_name(*number)));
        let number = dead.filter(|_| !one_in(3)).unwrap_or_else(|| fastrand::u16(1..=NODES));
        let name = node_name(number);
        match (world.get::<Node>("", &name), self.network.is_down(&name)) {
            (Some(node), true) if one_in(3) => self.delete(Node::RESOURCE, &node.metadata, "Background").await,
            (Some(node), false) if node.spec.unschedulable || one_in(4) => {
                let cordon = json!({"spec": {"unschedulable": !node.spec.unschedulable}});
                self.patch(Node::RESOURCE, &node.metadata, "", cordon).await;
            }
            (Some(_), false) => {
                self.network.count("fault: nodes killed");
                self.network.set_down(&name, true);
            }
            _ => self.start_node(number).await,
        }
    }

    /// Its Node is made for it, or it would register with room for everything.
    async fn start_node(&self, number: u16) {
        let name = node_name(number);
        self.create(Node::RESOURCE, "", manifests::node(&name, number)).await;
        self.network.set_down(&name, false);
    }

    async fn tend_volume(&self, world: &World) {
        match world.all::<PersistentVolume>().find(|volume| volume.status.phase == "Released") {
            Some(used) if one_in(2) => self.delete(PersistentVolume::RESOURCE, &used.metadata, "Background").await,
            Some(used) => {
                let version = &used.metadata.resource_version;
                let wipe = json!({"metadata": {"resourceVersion": version}, "spec": {"claimRef": null}});
                self.patch(PersistentVolume::RESOURCE, &used.metadata, "", wipe).await;
            }
            None => {
                let (name, node) = (format!("volume{}", fastrand::u8(10..100)), node_name(fastrand::u16(1..=NODES)));
                self.create(PersistentVolume::RESOURCE, "", manifests::volume(&name, &node)).await;
            }
        }
    }

    /// New claims come several at once, so that they compete.
    async fn tend_claim(&self, world: &World) {
        match fastrand::choice(Vec::from_iter(world.all::<PersistentVolumeClaim>())).filter(|_| one_in(2)) {
            Some(claim) => self.delete(PersistentVolumeClaim::RESOURCE, &claim.metadata, "Background").await,
            None => {
                for _ in 0..2 {
                    let claim = manifests::claim(&format!("claim{}", fastrand::u8(..6)));
                    self.create(PersistentVolumeClaim::RESOURCE, pick(&NAMESPACES), claim).await;
                }
            }
        }
    }

    async fn create(&self, type_: Type, namespace: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (json!(type_.api_version), json!(type_.kind));
        self.send(Method::POST, &Resource::from(type_).collection_path(namespace).unwrap_or_default(), object).await;
    }

    async fn patch(&self, type_: Type, object: &ObjectMeta, subresource: &str, patch: Value) {
        self.send(Method::PATCH, &(path(type_, object) + subresource), patch).await;
    }

    async fn delete(&self, type_: Type, object: &ObjectMeta, policy: &str) {
        if !object.is_deleting() {
            self.send(Method::DELETE, &path(type_, object), json!({"propagationPolicy": policy})).await;
        }
    }

    async fn send(&self, method: Method, path: &str, body: Value) {
        let type_ = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let sent = self.client.send(method.clone(), path, Some((type_, body.to_string().into_bytes()))).await;
        // Any other refusal would mean that the run does less than it seems to.
        let is_expected = |error: &setpoint_reconcile::Error| {
            matches!(error.code(), Some(404 | 409 | 429)) || error.is_namespace_terminating()
        };
        if let Some(error) = sent.err().filter(|error| !is_expected(error)) {
            self.verdict.fail(Invariant::Errors, "user", format!("{method} {path} {body} was refused: {error}"));
        }
    }
}

fn path(type_: Type, object: &ObjectMeta) -> String {
    Resource::from(type_).object_path(&Key::new(&object.namespace, &object.name)).unwrap_or_default()
}

fn node_name(number: u16) -> String {
    format!("{NODE_PREFIX}{number}")
}

fn one_in(chances: u8) -> bool {
    fastrand::u8(..chances) == 0
}

fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}
