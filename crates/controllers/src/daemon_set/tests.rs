use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::json::to_value;

use super::blueprint::{Fit, node_of};
use super::world::{BROKEN, World, image, node, rolling};
use super::*;
use crate::pods::GATHER_READY;
use crate::replica_set::fixtures::{at, with};

const NOTHING: [&str; 0] = [];
const GENERATION: &str = "deprecated.daemonset.template.generation";

fn settled(nodes: usize, spec: &Value) -> World {
    let mut world = World::new(nodes, spec);
    world.settle();
    world
}

fn pod_spec(fields: &Value) -> Value {
    json!({"template": {"spec": fields}})
}

fn tainted(key: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": effect}]}})
}

fn unready() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
}

fn ended(phase: &str) -> Value {
    json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}})
}

impl World {
    /// Each pod as `node=image`, with a dash after one that is being deleted.
    fn pods(&self) -> String {
        let describe = |pod: &Arc<Pod>| {
            format!("{}={}{}", node_of(pod), image(pod), if pod.metadata.is_deleting() { "-" } else { "" })
        };
        let mut pods = Vec::from_iter(self.seen.pods.iter().map(describe));
        pods.sort();
        pods.join(" ")
    }

    /// Changes the newest pod on a node.
    fn edit_pod(&mut self, on: &str, changes: &Value) -> &mut Self {
        let pod = self.seen.pods.iter_mut().rfind(|pod| node_of(pod) == on).unwrap();
        *pod = Arc::new(with(pod.as_ref(), changes));
        self
    }

    fn edit_node(&mut self, name: &str, changes: &Value) -> &mut Self {
        *self.seen.nodes.iter_mut().find(|node| node.metadata.name == name).unwrap() = Arc::new(node(name, changes));
        self
    }

    /// Desired, current, updated, ready, available, unavailable and misscheduled.
    fn counts(&self) -> [i32; 7] {
        let status = &self.set.status;
        [
            status.desired_number_scheduled,
            status.current_number_scheduled,
            status.updated_number_scheduled,
            status.number_ready,
            status.number_available,
            status.number_unavailable,
            status.number_misscheduled,
        ]
    }
}

