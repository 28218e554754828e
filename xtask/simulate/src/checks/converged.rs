//! What must be true once the cluster has fallen silent. Bad releases are still there, so each demand for progress is
//! one that nothing stands in the way of.

use std::collections::BTreeSet;
use std::fmt::Debug;

use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::{
    Endpoints, Node, PersistentVolume, PersistentVolumeClaim, Pod, PodTemplateSpec, ReplicationController, Service,
};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::policy::v1::PodDisruptionBudget;
use setpoint_api::{Kind, Map};

use super::{Invariant, Verdict, daemons, jobs, ordinals, room, volumes};
use crate::world::{World, count, is_live, selects, serves};

pub(crate) fn converged(world: &World, verdict: &Verdict) {
    for (kind, object) in world.everything() {
        leftovers(&Subject { kind, object, world, verdict });
    }
    each(world, verdict, node);
    each(world, verdict, pod);
    each(world, verdict, replica_set);
    each(world, verdict, replication_controller);
    each(world, verdict, deployment);
    each(world, verdict, stateful_set);
    each(world, verdict, daemon_set);
    each(world, verdict, job);
    each(world, verdict, service);
    each(world, verdict, budget);
    each(world, verdict, claim);
    each(world, verdict, volume);
}

fn each<K: Kind>(world: &World, verdict: &Verdict, check: fn(&K, &Subject<'_>)) {
    for object in world.all::<K>() {
        check(object, &Subject { kind: K::RESOURCE.kind, object: object.metadata(), world, verdict });
    }
}

struct Subject<'a> {
    kind: &'a str,
    object: &'a ObjectMeta,
    world: &'a World,
    verdict: &'a Verdict,
}

impl Subject<'_> {
    fn expect<T: PartialEq + Debug>(&self, what: &str, found: T, wanted: T) {
        let ObjectMeta { namespace, name, .. } = self.object;
        self.verdict.demand(Invariant::Convergence, name, found == wanted, || {
            format!("{} {namespace}/{name}: {what} is {found:?}, and should be {wanted:?}", self.kind)
        });
    }

    fn pods(&self) -> Vec<&Pod> {
        self.world.live_pods(self.object)
    }

    /// All pods in its namespace.
    fn neighbours(&self) -> impl Iterator<Item = &Pod> {
        self.world.all::<Pod>().filter(|pod| pod.metadata.namespace == self.object.namespace)
    }
}

/// How many there are, and how many of them are ready.
fn tally(pods: &[&Pod]) -> (i32, i32) {
    (count(pods, |_| true), count(pods, |pod| pod.is_ready()))
}

fn runs(pod: &Pod, template: &PodTemplateSpec) -> bool {
    pod.spec.containers().iter().map(|it| &it.image).eq(template.spec.containers().iter().map(|it| &it.image))
}

fn has_labels(object: &ObjectMeta, labels: &Map<String>) -> bool {
    labels.iter().all(|(key, value)| object.labels.get(key) == Some(value))
}

fn claims(pod: &Pod) -> impl Iterator<Item = &String> {
    pod.spec.volumes.iter().filter_map(|it| Some(&it.volume_source.persistent_volume_claim.as_ref()?.claim_name))
}

fn leftovers(it: &Subject<'_>) {
    let owners = &it.object.owner_references;
    if !owners.is_empty() && !it.object.is_deleting() {
        it.expect("having an owner", owners.iter().any(|link| it.world.with_uid(&link.uid).is_some()), true);
    }
    if it.object.is_deleting() {
        let is_in_use = match it.kind {
            "PersistentVolumeClaim" => it.neighbours().flat_map(claims).any(|name| *name == it.object.name),
            "PersistentVolume" => {
                it.world.get("", &it.object.name).and_then(|pv| volumes::holder(pv, it.world)).is_some()
            }
            _ => false,
        };
        it.expect("having a reason to outlast its deletion", is_in_use, true);
    }
}

fn node(node: &Node, it: &Subject<'_>) {
    it.expect("Ready", node.condition("Ready").map(|ready| ready.status.as_str()), Some("True"));
    let taints = Vec::from_iter(node.spec.taints.iter().map(|taint| taint.key.as_str()));
    it.expect(
        "its taints",
        taints,
        Vec::from_iter(node.spec.unschedulable.then_some("node.kubernetes.io/unschedulable")),
    );
}

