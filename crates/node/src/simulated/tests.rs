//! The lives of pods, as transcripts: a line for each write, with no server or clock.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_api::core::v1::{ContainerStatus, Pod};
use setpoint_api::json::from_value;
use setpoint_reconcile::{Note, Turn};

use super::pod::{self, Network};
use super::script::PREFIX;

const NETWORK: Network =
    Network { node: Ipv4Addr::new(10, 128, 1, 1), pod: Some((IpAddr::V4(Ipv4Addr::new(10, 128, 1, 2)), None)) };

/// Names, without their prefix, and values.
type Annotations<'a> = &'a [(&'a str, &'a str)];

struct Life {
    pod: Pod,
    network: Network,
    now: i64,
    notes: Vec<Note>,
}

impl Life {
    /// A pod with one container, `main`, unless `spec` has others.
    fn of(mut spec: Value, annotations: Annotations) -> Self {
        if spec["containers"].is_null() {
            spec["containers"] = json!([{"name": "main", "image": "app:1"}]);
        }
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "u", "generation": 1});
        let pod = from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}})).unwrap();
        let mut life = Self { pod, network: NETWORK, now: 0, notes: Vec::new() };
        annotations.iter().for_each(|(name, value)| life.annotate(name, value));
        life
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.pod.metadata.annotations.insert(format!("{PREFIX}{name}"), value.into());
    }

    fn delete(&mut self) {
        self.pod.metadata.deletion_timestamp = Time::from_unix(self.now + 30);
        self.pod.metadata.deletion_grace_period_seconds = Some(30);
    }

    /// Decides after each write and at each wake-up that is asked for, up to the second `end`.
    fn until(&mut self, end: i64) -> Vec<String> {
        let mut lines = Vec::new();
        while !self.pod.is_finished() {
            let decision = pod::run(&self.pod, self.network, &Turn::at(Time::from_unix(self.now).unwrap()));
            if let Some(write) = decision.writes().next() {
                self.pod = write.object::<Pod>().unwrap().clone();
                self.notes.extend(write.success_notes().cloned());
                let line = self.line();
                let second = format!("{}s ", self.now);
                assert!(!lines.iter().any(|line: &String| line.starts_with(&second)), "{lines:?}, then {line}");
                lines.push(line);
                continue;
            }
            match decision.wake().map(|delay| self.now + delay.as_secs() as i64) {
                Some(wake) if wake <= end => {
                    assert!(wake > self.now);
                    self.now = wake;
                }
                _ => break,
            }
        }
        self.now = end;
        lines
    }

    /// The time, the phase, `Ready` or why not, and each container's state and restarts.
    fn line(&self) -> String {
        let status = &self.pod.status;
        let ready = if self.pod.is_ready() { "Ready" } else { &status.condition("Ready").unwrap().reason };
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let states: Vec<_> = containers.chain(&status.ephemeral_container_statuses).map(state).collect();
        format!("{}s {} {ready}: {}", self.now, status.phase, states.join(", "))
    }

    fn reasons(&self) -> Vec<&str> {
        self.notes.iter().map(|note| note.reason).collect()
    }
}

fn state(status: &ContainerStatus) -> String {
    let state = match (&status.state.waiting, &status.state.terminated) {
        (Some(waiting), _) => waiting.reason.clone(),
        (_, Some(ended)) => format!("exit {}", ended.exit_code),
        _ => "running".into(),
    };
    if status.restart_count == 0 { state } else { format!("{state} ({})", status.restart_count) }
}

fn with_helpers(policy: &str) -> Value {
    let helpers = json!([{"name": "proxy", "restartPolicy": "Always"}, {"name": "setup"}]);
    json!({"restartPolicy": policy, "initContainers": helpers})
}

