use serde_json::{Value, json};
use setpoint_api::Kind;
use setpoint_api::apps::v1::ReplicaSetStatus;
use setpoint_api::json::to_value;
use setpoint_reconcile::{Action, Patch, Verb};

use super::fixtures::{after_failure, at, pod, ready, with, workload};
use super::*;

const STATUS: &str = "update replicasets/status shop/web";

/// A pod for each of `changes`, named `p0`, `p1` and so on.
fn pods(set: &ReplicaSet, changes: &[Value]) -> Vec<Arc<Pod>> {
    changes
        .iter()
        .enumerate()
        .map(|(index, changes)| Arc::new(with(&pod(set, &format!("p{index}")), changes)))
        .collect()
}

fn decide_now(set: &ReplicaSet, pods: &[Arc<Pod>]) -> Decision {
    decide(set, pods, || pods.to_vec(), Duration::ZERO, &Turn::at(at(0)))
}

fn status_after(decision: &Decision) -> ReplicaSetStatus {
    decision.writes().last().and_then(Write::object::<ReplicaSet>).unwrap().status.clone()
}

fn ready_since(seconds: i64) -> Value {
    json!({"status": {"conditions": [to_value(&ready(at(seconds)))]}})
}

fn unready() -> Value {
    json!({"status": {"conditions": []}})
}

fn deleting() -> Value {
    json!({"metadata": {"deletionTimestamp": at(30).to_string()}})
}

fn orphan() -> Value {
    json!({"metadata": {"ownerReferences": []}})
}

fn relabelled() -> Value {
    json!({"metadata": {"labels": {"app": "other"}}})
}

#[test]
fn pods_are_made_from_the_template_with_one_status_write() {
    let extras = json!({"annotations": {"a": "b"}, "finalizers": ["example.com/hold"], "name": "ignored"});
    let mut set = with(&workload::<ReplicaSet>(2), &json!({"spec": {"template": {"metadata": extras}}}));
    let decision = decide_now(&set, &[]);
    assert_eq!(decision.summary(), ["create pods shop/web-*", "create pods shop/web-*", STATUS]);

    let create = decision.writes().next().unwrap();
    let made = create.object::<Pod>().unwrap();
    assert_eq!(create.success_note().unwrap().reason, "SuccessfulCreate");
    assert_eq!(made.spec, set.spec.template.spec);
    assert_eq!(made.metadata.owner_references, [set.controller_reference()]);
    assert_eq!((made.metadata.annotations.len(), made.metadata.finalizers.len()), (1, 1));

    set.status = status_after(&decision);
    assert_eq!(decide_now(&set, &[Arc::new(made.clone()), Arc::new(made.clone())]).summary(), [""; 0]);
}

#[test]
fn a_set_that_is_paused_reports_and_creates_nothing() {
    let (set, pause) = (workload::<ReplicaSet>(2), Duration::from_secs(4));
    let decision = decide(&set, &pods(&set, &[json!({})]), Vec::new, pause, &Turn::at(at(0)));
    assert_eq!((decision.summary(), decision.wake()), (vec![STATUS.into()], Some(pause)));
    assert_eq!((status_after(&decision).replicas, decision.notes()[0].reason), (1, "BackOff"));

    let set = ReplicaSet { status: status_after(&decision), ..set };
    let again = decide(&set, &pods(&set, &[json!({})]), Vec::new, pause, &Turn::at(at(0)));
    assert_eq!((again.summary().len(), again.notes().len(), again.wake()), (0, 0, Some(pause)));
}

#[test]
fn a_replication_controller_selects_by_plain_labels_and_reports_in_its_own_status() {
    let set = workload::<ReplicaSet>(2);
    let spec = json!({"replicas": 2, "selector": {"app": "web"}, "template": to_value(&set.spec.template)});
    let mut old: ReplicationController =
        crate::fixtures::object(json!({"metadata": to_value(&set.metadata), "spec": spec}));
    let decide = |old: &ReplicationController, changes, turn: &Turn| {
        decide(old, &pods(&set, &[changes]), Vec::new, Duration::ZERO, turn)
    };
    let now = Turn::at(at(0));
    assert_eq!(decide(&old, orphan(), &now).summary(), ["patch pods shop/p0"]);
    let decision = decide(&old, json!({}), &now);
    assert_eq!(decision.summary(), ["create pods shop/web-*", "update replicationcontrollers/status shop/web"]);
    let made = decision.writes().next().and_then(Write::object::<Pod>).unwrap();
    assert_eq!(made.metadata.owner_references[0].kind, "ReplicationController");

    let refused = after_failure(Verb::Create, "no room");
    old.status = decide(&old, json!({}), &refused).new_status::<ReplicationController>().unwrap().clone();
    assert_eq!((old.status.available_replicas, old.status.conditions[0].reason.as_str()), (1, "FailedCreate"));
    assert_eq!(decide(&old, json!({}), &refused).summary().len(), 1, "only the retry");
}

