mod claims;
mod history;

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::Kind;

use super::*;
use crate::fixtures::{at, bodies, object};
use crate::replica_set::fixtures::{ready, with, workload};

/// The set `shop/web` and all around it. Its history has `web-old`, which is current, and `web-new`, its template.
struct World {
    set: StatefulSet,
    pods: Vec<Arc<Pod>>,
    revisions: Vec<Arc<ControllerRevision>>,
    claims: Vec<Arc<PersistentVolumeClaim>>,
    pauses: Pauses,
}

impl Surroundings for World {
    fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.pods.iter().find(|pod| pod.metadata.name == name).cloned()
    }

    fn claim(&self, name: &str) -> Option<Arc<PersistentVolumeClaim>> {
        self.claims.iter().find(|claim| claim.metadata.name == name).cloned()
    }

    fn owned_claims(&self) -> Vec<Arc<PersistentVolumeClaim>> {
        let mut owned = self.claims.clone();
        owned.retain(|claim| claim.metadata.owner_references.iter().any(|it| it.uid == self.set.metadata.uid));
        owned
    }
}

impl World {
    /// `pods` has a word for each: its ordinal, and then any of `old`, `pending`, `unready`, `fresh` (ready for 4 s),
    /// `failed`, `succeeded` and `leaving`, each after a colon.
    fn new(replicas: i32, spec: &Value, pods: &str) -> Self {
        let set = with(&workload(replicas), &json!({"spec": spec, "status": {"currentRevision": "web-old"}}));
        let mut world = Self { set, pods: Vec::new(), revisions: Vec::new(), claims: Vec::new(), pauses: [].into() };
        world.revisions = vec![world.revision("web-old", 1, "app:0"), world.revision("web-new", 2, "app:1")];
        world.pods = pods.split_whitespace().map(|word| Arc::new(world.described(word))).collect();
        world
    }

    /// As Kubernetes writes one.
    fn revision(&self, name: &str, number: i64, image: &str) -> Arc<ControllerRevision> {
        let template = json!({
            "$patch": "replace",
            "metadata": {"creationTimestamp": null, "labels": {"app": "web"}},
            "spec": {"containers": [{"image": image, "name": "main", "resources": {}}]},
        });
        let metadata = json!({"namespace": "shop", "name": name, "labels": {"app": "web"}});
        let mut revision: ControllerRevision =
            object(json!({"metadata": metadata, "revision": number, "data": {"spec": {"template": template}}}));
        revision.metadata.owner_references.push(self.set.controller_reference());
        Arc::new(revision)
    }

    fn described(&self, word: &str) -> Pod {
        let mut traits = word.split(':');
        let ordinal = traits.next().unwrap().parse().unwrap();
        let create = members::create(&self.set, ordinal, "web-new", &self.set.spec.template);
        let mut pod = create.object::<Pod>().unwrap().clone();
        (pod.metadata.uid, pod.status.phase) = (format!("pod-{ordinal}"), "Running".into());
        pod.status.conditions.push(ready(at(-3600)));
        let in_phase = |phase| json!({"status": {"phase": phase, "conditions": []}});
        traits.fold(pod, |pod, word| {
            let changes = match word {
                "old" => json!({"metadata": {"labels": {"controller-revision-hash": "web-old"}}}),
                "leaving" => json!({"metadata": {"deletionTimestamp": at(0).to_string()}}),
                "fresh" => json!({"status": {"conditions": [setpoint_api::json::to_value(&ready(at(-4)))]}}),
                "unready" => in_phase("Running"),
                "pending" => in_phase("Pending"),
                "failed" => in_phase("Failed"),
                "succeeded" => in_phase("Succeeded"),
                _ => panic!("no pod is {word}"),
            };
            with(&pod, &changes)
        })
    }

    fn decide(&self) -> Decision {
        decide(&self.set, &self.pods, &self.revisions, self, &self.pauses, &Turn::at(at(0))).unwrap_or_else(|it| *it)
    }