#[test]
fn a_node_fits_by_its_name_labels_and_taints() {
    let ssd = json!({"metadata": {"labels": {"disk": "ssd"}}});
    let term = json!({"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]});
    let diskless = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let no_network = tainted("node.kubernetes.io/network-unavailable", "NoSchedule");
    for (spec, changes, fit) in [
        (json!({}), json!({}), Fit::Wanted),
        (json!({"nodeName": "a"}), json!({}), Fit::Wanted),
        (json!({"nodeName": "b"}), json!({}), Fit::Barred),
        (json!({"nodeSelector": {"disk": "ssd"}}), ssd.clone(), Fit::Wanted),
        (json!({"nodeSelector": {"disk": "ssd"}}), tainted("gpu", "NoSchedule"), Fit::Barred),
        (json!({"affinity": {"nodeAffinity": diskless}}), ssd, Fit::Barred),
        (json!({}), tainted("gpu", "PreferNoSchedule"), Fit::Wanted),
        (json!({}), tainted("gpu", "NoSchedule"), Fit::Closed),
        (json!({}), tainted("gpu", "NoExecute"), Fit::Barred),
        (json!({"tolerations": [{"operator": "Exists"}]}), tainted("gpu", "NoExecute"), Fit::Wanted),
        (json!({}), tainted("node.kubernetes.io/unschedulable", "NoSchedule"), Fit::Wanted),
        (json!({}), tainted("node.kubernetes.io/not-ready", "NoExecute"), Fit::Wanted),
        (json!({}), tainted("node.kubernetes.io/not-ready", "NoSchedule"), Fit::Closed),
        (json!({}), no_network.clone(), Fit::Closed),
        (json!({"hostNetwork": true}), no_network, Fit::Wanted),
    ] {
        let set = World::new(0, &pod_spec(&spec)).set;
        assert_eq!(Blueprint::of(&set).fit(&node("a", &changes)), fit, "{spec} on {changes}");
    }
}

#[test]
fn a_pod_is_pinned_stamped_and_tolerates_its_nodes_troubles() {
    let key = "node.kubernetes.io/unreachable";
    let brief = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
    let term = json!({"matchExpressions": [{"key": "disk", "operator": "DoesNotExist"}]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let mut affinity = json!({"nodeAffinity": {
        required: {"nodeSelectorTerms": [term, term]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}],
    }});
    let mut world = World::new(1, &pod_spec(&json!({"tolerations": [brief], "affinity": affinity})));
    world.set.metadata.annotations.insert(GENERATION.into(), "4".into());
    let Seen { pods, revisions, .. } = &world.reconcile().seen;

    let (pod, hash) = (to_value(pods[0].as_ref()), &revisions[0].metadata.labels[history::POD_LABEL]);
    let labels = json!({"app": "web", "controller-revision-hash": hash, "pod-template-generation": "4"});
    assert_eq!(pod["metadata"]["labels"], labels);
    let pin = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    affinity["nodeAffinity"][required]["nodeSelectorTerms"] = json!([pin]);
    assert_eq!(pod["spec"]["affinity"], affinity);
    assert_eq!(pod["spec"]["tolerations"][0], json!({"key": key, "operator": "Exists", "effect": "NoExecute"}));
    assert_eq!(pods[0].spec.tolerations.len(), 6);
}

#[test]
fn pods_follow_the_nodes() {
    let mut world = World::new(3, &json!({}));
    assert_eq!(world.reconcile().counts(), [3, 3, 3, 0, 0, 3, 0]);
    world.settle().edit_node("a", &tainted("gpu", "NoSchedule")).edit_node("b", &tainted("gpu", "NoExecute"));
    assert_eq!(world.reconcile().pods(), "a=app:1 b=app:1- c=app:1");
    assert_eq!(world.counts(), [1, 1, 1, 1, 1, 0, 2]);
    assert_eq!(world.edit_pod("a", &ended("Failed")).settle().pods(), "c=app:1");
    assert_eq!(world.edit_node("b", &json!({})).settle().pods(), "b=app:1 c=app:1");
    assert_eq!(world.decide().wake(), None);
}

#[test]
fn a_pod_that_waits_for_a_node_that_is_gone_is_deleted() {
    let mut world = World::new(2, &json!({}));
    world.reconcile().run_pod(0);
    world.seen.nodes.clear();
    assert_eq!((world.reconcile().pods(), world.counts()), ("a=app:1 b=app:1-".into(), [0; 7]));
}

#[test]
fn of_duplicates_the_oldest_that_is_on_the_node_stays() {
    let older = json!({"name": "twin", "creationTimestamp": at(-5).to_string()});
    for spec in [rolling(0, 1), rolling(1, 0)] {
        for (changes, doomed) in [
            (json!({"metadata": older}), "web-1"),
            (json!({"metadata": older, "spec": {"nodeName": ""}}), "twin"),
            (json!({"metadata": {"name": "twin"}, "status": {"conditions": []}}), "twin"),
        ] {
            let mut world = settled(1, &spec);
            world.seen.pods.push(Arc::new(with(world.seen.pods[0].as_ref(), &changes)));
            let writes = Vec::from_iter(world.decide().writes().map(Write::to_string));
            assert_eq!(writes, [format!("delete pods shop/{doomed}")], "{spec} {changes}");
        }
    }
}

#[test]
fn a_finished_pod_is_replaced_unless_its_node_is_paused() {
    for (spec, phase, reason) in
        [(rolling(0, 1), "Failed", "FailedDaemonPod"), (rolling(1, 0), "Succeeded", "SucceededDaemonPod")]
    {
        let (mut world, pause) = (settled(2, &spec), Duration::from_secs(2));
        world.edit_pod("a", &ended(phase)).seen.pauses.insert("a".into(), pause);
        assert_eq!((world.reconcile().pods(), world.decide().wake()), ("a=app:1 b=app:1".into(), Some(pause)));

        world.seen.pauses = [("b".into(), pause)].into();
        let decision = world.decide();
        let notes = decision.writes().flat_map(Write::success_notes).map(|note| note.reason);
        assert_eq!(Vec::from_iter(notes), ["SuccessfulDelete", reason]);
        world.seen.pods.retain(|pod| node_of(pod) != "b");
        assert_eq!(world.reconcile().pods(), "a=app:1 a=app:1-");
    }
}

#[test]
fn percentages_round_up_and_always_leave_room_to_move() {
    for (spec, desired, strategy) in [
        (rolling(0, "25%"), 5, Strategy::Replace(2)),
        (rolling("0%", 0), 5, Strategy::Replace(1)),
        (rolling("25%", 0), 5, Strategy::Surge(2)),
        (rolling("25%", 0), 0, Strategy::Surge(1)),
        (json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": {"maxSurge": 1}}}), 5, Strategy::OnDelete),
    ] {
        assert_eq!(Strategy::of(&World::new(0, &spec).set, desired), strategy, "{spec}");
    }
}

#[test]
fn a_bad_release_stalls_and_an_undo_replaces_only_its_pods() {
    let mut world = settled(3, &rolling(0, 2));
    assert_eq!(world.set_image(BROKEN).reconcile().pods(), "a=app:1- b=app:1- c=app:1");
    assert_eq!(world.settle().pods(), "a=broken b=broken c=app:1");
    assert_eq!(world.counts(), [3, 3, 2, 1, 1, 2, 0]);
    assert_eq!(world.set_image("app:1").reconcile().pods(), "a=broken- b=broken- c=app:1");
    assert_eq!(world.settle().counts(), [3, 3, 3, 3, 3, 0, 0]);
    assert_eq!(Vec::from_iter(world.seen.revisions.iter().map(|it| it.revision)), [2, 3]);
}

#[test]
fn an_unavailable_old_pod_goes_first_and_uses_up_the_allowance() {
    let mut world = settled(3, &rolling(0, 1));
    world.edit_pod("b", &unready()).edit_pod("c", &unready()).set_image("app:2");
    assert_eq!(world.reconcile().pods(), "a=app:1 b=app:1- c=app:1-");
}

#[test]
fn a_surge_keeps_the_old_pod_until_the_new_one_is_available() {
    let mut world = settled(2, &rolling(1, 0));
    world.set.spec.min_ready_seconds = 10;
    assert_eq!(world.wait(60).set_image("app:2").settle().pods(), "a=app:1 a=app:2 b=app:1");
    assert_eq!((world.counts(), world.decide().wake()), ([2, 2, 0, 2, 2, 0, 0], Some(Duration::from_secs(10))));
    assert_eq!(world.wait(10).reconcile().pods(), "a=app:1- a=app:2 b=app:1 b=app:2");
}

#[test]
fn a_surge_does_not_wait_for_a_node_whose_old_pod_is_down() {
    let mut world = settled(3, &rolling(1, 0));
    assert_eq!(world.set_image(BROKEN).settle().pods(), "a=app:1 a=broken b=app:1 c=app:1");
    assert_eq!(world.edit_pod("c", &unready()).settle().pods(), "a=app:1 a=broken b=app:1 c=broken");
}

#[test]
fn a_surge_that_fails_at_once_stays_on_its_node() {
    let mut world = settled(2, &rolling(1, 0));
    world.set_image(BROKEN).settle().edit_pod("a", &ended("Failed"));
    world.seen.pauses.insert("a".into(), Duration::from_secs(1));
    assert_eq!(world.settle().pods(), "a=app:1 a=broken b=app:1");
}

#[test]
fn a_rollout_takes_old_pods_from_nodes_that_get_no_new_one() {
    for spec in [rolling(0, 1), rolling(1, 0)] {
        let mut world = settled(2, &spec);
        world.edit_node("a", &tainted("gpu", "NoSchedule")).edit_pod("b", &unready());
        assert_eq!(world.set_image(BROKEN).settle().pods(), "a=app:1 b=broken", "{spec}");
        assert_eq!(world.set_image("app:2").settle().pods(), "b=app:2", "{spec}");
    }
}

#[test]
fn on_delete_waits_for_the_user_and_keeps_the_revisions_in_use() {
    let mut world = settled(2, &json!({"updateStrategy": {"type": "OnDelete"}, "revisionHistoryLimit": 1}));
    world.edit_pod("b", &unready()).set_image("app:2").settle().set_image("app:3").settle().seen.pods.remove(0);
    assert_eq!(world.settle().pods(), "a=app:3 b=app:1");
    assert_eq!(Vec::from_iter(world.seen.revisions.iter().map(|it| it.revision)), [1, 3]);
}

#[test]
fn the_template_generation_speaks_only_for_a_pod_without_a_revision() {
    let mut world = World::new(1, &json!({}));
    world.set.metadata.annotations.insert(GENERATION.into(), "1".into());
    // As when a DaemonSet takes over what a deleted one left.
    assert_eq!(world.settle().set_image("app:2").settle().pods(), "a=app:2");
    world.edit_pod("a", &json!({"metadata": {"labels": {"controller-revision-hash": "lost"}}}));
    assert_eq!(world.decide().summary(), NOTHING);
    // A pod from before the set has another set's count.
    world.set.metadata.creation_timestamp = at(1_000_000);
    assert!(world.decide().summary().iter().any(|write| write.starts_with("delete pods")));
}

#[test]
fn orphans_are_adopted_before_any_pod_is_made_and_a_deleted_set_does_nothing() {
    let mut world = settled(1, &json!({}));
    world.edit_pod("a", &json!({"metadata": {"ownerReferences": []}}));
    assert_eq!(world.decide().summary(), ["patch pods shop/web-1"]);
    world.seen.pods.clear();
    world.set.metadata.deletion_timestamp = Some(at(0));
    assert_eq!(world.decide().summary(), NOTHING);
}

#[test]
fn a_turn_handles_one_burst() {
    let mut world = settled(0, &json!({}));
    world.seen.nodes = (0..BURST + 3).map(|index| Arc::new(node(&format!("n{index}"), &json!({})))).collect();
    assert_eq!(world.decide().writes().count(), BURST);
}

#[test]
fn only_changes_that_a_set_can_see_wake_it() {
    let World { set, seen, .. } = settled(1, &json!({}));
    let heartbeat = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": at(9).to_string()}]}});
    for (changes, looks_the_same, fits_otherwise) in [
        (heartbeat, true, false),
        (json!({"metadata": {"labels": {"disk": "ssd"}}}), false, false),
        (tainted("gpu", "NoSchedule"), false, true),
    ] {
        let (before, after) = (&seen.nodes[0], node("a", &changes));
        let told = (wake::looks_the_same(before, &after), wake::fits_otherwise(&set, before, &after));
        assert_eq!(told, (looks_the_same, fits_otherwise), "{changes}");
    }
    let deleted = json!({"metadata": {"deletionTimestamp": at(0).to_string()}});
    let (running, terminating) = (seen.pods[0].as_ref(), with(seen.pods[0].as_ref(), &deleted));
    for (before, changes, delay) in [
        (running, json!({"spec": {"nodeName": ""}, "status": {"podIP": "10.0.0.1"}}), None),
        (running, unready(), Some(GATHER_READY)),
        (running, deleted, Some(Duration::ZERO)),
        (&terminating, json!({"status": {"phase": "Failed"}}), Some(Duration::ZERO)),
    ] {
        assert_eq!(wake::urgency(before, &with(before, &changes)), delay, "{changes}");
    }
}