#[test]
fn a_plain_pod_is_ready_after_one_write_and_then_needs_nothing() {
    let mut life = Life::of(json!({}), &[]);
    assert_eq!(life.until(0), ["0s Running Ready: running"]);
    assert_eq!(life.reasons(), ["Pulled", "Created", "Started"]);
    assert_eq!(life.notes[2].regarding.field_path, "spec.containers{main}");
    let status = &life.pod.status;
    assert_eq!((&*status.pod_ip, &*status.host_ip, status.observed_generation), ("10.128.1.2", "10.128.1.1", 1));
    assert!(status.conditions.len() == 5 && status.conditions.iter().all(|condition| condition.status == "True"));
    let later = pod::run(&life.pod, NETWORK, &Turn::at(Time::from_unix(86_400).unwrap()));
    assert_eq!((later.summary().len(), later.wake()), (0, None));
}

#[test]
fn annotations_and_the_restart_policy_shape_a_life() {
    let policy = |policy| json!({"restartPolicy": policy});
    let fails = [("exit-code", "3")];
    let setup_fails = [("container", "setup"), ("exit-code", "1")];
    let cases: [(Value, Annotations, &[&str]); 12] = [
        (
            policy("Always"),
            &[("start-delay", "20s")],
            &["0s Pending ContainersNotReady: ContainerCreating", "20s Running Ready: running"],
        ),
        (policy("Always"), &[("ready", "false")], &["0s Running ContainersNotReady: running"]),
        (policy("Never"), &fails, &["0s Failed PodFailed: exit 3"]),
        (
            policy("OnFailure"),
            &[("exit-after", "5s")],
            &["0s Running Ready: running", "5s Succeeded PodCompleted: exit 0"],
        ),
        (
            policy("OnFailure"),
            &fails,
            &[
                "0s Running ContainersNotReady: CrashLoopBackOff (1)",
                "10s Running ContainersNotReady: CrashLoopBackOff (2)",
            ],
        ),
        (
            policy("Always"),
            &[("exit-after", "5s")],
            &[
                "0s Running Ready: running",
                "5s Running Ready: running (1)",
                "10s Running ContainersNotReady: CrashLoopBackOff (1)",
                "20s Running Ready: running (2)",
            ],
        ),
        (with_helpers("Always"), &[], &["0s Running Ready: running, exit 0, running"]),
        (
            with_helpers("Always"),
            &[("container", "setup"), ("exit-after", "7s")],
            &[
                "0s Pending ContainersNotReady: running, running, PodInitializing",
                "7s Running Ready: running, exit 0, running",
            ],
        ),
        (with_helpers("Never"), &setup_fails, &["0s Failed PodFailed: exit 0, exit 1, PodInitializing"]),
        (with_helpers("Never"), &[("exit-code", "0")], &["0s Succeeded PodCompleted: exit 0, exit 0, exit 0"]),
        (
            with_helpers("Always"),
            &[("container", "proxy"), ("ready", "false")],
            &["0s Running ContainersNotReady: running, exit 0, running"],
        ),
        (
            json!({"restartPolicy": "Never", "activeDeadlineSeconds": 9}),
            &[],
            &["0s Running Ready: running", "9s Failed PodFailed: exit 143"],
        ),
    ];
    for (spec, annotations, expected) in cases {
        assert_eq!(Life::of(spec.clone(), annotations).until(20), expected, "{spec} {annotations:?}");
    }
}

#[test]
fn a_failing_init_container_is_retried_and_holds_the_rest_back() {
    let mut life = Life::of(with_helpers("Always"), &[("container", "setup"), ("exit-code", "1")]);
    assert_eq!(life.until(5), ["0s Pending ContainersNotReady: running, CrashLoopBackOff (1), PodInitializing"]);
    assert_eq!(life.pod.status.condition("Initialized").unwrap().message, "containers with incomplete status: [setup]");
    life.annotate("exit-code", "0");
    assert_eq!(life.until(60), ["5s Running Ready: running, exit 0 (2), running"]);
}