fn pod(pod: &Pod, it: &Subject<'_>) {
    if pod.is_finished() {
        it.expect("its finalizers", pod.metadata.finalizers.as_slice(), &[]);
    } else if !pod.spec.node_name.is_empty() {
        let is_bad = pod.metadata.annotations.contains_key("simulate.setpoint.dev/ready");
        it.expect("running and ready", (pod.status.phase.as_str(), pod.is_ready()), ("Running", !is_bad));
    } else {
        it.expect("PodScheduled", pod.status.condition("PodScheduled").map(|it| it.status.as_str()), Some("False"));
        let is_bound = |name: &String| {
            let claim = it.world.get::<PersistentVolumeClaim>(&pod.metadata.namespace, name);
            claim
                .is_some_and(|claim| is_shared(claim) && claim.status.phase == "Bound" && !claim.metadata.is_deleting())
        };
        if pod.spec.topology_spread_constraints.is_empty() && claims(pod).all(is_bound) {
            let is_open =
                |node: &&Node| daemons::node_of(pod).map_or(!node.spec.unschedulable, |own| own == node.metadata.name);
            let mut nodes = it.world.all::<Node>().filter(is_open);
            let fitting = nodes.find(|node| {
                has_labels(&node.metadata, &pod.spec.node_selector) && room::lack(pod, node, it.world).is_none()
            });
            it.expect("a node with room for it", fitting.map(|node| &node.metadata.name), None);
        }
    }
}

fn replica_set(set: &ReplicaSet, it: &Subject<'_>) {
    let (status, (pods, ready)) = (&set.status, tally(&it.pods()));
    it.expect("the number of pods", Some(pods), set.spec.replicas);
    let found = (status.observed_generation, status.replicas, status.ready_replicas, status.available_replicas);
    it.expect("its status", found, (set.metadata.generation, pods, ready, ready));
    let is_stray =
        |pod: &Pod| is_live(pod) && pod.metadata.controller().is_none() && selects(set.spec.selector.as_deref(), pod);
    it.expect("the number of pods to adopt", count(it.neighbours(), is_stray), 0);
}

fn replication_controller(controller: &ReplicationController, it: &Subject<'_>) {
    let (status, (pods, ready)) = (&controller.status, tally(&it.pods()));
    it.expect("the number of pods", Some(pods), controller.spec.replicas);
    let found = (status.observed_generation, status.replicas, status.ready_replicas, status.available_replicas);
    it.expect("its status", found, (controller.metadata.generation, pods, ready, ready));
}

fn deployment(deployment: &Deployment, it: &Subject<'_>) {
    let sets = it.world.dependents::<ReplicaSet>(it.object);
    let all = Vec::from_iter(sets.iter().flat_map(|set| it.world.live_pods(&set.metadata)));
    let (status, (pods, ready)) = (&deployment.status, tally(&all));
    let found = (status.observed_generation, status.replicas, status.ready_replicas, status.available_replicas);
    it.expect("its status", found, (deployment.metadata.generation, pods, ready, ready));
    let is_current = |set: &&&ReplicaSet| set.spec.template.spec == deployment.spec.template.spec;
    let current = Vec::from_iter(sets.iter().filter(is_current).flat_map(|set| it.world.live_pods(&set.metadata)));
    if !deployment.spec.paused && current.iter().all(|pod| pod.is_ready()) {
        let replicas = deployment.spec.replicas.unwrap_or(1);
        it.expect("the number of all and of updated pods", (pods, status.updated_replicas), (replicas, replicas));
    }
}

fn stateful_set(set: &StatefulSet, it: &Subject<'_>) {
    let all = it.world.dependents::<Pod>(it.object);
    let (status, (pods, ready)) = (&set.status, tally(&all));
    let found = (status.observed_generation, status.replicas, status.ready_replicas, status.available_replicas);
    it.expect("its status", found, (set.metadata.generation, pods, ready, ready));
    // A pod is not made while the claim of an earlier one is being deleted.
    let waits = it.world.all::<PersistentVolumeClaim>().any(|claim| claim.metadata.is_deleting());
    if pods == ready && !waits {
        let ordinals: BTreeSet<_> = all.iter().filter_map(|pod| ordinals::ordinal(pod)).collect();
        it.expect("its ordinals", ordinals, (0..set.spec.replicas.unwrap_or(1)).collect());
        let partition = set.spec.update_strategy.rolling_update.as_ref().and_then(|rolling| rolling.partition);
        let is_behind = |pod: &&Pod| ordinals::ordinal(pod) >= partition && !runs(pod, &set.spec.template);
        it.expect("the number of pods to update", count(&all, is_behind), 0);
    }
}

