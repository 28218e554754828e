use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::{Kind, names};

use super::revision::{HISTORY, REVISION};
use super::strategy::Bounds;
use super::world::{Actor, BROKEN, World};
use super::*;
use crate::replica_set::fixtures::{after_failure, at, with};

const NOTHING: [&str; 0] = [];

fn settled(replicas: i32, spec: &Value) -> World {
    let mut world = World::new(replicas, spec);
    world.settle();
    world
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    json!({"strategy": {"rollingUpdate": {"maxSurge": surge.into(), "maxUnavailable": unavailable.into()}}})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn describe(status: &DeploymentStatus, type_: &str) -> String {
    let found = status.conditions.iter().find(|condition| condition.type_ == type_);
    found.map(|condition| format!("{} {}", condition.status, condition.reason)).unwrap_or_default()
}

impl World {
    fn condition(&self, type_: &str) -> String {
        describe(&self.deployment.status, type_)
    }

    fn set(&mut self, image: &str) -> &mut ReplicaSet {
        Arc::make_mut(self.sets.values_mut().find(|set| set.spec.template.spec.containers()[0].image == image).unwrap())
    }

    fn annotation(&mut self, image: &str, key: &str) -> String {
        self.set(image).metadata.annotations.get(key).cloned().unwrap_or_default()
    }

    fn decide_now(&self) -> Decision {
        self.decide(&Turn::at(self.now))
    }

    fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now = self.now.plus_seconds(seconds);
        self.settle()
    }

    fn settle_without_nodes(&mut self) -> &mut Self {
        self.settle_with(|actor| !matches!(actor, Actor::Node(_)), |_| {})
    }
}

#[test]
fn bounds_round_towards_more_pods_and_always_leave_room_to_move() {
    for (replicas, spec, most, least_available) in [
        (6, rolling("25%", "25%"), 8, 5),
        (6, rolling(1, 0), 7, 6),
        (3, rolling(0, "10%"), 3, 2),
        (2, rolling(0, 5), 2, 0),
        (0, rolling("25%", "25%"), 0, 0),
        (i32::MAX, rolling(i32::MAX, 0), i32::MAX, i32::MAX),
        (4, json!({"strategy": {"type": "Recreate"}}), 4, 4),
    ] {
        let expected = Bounds { desired: replicas.into(), most: most.into(), least_available: least_available.into() };
        assert_eq!(Bounds::of(&World::new(replicas, &spec).deployment), expected, "{replicas} {spec}");
    }
}

#[test]
fn a_new_deployment_costs_four_writes_besides_its_pods() {
    let mut world = World::new(100, &json!({}));
    let writes = &world.settle_without_nodes().writes;
    let others = writes.iter().filter_map(|write| Some(write.rsplit_once(' ')?.0).filter(|it| *it != "create pods"));
    let status = "update deployments/status";
    assert_eq!(Vec::from_iter(others), ["create replicasets", status, "update replicasets/status", status]);
    assert_eq!(world.condition("Available"), "False MinimumReplicasUnavailable");
    assert_eq!(world.condition("Progressing"), "True ReplicaSetUpdated");
    assert_eq!(world.deployment.status.unavailable_replicas, 100);

    assert_eq!(world.settle().condition("Available"), "True MinimumReplicasAvailable");
    assert_eq!(world.condition("Progressing"), "True NewReplicaSetAvailable");
    assert_eq!(world.decide_now().wake(), None);
}

#[test]
fn a_set_is_named_labelled_and_selects_by_the_hash() {
    let mut world = settled(1, &json!({"minReadySeconds": 4}));
    let set = world.set("app:1").clone();
    let hash = set.metadata.name.strip_prefix("web-").unwrap();
    for labels in [&set.metadata.labels, &set.spec.template.metadata.labels, &set.spec.selector.unwrap().match_labels] {
        assert_eq!(json!(labels), json!({"app": "web", "pod-template-hash": hash}));
    }
    assert_eq!(set.metadata.owner_references, [world.deployment.controller_reference()]);
    assert_eq!(set.spec.min_ready_seconds, 4);
    assert_eq!(world.edit(&json!({"spec": {"minReadySeconds": 9}})).settle().set("app:1").spec.min_ready_seconds, 9);

    for length in 239..243 {
        world.deployment.metadata.name = format!("{}.{}", "a".repeat(length), "b".repeat(10));
        assert_eq!(names::dns_subdomain(&template::set_name(&world.deployment)), Ok(()));
    }
}

