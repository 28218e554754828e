use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Failure, Turn, Verb};

use super::back_off::Streak;
use super::member::INDEX;
use super::world::World;
use super::{LONGEST_RETRY, decide, ending, finalizer, gathering, is_echo, urgency};
use crate::fixtures::{at, object};
use crate::pods::{BURST, GATHER_READY};
use crate::replica_set::fixtures::with;

fn running(spec: Value) -> World {
    let mut world = World::new(spec);
    world.settle();
    world
}

fn indexed(completions: i32, mut spec: Value) -> World {
    (spec["completionMode"], spec["completions"]) = ("Indexed".into(), completions.into());
    spec["parallelism"] = spec["parallelism"].as_i64().unwrap_or(completions.into()).into();
    running(spec)
}

fn on_exit(action: &str, operator: &str, code: i32) -> Value {
    json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}})
}

#[test]
fn a_pod_is_listed_then_released_then_counted() {
    let mut world = running(json!({}));
    assert_eq!((world.counts(), world.job.status.start_time), ([1, 0, 0, 0], Some(at(0))));
    world.now = 5;
    world.exit("work-0", 0);
    let decision = world.decide();
    assert_eq!(decision.summary(), ["update jobs/status shop/work", "patch pods shop/work-0"]);
    decision.writes().for_each(|write| world.apply(write));
    assert_eq!(world.job.status.uncounted_terminated_pods.as_ref().unwrap().succeeded, ["work-0"]);
    assert_eq!((world.counts(), &*world.conditions()), ([0; 4], "SuccessCriteriaMet:CompletionsReached"));
    assert_eq!(world.settle(), None);
    assert_eq!((world.counts(), world.job.status.completion_time), ([0, 0, 1, 0], Some(at(5))));
    assert_eq!(world.events, ["SuccessfulCreate", "Completed"]);
}

#[test]
fn a_work_queue_starts_nothing_after_a_success_and_waits_for_the_rest() {
    let mut world = running(json!({"completions": null, "parallelism": 3}));
    world.exit("work-0", 0);
    world.exit("work-1", 1);
    assert_eq!((world.settle(), world.counts(), &*world.conditions()), (None, [1, 0, 1, 1], ""));
    world.exit("work-2", 1);
    world.settle();
    assert_eq!(ending(&world.job).unwrap().type_, "Complete");
}

#[test]
fn the_wait_after_failures_doubles_outlives_a_restart_and_ends_with_a_success() {
    let mut world = running(json!({"completions": 2, "backoffLimit": 20}));
    for wait in [10, 20, 40, 80, 160, 320, 600, 600] {
        world.exit(&world.live()[0], 1);
        assert_eq!(world.settle(), Some(wait));
        world.streak = Streak::default();
        assert_eq!((world.settle(), world.live().len()), (Some(wait), 0));
        world.now += wait as i64;
        world.settle();
    }
    world.exit(&world.live()[0], 0);
    world.settle();
    let last = world.live().remove(0);
    world.delete(&last);
    assert_eq!((world.settle(), world.counts()), (Some(10), [0, 1, 1, 9]));
    // It was counted as a failure, so its clean exit is no success.
    world.exit(&last, 0);
    assert_eq!((world.settle(), world.counts()), (Some(10), [0, 0, 1, 9]));
    world.now -= 86_400;
    assert_eq!(world.settle(), Some(10));
}

#[test]
fn a_failing_job_says_so_first_and_finishes_when_its_pods_have_stopped() {
    type Cause = fn(&mut World);
    let restart: Cause = |world| world.pod("work-0").status.container_statuses.push(object(json!({"restartCount": 2})));
    let on_failure = json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}});
    let fatal = json!({"podFailurePolicy": {"rules": [on_exit("Ignore", "In", 3), on_exit("FailJob", "NotIn", 1)]}});
    let cases: [(_, Cause, _); 4] = [
        (json!({"backoffLimit": 0}), |world| world.exit("work-0", 1), "BackoffLimitExceeded"),
        (on_failure, restart, "BackoffLimitExceeded"),
        (json!({"activeDeadlineSeconds": 30}), |world| world.now = 30, "DeadlineExceeded"),
        (fatal, |world| world.exit("work-0", 42), "PodFailurePolicy"),
    ];
    for (mut spec, cause, reason) in cases {
        (spec["completions"], spec["parallelism"]) = (2.into(), 2.into());
        let mut world = running(spec);
        cause(&mut world);
        assert_eq!((world.settle(), world.conditions()), (None, format!("FailureTarget:{reason}")));
        assert!(world.live().is_empty());
        let stopping =
            Vec::from_iter(world.pods.iter().filter(|it| !it.is_finished()).map(|it| it.metadata.name.clone()));
        stopping.iter().for_each(|name| world.exit(name, 0));
        world.settle();
        assert_eq!(world.conditions(), format!("FailureTarget:{reason} Failed:{reason}"));
        assert_eq!((world.counts(), world.events.last()), ([0, 0, 0, 2], Some(&reason)));
    }
}

