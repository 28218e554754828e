use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_placement::volumes::{BIND_COMPLETED, BOUND_BY_CONTROLLER, SELECTED_NODE, Wants};
use setpoint_reconcile::{Action, Decision, Key};

use super::binding::Surroundings;
use super::fixtures::{claim, kept, volume};
use super::migration::MIGRATED_TO;
use super::promises::Promises;
use super::*;
use crate::fixtures::{at, bodies, object};

fn with(volume: impl Into<Option<PersistentVolume>>) -> Surroundings {
    Surroundings { volume: volume.into().map(Arc::new), ..Surroundings::default() }
}

fn in_class(provisioner: &str, mode: &str) -> Surroundings {
    let class = json!({"metadata": {"name": "fast"}, "provisioner": provisioner, "volumeBindingMode": mode});
    Surroundings { class: Some(Arc::new(object(class))), ..Surroundings::default() }
}

/// The resources that it writes, the phases that those writes set, and the reasons that it gives.
fn outcome(decision: &Decision) -> String {
    let mut words = Vec::new();
    for (write, body) in decision.writes().zip(bodies(decision)) {
        let phase = write.subresource.and(body["status"]["phase"].as_str());
        words.push(phase.unwrap_or(&write.resource.plural).to_owned());
        words.extend(write.success_notes().map(|note| note.reason.to_owned()));
    }
    words.extend(decision.new_status::<PersistentVolumeClaim>().map(|status| status.phase.clone()));
    words.extend(decision.notes().iter().map(|note| note.reason.to_owned()));
    words.join(" ")
}

fn written(decision: &Decision) -> Value {
    bodies(decision).remove(0)
}

/// Each turn starts from the objects alone, as after a crash.
fn settle(claim: &mut PersistentVolumeClaim, volume: &mut PersistentVolume) -> Vec<String> {
    let mut steps = Vec::new();
    for _ in 0..10 {
        let decision = binding::decide(claim, &with(volume.clone()));
        assert!(decision.summary().len() <= 1, "{:?}", decision.summary());
        steps.extend(decision.summary());
        for write in decision.writes() {
            write.object().into_iter().for_each(|new| claim.clone_from(new));
            write.object().into_iter().for_each(|new| volume.clone_from(new));
        }
        claim.status = decision.new_status::<PersistentVolumeClaim>().unwrap_or(&claim.status).clone();
        assert_eq!(outcome(&reclaim::decide(volume, Some(claim))), "", "the other loop interferes after {steps:?}");
    }
    steps
}

#[test]
fn a_binding_is_four_writes_with_the_volume_first() {
    let class = json!({"spec": {"volumeAttributesClassName": "io"}});
    let (mut claim, mut volume) = (claim(class.clone()), volume(class));
    assert!(binding::decide(&claim, &with(volume.clone())).confirms_owner());
    let expected = [
        "update persistentvolumes disk",
        "update persistentvolumes/status disk",
        "update persistentvolumeclaims shop/data",
        "update persistentvolumeclaims/status shop/data",
    ];
    assert_eq!(settle(&mut claim, &mut volume), expected);
    assert_eq!((volume.spec.claim_ref.unwrap().uid, volume.status.phase), ("1".into(), "Bound".into()));
    assert_eq!(Vec::from_iter(volume.metadata.annotations.keys()), [BOUND_BY_CONTROLLER]);
    assert_eq!(Vec::from_iter(claim.metadata.annotations.keys()), [BIND_COMPLETED, BOUND_BY_CONTROLLER]);
    let status = json!({
        "phase": "Bound",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "2Gi"},
        "currentVolumeAttributesClassName": "io",
    });
    assert_eq!((claim.spec.volume_name.as_str(), claim.status), ("disk", object(status)));
}

#[test]
fn pointers_that_a_user_wrote_are_not_marked_as_the_controllers() {
    let (mut claim, mut volume) = (claim(json!({"spec": {"volumeName": "disk"}})), kept("", json!({})));
    assert_eq!(settle(&mut claim, &mut volume).len(), 4);
    assert_eq!(Vec::from_iter(claim.metadata.annotations.keys()), [BIND_COMPLETED]);
    assert!(volume.metadata.annotations.is_empty());
}

