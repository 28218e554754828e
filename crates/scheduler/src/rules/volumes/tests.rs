use serde_json::{Value, json};
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::json::from_value;
use setpoint_api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment};
use setpoint_api::{Kind, Time};
use setpoint_placement::volumes::{NO_PROVISIONER, SELECTED_NODE};
use setpoint_reconcile::{Key, Write};

use super::bench::{Bench, ZONE, bound, claim, class, pod, volume};
use super::disks;
use crate::rule::{Rule, Update};

fn sent<K: Kind>(writes: &[Write]) -> K {
    assert_eq!(writes.len(), 1);
    writes[0].object::<K>().unwrap().clone()
}

fn names(writes: &[Write]) -> Vec<&str> {
    writes.iter().map(|write| write.key.name()).collect()
}

#[test]
fn a_claim_that_cannot_be_used_is_named_and_awaited() {
    let changed = |change: fn(&mut PersistentVolumeClaim)| {
        let mut claim = claim("data", "1Gi");
        change(&mut claim);
        Some(claim)
    };
    let immediate = "pod has unbound immediate PersistentVolumeClaims (data)";
    for (claim, expected) in [
        (None, r#"persistentvolumeclaim "data" not found"#),
        (changed(|it| it.metadata.deletion_timestamp = Time::from_unix(1)), r#""data" is being deleted"#),
        (changed(|it| it.status.phase = "Lost".into()), r#""data" bound to non-existent persistentvolume"#),
        (changed(|it| it.spec.storage_class_name = None), immediate),
        (changed(|it| it.spec.volume_name = "disk".into()), immediate),
        (Some(bound("data", "gone")), r#"persistentvolume "gone" of persistentvolumeclaim "data" not found"#),
    ] {
        let (mut bench, web) = (Bench::new("disks"), pod("web", &["data"]));
        bench.put(volume("disk", "1Gi", &[]));
        claim.into_iter().for_each(|claim| drop(bench.put(claim)));
        assert!(bench.refusal_on(&web, "a").contains(expected), "{}", bench.refusal_on(&web, "a"));
        assert!(!bench.wakes(&web, |bench| bench.put(bound("other", "disk"))));
        assert!(bench.wakes(&web, |bench| bench.put(bound("data", "disk"))));
        assert_eq!((bench.fits(&web), bench.reserve(&web, "a").len()), ("abc".into(), 0));
        assert_eq!(bench.progress(&web, "a"), "done");
    }
}

#[test]
fn an_ephemeral_volume_needs_the_pods_own_claim() {
    let mut bench = Bench::new("disks");
    let web = crate::tests::pod("web", json!({"volumes": [{"name": "tmp", "ephemeral": {}}]}));
    assert!(bench.refusal_on(&web, "a").starts_with("waiting for ephemeral volume controller"));
    let mut claim = claim("web-tmp", "1Gi");
    bench.put(claim.clone());
    assert_eq!(bench.refusal_on(&web, "a"), r#"persistentvolumeclaim "web-tmp" was not created for this pod"#);
    claim.metadata.owner_references.push(web.controller_reference());
    bench.put(claim);
    assert_eq!(bench.fits(&web), "abc");
}

#[test]
fn a_pod_follows_its_volumes_affinity_and_zones() {
    let beta = "failure-domain.beta.kubernetes.io/zone";
    for (nodes, labels, fits, refusal) in [
        (&["a", "b"][..], json!({}), "ab", "node(s) didn't match PersistentVolume's node affinity (claim data)"),
        (&[], json!({ZONE: "east"}), "ab", "node(s) had no available volume zone (claim data)"),
        (&["a", "c"], json!({beta: "east"}), "a", "node(s) had no available volume zone (claim data)"),
        (&[], json!({ZONE: "west__east"}), "abc", ""),
    ] {
        let (mut bench, web, mut disk) = (Bench::new("disks"), pod("web", &["data"]), volume("disk", "1Gi", nodes));
        disk.metadata.labels = from_value(labels).unwrap();
        bench.put(disk);
        bench.put(bound("data", "disk"));
        assert_eq!((bench.fits(&web).as_str(), bench.refusal_on(&web, "c").as_str()), (fits, refusal));
    }
}

#[test]
fn each_claim_of_a_pod_takes_the_smallest_free_volume_on_the_node() {
    let mut bench = Bench::new(NO_PROVISIONER);
    for (name, size, nodes) in
        [("a1", "1Gi", &["a"][..]), ("a3", "3Gi", &["a"]), ("b2", "2Gi", &["b"]), ("all", "5Gi", &[])]
    {
        bench.put(volume(name, size, nodes));
    }
    bench.put(claim("large", "4Gi"));
    bench.put(claim("small", "2Gi"));
    let web = pod("web", &["large", "small", "small"]);
    assert_eq!(bench.fits(&web), "ab");
    assert_eq!(bench.refusal_on(&web, "c"), "node(s) didn't find available persistent volumes to bind (claim large)");
    assert_eq!(names(&bench.reserve(&web, "a")), ["a3", "all"]);
}

#[test]
fn a_volume_that_is_set_aside_is_no_other_pods_until_it_is_released() {
    let mut bench = Bench::new(NO_PROVISIONER);
    bench.put(volume("disk", "1Gi", &["b"]));
    bench.put(claim("one", "1Gi"));
    bench.put(claim("two", "1Gi"));
    let (first, second, sharer) = (pod("first", &["one"]), pod("second", &["two"]), pod("sharer", &["one"]));
    assert_eq!(names(&bench.reserve(&first, "b")), ["disk"]);
    assert_eq!((bench.fits(&second), bench.fits(&sharer)), (String::new(), "b".into()));
    assert!(bench.reserve(&sharer, "b").is_empty());
    assert_eq!(bench.progress(&sharer, "b"), "waiting");

    assert!(bench.wakes(&second, |bench| bench.release(&first)));
    assert_eq!(bench.fits(&second), "b");
    assert!(bench.progress(&sharer, "b").starts_with("binding volumes failed"));
}

#[test]
fn a_pod_waits_until_the_binder_has_bound_the_volume_that_it_took() {
    let (mut bench, web) = (Bench::new(NO_PROVISIONER), pod("web", &["data"]));
    bench.put(claim("data", "1Gi"));
    assert!(bench.wakes(&web, |bench| bench.put(volume("disk", "1Gi", &["b"]))));
    let taken: PersistentVolume = sent(&bench.reserve(&web, "b"));
    assert_eq!(taken.spec.claim_ref.as_ref().unwrap().uid, "data");
    assert_eq!(bench.progress(&web, "b"), "waiting");
    bench.put(taken);
    assert_eq!(bench.progress(&web, "b"), "waiting");
    bench.put(bound("data", "disk"));
    assert_eq!(bench.progress(&web, "b"), "done");

    bench.release(&web);
    let stock = &bench.rule.stock;
    assert!(stock.promises.is_empty() && stock.promised.is_empty() && stock.supplies.is_empty());
}

#[test]
fn a_volume_is_provisioned_for_one_node_until_the_provisioner_refuses() {
    let (mut bench, web) = (Bench::new("disks"), pod("web", &["data"]));
    bench.put(class("disks", json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["east"]}]}])));
    bench.put(claim("data", "1Gi"));
    assert_eq!(bench.fits(&web), "ab");
    let asked: PersistentVolumeClaim = sent(&bench.reserve(&web, "a"));
    assert_eq!(asked.metadata.annotations[SELECTED_NODE], "a");
    let sharer = pod("sharer", &["data"]);
    assert_eq!((bench.progress(&web, "a"), bench.fits(&sharer)), ("waiting".into(), "a".into()));
    bench.put(asked);
    assert_eq!((bench.progress(&web, "a"), bench.fits(&sharer)), ("waiting".into(), "a".into()));
    bench.put(claim("data", "1Gi"));
    assert!(bench.progress(&web, "a").contains("refused"));

    bench.release(&web);
    assert_eq!(bench.reserve(&web, "b").len(), 1);
    bench.put(bound("data", "made"));
    assert_eq!(bench.progress(&web, "b"), "waiting");
    bench.put(volume("made", "1Gi", &["a"]));
    assert_eq!(bench.progress(&web, "b"), r#"claim "data" got volume "made", which the node cannot reach"#);
}

#[test]
fn a_driver_that_publishes_its_capacity_is_asked_only_where_it_has_room() {
    let (mut bench, web) = (Bench::new("disks"), pod("web", &["data"]));
    let pool = |name: &str, nodes: Value, capacity: &str, largest: Option<&str>| -> CSIStorageCapacity {
        let mut pool = json!({"metadata": {"name": name}, "storageClassName": "late", "nodeTopology": nodes});
        (pool["capacity"], pool["maximumVolumeSize"]) = (capacity.into(), largest.into());
        from_value(pool).unwrap()
    };
    bench.put(claim("data", "2Gi"));
    bench.put::<CSIDriver>(
        from_value(json!({"metadata": {"name": "disks"}, "spec": {"storageCapacity": true}})).unwrap(),
    );
    bench.put(pool("nowhere", Value::Null, "9Gi", None));
    bench.put(pool("fragmented", json!({}), "9Gi", Some("1Gi")));
    assert_eq!(bench.refusal_on(&web, "c"), "node(s) did not have enough free storage (claim data)");
    let west = || json!({"matchLabels": {ZONE: "west"}});
    assert!(bench.wakes(&web, |bench| bench.put(pool("west", west(), "2Gi", None))));
    assert_eq!(bench.fits(&web), "c");
    bench.put(pool("west", west(), "1Gi", None));
    assert_eq!(bench.fits(&web), "");
    assert!(bench.wakes(&web, |bench| bench.observe(&Update::gone::<CSIDriver>(Key::cluster("disks")))));
    assert_eq!(bench.fits(&web), "abc");
}

#[test]
fn a_claim_for_one_pod_keeps_a_second_off_every_node() {
    let (mut bench, mut claim) = (Bench::new("disks"), bound("data", "disk"));
    claim.spec.access_modes = vec!["ReadWriteOncePod".into()];
    bench.put(claim);
    bench.put(volume("disk", "1Gi", &[]));
    let (first, second) = (pod("first", &["data"]), pod("second", &["data"]));
    bench.place(&first, "a");
    assert_eq!(bench.fits(&second), "");
    assert_eq!(bench.refusal_without(&second, "a", &first), "");
    assert!(bench.wakes(&second, |bench| {
        let mut changes = Vec::new();
        bench.rule.leave(&first, "a", &mut changes);
        changes
    }));
    assert_eq!(bench.fits(&second), "abc");
}

#[test]
fn disks_clash_unless_both_pods_only_read() {
    let rbd = |monitor: &str, pool: &str| json!({"rbd": {"monitors": ["x", monitor], "pool": pool, "image": "i"}});
    let gce = |name: &str, read_only: bool| json!({"gcePersistentDisk": {"pdName": name, "readOnly": read_only}});
    let ebs = json!({"awsElasticBlockStore": {"volumeID": "i", "readOnly": true}});
    for (one, other, expected) in [
        (gce("i", true), gce("i", false), true),
        (gce("i", true), gce("i", true), false),
        (gce("i", false), gce("j", false), false),
        (gce("i", false), ebs.clone(), false),
        (ebs.clone(), ebs, true),
        (json!({"iscsi": {"iqn": "i", "lun": 1}}), json!({"iscsi": {"iqn": "i", "lun": 2}}), true),
        (rbd("y", "p"), rbd("z", "p"), true),
        (rbd("y", "p"), rbd("y", "q"), false),
    ] {
        let clash = disks::clash(&from_value(one.clone()).unwrap(), &from_value(other.clone()).unwrap());
        let [first, second]: [Pod; 2] = [("first", &one), ("second", &other)]
            .map(|(name, disk)| crate::tests::pod(name, json!({"volumes": [disk]})));
        let mut bench = Bench::new("disks");
        bench.place(&first, "a");
        assert_eq!((clash, bench.fits(&second) == "bc"), (expected, expected), "{one} {other}");
    }
}

#[test]
fn a_node_attaches_no_more_than_its_driver_allows() {
    let mut bench = Bench::new("disks");
    let limit = |count: i32| -> CSINode {
        let drivers = json!([{"name": "disks", "allocatable": {"count": count}}]);
        from_value(json!({"metadata": {"name": "a"}, "spec": {"drivers": drivers}})).unwrap()
    };
    bench.put(limit(2));
    for name in ["one", "two"] {
        bench.put(volume(name, "1Mi", &[]));
        bench.put(bound(name, name));
    }
    bench.put(claim("unmade", "1Gi"));
    let (first, web) = (pod("first", &["one"]), pod("web", &["unmade"]));
    bench.place(&first, "a");
    assert_eq!(bench.fits(&web), "abc");

    let spec = json!({"attacher": "disks", "nodeName": "a", "source": {"persistentVolumeName": "two"}});
    bench.put::<VolumeAttachment>(from_value(json!({"metadata": {"name": "left"}, "spec": spec})).unwrap());
    assert_eq!(bench.refusal_on(&web, "a"), "node(s) exceed max volume count (disks)");
    assert_eq!(bench.fits(&pod("sharer", &["one", "two"])), "abc");
    assert_eq!(bench.refusal_without(&web, "a", &first), "");
    assert!(bench.wakes(&web, |bench| bench.put(limit(3))));
    assert_eq!(bench.fits(&web), "abc");
}