#[test]
fn the_back_off_doubles_up_to_five_minutes_and_a_long_run_has_none() {
    let mut life = Life::of(json!({}), &[("exit-code", "1")]);
    let times: Vec<_> = life.until(1000).iter().map(|line| line.split_once(' ').unwrap().0.to_owned()).collect();
    assert_eq!(times, ["0s", "10s", "30s", "70s", "150s", "310s", "610s", "910s"]);
    assert_eq!(life.reasons().iter().filter(|reason| **reason == "BackOff").count(), times.len());
    assert_eq!(life.pod.status.container_statuses[0].last_state.terminated.as_ref().unwrap().exit_code, 1);
    let steady = Life::of(json!({}), &[("exit-after", "10m")]).until(1800);
    assert_eq!(steady.last().unwrap(), "1800s Running Ready: running (3)");
}

#[test]
fn the_back_off_starts_again_after_a_new_image_a_cure_or_a_long_run() {
    let looping =
        |time: i64, restarts: i32| format!("{time}s Running ContainersNotReady: CrashLoopBackOff ({restarts})");
    let mut life = Life::of(json!({}), &[]);
    for _ in 0..6 {
        life.pod.spec.containers.as_mut().unwrap()[0].image.push('x');
        life.until(0);
    }
    life.annotate("exit-code", "1");
    assert_eq!(life.until(35), [looping(0, 6), looping(10, 7), looping(30, 8)]);
    life.pod.metadata.annotations.clear();
    assert_eq!(life.until(40), ["35s Running Ready: running (9)"]);
    life.annotate("exit-code", "1");
    assert_eq!(life.until(55), [looping(40, 10), looping(50, 11)]);
    life.annotate("exit-after", "1h");
    assert_eq!(life.until(1000), ["70s Running Ready: running (12)"]);
    life.annotate("exit-after", "0s");
    assert_eq!(life.until(1015), [looping(1000, 13), looping(1010, 14)]);
}

#[test]
fn readiness_follows_the_annotation_and_the_gates() {
    let mut life = Life::of(json!({"readinessGates": [{"conditionType": "example.com/lb"}]}), &[]);
    assert_eq!(life.until(1), ["0s Running ReadinessGatesNotReady: running"]);
    life.pod.status.conditions.push(from_value(json!({"type": "example.com/lb", "status": "True"})).unwrap());
    assert_eq!(life.until(2), ["1s Running Ready: running"]);
    life.annotate("ready", "false");
    assert_eq!(life.until(3), ["2s Running ContainersNotReady: running"]);
    assert_eq!(life.reasons().last(), Some(&"Unhealthy"));
    assert_eq!(life.pod.status.condition("Initialized").unwrap().last_transition_time.unix(), 0);
}

#[test]
fn a_new_image_restarts_the_container_whatever_the_policy() {
    let mut life = Life::of(json!({"restartPolicy": "Never"}), &[]);
    life.until(5);
    for restarts in 1..3 {
        life.pod.spec.containers.as_mut().unwrap()[0].image = format!("new:{restarts}");
        life.pod.metadata.generation += 1;
        assert_eq!(life.until(5), [format!("5s Running Ready: running ({restarts})")]);
    }
    let status = &life.pod.status;
    assert_eq!((&*status.container_statuses[0].image, status.observed_generation), ("new:2", 3));
}

#[test]
fn a_deleted_pod_finishes_and_is_then_removed() {
    let cases: [(&str, Annotations, &str); 4] = [
        ("Always", &[], "5s Succeeded PodCompleted: exit 0"),
        ("Never", &[], "5s Failed PodFailed: exit 143"),
        ("Always", &[("start-delay", "1h")], "5s Failed PodFailed: ContainerCreating"),
        ("Always", &[("exit-code", "2")], "5s Failed PodFailed: exit 2 (1)"),
    ];
    for (policy, annotations, last) in cases {
        let mut life = Life::of(json!({"restartPolicy": policy}), annotations);
        life.until(5);
        assert!(pod::clear_away(&life.pod).summary().is_empty());
        life.delete();
        assert_eq!(life.until(60), [last]);
        assert_eq!(pod::clear_away(&life.pod).summary(), ["delete pods shop/web"]);
        life.pod.metadata.deletion_grace_period_seconds = Some(0);
        assert_eq!(pod::clear_away(&life.pod).summary().len(), 1, "the deletion was cut off");
        life.pod.metadata.finalizers.push("example.com/hold".into());
        assert!(pod::clear_away(&life.pod).summary().is_empty(), "only a finalizer holds it now");
    }
}

