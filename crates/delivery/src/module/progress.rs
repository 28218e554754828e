//! How far a Module's Job has come, read from the Job and the pods.

use serde_json::Value;
use setpoint_api::Time;

use super::job::{RUN, Run, Step};
use super::outputs::Published;
use crate::address::metadata;
use crate::condition::brief;

const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
const MOST_CHANGES: usize = 20;
const LONGEST_CHANGE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Progress {
    /// There is no Job, and no pod that runs.
    Idle,
    /// Someone else's Job has the name.
    Foreign,
    /// The Job has been deleted, and it or a pod is still there.
    Stopping,
    /// Tofu is not known to have begun. A node that `may_be_starting` it says so only afterwards.
    Unstarted {
        run: Run,
        since: Time,
        may_be_starting: bool,
    },
    Running(Run),
    Ended(Ended),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Ended {
    /// The Job's uid.
    pub(super) job: String,
    pub(super) run: Run,
    pub(super) at: Time,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    /// Nothing is left to change. `outputs` are read afterwards, and the error is why they cannot be.
    Settled {
        has_applied: bool,
        outputs: Result<Published, String>,
    },
    /// There are changes, and none was applied. `text` is the digest of the plan's text.
    Planned {
        text: String,
        summary: String,
        changes: Vec<String>,
    },
    Failed(String),
    /// The Job succeeded, but its pod is gone.
    Unknown,
}

impl Progress {
    /// That of a Job that has not ended.
    pub(super) fn unfinished(&self) -> Option<&Run> {
        match self {
            Self::Unstarted { run, .. } | Self::Running(run) => Some(run),
            _ => None,
        }
    }

    /// That of a Job whose deletion can interrupt nothing that matters.
    pub(super) fn withdrawable(&self) -> Option<&Run> {
        match self {
            Self::Unstarted { run, may_be_starting, .. } if run.step == Step::Plan || !may_be_starting => Some(run),
            _ => None,
        }
    }
}

/// `pods` are all with the Module's label, also those of earlier Jobs.
pub(super) fn of(job: Option<&Value>, pods: &[Value]) -> Progress {
    let has_live_pod = pods.iter().any(is_live);
    let Some(job) = job else { return if has_live_pod { Progress::Stopping } else { Progress::Idle } };
    let run = job["metadata"]["annotations"][RUN].as_str().and_then(|run| serde_json::from_str(run).ok());
    let Some(run) = run else { return Progress::Foreign };
    let uid = metadata(job, "uid");
    let own = Vec::from_iter(pods.iter().filter(|pod| pod["metadata"]["labels"][JOB_UID] == uid));
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    let end = conditions.find(|it| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed"));
    let time = |text: &Value| text.as_str().and_then(|it| it.parse().ok()).unwrap_or_default();
    match end {
        _ if !metadata(job, "deletionTimestamp").is_empty() => Progress::Stopping,
        Some(end) if !has_live_pod => {
            let (at, outcome) = (time(&end["lastTransitionTime"]), outcome(end, own.last().copied()));
            Progress::Ended(Ended { job: uid.into(), run, at, outcome })
        }
        None if own.iter().all(|pod| pod["status"]["phase"] == "Pending") => {
            let since = time(&job["metadata"]["creationTimestamp"]);
            Progress::Unstarted { run, since, may_be_starting: own.iter().any(|pod| may_be_starting(pod)) }
        }
        _ => Progress::Running(run),
    }
}

/// A pod that has been deleted and is not known to have stopped, and when its grace ends.
pub(super) fn leaving(pods: &[Value]) -> Option<(String, Time)> {
    pods.iter().filter(|pod| is_live(pod)).find_map(|pod| {
        let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        Some((
            format!("{} on the node {node}", metadata(pod, "name")),
            metadata(pod, "deletionTimestamp").parse().ok()?,
        ))
    })
}

fn is_live(pod: &Value) -> bool {
    !["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
}

/// Whether a pending pod has a node, and that has reported no obstacle.
fn may_be_starting(pod: &Value) -> bool {
    let mut containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    let is_stuck = |it: &Value| {
        it["state"]["waiting"]["reason"]
            .as_str()
            .is_some_and(|why| !["ContainerCreating", "PodInitializing"].contains(&why))
    };
    pod["spec"]["nodeName"].is_string() && !containers.any(is_stuck)
}

/// `end` is the Job's last condition.
fn outcome(end: &Value, pod: Option<&Value>) -> Outcome {
    let status = pod.map_or(&Value::Null, |pod| &pod["status"]);
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    let exit = containers.find(|it| it["name"] == "tofu").map_or(&Value::Null, |it| &it["state"]["terminated"]);
    let message = exit["message"].as_str().unwrap_or_default();
    let (first, details) = message.split_once('\n').unwrap_or((message, ""));
    let settled = |has_applied| Outcome::Settled { has_applied, outputs: Ok(Published::default()) };
    match first.split_once(' ').unwrap_or((first, "")) {
        ("unchanged", _) => settled(false),
        ("applied", _) => settled(true),
        ("planned", text) => planned(text, details),
        _ if end["type"] == "Complete" && pod.is_none() => Outcome::Unknown,
        _ if end["type"] == "Complete" => {
            Outcome::Failed("tofu did not run; a simulated node runs no container".into())
        }
        _ if end["reason"] == "DeadlineExceeded" => Outcome::Failed("the plan did not end within an hour".into()),
        ("failed", _) if exit["reason"] != "OOMKilled" => Outcome::Failed(words(details)),
        _ => Outcome::Failed(match (status["message"].as_str(), exit["exitCode"].as_i64()) {
            (Some(cause), _) => format!("the pod failed: {cause}"),
            (None, Some(code)) => {
                let reason = exit["reason"].as_str().unwrap_or("Error");
                words(&format!("the container ended with the code {code} ({reason}) {message}"))
            }
            (None, None) => "the pod was removed before tofu had ended".into(),
        }),
    }
}

fn planned(text: &str, details: &str) -> Outcome {
    let mut lines = details.lines().map(|line| brief(line, LONGEST_CHANGE));
    let summary = match lines.next() {
        Some(line) => line.trim_start_matches("Plan: ").trim_end_matches('.').into(),
        None => "only outputs change".into(),
    };
    Outcome::Planned { text: brief(text, 64), summary, changes: lines.take(MOST_CHANGES).collect() }
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::job::manifest;
    use super::super::names::Names;
    use super::super::spec::Spec;
    use super::*;

    /// `end` is the type of its condition, if it has one.
    fn job(end: &str) -> Value {
        let run =
            Run { step: Step::Apply, module: "m".into(), generation: 1, edition: <_>::default(), approved: "".into() };
        let mut job = manifest(&Names::example(), &Spec::example(json!({})), &run, [].into_iter());
        job["metadata"]["uid"] = "this".into();
        job["status"] = json!({"conditions": [{"type": end, "status": "True"}]});
        job
    }

    fn pod(job: &str, phase: &str, exit: Value) -> Value {
        let containers = json!([{"name": "tofu", "state": {"terminated": exit}}]);
        json!({"metadata": {"labels": {JOB_UID: job}}, "status": {"phase": phase, "containerStatuses": containers}})
    }

    #[test]
    fn nothing_has_ended_while_any_pod_may_run() {
        let [pending, running] = ["Pending", "Running"].map(|phase| [pod("this", phase, Value::Null)]);
        let earlier = [pod("earlier", "Failed", Value::Null)];
        assert_eq!([of(None, &running), of(None, &earlier)], [Progress::Stopping, Progress::Idle]);
        assert_eq!(of(Some(&json!({"metadata": {}})), &[]), Progress::Foreign);
        assert!(matches!(of(Some(&job("")), &earlier), Progress::Unstarted { .. }));
        assert!(matches!(of(Some(&job("")), &pending), Progress::Unstarted { .. }));
        assert!(matches!(of(Some(&job("")), &running), Progress::Running(_)));
        assert!(matches!(of(Some(&job("Failed")), &running), Progress::Running(_)));
    }

    #[test]
    fn an_apply_is_not_withdrawn_from_a_node_that_may_have_begun_it() {
        let is_withdrawable = |(node, reason): (Option<&str>, Option<&str>)| {
            let mut pod = pod("this", "Pending", Value::Null);
            pod["spec"]["nodeName"] = node.into();
            pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] = reason.into();
            of(Some(&job("")), &[pod]).withdrawable().is_some()
        };
        let node = Some("a");
        let cases = [(None, None), (node, Some("ErrImagePull")), (node, None), (node, Some("ContainerCreating"))];
        assert_eq!(cases.map(is_withdrawable), [true, true, false, false]);
    }

    #[test]
    fn the_outcome_is_in_the_termination_message() {
        let planned = |summary: &str, changes: &[&str]| Outcome::Planned {
            text: "abc".into(),
            summary: summary.into(),
            changes: changes.iter().map(ToString::to_string).collect(),
        };
        let failed = |message: &str| Outcome::Failed(message.into());
        for (end, exit, expected) in [
            (
                "Complete",
                json!({"message": "planned abc\nPlan: 1 to add.\na.b is new"}),
                planned("1 to add", &["a.b is new"]),
            ),
            ("Complete", json!({"message": "planned abc"}), planned("only outputs change", &[])),
            ("Complete", json!({"exitCode": 0}), failed("tofu did not run; a simulated node runs no container")),
            ("Failed", json!({"message": "failed\n\nError: no\n\n  on main.tf"}), failed("Error: no on main.tf")),
            (
                "Failed",
                json!({"exitCode": 137, "reason": "OOMKilled"}),
                failed("the container ended with the code 137 (OOMKilled)"),
            ),
            ("Failed", Value::Null, failed("the pod was removed before tofu had ended")),
        ] {
            let Progress::Ended(ended) = of(Some(&job(end)), &[pod("this", "Failed", exit)]) else {
                panic!("{expected:?}")
            };
            assert_eq!(ended.outcome, expected);
        }
    }
}
