//! Inter-pod affinity, topology spread and the scores.

use setpoint_api::core::v1::Service;

use super::*;

const ZONE: &str = "topology.kubernetes.io/zone";

/// Two nodes in the west, and one in the east.
fn zones() -> Bench {
    Bench::with([("w1", "west"), ("w2", "west"), ("e1", "east")].map(|(name, zone)| zoned(name, zone)))
}

fn zoned(name: &str, zone: &str) -> Node {
    node(name, json!({"labels": {ZONE: zone}}))
}

fn spreading(with: Value) -> Value {
    let mut constraint = about("web", ZONE);
    (constraint["maxSkew"], constraint["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
    with.as_object().unwrap().iter().for_each(|(field, value)| constraint[field] = value.clone());
    json!({"topologySpreadConstraints": [constraint]})
}

impl Bench {
    /// Adds pods of the app `web` that are named by these numbers.
    fn replicas(&mut self, numbers: std::ops::Range<u8>, spec: &Value) -> Vec<String> {
        numbers.for_each(|number| _ = self.put(labelled(&number.to_string(), "web", spec.clone())));
        self.run()
    }
}

#[test]
fn a_pod_waits_for_its_companion_and_is_woken_by_nothing_else() {
    let mut bench = zones();
    assert_eq!(
        bench.put(pod("cache", required("podAffinity", about("db", ZONE)))).run(),
        [format!("cache: 0/3 nodes are available: 3 node(s) didn't match pod affinity rules (app=db by {ZONE}).")]
    );
    assert_eq!(bench.put(labelled("other", "web", json!({"nodeName": "e1"}))).wait(60_000).run(), NOTHING);
    assert_eq!(bench.edit("other", |pod| pod.metadata.labels.clear()).wait(60_000).run(), NOTHING);
    assert_eq!(
        bench.put(labelled("db", "db", json!({"nodeSelector": {ZONE: "east"}}))).run(),
        ["db -> e1", "cache -> e1"]
    );
}

#[test]
fn the_first_pod_of_a_group_may_go_anywhere_and_the_rest_follow_it() {
    assert_eq!(zones().replicas(0..3, &required("podAffinity", about("web", ZONE))), ["0 -> w1", "1 -> w2", "2 -> w1"]);
}

#[test]
fn anti_affinity_counts_pods_that_are_only_chosen() {
    let mut bench = zones();
    let unmet =
        format!("2: 0/3 nodes are available: 3 node(s) didn't match pod anti-affinity rules (app=web by {ZONE}).");
    assert_eq!(bench.replicas(0..3, &required("podAntiAffinity", about("web", ZONE))), ["0 -> w1", "1 -> e1", &unmet]);
    assert_eq!(bench.delete("1").run(), ["2 -> e1"]);
}

#[test]
fn wishes_count_in_both_directions() {
    let wish = |kind: &str, app| {
        let term = json!({"weight": 1, "podAffinityTerm": about(app, ZONE)});
        json!({"affinity": {kind: {PREFERRED: [term]}}})
    };
    for (node, of_placed, of_newcomer) in [
        ("e1", json!({}), wish("podAffinity", "db")),
        ("e1", wish("podAffinity", "web"), json!({})),
        ("e1", required("podAffinity", about("web", ZONE)), json!({})),
        ("w2", json!({}), wish("podAntiAffinity", "db")),
        ("w2", wish("podAntiAffinity", "web"), json!({})),
    ] {
        let mut placed = labelled("db", "db", of_placed);
        placed.spec.node_name = node.into();
        assert_eq!(zones().put(placed).replicas(0..1, &of_newcomer), ["0 -> e1"], "{of_newcomer}");
    }
}

#[test]
fn spread_holds_pods_back_until_there_are_enough_domains() {
    let mut bench = zones();
    bench.put_node(node("bare", json!({})));
    let unmet = "node(s) didn't match pod topology spread constraints";
    let told = format!(
        "2: 0/4 nodes are available: 3 {unmet} (app=web by {ZONE}, maxSkew 1, 2 of minDomains 3), 1 {unmet} (missing \
         required label) ({ZONE})."
    );
    assert_eq!(bench.replicas(0..3, &spreading(json!({"minDomains": 3}))), ["0 -> w1", "1 -> e1", &told]);
    assert_eq!(bench.put_node(zoned("n1", "north")).run(), ["2 -> n1"]);
}

#[test]
fn match_label_keys_leave_out_the_pods_of_another_revision() {
    for (keys, fits) in [(json!([]), false), (json!(["revision", "absent"]), true)] {
        let mut bench = zones();
        let mut new =
            labelled("new", "web", spreading(json!({"matchLabelKeys": keys, "nodeAffinityPolicy": "Ignore"})));
        new.metadata.labels.insert("revision".into(), "2".into());
        new.spec.node_selector.insert(ZONE.into(), "east".into());
        bench.put(labelled("old", "web", json!({"nodeName": "e1"})));
        assert_eq!(bench.put(new).run() == ["new -> e1"], fits);
    }
}

#[test]
fn schedule_anyway_evens_out_the_zones_while_it_can() {
    let mut bench = zones();
    bench.put_node(node("e1", json!({"labels": {ZONE: "east"}, "room": {"pods": "3"}})));
    let mut in_east = |numbers| {
        let lines = bench.replicas(numbers, &spreading(json!({"whenUnsatisfiable": "ScheduleAnyway"})));
        assert!(lines.iter().all(|line| line.contains("->")));
        lines.iter().filter(|line| line.ends_with("e1")).count()
    };
    assert_eq!([in_east(0..6), in_east(6..12)], [3, 0]);
}

#[test]
fn the_pods_behind_a_service_are_spread_by_default() {
    let service = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": {"selector": {"app": "web"}}});
    let mut bench = zones();
    bench.observe(Update::put(from_value::<Service>(service).unwrap()));
    assert_eq!(bench.replicas(0..2, &json!({})), ["0 -> w1", "1 -> e1"]);
    bench.observe(Update::gone::<Service>(Key::new("shop", "web")));
    assert_eq!(bench.delete("1").replicas(2..3, &json!({})), ["2 -> w2"]);
}

#[test]
fn of_two_nodes_the_emptier_the_better_balanced_or_the_one_with_the_image_is_chosen() {
    let wanted =
        json!({"containers": [{"image": "hub:5000/app", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}]});
    for (first, second) in [
        (json!({}), json!({"room": {"cpu": "4", "memory": "8Gi"}})),
        (json!({"room": {"cpu": "1250m", "memory": "5Gi"}}), json!({"room": {"cpu": "2", "memory": "2Gi"}})),
        (json!({}), json!({"images": [{"names": ["hub:5000/app:latest"], "sizeBytes": 500_000_000}]})),
    ] {
        let mut bench = Bench::with([node("first", first), node("second", second.clone())]);
        assert_eq!(bench.put(pod("p", wanted.clone())).run(), ["p -> second"], "{second}");
    }
}

#[test]
fn a_pod_is_still_woken_after_the_tallies_of_many_others_have_been_forgotten() {
    let mut bench = zones();
    bench.put(pod("cache", required("podAffinity", about("db", ZONE)))).run();
    for number in 0..1100 {
        bench.put(pod("brief", required("podAffinity", about(&format!("a{number}"), ZONE)))).run();
        bench.delete("brief");
    }
    assert_eq!(bench.put(labelled("db", "db", json!({"nodeName": "e1"}))).run(), ["cache -> e1"]);
}

#[test]
fn a_change_on_a_node_that_a_pod_cannot_use_still_wakes_it() {
    let pinned = |mut spec: Value, node: &str| {
        spec["nodeSelector"] = json!({HOSTNAME: node});
        spec
    };
    let mut bench = zones();
    bench.put(pod("loner", pinned(required("podAntiAffinity", about("web", ZONE)), "w1"))).run();
    assert!(bench.replicas(0..1, &pinned(json!({}), "w2"))[0].contains("existing pods anti-affinity"));
    assert_eq!(bench.delete("loner").run(), ["0 -> w2"]);

    let spread = pinned(spreading(json!({"nodeAffinityPolicy": "Ignore"})), "w1");
    assert!(bench.replicas(1..2, &spread)[0].contains("topology spread"));
    assert_eq!(bench.replicas(2..3, &json!({"nodeName": "e1"})), ["1 -> w1"]);
}

#[test]
fn a_nominated_pod_counts_towards_the_skew_of_its_node() {
    let mut bench = Bench::with([zoned("w1", "west"), zoned("e1", "east")]);
    let mut leaving = pod("leaving", cpu("2"));
    (leaving.spec.node_name, leaving.metadata.deletion_timestamp) = ("w1".into(), Some(Default::default()));
    let mut nominee = labelled("nominee", "web", cpu("2"));
    nominee.spec.priority = Some(1);
    nominee.spec.node_selector.insert(ZONE.into(), "west".into());
    bench.put(leaving).put(nominee).run();
    let mut spec = spreading(json!({"nodeAffinityPolicy": "Ignore"}));
    spec["nodeSelector"] = json!({ZONE: "west"});
    assert!(bench.replicas(0..1, &spec)[0].contains("topology spread"));
}