#[test]
fn a_bound_claims_size_is_left_to_the_resizer() {
    let grown = json!({"metadata": {"annotations": {"volume.alpha.kubernetes.io/pre-resize-capacity": "1Gi"}}});
    let (mut claim, mut volume) = (claim(json!({})), volume(grown));
    settle(&mut claim, &mut volume);
    assert_eq!(claim.status.capacity["storage"].to_string(), "1Gi");
    volume.metadata.annotations.clear();
    assert_eq!(settle(&mut claim, &mut volume), [""; 0]);
}

#[test]
fn a_claim_that_names_a_volume_gets_that_one_or_none() {
    let named = claim(json!({"spec": {"volumeName": "disk"}}));
    let was_bound = |name: &str, phase: &str| {
        let metadata = json!({"annotations": {BIND_COMPLETED: "yes"}});
        claim(json!({"metadata": metadata, "spec": {"volumeName": name}, "status": {"phase": phase}}))
    };
    let small = || volume(json!({"spec": {"capacity": {"storage": "1Mi"}}}));
    for (claim, around, expected) in [
        (named.clone(), with(None), ""),
        (named.clone(), with(volume(json!({}))), "persistentvolumes"),
        (named.clone(), with(small()), "VolumeMismatch"),
        (named, with(kept("0", json!({}))), "FailedBinding"),
        (was_bound("disk", "Bound"), with(None), "Lost ClaimLost"),
        (was_bound("disk", "Lost"), with(None), ""),
        (was_bound("", "Bound"), with(volume(json!({}))), "Lost ClaimLost"),
        (was_bound("disk", "Bound"), with(kept("0", json!({}))), "Lost ClaimMisbound"),
        (was_bound("disk", "Lost"), with(small()), "persistentvolumes"),
        (was_bound("disk", "Lost"), with(kept("1", json!({"status": {"phase": "Bound"}}))), "Bound"),
    ] {
        assert_eq!(outcome(&binding::decide(&claim, &around)), expected, "{claim:?}");
    }
}

#[test]
fn a_claim_with_no_volume_says_what_it_waits_for() {
    let fast = |metadata: Value| claim(json!({"metadata": metadata, "spec": {"storageClassName": "fast"}}));
    let late = || in_class("example.com/disks", "WaitForFirstConsumer");
    let defaulting = || Surroundings { default_class: Some("fast".into()), ..Surroundings::default() };
    for (claim, around, expected) in [
        (claim(json!({})), with(None), "FailedBinding"),
        (claim(json!({})), defaulting(), "persistentvolumeclaims"),
        (claim(json!({"spec": {"storageClassName": ""}})), defaulting(), "FailedBinding"),
        (fast(json!({})), with(None), "ProvisioningFailed"),
        (fast(json!({})), in_class("kubernetes.io/no-provisioner", "Immediate"), "ProvisioningFailed"),
        (fast(json!({})), in_class("kubernetes.io/host-path", "Immediate"), "ProvisioningFailed"),
        (fast(json!({})), late(), "WaitForFirstConsumer"),
        (fast(json!({})), Surroundings { waiting_pods: vec!["web".into()], ..late() }, "WaitForPodScheduled"),
        (fast(json!({"annotations": {SELECTED_NODE: "one"}})), late(), "persistentvolumeclaims"),
        (fast(json!({"deletionTimestamp": at(0).to_string()})), in_class("example.com/disks", "Immediate"), ""),
    ] {
        assert_eq!(outcome(&binding::decide(&claim, &around)), expected, "{claim:?}");
    }
}

#[test]
fn a_provisioner_is_asked_under_both_keys_and_by_its_csi_name() {
    for (provisioner, asked) in
        [("example.com/disks", "example.com/disks"), ("kubernetes.io/aws-ebs", "ebs.csi.aws.com")]
    {
        let around = in_class(provisioner, "Immediate");
        let sent = written(&binding::decide(&claim(json!({"spec": {"storageClassName": "fast"}})), &around));
        let keys = ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
        assert_eq!(sent["metadata"]["annotations"], json!({keys[0]: asked, keys[1]: asked}));
        assert_eq!(outcome(&binding::decide(&object(sent), &around)), "ExternalProvisioning");
    }
}