#[test]
fn a_rolling_update_tells_each_step() {
    let mut world = settled(2, &rolling(1, 0));
    world.set_image("app:2").settle();
    let (old, new) = (world.set("app:1").metadata.name.clone(), world.set("app:2").metadata.name.clone());
    let told = world.events.iter().map(|event| event.replace(&old, "old").replace(&new, "new"));
    let steps =
        [("up", "old", 0, 2), ("up", "new", 0, 1), ("down", "old", 2, 1), ("up", "new", 1, 2), ("down", "old", 1, 0)];
    let expected = steps.map(|(way, set, from, to)| format!("Scaled {way} replica set {set} from {from} to {to}"));
    assert_eq!(Vec::from_iter(told), expected);
}

#[test]
fn a_bad_release_stalls_and_its_pods_are_the_first_to_go() {
    let mut world = settled(10, &rolling(3, 2));
    assert_eq!(world.set_image(BROKEN).settle().sizes(), "app:1=8 broken=5");
    assert_eq!(world.set_image("app:2").settle_without_nodes().sizes(), "app:1=8 app:2=5 broken=0");
}

#[test]
fn scaling_in_mid_rollout_is_shared_in_proportion() {
    for (replicas, surge, unavailable, scaled, sizes) in [
        (10, 3, 2, 15, "app:1=11 broken=7"),
        (4, 2, 1, 10, "app:1=6 broken=6"),
        (4, 2, 1, 5, "app:1=3 broken=4"),
        (10, 3, 2, 4, "app:1=4 broken=3"),
        (10, 3, 2, 0, "app:1=0 broken=0"),
    ] {
        // A crash after any write must not change the outcome.
        for crash_after in 0..4 {
            let mut world = settled(replicas, &rolling(surge, unavailable));
            world.set_image(BROKEN).settle().pause(true).scale(scaled);
            (0..crash_after).for_each(|_| _ = world.step(&Actor::Deployment));
            world.unsent.clear();
            assert_eq!(world.settle().sizes(), sizes, "{replicas} to {scaled}, cut off at {crash_after}");
        }
    }
}

#[test]
fn recreate_waits_for_terminating_pods() {
    let mut world = settled(2, &json!({"strategy": {"type": "Recreate"}}));
    assert_eq!(world.set_image("app:2").settle_without_nodes().sizes(), "app:1=0");
    assert_eq!(world.condition("Progressing"), "True ReplicaSetUpdated");
    assert_eq!(world.settle().sizes(), "app:1=0 app:2=2");
}

