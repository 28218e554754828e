//! Whose turn it is, what brings a pending pod back, and what a failed binding does.

use super::*;
use crate::planner::BindFailure;

const NO_CPU: &str = "b: 0/1 nodes are available: 1 Insufficient cpu.";

/// One node, which `a` has been chosen to fill, and `b` pending.
fn full() -> Bench {
    let mut bench = Bench::with([node("n", json!({}))]);
    assert_eq!(bench.put(pod("a", cpu("2"))).put(pod("b", cpu("2"))).run(), ["a -> n", NO_CPU]);
    bench
}

impl Bench {
    fn fail(&mut self, failure: BindFailure) -> &mut Self {
        self.planner.bind_failed(&self.placements.pop().unwrap(), failure, self.now);
        self
    }

    fn confirm(&mut self, name: &str) -> &mut Self {
        self.edit(name, |pod| pod.spec.node_name = "n".into())
    }
}

#[test]
fn higher_priority_goes_first_and_then_the_older() {
    let mut bench = Bench::with([node("n", json!({}))]);
    for (name, priority, created) in [("young", 0, 2), ("old", 0, 1), ("urgent", 5, 3), ("idle", -1, 0)] {
        let mut pod = pod(name, json!({"priority": priority}));
        pod.metadata.creation_timestamp = setpoint_api::Time::from_unix(created).unwrap();
        bench.put(pod);
    }
    assert_eq!(bench.run(), ["urgent -> n", "old -> n", "young -> n", "idle -> n"]);
}

#[test]
fn freed_room_goes_to_the_highest_priority_whether_it_is_new_or_has_waited() {
    for (priority, winner) in [(-1, "b -> n"), (1, "c -> n")] {
        let mut newcomer = pod("c", cpu("2"));
        newcomer.spec.priority = Some(priority);
        assert_eq!(full().delete("a").put(newcomer).run()[0], winner);
    }
}

#[test]
fn pods_that_are_gated_leaving_or_another_schedulers_are_left_alone() {
    let mut bench = Bench::with([node("n", json!({}))]);
    bench.put(pod("gated", json!({"schedulingGates": [{"name": "quota"}]})));
    bench.put(pod("foreign", json!({"schedulerName": "mine"})));
    bench
        .put(pod("leaving", json!({})))
        .edit("leaving", |pod| pod.metadata.deletion_timestamp = Some(Default::default()));
    assert_eq!(bench.run(), NOTHING);
    assert_eq!(bench.edit("gated", |pod| pod.spec.scheduling_gates.clear()).run(), ["gated -> n"]);
}

#[test]
fn a_pending_pod_is_placed_as_soon_as_a_change_lets_it() {
    assert_eq!(full().confirm("a").delete("a").run(), ["b -> n"]);
    assert_eq!(full().confirm("a").edit("a", |pod| pod.status.phase = "Succeeded".into()).run(), ["b -> n"]);
    assert_eq!(full().edit("b", |pod| pod.spec.containers = None).run(), ["b -> n"]);
    for (changed, expected) in [(node("m", json!({})), "b -> m"), (node("n", json!({"room": {"cpu": "4"}})), "b -> n")]
    {
        let mut bench = full();
        bench.put_node(changed);
        assert_eq!(bench.run(), [expected]);
    }
}

#[test]
fn changes_that_cannot_help_cost_no_try_and_set_no_timer() {
    let mut bench = full();
    bench.confirm("a").edit("a", |pod| pod.status.phase = "Running".into());
    bench.edit("a", |pod| pod.metadata.deletion_timestamp = Some(Default::default()));
    bench.edit("b", |pod| pod.status.message = "reported".into());
    let mut beating = node("n", json!({}));
    beating.status.conditions.push(Default::default());
    bench.put_node(beating);
    assert_eq!(bench.wait(3_600_000).run(), NOTHING);
    assert_eq!(bench.planner.next_wake(), None);
}

#[test]
fn a_burst_of_changes_that_do_not_help_refreshes_the_explanation_once() {
    let mut bench = full();
    for name in ["x", "y"] {
        bench.put_node(node(name, json!({"room": {"cpu": "1"}})));
        assert_eq!(bench.run(), NOTHING);
    }
    assert_eq!(bench.wait(1010).run(), ["b: 0/3 nodes are available: 3 Insufficient cpu."]);
    assert_eq!(bench.planner.next_wake(), None);
    bench.delete_node("x").run();
    assert_eq!(bench.wait(1010).run(), ["b: 0/2 nodes are available: 2 Insufficient cpu."]);
}

#[test]
fn pods_count_against_a_node_that_comes_after_them_or_comes_back() {
    let mut bench = Bench::with([]);
    bench.put(pod("a", cpu("2"))).confirm("a");
    for _ in 0..2 {
        bench.put_node(node("n", json!({})));
        assert_eq!(bench.put(pod("b", cpu("2"))).run(), [NO_CPU]);
        bench.delete("b").delete_node("n");
    }
}

#[test]
fn a_refused_binding_frees_the_room() {
    assert_eq!(full().fail(BindFailure::Refused("denied".into())).run(), ["b -> n"]);
}

#[test]
fn a_binding_that_may_have_happened_keeps_the_room_and_is_repeated_ever_more_slowly() {
    let mut bench = full();
    for rest in [100, 200, 400] {
        assert_eq!(bench.fail(BindFailure::Unknown("timeout".into())).wait(rest - 1).run(), NOTHING);
        assert_eq!(bench.wait(1).run(), ["a -> n"]);
    }
    assert_eq!(bench.fail(BindFailure::Overtaken).confirm("a").wait(60_000).run(), NOTHING);
}

#[test]
fn the_refusal_of_a_repeat_says_nothing_about_the_first_binding() {
    let mut bench = full();
    assert_eq!(bench.fail(BindFailure::Unknown("timeout".into())).wait(100).run(), ["a -> n"]);
    assert_eq!(bench.fail(BindFailure::Refused("too many requests".into())).run(), NOTHING);
}

#[test]
fn a_binding_is_not_repeated_to_a_node_that_has_been_cordoned() {
    let mut bench = Bench::with([node("n", json!({})), node("m", json!({}))]);
    assert_eq!(bench.put(pod("a", json!({}))).run(), ["a -> n"]);
    bench.put_node(node("n", json!({"spec": {"unschedulable": true}})));
    assert_eq!(bench.fail(BindFailure::Unknown("timeout".into())).wait(100).run(), ["a -> m"]);
}

#[test]
fn the_failure_of_a_pod_does_not_touch_its_successor_of_the_same_name() {
    let mut bench = full();
    let stale = bench.placements.pop().unwrap();
    let successor = |pod: &mut Pod| (pod.metadata.uid, pod.spec.priority) = ("second".into(), Some(1));
    assert_eq!(bench.edit("a", successor).run()[0], "a -> n");
    bench.planner.bind_failed(&stale, BindFailure::Refused("denied".into()), bench.now);
    assert_eq!(bench.wait(500).run(), NOTHING);
}
