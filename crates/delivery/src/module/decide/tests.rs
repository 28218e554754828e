use serde_json::{Value, json};

use super::super::outputs::Published;
use super::*;
use crate::condition::Condition;

/// A Module, and a driver that does what each verdict says.
struct Bench {
    metadata: ObjectMeta,
    spec: Value,
    status: Status,
    edition: Option<Edition>,
    progress: Progress,
    namespace_is_deleted: bool,
    leaving: Option<(String, Time)>,
    seconds: i64,
    jobs: u32,
    last: Verdict,
}

impl Bench {
    fn new(spec: Value) -> Self {
        let mut bench = Self {
            metadata: ObjectMeta { generation: 1, ..ObjectMeta::default() },
            spec,
            status: Status::default(),
            edition: None,
            progress: Progress::Idle,
            namespace_is_deleted: false,
            leaving: None,
            seconds: 1000,
            jobs: 0,
            last: Verdict::default(),
        };
        bench.push("c1");
        bench
    }

    /// With its first commit in place.
    fn applied(spec: Value) -> Self {
        let mut bench = Self::new(spec);
        assert_eq!([bench.turn(), bench.end(settled(false))], ["Progressing, Plan c1", "Applied, 600s"]);
        bench
    }

    fn now(&self) -> Time {
        Time::from_unix(self.seconds).unwrap()
    }

    /// Says the reason of `Ready`, and then the action or the time until the next turn.
    fn turn(&mut self) -> String {
        let situation = Situation {
            names: &Names::example(),
            metadata: &self.metadata,
            spec: &Spec::example(self.spec.clone()),
            has_account: true,
            namespace_is_deleted: self.namespace_is_deleted,
            edition: self.edition.as_ref(),
            input_fault: None,
            progress: &self.progress,
            leaving: self.leaving.clone(),
            now: self.now().into(),
        };
        self.last = decide(&mut self.status, &situation);
        let mut said = Vec::new();
        if let Some(Finding(reason, message)) = &self.last.finding {
            said.push(format!("{reason:?}"));
            let ready = Condition::ready((reason.truth(), &said[0], message), 1, &self.status.conditions, self.now());
            self.status.conditions = vec![ready];
        }
        match &self.last.action {
            Some(Action::Start(run)) => {
                said.push(format!("{:?} {} {}", run.step, run.edition.commit, run.approved).trim().into());
                self.progress = Progress::Running(run.clone());
            }
            Some(other) => said.push(format!("{other:?}")),
            None => said.extend(self.last.wake.map(|wake| format!("{wake:?}"))),
        }
        said.join(", ")
    }

    fn run(&self) -> Run {
        let Progress::Running(run) = &self.progress else { panic!("no Job runs") };
        run.clone()
    }

    fn end(&mut self, outcome: Outcome) -> String {
        self.jobs += 1;
        self.progress = Progress::Ended(Ended { job: self.jobs.to_string(), run: self.run(), at: self.now(), outcome });
        self.turn()
    }

    fn wait(&mut self) -> String {
        self.seconds += i64::try_from(self.last.wake.unwrap().as_secs()).unwrap();
        self.turn()
    }

    fn push(&mut self, commit: &str) {
        self.edition = Some(Edition { commit: commit.into(), intent: commit.into(), secret: commit.into() });
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) -> String {
        self.spec[field] = value.into();
        self.metadata.generation += 1;
        self.turn()
    }

    fn approve(&mut self) -> String {
        self.set("approvedPlan", self.status.plan.clone().unwrap().id)
    }

    fn delete(&mut self) -> String {
        self.metadata.deletion_timestamp = Some(self.now());
        self.metadata.generation += 1;
        self.turn()
    }
}

fn settled(has_applied: bool) -> Outcome {
    Outcome::Settled { has_applied, outputs: Ok(Published::default()) }
}

fn planned(text: &str) -> Outcome {
    Outcome::Planned { text: text.into(), summary: "1 to add".into(), changes: Vec::new() }
}

