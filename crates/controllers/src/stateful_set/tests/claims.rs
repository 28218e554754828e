use super::*;

fn world(replicas: i32, [deleted, scaled]: [&str; 2], pods: &str) -> World {
    let spec = json!({
        "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": [{"metadata": {"name": "data", "labels": {"tier": "fast"}}}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": deleted, "whenScaled": scaled},
    });
    World::new(replicas, &spec, pods)
}

/// The claim of `web-0`, controlled by the object with this uid unless that is empty.
fn claim(owner: &str) -> Arc<PersistentVolumeClaim> {
    let (api_version, kind, name) = match owner {
        "web-uid" | "former-set" => ("apps/v1", "StatefulSet", "web"),
        "pod-0" | "former-pod" => ("v1", "Pod", "web-0"),
        _ => ("example.com/v1", "Database", "web"),
    };
    let mut reference = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": owner});
    (reference["controller"], reference["blockOwnerDeletion"]) = (true.into(), true.into());
    let owners = Vec::from_iter((!owner.is_empty()).then_some(reference));
    Arc::new(object(json!({"metadata": {"namespace": "shop", "name": "data-web-0", "ownerReferences": owners}})))
}

const KEEP: [&str; 2] = ["Retain", "Retain"];
const WITH_SET: [&str; 2] = ["Delete", "Retain"];
const WITH_POD: [&str; 2] = ["Retain", "Delete"];
const WITH_EITHER: [&str; 2] = ["Delete", "Delete"];

#[test]
fn a_pod_follows_its_claims_and_mounts_them() {
    let mut world = world(2, WITH_SET, "");
    world.claims.push(claim("web-uid"));
    assert_eq!(world.writes(), "create web-0, create data-web-1");
    let made = &bodies(&world.decide())[1]["metadata"];
    assert_eq!(made["labels"], json!({"app": "web", "tier": "fast"}));
    assert_eq!(made["ownerReferences"][0]["uid"], "web-uid");

    let mut pod =
        object(json!({"metadata": {"name": "web-0"}, "spec": {"volumes": [{"name": "a"}, {"name": "data"}]}}));
    crate::stateful_set::claims::mount(&world.set, &mut pod);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-web-0"}}, {"name": "a"}]);
    assert_eq!(setpoint_api::json::to_value(&pod.spec.volumes), volumes);
}

#[test]
fn only_a_pending_pod_gets_a_lost_claim_back() {
    assert_eq!(world(2, KEEP, "0:pending 1").writes(), "create data-web-0");
}

#[test]
fn a_new_pod_waits_for_a_doomed_claim_to_go() {
    let deleted = Arc::new(with(&*claim(""), &json!({"metadata": {"deletionTimestamp": at(0).to_string()}})));
    for doomed in [deleted, claim("former-pod"), claim("former-set")] {
        let world = World { claims: vec![doomed], ..world(1, WITH_EITHER, "") };
        assert_eq!((&*world.writes(), world.decide().notes()[0].reason), ("", "FailedCreate"));
    }
}

#[test]
fn the_policy_picks_the_owner_before_any_pod_is_deleted() {
    for (policy, replicas, pods, before, after) in [
        (KEEP, 1, "0", "", None),
        (KEEP, 1, "0", "web-uid", Some("")),
        (KEEP, 0, "0", "pod-0", Some("")),
        (KEEP, 0, "", "web-uid", Some("")),
        (WITH_SET, 1, "0", "", Some("web-uid")),
        (WITH_SET, 0, "0", "web-uid", None),
        (WITH_SET, 0, "", "web-uid", None),
        (WITH_POD, 1, "0:failed", "", None),
        (WITH_POD, 0, "0", "", Some("pod-0")),
        (WITH_POD, 0, "0:leaving", "pod-0", None),
        (WITH_POD, 1, "0:leaving", "pod-0", Some("")),
        (WITH_EITHER, 0, "0", "web-uid", Some("pod-0")),
        (WITH_EITHER, 1, "0", "pod-0", Some("web-uid")),
        (WITH_EITHER, 1, "0", "former-pod", None),
        (WITH_EITHER, 0, "0", "operator", None),
    ] {
        let decision = World { claims: vec![claim(before)], ..world(replicas, policy, pods) }.decide();
        let first = decision.writes().next().and_then(Write::object::<PersistentVolumeClaim>);
        let expected = after.map(|owner| claim(owner).metadata.clone());
        assert_eq!(first.map(|it| &it.metadata), expected.as_ref(), "{policy:?}, {replicas}, {pods}, {before}");
        let reasons = Vec::from_iter(decision.notes().iter().map(|note| note.reason));
        assert_eq!(reasons, (before == "operator").then_some("ConflictingController").as_slice());
    }
}
