//! The rules of [`crate::history`], as a StatefulSet meets them.

use super::*;

/// A set with no history, and the revision that it would make.
fn newcomer() -> (World, ControllerRevision) {
    let mut world = World { revisions: Vec::new(), ..World::new(1, &json!({}), "") };
    world.set.spec.template.spec.containers.as_mut().unwrap()[0].args.push("a && b".into());
    world.set.metadata.annotations.insert("kubernetes.io/change-cause".into(), "first".into());
    let revision = world.decide().writes().next().unwrap().object::<ControllerRevision>().unwrap().clone();
    (world, revision)
}

#[test]
fn a_new_template_is_recorded_as_kubectl_would_spell_it() {
    let (mut world, revision) = newcomer();
    let expected = concat!(
        r#"{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"web"}},"spec":{"containers":"#,
        r#"[{"args":["a \u0026\u0026 b"],"image":"app:1","name":"main","resources":{}}]}}}}"#,
    );
    assert_eq!((revision.data.as_str(), revision.revision), (expected, 1));
    assert_eq!(revision.metadata.name, format!("web-{}", revision.metadata.labels["controller.kubernetes.io/hash"]));
    assert_eq!(revision.metadata.annotations, world.set.metadata.annotations);
    world.revisions.push(Arc::new(revision));
    assert_eq!(world.writes(), "create web-0");
}

#[test]
fn a_template_whose_raw_json_the_record_reorders_is_recorded_once() {
    let (mut world, _) = newcomer();
    let copied = r#"{"managedFields": [{"fieldsV1": {"f:spec": {}, "f:metadata": {}}}]}"#;
    let copied: ObjectMeta = setpoint_api::json::from_slice(copied.as_bytes()).unwrap();
    world.set.spec.template.metadata.managed_fields = copied.managed_fields;
    let revision = world.decide().writes().next().unwrap().object::<ControllerRevision>().unwrap().clone();
    world.revisions.push(Arc::new(revision));
    assert_eq!(world.writes(), "create web-0");
}

#[test]
fn a_rollback_gives_the_old_revision_the_next_number() {
    let mut world = World::new(1, &json!({}), "0");
    world.set.spec.template.spec.containers.as_mut().unwrap()[0].image = "app:0".into();
    assert_eq!((&*world.writes(), &bodies(&world.decide())[0]["revision"]), ("update web-old", &json!(3)));
}

#[test]
fn the_latest_revision_shares_its_number_with_no_other_unless_numbers_run_out() {
    for (number, expected) in [(2, "update web-new"), (i64::MAX, "")] {
        let mut world = World::new(1, &json!({}), "0");
        world.revisions.push(world.revision("web-lost", number, "app:9"));
        assert_eq!(world.writes(), expected);
    }
}

#[test]
fn two_revisions_of_one_template_start_no_rollout() {
    let mut world = World::new(1, &json!({}), "0");
    world.revisions.push(world.revision("web-twin", 3, "app:1"));
    assert_eq!(world.writes(), "");
}

#[test]
fn a_name_that_is_taken_is_a_collision_unless_it_holds_the_same_template() {
    let (mut world, mut holder) = newcomer();
    holder.metadata.owner_references[0].uid = "former-set".into();
    world.revisions = vec![Arc::new(holder.clone())];
    assert_eq!(world.writes(), "create web-0");

    world.revisions = vec![world.revision(&holder.metadata.name, 1, "other")];
    world.set = world.decide().writes().next().unwrap().object::<StatefulSet>().unwrap().clone();
    assert_eq!(world.set.status.collision_count, Some(1));
    let made = &bodies(&world.decide())[0];
    assert_eq!(made["revision"], 2);
    assert_ne!(made["metadata"]["name"], holder.metadata.name);
}

#[test]
fn the_limit_counts_only_revisions_that_nothing_uses() {
    for (limit, expected) in [(-1, ""), (2, ""), (1, "delete web-a"), (0, "delete web-b, delete web-a")] {
        let spec = json!({"revisionHistoryLimit": limit, "updateStrategy": {"type": "OnDelete"}});
        let mut world = World::new(1, &spec, "0");
        Arc::make_mut(&mut world.pods[0]).metadata.labels.insert("controller-revision-hash".into(), "web-used".into());
        let spare = ["web-used", "web-a", "web-b"].map(|name| world.revision(name, 0, name));
        world.revisions.extend(spare);
        assert_eq!(world.writes(), expected, "{limit}");
    }
}