#[test]
fn recreate_keeps_an_expired_set_while_its_pods_terminate() {
    let mut world = settled(2, &json!({"strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0}));
    assert_eq!(world.set_image("app:2").pause(true).scale(0).settle_without_nodes().sizes(), "app:1=0");
    assert_eq!(world.settle().sizes(), "");
}

#[test]
fn an_undone_rollout_takes_the_old_set_to_a_new_revision() {
    let mut world = settled(2, &json!({}));
    world.set_image("app:2").edit(&annotated("kubernetes.io/change-cause", "second"));
    world.edit(&annotated("kubectl.kubernetes.io/last-applied-configuration", "{}")).settle();
    let expected = json!({
        "deployment.kubernetes.io/desired-replicas": "2",
        "deployment.kubernetes.io/max-replicas": "3",
        "deployment.kubernetes.io/revision": "2",
        "kubernetes.io/change-cause": "second",
    });
    assert_eq!(json!(world.set("app:2").metadata.annotations), expected);
    assert_eq!(world.annotation("app:1", "kubernetes.io/change-cause"), "");

    for image in ["app:1", "app:2", "app:1"] {
        world.set_image(image).settle();
    }
    assert_eq!(world.sizes(), "app:1=2 app:2=0");
    assert_eq!([world.annotation("app:1", REVISION), world.annotation("app:1", HISTORY)], ["5", "1,3"]);
    assert_eq!(world.deployment.metadata.annotations[REVISION], "5");
}

#[test]
fn a_rollback_by_annotation_is_answered_and_removed() {
    let cause = "kubernetes.io/change-cause";
    for (asked, sizes, told, cause_after) in [
        ("0", "app:1=0 app:2=1 app:3=0", "Rolled back to revision 2", Some("app:2")),
        ("1", "app:1=1 app:2=0 app:3=0", "Rolled back to revision 1", None),
        ("3", "app:1=0 app:2=0 app:3=1", "Revision 3 has the present template", Some("app:3")),
        ("9", "app:1=0 app:2=0 app:3=1", "There is no revision 9 to go back to", Some("app:3")),
    ] {
        let mut world = settled(1, &json!({}));
        for image in ["app:2", "app:3"] {
            world.set_image(image).edit(&annotated(cause, image)).settle().events.clear();
        }
        world.pause(true).edit(&annotated(rollback::ROLLBACK_TO, asked)).settle();
        assert_eq!(world.events, NOTHING);
        assert_eq!((world.pause(false).settle().sizes().as_str(), world.events[0].as_str()), (sizes, told));
        let Deployment { metadata, spec, .. } = &world.deployment;
        assert_eq!(metadata.annotations.get(cause).map(String::as_str), cause_after);
        assert!(!metadata.annotations.contains_key(rollback::ROLLBACK_TO));
        assert_eq!(json!(spec.template.metadata.labels), json!({"app": "web"}));
    }
}

#[test]
fn a_long_history_of_revisions_loses_its_start() {
    let mut world = settled(0, &json!({}));
    world.set("app:1").metadata.annotations.insert(HISTORY.into(), format!("{},22", "9".repeat(1997)));
    assert_eq!(world.set_image("app:2").settle().set_image("app:1").settle().annotation("app:1", HISTORY), "22,1");
}

#[test]
fn old_sets_beyond_the_limit_go_once_the_rollout_has_ended() {
    let mut world = settled(1, &json!({"revisionHistoryLimit": 1}));
    assert_eq!(world.set_image("app:2").settle().set_image(BROKEN).settle().sizes(), "app:1=0 app:2=1 broken=1");
    assert_eq!(world.set_image("app:3").settle().sizes(), "app:3=1 broken=0");
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll_or_time_out() {
    let mut world = settled(2, &json!({}));
    assert_eq!(world.pause(true).set_image("app:2").scale(0).settle().scale(3).wait(9999).sizes(), "app:1=3");
    assert_eq!(world.condition("Progressing"), "Unknown DeploymentPaused");
    assert_eq!(world.pause(false).settle().sizes(), "app:1=0 app:2=3");

    world.set_image(BROKEN).settle().pause(true).wait(9999).wait(9999).pause(false).settle();
    assert_eq!(world.condition("Progressing"), "Unknown DeploymentResumed");
    assert_eq!(world.wait(601).condition("Progressing"), "False ProgressDeadlineExceeded");
    assert_eq!(settled(2, &json!({"paused": true})).sizes(), "");
}

#[test]
fn a_pause_in_mid_rollout_fills_up_only_as_old_pods_go() {
    let mut world = settled(2, &rolling(1, 2));
    let alone = |actor: &Actor| *actor == Actor::Deployment;
    world.set_image("app:2").settle_with(alone, |_| {}).pause(true);
    assert_eq!(world.settle_with(alone, |_| {}).sizes(), "app:1=0 app:2=1");
    assert_eq!(world.settle().sizes(), "app:1=0 app:2=2");
}

#[test]
fn the_deadline_counts_from_the_last_progress_and_a_new_rollout_restarts_it() {
    let mut world = settled(2, &json!({"progressDeadlineSeconds": 10}));
    world.set_image(BROKEN).wait(100);
    assert_eq!(world.wait(4).decide_now().wake(), Some(Duration::from_secs(7)));
    assert_eq!(world.wait(6).condition("Progressing"), "True ReplicaSetUpdated");
    assert_eq!(world.wait(1).condition("Progressing"), "False ProgressDeadlineExceeded");
    assert_eq!(world.decide_now().wake(), None);

    world.set_image("app:1").settle_with(|actor| *actor == Actor::Deployment, |_| {});
    assert_eq!(world.condition("Progressing"), "True FoundNewReplicaSet");
    assert_eq!(settled(1, &json!({"progressDeadlineSeconds": i32::MAX})).condition("Progressing"), "");
}

#[test]
fn scaling_does_not_reopen_a_finished_rollout() {
    let mut world = settled(1, &json!({}));
    assert_eq!(world.scale(5).settle_without_nodes().condition("Available"), "False MinimumReplicasUnavailable");
    assert_eq!(
        (world.condition("Progressing"), world.decide_now().wake()),
        ("True NewReplicaSetAvailable".into(), None)
    );
}

#[test]
fn a_name_that_is_taken_counts_as_a_collision() {
    let mut world = settled(0, &json!({}));
    world.set("app:1").metadata.owner_references[0].uid = "another".into();
    assert_eq!(world.settle().deployment.status.collision_count, Some(1));
    assert_eq!(world.sizes(), "app:1=0 app:1=0");
}

#[test]
fn a_set_that_admission_altered_is_kept_and_one_that_was_edited_is_replaced() {
    for (generation, sizes, collisions) in [(1, "mirror/app:1=3", None), (2, "app:1=3 mirror/app:1=0", Some(1))] {
        let mut world = World::new(2, &json!({}));
        while world.sets.is_empty() {
            world.step(&Actor::Deployment);
        }
        let set = world.set("app:1");
        set.spec.template.spec.containers.as_mut().unwrap()[0].image = "mirror/app:1".into();
        set.metadata.generation = generation;
        world.settle().scale(3).settle();
        assert_eq!((&*world.sizes(), world.deployment.status.collision_count), (sizes, collisions));
        assert_eq!(world.condition("Progressing"), "True NewReplicaSetAvailable");
    }
}

#[test]
fn a_set_that_another_controller_made_is_taken_over_without_a_write() {
    let mut world = settled(2, &json!({}));
    let hash = json!({"pod-template-hash": "54bf9c9556"});
    let renamed = json!({
        "metadata": {"name": "web-54bf9c9556", "labels": hash},
        "spec": {"selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}},
    });
    world.sets = [("web-54bf9c9556".into(), Arc::new(with(world.set("app:1"), &renamed)))].into();
    world.deployment.status.conditions.iter_mut().for_each(|condition| condition.message = "in other words".into());
    assert_eq!(world.decide_now().summary(), NOTHING);

    world.set("app:1").metadata.owner_references.clear();
    let adoption = world.decide_now();
    assert_eq!(
        (adoption.summary(), adoption.confirms_owner()),
        (vec!["patch replicasets shop/web-54bf9c9556".into()], true)
    );
}

#[test]
fn a_deployment_that_is_being_deleted_only_reports() {
    let mut world = settled(2, &json!({}));
    world.set_image("app:2").edit(&json!({"metadata": {"deletionTimestamp": at(0).to_string()}}));
    world.set("app:1").metadata.owner_references.clear();
    assert_eq!(world.decide_now().summary(), ["update deployments/status shop/web"]);
}

#[test]
fn failures_show_in_the_conditions() {
    let mut world = World::new(2, &json!({}));
    let refused = after_failure(Verb::Create, "over the quota");
    world.deployment.status = world.decide(&refused).new_status::<Deployment>().unwrap().clone();
    assert_eq!(world.condition("Progressing"), "False ReplicaSetCreateError");
    assert_eq!(world.decide(&refused).summary().len(), 1, "only the retry");

    let failure = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "no room"});
    *world.set("app:1") = with(world.settle().set("app:1"), &json!({"status": {"conditions": [failure]}}));
    world.settle_with(|actor| *actor == Actor::Deployment, |_| {});
    assert_eq!(world.deployment.status.conditions.last().unwrap().message, "no room");
    assert_eq!(world.condition("ReplicaFailure"), "True FailedCreate");
    assert_eq!(world.settle().condition("ReplicaFailure"), "");
}

#[test]
fn a_selector_that_names_the_hash_is_refused_and_makes_no_sets() {
    let labels = json!({"pod-template-hash": "mine"});
    let world = settled(1, &json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}));
    assert_eq!((world.sizes(), world.condition("Progressing")), (String::new(), "False ReplicaSetCreateError".into()));
}