#[test]
fn a_policy_ignores_disruptions_and_waits_for_a_deleted_pod_to_end() {
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let mut world = running(json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}}));
    world.pod("work-0").status.conditions.push(object(json!({"type": "DisruptionTarget", "status": "True"})));
    world.delete("work-0");
    world.now = 60;
    assert_eq!((world.settle(), world.counts()), (None, [0, 1, 0, 0]));
    world.exit("work-0", 137);
    world.settle();
    assert_eq!((world.counts(), world.pods.len(), &*world.conditions()), ([1, 0, 0, 0], 1, ""));
}

#[test]
fn suspending_costs_no_failure_and_resuming_starts_the_deadline_again() {
    let mut world = running(json!({"suspend": true, "activeDeadlineSeconds": 30}));
    assert_eq!((world.job.status.start_time, &*world.conditions()), (None, "Suspended:JobSuspended"));
    for (now, pod) in [(100, "work-0"), (200, "work-1")] {
        world.now = now;
        world.change(json!({"suspend": false}));
        assert_eq!((world.settle(), world.job.status.start_time, &*world.conditions()), (Some(30), Some(at(now)), ""));
        world.change(json!({"suspend": true}));
        assert_eq!((world.settle(), world.counts()), (None, [0, 1, 0, 0]));
        world.exit(pod, 143);
    }
    assert_eq!(world.events[..5], ["Suspended", "Resumed", "SuccessfulCreate", "SuccessfulDelete", "Suspended"]);
}

#[test]
fn an_indexed_pod_is_told_its_index() {
    let own = json!({"name": "own", "env": [{"name": "JOB_COMPLETION_INDEX", "value": "x"}]});
    let mut world = indexed(2, json!({"template": {"spec": {"initContainers": [own]}}}));
    let Value::Object(pod) = world.json("work-1-1") else { panic!() };
    assert_eq!([&pod["metadata"]["labels"][INDEX], &pod["metadata"]["annotations"][INDEX]], ["1", "1"]);
    assert_eq!(pod["spec"]["hostname"], "work-1");
    let path = &pod["spec"]["containers"][0]["env"][0]["valueFrom"]["fieldRef"]["fieldPath"];
    assert_eq!(*path, format!("metadata.labels['{INDEX}']"));
    assert_eq!(pod["spec"]["initContainers"][0]["env"], own["env"]);

    let mut world = World::new(json!({"completionMode": "Indexed"}));
    world.job.metadata.name = "n".repeat(61);
    world.settle();
    assert_eq!(world.pods[0].metadata.generate_name, format!("{}-0-", "n".repeat(55)));
}

#[test]
fn an_indexed_job_drops_duplicates_and_follows_its_completions() {
    let mut world = indexed(4, json!({}));
    let twin = with(world.pod("work-1-1"), &json!({"metadata": {"name": "twin", "uid": "twin"}}));
    world.pods.push(with(&twin, &json!({"spec": {"nodeName": "node"}})));
    world.exit("work-3-3", 0);
    world.settle();
    assert_eq!((world.live().join(" "), &*world.job.status.completed_indexes), ("work-0-0 work-2-2 twin".into(), "3"));
    world.change(json!({"completions": 2, "parallelism": 2}));
    world.settle();
    assert_eq!((world.live().join(" "), world.counts()), ("work-0-0 twin".into(), [2, 2, 0, 0]));
    world.change(json!({"completions": 4, "parallelism": 4}));
    world.settle();
    assert_eq!(world.live()[2..], ["work-2-4", "work-3-5"]);
}