fn daemon_set(set: &DaemonSet, it: &Subject<'_>) {
    let nodes = it.world.all::<Node>().filter(|node| has_labels(&node.metadata, &set.spec.template.spec.node_selector));
    let (wanted, pods) = (nodes.map(|node| node.metadata.name.as_str()).collect::<BTreeSet<_>>(), it.pods());
    it.expect("its nodes", &pods.iter().filter_map(|pod| daemons::node_of(pod)).collect(), &wanted);
    let (status, nodes) = (&set.status, count(&wanted, |_| true));
    let found = (status.observed_generation, status.desired_number_scheduled, status.current_number_scheduled);
    it.expect("its status", found, (set.metadata.generation, nodes, nodes));
    if pods.iter().all(|pod| pod.is_ready()) {
        let updated = count(&pods, |pod| runs(pod, &set.spec.template));
        let found = [tally(&pods).0, updated, status.number_available, status.updated_number_scheduled];
        it.expect("the number of pods, updated pods, and those in its status", found, [nodes; 4]);
    }
}

fn job(job: &Job, it: &Subject<'_>) {
    let (active, _) = tally(&it.pods());
    it.expect("status.active", job.status.active, active);
    it.expect("having pods", active > 0, !jobs::is_over(job) && job.spec.suspend != Some(true));
    if jobs::is_over(job) {
        it.expect("the time that it has left to live", job.spec.ttl_seconds_after_finished, None);
    }
}

fn service(service: &Service, it: &Subject<'_>) {
    if service.spec.selector.is_empty() {
        return;
    }
    let serving = it.neighbours().filter(|pod| serves(pod) && has_labels(&pod.metadata, &service.spec.selector));
    let mut wanted = Vec::from_iter(serving.map(|pod| &pod.metadata.uid));
    wanted.sort();

    let endpoints = it.world.get::<Endpoints>(&it.object.namespace, &it.object.name);
    let addresses = endpoints.iter().flat_map(|it| &it.subsets).flat_map(|subset| &subset.addresses);
    let mut found = Vec::from_iter(addresses.filter_map(|address| Some(&address.target_ref.as_ref()?.uid)));
    found.sort();
    it.expect("the ready pods in its Endpoints", endpoints.map(|_| &found), Some(&wanted));

    let is_own = |slice: &&EndpointSlice| {
        let service = slice.metadata.labels.get("kubernetes.io/service-name");
        slice.metadata.namespace == it.object.namespace && service == Some(&it.object.name)
    };
    let endpoints = it.world.all::<EndpointSlice>().filter(is_own).flat_map(EndpointSlice::endpoints);
    let ready = endpoints.filter(|endpoint| endpoint.conditions.ready == Some(true));
    let mut found = Vec::from_iter(ready.filter_map(|endpoint| Some(&endpoint.target_ref.as_ref()?.uid)));
    found.sort();
    it.expect("the ready pods in its slices", found, wanted);
}

fn budget(budget: &PodDisruptionBudget, it: &Subject<'_>) {
    let status = &budget.status;
    // A budget cannot tell how many pods to expect of an owner that has no scale.
    if !status.conditions.iter().any(|condition| condition.reason == "SyncFailed") {
        let healthy = count(it.neighbours(), |pod| serves(pod) && selects(budget.spec.selector.as_deref(), pod));
        let found = (status.observed_generation, status.current_healthy, status.disrupted_pods.len());
        it.expect("its status", found, (budget.metadata.generation, healthy, 0));
    }
}

fn is_shared(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.storage_class_name.as_deref() == Some("shared")
}

fn claim(claim: &PersistentVolumeClaim, it: &Subject<'_>) {
    if let Some(volume) = it.world.get::<PersistentVolume>("", &claim.spec.volume_name) {
        let holder = volumes::holder(volume, it.world).map(|holder| &holder.metadata.uid);
        it.expect(
            "its phase and its volume's claim",
            (claim.status.phase.as_str(), holder),
            ("Bound", Some(&it.object.uid)),
        );
    } else if is_shared(claim) && !it.object.is_deleting() {
        let is_free =
            |volume: &PersistentVolume| volume.spec.storage_class_name == "shared" && volume.spec.claim_ref.is_none();
        it.expect("the number of volumes that it could have", count(it.world.all(), is_free), 0);
    }
}

fn volume(volume: &PersistentVolume, it: &Subject<'_>) {
    let phase = match (&volume.spec.claim_ref, volumes::holder(volume, it.world)) {
        (None, _) => "Available",
        (Some(_), None) => "Released",
        (Some(_), Some(claim)) => {
            it.expect("its claim's volume", &claim.spec.volume_name, &it.object.name);
            "Bound"
        }
    };
    it.expect("its phase", volume.status.phase.as_str(), phase);
}
