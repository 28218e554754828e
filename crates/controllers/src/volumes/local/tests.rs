use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::NodeChoice;
use setpoint_placement::volumes::local::{DELETED, FOLDER, PROVISIONER, TO_DELETE};
use setpoint_placement::volumes::{SELECTED_NODE, Wants, points_at};
use setpoint_reconcile::{Action, Decision, Patch};

use super::{delete, provision};
use crate::fixtures::object;
use crate::volumes::fixtures;

fn class() -> StorageClass {
    object(
        json!({"metadata": {"name": "local"}, "provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer"}),
    )
}

fn node(annotations: Value) -> Node {
    object(json!({"metadata": {"name": "n1", "labels": {"kubernetes.io/hostname": "one"}, "annotations": annotations}}))
}

fn real() -> Node {
    node(json!({FOLDER: "/data/volumes"}))
}

fn claim(mut spec: Value) -> PersistentVolumeClaim {
    spec["storageClassName"] = "local".into();
    let annotations = json!({SELECTED_NODE: "n1", "volume.kubernetes.io/storage-provisioner": PROVISIONER});
    fixtures::claim(json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

fn written<K: setpoint_api::Kind>(decision: &Decision) -> K {
    decision.writes().next().unwrap().object::<K>().unwrap().clone()
}

fn volume(phase: &str) -> PersistentVolume {
    let mut volume: PersistentVolume = written(&provision::decide(&claim(json!({})), &class(), Some(&real())));
    volume.status.phase = phase.into();
    volume
}

/// The list that the node is given, if it changes.
fn asked(node: &Node, doomed: &[Arc<PersistentVolume>]) -> Option<Value> {
    let decision = delete::ask(node, doomed);
    let Action::Patch(Patch::Merge(patch)) = &decision.writes().next()?.action else { panic!("not a merge patch") };
    Some(patch["metadata"]["annotations"][TO_DELETE].clone())
}

#[test]
fn a_claim_gets_a_volume_that_suits_it_and_only_its_node() {
    let (claim, volume) = (claim(json!({})), volume("Pending"));
    assert!(provision::decide(&claim, &class(), Some(&real())).confirms_owner());
    assert!(points_at(&volume, &claim));
    assert_eq!(Wants::of(&claim).mismatch(&volume), None);
    assert_eq!(volume.spec.persistent_volume_source.local.unwrap().path, "/data/volumes/pvc-1");
    let choice = NodeChoice::within(&volume.spec.node_affinity.unwrap().required.unwrap());
    assert!(choice.unmet(&real()).is_none() && choice.unmet(&Node::default()).is_some());
}

#[test]
fn what_a_folder_cannot_give_is_refused_by_name() {
    for (spec, name) in [
        (json!({"volumeMode": "Block"}), "Block"),
        (json!({"selector": {}}), "selector"),
        (json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "other"}}), "dataSource"),
    ] {
        let decision = provision::decide(&claim(spec), &class(), Some(&real()));
        assert!(decision.summary().is_empty() && decision.notes()[0].message.contains(name), "{name}");
    }
    let (mut early, mut eager) = (claim(json!({})), class());
    early.metadata.annotations.remove(SELECTED_NODE);
    assert!(provision::decide(&early, &eager, None).notes().is_empty());
    eager.volume_binding_mode = Some("Immediate".into());
    assert!(provision::decide(&early, &eager, None).notes()[0].message.contains("Immediate"));
}

#[test]
fn a_claim_whose_node_is_gone_goes_back_to_the_scheduler() {
    let freed: PersistentVolumeClaim = written(&provision::decide(&claim(json!({})), &class(), None));
    assert!(!freed.metadata.annotations.contains_key(SELECTED_NODE));
}

#[test]
fn only_a_released_volume_that_nobody_wants_is_doomed() {
    assert!(delete::is_doomed(&volume("Released"), None));
    assert!(delete::is_doomed(&volume("Released"), Some(&claim(json!({"volumeName": "another"})))));
    assert!(!delete::is_doomed(&volume("Released"), Some(&claim(json!({})))));
    let spared: [fn(&mut PersistentVolume); 6] = [
        |it| it.status.phase = "Bound".into(),
        |it| it.spec.persistent_volume_reclaim_policy = "Retain".into(),
        |it| it.spec.claim_ref = None,
        |it| it.spec.claim_ref.as_mut().unwrap().uid.clear(),
        |it| it.metadata.name = "a-copy".into(),
        |it| it.metadata.annotations.clear(),
    ];
    for (index, change) in spared.into_iter().enumerate() {
        let mut volume = volume("Released");
        change(&mut volume);
        assert!(!delete::is_doomed(&volume, None), "case {index}");
    }
}

#[test]
fn the_folder_goes_before_the_volume() {
    let mut volume = volume("Released");
    let doomed = [Arc::new(volume.clone())];
    let asked_node = node(json!({FOLDER: "/data/volumes", TO_DELETE: "pvc-1"}));
    let done_node = node(json!({FOLDER: "/data/volumes", TO_DELETE: "pvc-1", DELETED: "pvc-1"}));
    assert_eq!(asked(&real(), &doomed), Some(json!("pvc-1")));
    assert_eq!(asked(&asked_node, &doomed), None);
    assert!(delete::finish(&volume, true, Some(&asked_node)).summary().is_empty());
    assert_eq!(delete::finish(&volume, true, Some(&done_node)).summary(), ["delete persistentvolumes pvc-1"]);

    volume.metadata.deletion_timestamp = Time::from_unix(1);
    assert!(delete::finish(&volume, true, Some(&asked_node)).summary().is_empty());
    let freed: PersistentVolume = written(&delete::finish(&volume, true, Some(&done_node)));
    assert!(freed.metadata.finalizers.is_empty());
    assert_eq!(asked(&done_node, &[]), Some(Value::Null));
}

#[test]
fn a_simulated_node_is_asked_nothing_and_an_absent_one_is_waited_for() {
    let (mut volume, simulated) = (volume("Released"), node(json!({})));
    assert_eq!(asked(&simulated, &[Arc::new(volume.clone())]), None);
    assert_eq!(delete::finish(&volume, true, Some(&simulated)).summary().len(), 1);
    assert_eq!(delete::finish(&volume, true, None).notes()[0].reason, "VolumeFailedDelete");
    volume.metadata.deletion_timestamp = Time::from_unix(1);
    assert_eq!(delete::finish(&volume, true, None).summary().len(), 1);
}

#[test]
fn a_volume_that_is_deleted_before_its_claim_waits_unless_it_is_retained() {
    let mut volume = volume("Bound");
    volume.metadata.deletion_timestamp = Time::from_unix(1);
    assert!(delete::finish(&volume, false, Some(&real())).summary().is_empty());
    volume.spec.persistent_volume_reclaim_policy = "Retain".into();
    assert_eq!(delete::finish(&volume, false, Some(&real())).summary().len(), 1);
}

#[test]
fn a_node_is_asked_for_a_limited_number_at_once() {
    let numbered = |number| Arc::new(fixtures::volume(json!({"metadata": {"name": format!("pvc-{number}")}})));
    let list = asked(&real(), &Vec::from_iter((0..500).map(numbered))).unwrap();
    assert_eq!(list.as_str().unwrap().split(',').count(), delete::MOST_ASKED);
}