#[test]
fn each_index_has_its_own_failures_and_wait() {
    let rules = [on_exit("Ignore", "In", 3), on_exit("FailIndex", "In", 42)];
    let mut world = indexed(3, json!({"backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": rules}}));
    world.exit("work-2-2", 42);
    for (pod, code, wait) in [("work-0-0", 1, 10), ("work-0-3", 3, 20)] {
        world.exit(pod, code);
        assert_eq!(world.settle(), Some(wait));
        assert!(finalizer::is_on(world.pod(pod)));
        world.now += wait as i64;
        world.settle();
        assert!(!finalizer::is_on(world.pod(pod)));
    }
    let annotations = &world.json("work-0-4")["metadata"]["annotations"];
    let counts =
        ["", "ignored-"].map(|kind| &annotations[format!("batch.kubernetes.io/job-index-{kind}failure-count")]);
    assert_eq!(counts, ["1", "1"]);
    world.exit("work-0-4", 1);
    assert_eq!((world.settle(), world.job.status.failed_indexes.as_deref()), (None, Some("0,2")));
    world.exit("work-1-1", 0);
    world.settle();
    assert_eq!((world.counts(), &*ending(&world.job).unwrap().reason), ([0, 0, 1, 3], "FailedIndexes"));

    let mut world = indexed(3, json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 0}));
    world.exit("work-1-1", 1);
    world.settle();
    assert_eq!(world.conditions(), "FailureTarget:MaxFailedIndexesExceeded");
}

#[test]
fn a_success_policy_ends_a_job_early_at_no_cost_in_failures() {
    for (rule, needed) in [
        (json!({"succeededCount": 1}), 1),
        (json!({"succeededIndexes": "1"}), 2),
        (json!({"succeededIndexes": "0,2"}), 3),
        (json!({"succeededIndexes": "1-4", "succeededCount": 2}), 3),
    ] {
        let mut world = indexed(5, json!({"successPolicy": {"rules": [rule]}}));
        for index in 0..5 {
            assert_eq!(world.live().is_empty(), index >= needed, "{rule} after {index}");
            world.exit(&format!("work-{index}-{index}"), if index < needed { 0 } else { 143 });
            world.settle();
        }
        assert_eq!(world.conditions(), "SuccessCriteriaMet:SuccessPolicy Complete:SuccessPolicy");
        assert_eq!(world.counts(), [0, 0, needed, 0]);
    }
}

#[test]
fn a_pod_gets_the_finalizer_with_its_adoption_and_loses_it_with_its_release() {
    let mut world = World::new(json!({"completions": 2}));
    let metadata = json!({"name": "old", "uid": "old", "labels": {"job": "work"}});
    world.pods.push(object(json!({"metadata": metadata, "status": {"phase": "Succeeded"}})));
    world.settle();
    world.pod("work-0").metadata.labels.clear();
    let decision = world.decide();
    decision.writes().for_each(|write| world.apply(write));
    assert!(world.pod("work-0").metadata.finalizers.is_empty());
    assert_eq!(world.counts(), [1, 0, 1, 0]);
}

#[test]
fn a_job_that_is_being_deleted_or_is_anothers_makes_no_pods() {
    let mut world = running(json!({}));
    world.job.metadata.deletion_timestamp = Some(at(0));
    world.change(json!({"completions": 5, "parallelism": 5}));
    world.settle();
    assert_eq!((world.live().len(), finalizer::is_on(&world.pods[0])), (1, false));
    assert_eq!(running(json!({"managedBy": "example.com/queue"})).job.status, Default::default());
    assert_eq!(running(json!({"managedBy": "kubernetes.io/job-controller"})).created, 1);
}

#[test]
fn huge_numbers_cost_one_burst_a_turn() {
    for mode in ["Indexed", "NonIndexed"] {
        let (most, forever) = (i32::MAX, i64::MAX);
        let spec =
            json!({"completionMode": mode, "completions": most, "parallelism": most, "activeDeadlineSeconds": forever});
        let mut world = World::new(spec);
        for _ in 0..2 {
            let decision = world.decide();
            assert_eq!(decision.writes().count(), 1 + BURST);
            decision.writes().for_each(|write| world.apply(write));
        }
        world.change(json!({"activeDeadlineSeconds": 0}));
        assert_eq!(world.decide().writes().count(), 1 + 2 * BURST);
        world.settle();
        assert_eq!(world.counts(), [0, 1000, 0, 1000]);
    }
}

