//! Which pods make way for which, and what becomes of the room.

use setpoint_api::Time;
use setpoint_api::policy::v1::PodDisruptionBudget;

use super::*;

/// A pod of the app that has its name.
fn ranked(name: &str, priority: i32, cores: &str) -> Pod {
    let mut pod = labelled(name, name, cpu(cores));
    pod.spec.priority = Some(priority);
    pod
}

/// Nodes of two cores, and pods as (name, priority, cores, node), each started later than the last.
fn running(pods: &[(&str, i32, &str, &str)]) -> Bench {
    let mut bench = Bench::with(pods.iter().map(|&(.., name)| node(name, json!({}))));
    for (&(name, priority, cores, node), second) in pods.iter().zip(1..) {
        let mut pod = ranked(name, priority, cores);
        (pod.spec.node_name, pod.status.start_time) = (node.into(), Time::from_unix(second));
        bench.put(pod);
    }
    bench
}

impl Bench {
    fn budget(&mut self, apps: &[&str], allowed: i32) -> &mut Self {
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
        let (metadata, status) =
            (json!({"namespace": "shop", "name": apps[0]}), json!({"disruptionsAllowed": allowed}));
        let budget = json!({"metadata": metadata, "spec": {"selector": selector}, "status": status});
        self.observe(Update::put(from_value::<PodDisruptionBudget>(budget).unwrap()))
    }

    /// The nomination of a pod, and what it is told of preemption.
    fn outlook(&self, name: &str) -> (Option<String>, String) {
        let key = Key::new("shop", name);
        let verdict = self.planner.verdict(&key, &self.pods[&key]).unwrap();
        (verdict.nominated, verdict.obstacle.message().split_once(" preemption: ").unwrap().1.into())
    }
}

#[test]
fn the_victims_are_the_least_and_the_fewest() {
    for (rule, pods, cores, expected) in [
        ("the lowest priority", &[("a", 1, "1", "n"), ("b", 2, "1", "n")][..], "1", "a on n"),
        ("of equals the younger", &[("a", 1, "1", "n"), ("b", 1, "1", "n")], "1", "b on n"),
        ("none that would not help", &[("a", 1, "500m", "n"), ("b", 2, "1500m", "n")], "1", "b on n"),
        (
            "two lesser before one greater",
            &[("a", 2, "2", "m"), ("b", 1, "1", "n"), ("c", 1, "1", "n")],
            "2",
            "b c on n",
        ),
        ("one before two", &[("a", -1, "1", "m"), ("b", -1, "1", "m"), ("c", -1, "2", "n")], "2", "c on n"),
        ("the node with the younger", &[("a", 1, "2", "m"), ("b", 1, "2", "n")], "2", "b on n"),
    ] {
        assert_eq!(running(pods).put(ranked("p", 9, cores)).run(), [format!("p preempts {expected}")], "{rule}");
    }
}

#[test]
fn victims_are_sought_all_over_a_large_cluster() {
    let names = Vec::from_iter((0..400).map(|number| format!("{number:03}")));
    let priority = |name: &str| if name < "120" { 2 } else { 1 };
    let mut bench = running(&Vec::from_iter(names.iter().map(|name| (&**name, priority(name), "2", &**name))));
    for number in 0..10 {
        bench.put(ranked(&format!("p{number}"), 9, "2")).run();
    }
    let least = bench.preemptions.iter().filter(|preemption| priority(&preemption.node) == 1).count();
    assert!(least > 5, "{least}");
}

#[test]
fn a_budget_is_breached_only_if_there_is_no_other_way() {
    let (together, apart) = ([("a", 1, "1", "n"), ("b", 2, "1", "n")], [("a", 1, "2", "m"), ("b", 2, "2", "n")]);
    for (pods, apps, allowed, expected) in [
        (&together, &["a"][..], 0, "b on n"),
        (&together, &["a"], 1, "a on n"),
        (&together, &["a", "b"], 1, "a on n"),
        (&apart, &["a"], 0, "b on n"),
        (&apart, &["a", "b"], 0, "a on m"),
    ] {
        let lines = running(pods).budget(apps, allowed).put(ranked("p", 9, "1")).run();
        assert_eq!(lines, [format!("p preempts {expected}")], "{apps:?} may lose {allowed}");
    }
}