fn failed() -> Outcome {
    Outcome::Failed("Error: no".into())
}

#[test]
fn a_routine_plan_changes_nothing_in_the_status() {
    let mut it = Bench::applied(json!({}));
    let before = it.status.clone();
    assert_eq!([it.wait(), it.turn(), it.end(settled(false))], ["Applied, Plan c1", "Applied", "Applied, 600s"]);
    assert_eq!((&it.status, &it.last.event), (&before, &None));

    // As after a restart, before Git has answered.
    it.edition = None;
    assert_eq!((it.turn(), it.status), (String::new(), before));
}

#[test]
fn drift_is_corrected_or_reported_and_a_new_commit_is_applied_either_way() {
    for (drift, expected) in [("Correct", "Progressing, Apply c1"), ("Report", "Drifted, 600s")] {
        let mut it = Bench::applied(json!({"drift": drift}));
        it.wait();
        assert_eq!(it.end(planned("a")), expected);
        it.progress = Progress::Idle;
        it.push("c2");
        assert_eq!([it.turn(), it.end(planned("b"))], ["Progressing, Plan c2", "Progressing, Apply c2"]);
    }
}

#[test]
fn going_back_after_a_partial_apply_is_no_drift() {
    let mut it = Bench::applied(json!({"drift": "Report"}));
    it.push("c2");
    it.turn();
    assert_eq!([it.end(planned("a")), it.end(failed())], ["Progressing, Apply c2", "ApplyFailed, 5s"]);
    it.push("c1");
    assert_eq!([it.turn(), it.end(planned("b"))], ["Progressing, Plan c1", "Progressing, Apply c1"]);
}

#[test]
fn an_approval_is_for_one_commit_and_one_text_and_one_time() {
    let mut it = Bench::new(json!({"requireApproval": true}));
    it.turn();
    assert_eq!([it.end(planned("a")), it.approve()], ["WaitingForApproval, 600s", "Progressing, Apply c1 a"]);
    assert_eq!([it.end(planned("b")), it.approve()], ["WaitingForApproval, 600s", "Progressing, Apply c1 b"]);
    assert_eq!([it.end(settled(true)), it.wait()], ["Applied, 600s", "Applied, Plan c1"]);
    assert_eq!(it.end(planned("b")), "WaitingForApproval, 600s");
    it.push("c2");
    assert_eq!([it.approve(), it.end(planned("b"))], ["Progressing, Plan c2", "WaitingForApproval, 600s"]);
}

#[test]
fn failures_back_off_under_one_reason_until_the_spec_changes() {
    let mut it = Bench::new(json!({}));
    it.turn();
    it.end(planned("a"));
    for pause in [5, 10, 20, 40, 80, 160, 320, 640, 900, 900] {
        let waiting = format!("ApplyFailed, {pause}s");
        assert_eq!([it.end(failed()), it.turn()], [&*waiting; 2]);
        assert_eq!([it.wait(), it.end(planned("a"))], ["ApplyFailed, Plan c1", "ApplyFailed, Apply c1"]);
    }
    it.end(failed());
    assert_eq!([it.set("interval", "1m"), it.end(settled(false))], ["ApplyFailed, Plan c1", "Applied, 60s"]);
}

#[test]
fn outputs_that_cannot_be_read_are_tried_again() {
    let mut it = Bench::applied(json!({}));
    it.wait();
    assert_eq!(it.end(Outcome::Settled { has_applied: false, outputs: Err("no".into()) }), "OutputsFailed, 5s");
    assert_eq!([it.wait(), it.end(settled(false))], ["OutputsFailed, Plan c1", "Applied, 600s"]);
}