#[test]
fn only_changes_that_a_job_can_act_on_wake_it() {
    let pod = running(json!({})).pods.remove(0);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let after = |pod: &Pod, change: &Value| urgency(Some(pod), Some(&with(pod, change)));
    assert_eq!(urgency(None, Some(&pod)), Some(Duration::ZERO));
    assert_eq!(after(&pod, &json!({"metadata": {"deletionTimestamp": at(0).to_string()}})), Some(Duration::ZERO));
    assert_eq!(after(&pod, &ready), Some(GATHER_READY));
    assert_eq!(after(&pod, &json!({"metadata": {"finalizers": []}})), Some(GATHER_READY));
    assert_eq!(after(&pod, &json!({"spec": {"nodeName": "node"}})), None);
    let other: Pod = object(json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "controller": true}]}}));
    assert_eq!(after(&other, &ready), None);
}

#[test]
fn a_large_job_rests_after_its_own_status_but_not_after_an_edit() {
    let small = running(json!({})).job;
    let large = with(&small, &json!({"status": {"succeeded": 10_000}}));
    let edited = with(&large, &json!({"metadata": {"generation": 2}}));
    assert_eq!([gathering(&small), gathering(&large)], [0, 200].map(Duration::from_millis));
    assert!(is_echo(Some(&small), &large) && !is_echo(Some(&small), &edited) && !is_echo(None, &large));
}

#[test]
fn a_refused_pod_is_tried_again_within_a_minute() {
    let failure = Some(Failure { verb: Verb::Create, message: "no such ServiceAccount".into() });
    let turn = Turn { failure, ..Turn::at(at(0)) };
    assert_eq!(decide(&World::new(json!({})).job, &[], &mut Streak::default(), &turn).wake(), Some(LONGEST_RETRY));
}

#[test]
fn a_suspended_job_with_nothing_to_do_completes_without_starting() {
    let status = running(json!({"suspend": true, "completions": 0})).job.status;
    assert_eq!((status.start_time, status.completion_time), (None, Some(at(0))));
}

#[test]
fn a_job_that_is_being_deleted_lets_go_of_a_pod_that_it_no_longer_selects() {
    let mut world = running(json!({}));
    world.job.metadata.deletion_timestamp = Some(at(0));
    world.pod("work-0").metadata.labels.clear();
    world.settle();
    assert!(!finalizer::is_on(world.pod("work-0")));
}

/// Each turn is cut off after any number of its writes, while pods end and the Job is suspended and resized.
#[test]
fn each_end_is_counted_once_wherever_the_process_stops() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut spec = json!({"completions": 8, "parallelism": 3, "backoffLimit": 1000});
        spec["completionMode"] = ["NonIndexed", "Indexed", "Indexed"][seed as usize % 3].into();
        spec["backoffLimitPerIndex"] = (seed % 3 == 2).then_some(1000).into();
        let (mut world, mut ends) = (World::new(spec), [0, 0]);
        for _ in 0..5000 {
            if ending(&world.job).is_some() {
                break;
            }
            let decision = world.decide();
            decision.writes().take(rng.usize(..5)).for_each(|write| world.apply(write));
            world.now += rng.i64(0..200);
            match rng.u8(..12) {
                0 => world.streak = Streak::default(),
                1 => world.change(json!({"suspend": rng.u8(..3) == 0, "parallelism": rng.i32(1..5)})),
                _ => {}
            }
            // One that is being sent away counts for nothing.
            let can_end = |pod: &&Pod| !pod.is_finished() && (finalizer::is_on(pod) || pod.metadata.is_deleting());
            let pods = Vec::from_iter(world.pods.iter().filter(can_end).cloned());
            if let Some(pod) = rng.choice(pods).filter(|_| rng.bool()) {
                let code = usize::from(rng.u8(..3) == 0);
                ends[code] += i32::from(finalizer::is_on(&pod));
                world.exit(&pod.metadata.name, code as i32);
            }
        }
        assert!(ending(&world.job).is_some(), "seed {seed}");
        assert_eq!((world.counts(), ends[0]), ([0, 0, 8, ends[1]], 8), "seed {seed}");
    }
}