#[test]
fn a_turn_handles_one_burst() {
    let huge = workload::<ReplicaSet>(i32::MAX);
    assert_eq!(decide_now(&huge, &[]).writes().count(), BURST + 1);
    let emptied = workload::<ReplicaSet>(0);
    let decision = decide_now(&emptied, &pods(&emptied, &vec![json!({}); BURST + 3]));
    assert_eq!((decision.writes().count(), status_after(&decision).replicas), (BURST + 1, 3));
}

#[test]
fn finished_terminating_and_foreign_pods_do_not_count() {
    let set = workload::<ReplicaSet>(1);
    let foreign = json!({"metadata": {"ownerReferences": [{"uid": "other", "controller": true}]}});
    for changes in
        [json!({"status": {"phase": "Failed"}}), json!({"status": {"phase": "Succeeded"}}), deleting(), foreign]
    {
        let summary = decide_now(&set, &pods(&set, std::slice::from_ref(&changes))).summary();
        assert_eq!(summary, ["create pods shop/web-*", STATUS], "{changes}");
    }
}

#[test]
fn the_least_valuable_pod_goes() {
    let cost = |cost: &str| json!({"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": cost}}});
    let restarts = |count| json!({"status": {"containerStatuses": [{"restartCount": count}]}});
    let init_restarts = |policy: Option<&str>| {
        json!({
            "spec": {"initContainers": [{"name": "proxy", "restartPolicy": policy}]},
            "status": {"initContainerStatuses": [{"name": "proxy", "restartCount": 9}]},
        })
    };
    let born = |seconds| json!({"metadata": {"creationTimestamp": at(seconds).to_string()}});
    // Each is worth less than the next, although it is better or equal in all that matters less.
    let ladder = [
        json!({"spec": {"nodeName": ""}}),
        json!({"status": {"phase": "Pending"}}),
        json!({"status": {"phase": "Unknown"}}),
        unready(),
        cost("-5"),
        ready_since(-5),
        ready_since(-100),
        restarts(3),
        restarts(1),
        init_restarts(Some("Always")),
        born(-100),
        init_restarts(None),
        cost("1"),
    ];
    let set = with(&workload::<ReplicaSet>(1), &json!({"spec": {"minReadySeconds": 10}}));
    for pair in ladder.windows(2) {
        let pods = pods(&set, &[pair[1].clone(), pair[0].clone()]);
        let summary = decide(&set, &pods, Vec::new, Duration::ZERO, &Turn::at(at(0))).summary();
        assert_eq!(summary, ["delete pods shop/p1", STATUS], "{pair:?}");
    }
    let unreadable_cost = pods(&set, &[json!({}), cost("-lots")]);
    assert_eq!(decide_now(&set, &unreadable_cost).summary()[0], "delete pods shop/p0");
}

#[test]
fn a_crowded_node_loses_a_pod_first_unless_another_is_unavailable() {
    let mut set = workload::<ReplicaSet>(2);
    let mut alone = ready_since(-5);
    alone["spec"] = json!({"nodeName": "quiet"});
    let pods = pods(&set, &[alone, json!({}), json!({})]);
    assert_eq!(decide_now(&set, &pods).summary()[0], "delete pods shop/p1");
    set.spec.min_ready_seconds = 10;
    assert_eq!(decide_now(&set, &pods).summary()[0], "delete pods shop/p0");
}

#[test]
fn the_status_counts_pods_and_waits_for_min_ready_seconds() {
    let changes = json!({"spec": {"minReadySeconds": 10, "template": {"metadata": {"labels": {"tier": "front"}}}}});
    let set = with(&workload::<ReplicaSet>(5), &changes);
    let other_tier = json!({"metadata": {"labels": {"tier": "back"}}});
    let decision =
        decide_now(&set, &pods(&set, &[other_tier, unready(), ready_since(-10), ready_since(-7), ready_since(-2)]));
    let counts = json!({
        "replicas": 5, "fullyLabeledReplicas": 4, "readyReplicas": 4, "availableReplicas": 2, "observedGeneration": 1,
    });
    assert_eq!(to_value(&status_after(&decision)), counts);
    assert_eq!(decision.wake(), Some(Duration::from_secs(3)));
}

