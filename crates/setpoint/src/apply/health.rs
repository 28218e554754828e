//! Whether an object has converged, and if not, what holds it back.

use std::sync::Arc;

use serde_json::Value;
use setpoint_api::core::v1::{ContainerStatus, Pod};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Health {
    /// Nothing more will happen to it by itself.
    Settled(String),
    Waiting(String),
}

pub(super) const UNSEEN: &str = "its controller has not seen this version yet";

pub(super) fn of_pod(pod: &Pod) -> Health {
    match pod.status.phase.as_str() {
        "Succeeded" => Health::Settled("succeeded".into()),
        _ if pod.is_ready() => Health::Settled("ready".into()),
        _ => Health::Waiting(format!("it {}", obstacle(pod).1)),
    }
}

/// A custom resource has only a convention to go by: its `Ready` condition. Without one, there is nothing to await.
pub(super) fn of_custom(object: &Value) -> Option<Health> {
    let ready = condition(object, "Ready")?;
    let seen = ready["observedGeneration"].as_i64().or(object["status"]["observedGeneration"].as_i64());
    let text = |field: &str| ready[field].as_str().unwrap_or_default();
    Some(match seen.zip(object["metadata"]["generation"].as_i64()) {
        Some((seen, generation)) if seen < generation => Health::Waiting(UNSEEN.into()),
        _ if ready["status"] == "True" => Health::Settled("ready".into()),
        _ => Health::Waiting(explain("it is not ready", &[text("reason"), text("message")])),
    })
}

pub(super) fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == name)
}

/// `progress`, with the failure or else the pod that is in most trouble.
pub(super) fn waiting(progress: String, failure: Option<&String>, pods: &[Arc<Pod>]) -> Health {
    let unready = pods.iter().filter(|pod| !pod.is_ready() && !pod.is_finished() && !pod.metadata.is_deleting());
    let worst = unready.map(|pod| (obstacle(pod), &pod.metadata.name)).min();
    Health::Waiting(match (failure, worst) {
        (Some(failure), _) => format!("{progress}; {failure}"),
        (None, Some(((_, obstacle), name))) => format!("{progress}; pod {name} {obstacle}"),
        (None, None) => progress,
    })
}

/// How much attention a pod needs, the most first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Stuck,
    Unready,
    Starting,
}

/// What keeps a pod from being ready, as the rest of a sentence about it.
fn obstacle(pod: &Pod) -> (Stage, String) {
    let status = &pod.status;
    if let Some(refusal) = status.condition("PodScheduled").filter(|scheduled| scheduled.status == "False") {
        return (Stage::Stuck, explain("has no node", &[&refusal.message]));
    }
    if pod.spec.node_name.is_empty() {
        return (Stage::Starting, format!("waits for the scheduler {}", pod.spec.scheduler_name));
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    match containers.filter(|container| !container.ready).filter_map(container_obstacle).min() {
        Some(obstacle) => obstacle,
        None if status.phase == "Failed" => (Stage::Stuck, explain("has failed", &[&status.reason, &status.message])),
        None => match status.condition("Ready") {
            Some(ready) => (Stage::Unready, explain("is not ready", &[&ready.reason, &ready.message])),
            None => (Stage::Starting, format!("waits for node {} to start it", pod.spec.node_name)),
        },
    }
}

fn container_obstacle(container: &ContainerStatus) -> Option<(Stage, String)> {
    let name = &container.name;
    match (&container.state.waiting, &container.state.terminated) {
        (Some(waiting), _) if matches!(waiting.reason.as_str(), "ContainerCreating" | "PodInitializing") => {
            Some((Stage::Starting, format!("is starting container {name}")))
        }
        (Some(waiting), _) => {
            Some((Stage::Stuck, explain(&format!("cannot run container {name}"), &[&waiting.reason, &waiting.message])))
        }
        (_, Some(ended)) if ended.exit_code == 0 => None,
        (_, Some(ended)) => {
            Some((Stage::Stuck, format!("lost container {name}, which exited with code {}", ended.exit_code)))
        }
        (None, None) => Some((Stage::Unready, format!("runs container {name}, which is not ready"))),
    }
}

pub(super) fn explain(what: &str, details: &[&str]) -> String {
    [what].iter().chain(details).filter(|part| !part.is_empty()).copied().collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
pub(super) mod tests {
    use setpoint_api::json;
    use setpoint_api::reflect::Reflect;
    use setpoint_schema::yaml;

    use super::*;

    pub(in crate::apply) fn object<T: Reflect + Default>(text: &str) -> T {
        json::from_slice(&yaml::to_json(text.as_bytes()).unwrap()).unwrap()
    }

    fn pod(name: &str, status: &str) -> Arc<Pod> {
        Arc::new(object(&format!("{{metadata: {{name: {name}}}, spec: {{nodeName: one}}, status: {{{status}}}}}")))
    }

    #[test]
    fn a_custom_resource_is_judged_by_a_ready_condition_for_its_generation() {
        let (ready, waiting) =
            (|| Some(Health::Settled("ready".into())), |why: &str| Some(Health::Waiting(why.into())));
        let cases = [
            ("", None),
            ("conditions: yes", None),
            ("conditions: [7, {type: Synced, status: 'False'}]", None),
            ("conditions: [{type: Ready, status: 'True'}]", ready()),
            ("conditions: [{type: Ready, status: 'True', observedGeneration: 2}]", ready()),
            ("conditions: [{type: Ready, status: 'True', observedGeneration: 1}]", waiting(UNSEEN)),
            ("observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]", waiting(UNSEEN)),
            ("conditions: [{type: Ready, status: Unknown, reason: Cold}]", waiting("it is not ready: Cold")),
        ];
        for (status, expected) in cases {
            let text = format!("{{metadata: {{generation: 2}}, status: {{{status}}}}}");
            assert_eq!(of_custom(&yaml::documents(text.as_bytes()).unwrap()[0]), expected, "{status}");
        }
    }

    #[test]
    fn the_pod_in_most_trouble_is_the_reason() {
        let pods = [
            pod("a", "containerStatuses: [{name: web, state: {waiting: {reason: ContainerCreating}}}]"),
            pod("b", "containerStatuses: [{name: web, state: {waiting: {reason: CrashLoopBackOff}}}]"),
        ];
        let expected = "0 of 3 pods available; pod b cannot run container web: CrashLoopBackOff";
        assert_eq!(waiting("0 of 3 pods available".into(), None, &pods), Health::Waiting(expected.into()));
    }

    #[test]
    fn a_pod_says_what_it_waits_for() {
        let cases = [
            ("", "it waits for node one to start it"),
            ("conditions: [{type: PodScheduled, status: 'False', message: full}]", "it has no node: full"),
            ("containerStatuses: [{name: c, state: {running: {}}}]", "it runs container c, which is not ready"),
            (
                "containerStatuses: [{name: c, state: {terminated: {exitCode: 3}}}]",
                "it lost container c, which exited with code 3",
            ),
            ("phase: Failed, reason: Evicted", "it has failed: Evicted"),
        ];
        for (status, expected) in cases {
            assert_eq!(of_pod(&pod("a", status)), Health::Waiting(expected.into()));
        }
        assert_eq!(of_pod(&pod("a", "phase: Succeeded")), Health::Settled("succeeded".into()));
    }
}