#[test]
fn a_pod_waits_for_an_address() {
    let mut life = Life::of(json!({}), &[]);
    life.network.pod = None;
    assert_eq!(life.until(9), ["0s Pending ContainersNotReady: ContainerCreating"]);
    assert_eq!(life.reasons(), ["FailedCreatePodSandBox"]);
    life.network = NETWORK;
    assert_eq!(life.until(10), ["9s Running Ready: running"]);
}

#[test]
fn an_ephemeral_container_runs_until_the_pod_ends() {
    let mut life = Life::of(json!({"restartPolicy": "Never"}), &[("exit-after", "9s")]);
    life.until(5);
    life.pod.spec.ephemeral_containers.push(from_value(json!({"name": "debug", "image": "tools"})).unwrap());
    assert_eq!(life.until(10), ["5s Running Ready: running, running", "9s Succeeded PodCompleted: exit 0, exit 143"]);
}

#[test]
fn whatever_is_done_to_a_pod_it_settles_in_one_write_and_can_be_deleted() {
    let edits = [
        ("start-delay", "3s"),
        ("ready", "false"),
        ("ready", "true"),
        ("exit-code", "0"),
        ("exit-code", "1"),
        ("exit-after", "0s"),
        ("exit-after", "4s"),
        ("container", "setup"),
        ("container", "proxy"),
        ("container", "main"),
    ];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut life = Life::of(with_helpers(rng.choice(["Always", "OnFailure", "Never"]).unwrap()), &[]);
        for _ in 0..20 {
            let (name, value) = rng.choice(edits).unwrap();
            life.annotate(name, value);
            match (rng.u8(..8), life.pod.status.container_statuses.first_mut()) {
                (0, _) => life.pod.spec.init_containers[rng.usize(..2)].image.push('x'),
                (1, Some(status)) => status.restart_count = rng.choice([i32::MIN, i32::MAX]).unwrap(),
                (2..5, _) => drop(life.until(life.now + rng.i64(0..30))),
                _ => {}
            }
        }
        life.delete();
        life.until(life.now);
        assert!(life.pod.is_finished() && !life.line().contains("running"), "seed {seed}: {}", life.line());
    }
}

#[test]
fn a_jobs_pod_runs_to_completion_unless_it_is_told_otherwise() {
    let (started, completed) = ("0s Running Ready: running", "2s Succeeded PodCompleted: exit 0");
    let cases: [(Annotations, &[&str]); 5] = [
        (&[], &[started, completed]),
        (&[("exit-after", "1m")], &[started, "60s Succeeded PodCompleted: exit 0"]),
        (&[("exit-after", "never"), ("exit-code", "1")], &[started]),
        (&[("exit-code", "3"), ("indexes", "0,3-5")], &["0s Failed PodFailed: exit 3"]),
        (&[("exit-code", "3"), ("indexes", "0,5")], &[started, completed]),
    ];
    for (annotations, lines) in cases {
        let mut life = Life::of(json!({"restartPolicy": "Never"}), annotations);
        life.pod.metadata.owner_references.push(from_value(json!({"kind": "Job", "controller": true})).unwrap());
        life.pod.metadata.annotations.insert("batch.kubernetes.io/job-completion-index".into(), "4".into());
        assert_eq!(life.until(3600), lines, "{annotations:?}");
    }
}

#[test]
fn a_helm_hook_ends_too_unless_it_would_be_restarted() {
    for (policy, phase) in [("OnFailure", "Succeeded"), ("Always", "Running")] {
        let mut life = Life::of(with_helpers(policy), &[]);
        life.pod.metadata.annotations.insert("helm.sh/hook".into(), "test".into());
        life.until(3600);
        assert_eq!((&*life.pod.status.phase, life.pod.status.container_statuses[0].restart_count), (phase, 0));
    }
}