    /// Such as `create web-1, delete web-2`.
    fn writes(&self) -> String {
        let line = |write: &Write| format!("{:?} {}", write.verb(), write.key.name()).to_lowercase();
        Vec::from_iter(self.decide().writes().map(line)).join(", ")
    }
}

fn check(spec: &Value, cases: &[(i32, &str, &str)]) {
    for (replicas, pods, expected) in cases {
        assert_eq!(World::new(*replicas, spec, pods).writes(), *expected, "{replicas} wanted, with {pods}");
    }
}

#[test]
fn an_ordered_set_moves_one_pod_at_a_time() {
    let cases = [
        (3, "", "create web-0"),
        (3, "0:pending", ""),
        (3, "0:fresh", ""),
        (3, "0:leaving", ""),
        (3, "0 2:unready", "create web-1"),
        (3, "0 1:failed 2:failed", "delete web-1"),
        (3, "0:succeeded", "delete web-0"),
        (3, "0:failed:leaving", ""),
        (1, "0 1 2", "delete web-2"),
        (1, "0 1 2:leaving", ""),
        (1, "0:unready 1 2", ""),
        (1, "0 1:unready 2", "delete web-2"),
        (1, "0 1 2:unready", "delete web-2"),
        (1, "0 1:unready 2:unready", ""),
        (0, "0:failed 1:failed", "delete web-1"),
        (3, "0:old 1:old 2:old", "delete web-2"),
        (3, "0:old 1:old 2:fresh", ""),
        (3, "0:old 1:old 2", "delete web-1"),
        (3, "0:old:unready 1:old 2", ""),
        (2, "0:old 1:old 2:old:leaving", ""),
        (3, "0 1 2", ""),
    ];
    check(&json!({"minReadySeconds": 10}), &cases);
}

#[test]
fn a_parallel_set_scales_at_once_and_still_updates_one_by_one() {
    let cases = [
        (3, "1:pending", "create web-0, create web-2"),
        (1, "0:failed 1:unready 2 3:leaving", "delete web-2, delete web-1, delete web-0"),
        (3, "0:old 1:old 2:old:unready", "delete web-2"),
        (3, "0:old 1:old 2:old:failed", "delete web-2"),
        (3, "0:old 1:old 2:old:leaving", ""),
        (3, "0:old 1:old", "create web-2"),
        (3, "0:old 1:old 2:fresh", ""),
        (3, "0:old 1:old 2", "delete web-1"),
    ];
    check(&json!({"podManagementPolicy": "Parallel", "minReadySeconds": 10}), &cases);
}

#[test]
fn ordinals_and_the_partition_count_from_the_start() {
    let spec = json!({"ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let cases = [
        (2, "0 1", "create web-5"),
        (2, "0 1 5 6", "delete web-1"),
        (2, "5:old 6:old", "delete web-6"),
        (2, "5:old 6", ""),
    ];
    check(&spec, &cases);
}

#[test]
fn only_a_pod_that_the_rollout_holds_back_comes_back_as_it_was() {
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let bare = json!({"updateStrategy": {"type": "RollingUpdate"}});
    let whole = json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}});
    for (spec, pods, expected) in [
        (&bare, "1:old", ["web-old", "app:0"]),
        (&bare, "0:old", ["web-new", "app:1"]),
        (&bare, "0:old 2:old", ["web-new", "app:1"]),
        (&bare, "1", ["web-new", "app:1"]),
        (&whole, "1:old", ["web-new", "app:1"]),
        (&partition, "", ["web-old", "app:0"]),
        (&partition, "0:old", ["web-new", "app:1"]),
        (&on_delete, "", ["web-new", "app:1"]),
    ] {
        let pod = &bodies(&World::new(2, spec, pods).decide())[0];
        let revision = &pod["metadata"]["labels"]["controller-revision-hash"];
        assert_eq!([revision, &pod["spec"]["containers"][0]["image"]], expected);
    }
    check(&on_delete, &[(2, "0:old 1:old", "")]);
}