#[test]
fn a_node_whose_clock_is_ahead_does_not_delay_availability() {
    let set = workload::<ReplicaSet>(1);
    let decision = decide_now(&set, &pods(&set, &[ready_since(60)]));
    assert_eq!((status_after(&decision).available_replicas, decision.wake()), (1, None));
}

#[test]
fn a_failure_is_reported_once_and_cleared_when_it_no_longer_matters() {
    for (replicas, verb, reason) in [(2, Verb::Create, "FailedCreate"), (0, Verb::Delete, "FailedDelete")] {
        let mut set = workload::<ReplicaSet>(replicas);
        let pods = pods(&set, &[json!({})]);
        let decision = decide(&set, &pods, Vec::new, Duration::ZERO, &after_failure(verb, "web-1 is over the quota"));
        set.status = decision.new_status::<ReplicaSet>().unwrap().clone();
        let condition = &set.status.conditions[0];
        assert_eq!((set.status.replicas, condition.reason.as_str()), (1, reason));
        assert_eq!(condition.message, "web-1 is over the quota");

        let again = after_failure(verb, "web-2 is over the quota");
        assert_eq!(decide(&set, &pods, Vec::new, Duration::ZERO, &again).summary().len(), 1, "only the retry");
        set.spec.replicas = Some(1);
        assert_eq!(status_after(&decide(&set, &pods, Vec::new, Duration::ZERO, &again)).conditions, []);
    }
}

#[test]
fn orphans_are_adopted_and_strays_released_before_anything_is_counted() {
    let set = workload::<ReplicaSet>(5);
    let patched_owners = |changes: Value, confirms: bool| {
        let decision = decide_now(&set, &pods(&set, &[changes]));
        assert_eq!((decision.summary(), decision.confirms_owner()), (vec!["patch pods shop/p0".into()], confirms));
        let Action::Patch(Patch::Merge(patch)) = &decision.writes().next().unwrap().action else { panic!() };
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        patch["metadata"]["ownerReferences"].clone()
    };
    let bystander = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "other"});
    let adopted = patched_owners(json!({"metadata": {"ownerReferences": [bystander]}}), true);
    assert_eq!(adopted, json!([bystander, to_value(&set.controller_reference())]));
    assert_eq!(patched_owners(relabelled(), false), json!([]));
}

#[test]
fn a_set_that_is_being_deleted_only_reports() {
    let set = with(&workload::<ReplicaSet>(5), &deleting());
    let decision = decide_now(&set, &pods(&set, &[json!({}), orphan(), relabelled()]));
    assert_eq!((decision.summary(), status_after(&decision).replicas), (vec![STATUS.into()], 1));
}

#[test]
fn an_empty_selector_claims_nothing() {
    let mut set = workload::<ReplicaSet>(5);
    set.spec.selector = Some(Box::default());
    assert_eq!(decide_now(&set, &pods(&set, &[orphan()])).summary(), [""; 0]);
}

#[test]
fn only_changes_that_a_set_can_see_wake_it() {
    let before = with(&pod(&workload(1), "p"), &ready_since(-9));
    for (changes, delay) in [
        (json!({"spec": {"nodeName": "other"}, "status": {"podIP": "10.0.0.1"}}), None),
        (ready_since(0), Some(GATHER_READY)),
        (unready(), Some(Duration::ZERO)),
        (deleting(), Some(Duration::ZERO)),
        (orphan(), Some(Duration::ZERO)),
        (relabelled(), Some(Duration::ZERO)),
        (json!({"status": {"phase": "Failed"}}), Some(Duration::ZERO)),
    ] {
        assert_eq!(urgency(&before, Some(&with(&before, &changes))), delay, "{changes}");
    }
    let ended = with(&before, &json!({"status": {"phase": "Failed"}}));
    assert_eq!([urgency(&before, None), urgency(&ended, None)], [Some(Duration::ZERO), None]);
    assert_eq!(urgency(&ended, Some(&with(&ended, &relabelled()))), None);
}