#[test]
fn the_newest_marked_class_is_the_default() {
    let class = |name: &str, mark: &str, made: i64| {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": mark});
        let metadata = json!({"name": name, "annotations": annotations, "creationTimestamp": at(made).to_string()});
        Arc::new(object(json!({"metadata": metadata})))
    };
    let classes = [class("a", "true", 1), class("b", "true", 2), class("c", "true", 2), class("d", "false", 3)];
    assert_eq!(binder::default_class(&classes).as_deref(), Some("b"));
}

#[test]
fn claims_that_are_decided_at_once_get_the_smallest_volumes_one_each() {
    let sized = |name: &str, size: &str, modes: &[&str]| {
        let spec = json!({"capacity": {"storage": size}, "accessModes": modes});
        Arc::new(volume(json!({"metadata": {"name": name}, "spec": spec})))
    };
    let (once, shared) = (["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]);
    let free = vec![
        sized("large", "9Gi", &once),
        sized("shared", "1Gi", &shared),
        sized("small", "2Gi", &once),
        sized("tiny", "1Mi", &once),
    ];
    let (claim, mut promises) = (claim(json!({})), Promises::default());
    let wants = Wants::of(&claim);
    for name in ["small", "large", "shared"] {
        let chosen = promises.choose(&wants, free.clone(), None).unwrap();
        assert_eq!(chosen.metadata.name, name);
        promises.make(Key::new("shop", name), chosen);
    }
    assert_eq!(promises.choose(&wants, free.clone(), None), None);

    // Its write may have gone through, so it stays with the large one though the small one is free again.
    promises.end(&Key::new("shop", "small"));
    let before = promises.end(&Key::new("shop", "large"));
    assert_eq!(promises.choose(&wants, free, before.as_ref()), before);
}

#[test]
fn a_volume_that_its_claim_has_left_is_reclaimed_or_says_why_not() {
    let (external, in_tree) =
        (json!({PROVISIONED_BY: "example.com/disks"}), json!({PROVISIONED_BY: "kubernetes.io/x"}));
    let migrated = json!({PROVISIONED_BY: "kubernetes.io/gce-pd", MIGRATED_TO: "pd.csi.storage.gke.io"});
    for (policy, annotations, csi, phase, expected) in [
        ("Retain", &json!({}), false, "Bound", "Released"),
        ("Retain", &json!({}), false, "Released", ""),
        ("Delete", &external, false, "Bound", "Released"),
        ("Delete", &migrated, false, "Bound", "Released"),
        ("Delete", &json!({}), true, "Bound", "Released"),
        ("Delete", &json!({}), false, "Bound", "Failed VolumeFailedDelete"),
        ("Delete", &in_tree, false, "Released", "Failed VolumeFailedDelete"),
        ("Delete", &in_tree, false, "Failed", ""),
        ("Recycle", &json!({}), false, "Bound", "Failed VolumeFailedRecycle"),
    ] {
        let spec = json!({"persistentVolumeReclaimPolicy": policy, "csi": csi.then(|| json!({}))});
        let volume = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"phase": phase}});
        assert_eq!(outcome(&reclaim::decide(&kept("1", volume.clone()), None)), expected, "{volume}");
    }
}

#[test]
fn a_host_path_is_deleted_only_below_tmp_and_only_as_it_was_seen() {
    let left = |path: &str, phase: &str, finalizers: &[&str]| {
        let spec = json!({"persistentVolumeReclaimPolicy": "Delete", "hostPath": {"path": path}});
        let metadata = json!({"resourceVersion": "7", "finalizers": finalizers});
        reclaim::decide(&kept("1", json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}})), None)
    };
    for path in ["/data/a", "/tmp/", "/var/tmp/a"] {
        assert_eq!(outcome(&left(path, "Bound", &[])), "Failed VolumeFailedDelete", "{path}");
    }
    assert_eq!(outcome(&left("/tmp/a", "Bound", &[])), "Released");
    let unguarded = written(&left("/tmp/a", "Released", &["kubernetes.io/pv-controller"]));
    assert_eq!(unguarded["metadata"]["finalizers"], Value::Null);
    let decision = left("/tmp/a", "Released", &[]);
    let Action::Delete(options) = &decision.writes().next().unwrap().action else { panic!("{decision:?}") };
    assert_eq!(options.preconditions.as_ref().unwrap().resource_version.as_deref(), Some("7"));
}