#[test]
fn the_largest_numbers_cost_one_burst() {
    let spec = json!({
        "podManagementPolicy": "Parallel",
        "ordinals": {"start": i32::MAX},
        "updateStrategy": {"rollingUpdate": {"partition": i32::MAX}},
    });
    assert_eq!(World::new(i32::MAX, &spec, "").decide().writes().count(), BURST);
    check(&json!({}), &[(i32::MAX, "0", "create web-1")]);
}

#[test]
fn a_pod_has_the_identity_of_its_ordinal_and_gets_it_back() {
    let mut world = World::new(2, &json!({"serviceName": "peers"}), "0");
    let decision = world.decide();
    let pod = &bodies(&decision)[0];
    let mut labels = json!({"statefulset.kubernetes.io/pod-name": "web-1", "apps.kubernetes.io/pod-index": "1"});
    (labels["app"], labels["controller-revision-hash"]) = ("web".into(), "web-new".into());
    assert_eq!(pod["metadata"]["labels"], labels);
    assert_eq!([&pod["spec"]["hostname"], &pod["spec"]["subdomain"]], ["web-1", "peers"]);
    let note = decision.writes().next().unwrap().success_note().unwrap();
    assert_eq!(note.message, "create Pod web-1 in StatefulSet web successful");
    assert!(decision.confirms_owner());

    Arc::make_mut(&mut world.pods[0]).metadata.labels.remove("statefulset.kubernetes.io/pod-name");
    assert_eq!(bodies(&world.decide())[1]["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"], "web-0");
}

#[test]
fn a_pod_belongs_by_its_labels_and_its_name() {
    let orphan = |name| json!({"name": name, "ownerReferences": []});
    for (changes, writes, warnings) in [
        (orphan("web-0"), "patch web-0", 0),
        (orphan("web-00"), "create web-0", 0),
        (orphan("other-0"), "create web-0", 0),
        (json!({"name": "stray"}), "patch stray", 0),
        (json!({"labels": {"app": "other"}}), "patch web-0", 0),
        (json!({"labels": {"app": "other"}, "ownerReferences": []}), "", 1),
        (json!({"ownerReferences": [{"uid": "other", "controller": true}]}), "", 1),
    ] {
        let mut world = World::new(1, &json!({}), "0");
        world.pods[0] = Arc::new(with(&*world.pods[0], &json!({"metadata": changes})));
        assert_eq!((&*world.writes(), world.decide().notes().len()), (writes, warnings), "{changes}");
    }
}

#[test]
fn a_pause_holds_back_its_own_ordinal_alone() {
    let mut world = World::new(2, &json!({"podManagementPolicy": "Parallel"}), "");
    world.pauses.insert("web-0".into(), Duration::from_secs(2));
    assert_eq!((&*world.writes(), world.decide().wake()), ("create web-1", Some(Duration::from_secs(2))));
}

#[test]
fn a_set_that_is_being_deleted_only_reports() {
    let mut world = World::new(3, &json!({}), "0:failed 5");
    (world.set.metadata.deletion_timestamp, world.revisions) = (Some(at(0)), Vec::new());
    assert_eq!(world.decide().summary(), ["update statefulsets/status shop/web"]);
}

#[test]
fn the_status_counts_pods_and_is_written_once() {
    for (pods, counts, current) in [
        ("0:old 1:old:leaving 2:fresh", [3, 3, 2, 1, 1], "web-old"),
        ("0 1 2:unready", [3, 2, 2, 0, 3], "web-old"),
        ("0:old:unready 1 2 3", [4, 3, 3, 1, 3], "web-old"),
        ("0 1 2", [3, 3, 3, 3, 3], "web-new"),
    ] {
        let mut world = World::new(3, &json!({"minReadySeconds": 10}), pods);
        let it = world.decide().new_status::<StatefulSet>().unwrap().clone();
        let found = [it.replicas, it.ready_replicas, it.available_replicas, it.current_replicas, it.updated_replicas];
        assert_eq!((found, &*it.current_revision, &*it.update_revision), (counts, current, "web-new"), "{pods}");
        assert_eq!(world.decide().wake(), pods.contains("fresh").then_some(Duration::from_secs(6)));
        world.set.status = it;
        assert!(world.decide().new_status::<StatefulSet>().is_none(), "{pods}");
    }
}