#[test]
fn a_running_apply_is_left_alone_and_holds_the_module() {
    let mut it = Bench::new(json!({}));
    it.turn();
    assert!(!it.last.needs_finalizer);
    it.end(planned("a"));
    assert!(it.last.needs_finalizer);
    it.push("c2");
    assert_eq!(
        [it.set("image", "b"), it.set("suspend", true), it.delete()],
        ["Progressing", "Suspended", "Progressing"]
    );
    assert!(it.last.needs_finalizer);
    assert_eq!(it.end(settled(true)), "Leave { is_destroyed: false }");
    assert!(!it.last.needs_finalizer);
}

#[test]
fn a_job_that_does_not_start_is_reported_and_gives_way_to_a_change() {
    let mut it = Bench::new(json!({}));
    it.turn();
    it.progress = Progress::Unstarted { run: it.run(), since: it.now(), may_be_starting: true };
    assert_eq!([it.turn(), it.wait()], ["Progressing, 300s", "JobNotStarted"]);
    assert_eq!(it.set("image", "b"), "Progressing, Withdraw");
    for (progress, expected) in [(Progress::Stopping, "Progressing"), (Progress::Foreign, "JobRefused, 600s")] {
        it.progress = progress;
        assert_eq!(it.turn(), expected);
    }
}

#[test]
fn the_job_of_an_earlier_module_of_the_name_counts_for_nothing() {
    let mut it = Bench::new(json!({}));
    it.turn();
    it.progress = Progress::Running(Run { module: "earlier".into(), ..it.run() });
    assert_eq!(it.end(settled(true)), "Progressing, Plan c1");
    assert_eq!(it.status.record, Record::default());
}

#[test]
fn what_was_applied_is_destroyed_and_a_change_of_the_spec_amends_that() {
    let mut it = Bench::applied(json!({"destroyOnDeletion": true}));
    it.push("c2");
    assert_eq!([it.turn(), it.delete()], ["Progressing, Plan c2", "WaitingForDestroy"]);
    it.metadata.finalizers.push("foregroundDeletion".into());
    assert_eq!(it.end(failed()), "WaitingForDestroy");
    it.metadata.finalizers.clear();
    assert_eq!([it.turn(), it.end(failed())], ["WaitingForDestroy, Destroy c1", "DestroyFailed, 5s"]);
    assert_eq!([it.wait(), it.end(failed())], ["DestroyFailed, Destroy c1", "DestroyFailed, 10s"]);
    assert_eq!(it.set("interval", "1m"), "DestroyFailed, Destroy c2");
    assert!(it.last.needs_finalizer);
    assert_eq!(it.end(settled(true)), "Leave { is_destroyed: true }");
}

#[test]
fn a_module_that_cannot_be_destroyed_stays_until_it_is_let_go() {
    let mut it = Bench::applied(json!({"destroyOnDeletion": true}));
    assert_eq!([it.set("suspend", true), it.delete()], ["Suspended"; 2]);
    it.namespace_is_deleted = true;
    assert_eq!(it.set("suspend", false), "NamespaceDeleted");
    assert!(it.last.needs_finalizer);
    assert_eq!(it.set("destroyOnDeletion", false), "Leave { is_destroyed: false }");
}

#[test]
fn a_module_that_never_applied_destroys_nothing() {
    let mut it = Bench::new(json!({"destroyOnDeletion": true, "requireApproval": true}));
    it.turn();
    assert!(it.last.needs_finalizer);
    it.end(planned("a"));
    assert_eq!(it.delete(), "Leave { is_destroyed: false }");
}

#[test]
fn a_destroy_whose_end_is_not_known_is_run_again() {
    let mut it = Bench::applied(json!({"destroyOnDeletion": true}));
    it.delete();
    assert_eq!([it.end(Outcome::Unknown), it.wait()], ["WaitingForDestroy, 5s", "WaitingForDestroy, Destroy c1"]);
}

#[test]
fn a_pod_that_does_not_stop_is_reported() {
    let mut it = Bench::applied(json!({}));
    (it.progress, it.leaving) = (Progress::Stopping, Some(("a".into(), it.now().plus_seconds(600))));
    assert_eq!([it.turn(), it.wait()], ["Applied, 630s", "JobStuck"]);
}