#[test]
fn a_volume_that_no_claim_has_taken_is_available() {
    let failed = json!({"status": {"phase": "Failed", "message": "why"}});
    for volume in [volume(failed.clone()), kept("", failed)] {
        assert_eq!(written(&reclaim::decide(&volume, None))["status"], json!({"phase": "Available"}));
    }
}

#[test]
fn a_second_volume_for_a_claim_is_given_back() {
    let served = claim(json!({"spec": {"volumeName": "other"}}));
    let spare = |annotations: Value| {
        let spec = json!({"persistentVolumeReclaimPolicy": "Delete"});
        reclaim::decide(&kept("1", json!({"metadata": {"annotations": annotations}, "spec": spec})), Some(&served))
    };
    assert_eq!(written(&spare(json!({BOUND_BY_CONTROLLER: "yes"})))["spec"]["claimRef"], Value::Null);
    assert_eq!(written(&spare(json!({})))["spec"]["claimRef"], json!({"namespace": "shop", "name": "data"}));
    assert_eq!(outcome(&spare(json!({PROVISIONED_BY: "example.com/disks"}))), "Released");
}

#[test]
fn a_volume_that_was_made_for_a_claim_and_does_not_suit_it_is_reported_on_both() {
    let block = kept("1", json!({"spec": {"volumeMode": "Block"}}));
    assert_eq!(outcome(&reclaim::decide(&block, Some(&claim(json!({}))))), "VolumeMismatch VolumeMismatch");
}

#[test]
fn an_in_tree_volume_passes_to_its_csi_driver() {
    let annotations = json!({PROVISIONED_BY: "kubernetes.io/aws-ebs"});
    let metadata = json!({"annotations": annotations, "finalizers": ["kubernetes.io/pv-controller"]});
    let old = volume(json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    let marked = written(&reclaim::decide(&old, None));
    assert_eq!(marked["metadata"]["annotations"][MIGRATED_TO], "ebs.csi.aws.com");
    let freed = written(&reclaim::decide(&object(marked), None));
    assert_eq!(freed["metadata"]["finalizers"], Value::Null);
    assert_eq!(outcome(&reclaim::decide(&object(freed), None)), "");
}

#[test]
fn a_claim_that_has_outgrown_its_volume_waits_for_a_resizer() {
    let with_room = |size: &str| {
        claim(json!({"spec": {"volumeName": "disk"}, "status": {"phase": "Bound", "capacity": {"storage": size}}}))
    };
    let (csi, in_tree) = (kept("1", json!({"spec": {"csi": {}}})), kept("1", json!({"spec": {"cinder": {}}})));
    assert_eq!(outcome(&expansion::decide(&with_room("1Gi"), &csi)), "");
    assert_eq!(outcome(&expansion::decide(&with_room("1Mi"), &csi)), "ExternalExpanding");
    let asked = written(&expansion::decide(&with_room("1Mi"), &in_tree));
    assert_eq!(asked["metadata"]["annotations"]["volume.kubernetes.io/storage-resizer"], "cinder.csi.openstack.org");
}

#[test]
fn a_pod_gets_a_claim_of_its_own_for_an_ephemeral_volume() {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"storageClassName": "fast"}});
    let volumes = json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}, {"name": "other"}]);
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "7"});
    let mut pod: Pod = object(json!({"metadata": metadata, "spec": {"volumes": volumes}}));
    let decision = ephemeral::decide(&pod, |_| None);
    assert_eq!(decision.summary(), ["create persistentvolumeclaims shop/web-tmp"]);
    assert!(decision.confirms_owner());
    let made = written(&decision);
    assert_eq!((&made["metadata"]["labels"], &made["spec"]["storageClassName"]), (&json!({"a": "b"}), &json!("fast")));
    assert_eq!(outcome(&ephemeral::decide(&pod, |_| Some(Arc::new(object(made.clone()))))), "");
    assert_eq!(outcome(&ephemeral::decide(&pod, |_| Some(Arc::new(claim(json!({})))))), "FailedBinding");
    pod.metadata.deletion_timestamp = Some(at(0));
    assert_eq!(outcome(&ephemeral::decide(&pod, |_| None)), "");
}