#[test]
fn a_budget_is_not_spent_twice_before_its_status_shows_the_first() {
    let mut bench = running(&[("a", 1, "2", "x"), ("b", 2, "2", "y"), ("c", 3, "2", "z")]);
    bench.budget(&["a", "b"], 1).put(ranked("p", 9, "2")).put(ranked("q", 9, "2"));
    assert_eq!(bench.run(), ["p preempts a on x", "q preempts c on z"]);
}

#[test]
fn a_pod_is_told_why_preemption_would_not_help() {
    let mut bench = running(&[("a", 5, "2", "x"), ("b", 1, "1", "y"), ("c", 7, "1", "y")]);
    bench.put_node(node("small", json!({"room": {"cpu": "1"}}))).put(ranked("p", 5, "2")).run();
    let told = "0/3 nodes are available: 1 Insufficient cpu, 1 No preemption victims found for incoming pod, 1 \
                Preemption is not helpful for scheduling.";
    assert_eq!(bench.outlook("p"), (None, told.into()));
    assert_eq!(bench.delete("c").run(), ["p preempts b on y"]);

    let mut polite = ranked("polite", 9, "2");
    polite.spec.preemption_policy = Some("Never".into());
    let mut bench = running(&[("a", 1, "2", "n")]);
    bench.put(polite).run();
    assert_eq!(bench.outlook("polite"), (None, "not eligible due to preemptionPolicy=Never.".into()));
}

/// `p` has preempted `a` and `b` on `n`. It could have had `m` too.
fn clearing() -> Bench {
    let mut bench = running(&[("a", 1, "1", "n"), ("b", 1, "1", "n"), ("c", 2, "2", "m")]);
    assert_eq!(bench.put(ranked("p", 5, "2")).run(), ["p preempts a b on n"]);
    bench
}

#[test]
fn the_room_is_held_against_lesser_pods_and_there_is_no_second_round() {
    let mut bench = clearing();
    let lines = bench.delete("a").put(ranked("small", 1, "1")).run();
    assert_eq!(lines, ["small: 0/2 nodes are available: 2 Insufficient cpu."]);
    bench.wait(60_000).run();
    let waiting = "not eligible due to a terminating pod on the nominated node.";
    assert_eq!((bench.outlook("p"), bench.preemptions.len()), ((Some("n".into()), waiting.into()), 1));
    assert_eq!(bench.delete("b").run(), ["p -> n"]);
}

#[test]
fn the_room_is_free_again_once_the_pod_has_gone_or_gone_elsewhere() {
    for (gone, expected) in [("p", &["small -> n"][..]), ("c", &["p -> m", "small -> n"])] {
        let mut bench = clearing();
        bench.delete("a").put(ranked("small", 1, "1")).run();
        assert_eq!(bench.delete(gone).run(), expected);
    }
}

#[test]
fn a_greater_pod_takes_the_room_and_the_first_looks_again() {
    let lines = clearing().put(ranked("urgent", 9, "2")).run();
    assert_eq!(lines, ["urgent: 0/2 nodes are available: 2 Insufficient cpu.", "p preempts c on m"]);
}

#[test]
fn a_nomination_survives_a_restart() {
    let mut bench = running(&[("a", 2, "2", "n"), ("b", 1, "2", "m")]);
    let mut nominated = ranked("p", 5, "2");
    nominated.status.nominated_node_name = "n".into();
    bench.edit("a", |pod| pod.metadata.deletion_timestamp = Some(Time::default())).put(nominated).run();
    assert!(bench.preemptions.is_empty());
    assert_eq!(bench.delete("a").run(), ["p -> n"]);
}

#[test]
fn victims_that_could_not_be_deleted_are_tried_again() {
    let mut bench = clearing();
    bench.planner.preemption_failed(&bench.preemptions.pop().unwrap(), 1, bench.now);
    assert_eq!(bench.run(), NOTHING);
    assert_eq!(bench.wait(100).run(), ["p preempts b on n"]);
}

#[test]
fn a_rival_makes_way_but_never_a_companion() {
    for (kind, cores, preempts) in [("podAntiAffinity", "0", true), ("podAffinity", "2", false)] {
        let mut newcomer = ranked("p", 9, cores);
        newcomer.spec.affinity = pod("", required(kind, about("a", HOSTNAME))).spec.affinity;
        assert_eq!(running(&[("a", 1, "1", "n")]).put(newcomer).run() == ["p preempts a on n"], preempts);
    }
}
