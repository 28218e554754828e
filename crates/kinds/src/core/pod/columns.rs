//! A pod's row in `kubectl get`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use setpoint_api::meta::v1::TableRowCondition;

use super::checks::Seen;
use crate::columns::{Column, age, elapsed, or_none};

pub(super) const COLUMNS: &[Column] = &[
    Column::NAME,
    Column::text("Ready", "How many of its containers are ready."),
    Column::text("Status", "Its phase, or what holds it up."),
    Column::text("Restarts", "How often its containers were restarted, and when last."),
    Column::AGE,
    Column::text("IP", "Its address.").wide(),
    Column::text("Node", "The node that it is bound to.").wide(),
    Column::text("Nominated Node", "The node on which room is being made for it.").wide(),
    Column::text("Readiness Gates", "How many of its extra conditions for readiness hold.").wide(),
];

pub(super) fn cells(pod: &Pod, now: Time) -> Vec<Value> {
    let (spec, status, summary) = (&pod.spec, &pod.status, Summary::of(pod));
    let lasting = spec.containers().len() + spec.init_containers.iter().filter(|init| init.is_sidecar()).count();
    let holding = Seen::from_iter(status.conditions.iter().filter(|it| it.status == "True").map(|it| &it.type_));
    let open = spec.readiness_gates.iter().filter(|gate| holding.contains(&gate.condition_type)).count();
    let gates =
        if spec.readiness_gates.is_empty() { "".into() } else { format!("{open}/{}", spec.readiness_gates.len()) };
    vec![
        pod.metadata.name.as_str().into(),
        format!("{}/{lasting}", summary.ready).into(),
        summary.state.into(),
        restarts(&summary.counted, now).into(),
        age(&pod.metadata, now),
        or_none(&status.pod_ip),
        or_none(&spec.node_name),
        or_none(&status.nominated_node_name),
        or_none(&gates),
    ]
}

pub(super) fn row_conditions(pod: &Pod) -> Vec<TableRowCondition> {
    Vec::from_iter(pod.is_finished().then(|| TableRowCondition {
        type_: "Completed".into(),
        status: "True".into(),
        reason: pod.status.phase.clone(),
        message: "The pod will not run again.".into(),
    }))
}

struct Summary<'a> {
    state: String,
    ready: usize,
    /// The containers whose restarts are shown: init containers count only until the pod is past them.
    counted: Vec<&'a ContainerStatus>,
}

impl<'a> Summary<'a> {
    fn of(pod: &'a Pod) -> Self {
        let status = &pod.status;
        let sidecars = Seen::from_iter(pod.spec.init_containers.iter().filter(|it| it.is_sidecar()).map(|it| &it.name));
        let is_sidecar = |init: &&ContainerStatus| sidecars.contains(&init.name);
        let is_serving = |init: &&ContainerStatus| init.started == Some(true) && is_sidecar(init);
        let has_succeeded =
            |init: &ContainerStatus| init.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0);

        let inits = &status.init_container_statuses;
        let passed = inits.iter().take_while(|init| has_succeeded(init) || is_serving(init)).count();
        let blocking = inits.get(passed);
        let mut ready = inits.iter().take(passed).filter(|init| init.ready && !has_succeeded(init)).count();
        let mut state = match blocking {
            Some(init) => match trouble(init).filter(|reason| reason != "PodInitializing") {
                Some(reason) => format!("Init:{reason}"),
                None => format!("Init:{passed}/{}", pod.spec.init_containers.len()),
            },
            None if status.condition("PodScheduled").is_some_and(|it| it.reason == "SchedulingGated") => {
                "SchedulingGated".into()
            }
            None if status.reason.is_empty() => status.phase.clone(),
            None => status.reason.clone(),
        };
        let mut counted = Vec::from_iter(inits.iter().take(passed + 1));

        if blocking.is_none() || status.holds("Initialized") {
            let mains = &status.container_statuses;
            counted.retain(is_sidecar);
            counted.extend(mains);
            let running = mains.iter().filter(|it| it.ready && it.state.running.is_some() && trouble(it).is_none());
            let running = running.count();
            ready += running;
            state = mains.iter().find_map(trouble).unwrap_or(state);
            // One container that has finished does not speak for the rest.
            if state == "Completed" && running > 0 {
                state = if pod.is_ready() { "Running" } else { "NotReady" }.into();
            }
        }
        if pod.metadata.is_deleting() && status.reason == "NodeLost" {
            state = "Unknown".into();
        } else if pod.metadata.is_deleting() && !pod.is_finished() {
            state = "Terminating".into();
        }
        Self { state, ready, counted }
    }
}

/// Why a container is not running, if it says.
fn trouble(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.waiting.as_ref().filter(|waiting| !waiting.reason.is_empty());
    waiting.map(|waiting| waiting.reason.clone()).or_else(|| container.state.terminated.as_deref().map(ending))
}

fn ending(end: &ContainerStateTerminated) -> String {
    match (end.reason.as_str(), end.signal) {
        ("", 0) => format!("ExitCode:{}", end.exit_code),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.into(),
    }
}

fn restarts(containers: &[&ContainerStatus], now: Time) -> String {
    let count: i64 = containers.iter().map(|container| i64::from(container.restart_count)).sum();
    let ends = containers.iter().filter_map(|container| Some(container.last_state.terminated.as_ref()?.finished_at));
    match ends.filter(|end| !end.is_unset()).max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", elapsed(last, now)),
        _ => count.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::from_value;

    use super::*;
    use crate::testing::now;

    fn row(pod: Value) -> String {
        let cells = cells(&from_value(pod).unwrap(), now());
        Vec::from_iter(cells[1..4].iter().map(|cell| cell.as_str().unwrap())).join(" | ")
    }

    #[test]
    fn the_status_names_what_holds_a_pod_up() {
        let up = json!({"name": "side", "ready": true, "started": true, "state": {"running": {}}});
        let done = json!({"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}, "restartCount": 5});
        let killed = json!({"state": {"terminated": {"exitCode": 137, "signal": 9}}});
        let waiting = |reason| json!({"state": {"waiting": {"reason": reason}}});
        let mut looping = waiting("CrashLoopBackOff");
        looping["restartCount"] = json!(2);
        looping["lastState"] = json!({"terminated": {"finishedAt": now().plus_seconds(-45).to_string()}});
        for (inits, mains, expected) in [
            (json!([]), json!([]), "0/3 | Running | 0"),
            (json!([waiting("PodInitializing")]), json!([]), "0/3 | Init:0/2 | 0"),
            (json!([up, looping]), json!([waiting("PodInitializing")]), "1/3 | Init:CrashLoopBackOff | 2 (45s ago)"),
            (json!([up, killed]), json!([]), "1/3 | Init:Signal:9 | 0"),
            (json!([up, done]), json!([up, up]), "3/3 | Running | 0"),
            (json!([]), json!([up, looping]), "1/3 | CrashLoopBackOff | 2 (45s ago)"),
            (json!([]), json!([done, up]), "1/3 | NotReady | 5"),
            (json!([]), json!([done, done]), "0/3 | Completed | 10"),
        ] {
            let spec =
                json!({"initContainers": [{"name": "side", "restartPolicy": "Always"}, {}], "containers": [{}, {}]});
            let status = json!({"phase": "Running", "initContainerStatuses": inits, "containerStatuses": mains});
            assert_eq!(row(json!({"spec": spec, "status": status})), expected);
        }
    }

    #[test]
    fn a_deleted_pod_is_terminating_unless_it_has_finished_or_is_lost() {
        for (status, expected) in [
            (json!({"phase": "Running"}), "Terminating"),
            (json!({"phase": "Failed", "reason": "Evicted"}), "Evicted"),
            (json!({"phase": "Running", "reason": "NodeLost"}), "Unknown"),
        ] {
            let pod = json!({"metadata": {"deletionTimestamp": now().to_string()}, "status": status});
            assert_eq!(row(pod), format!("0/0 | {expected} | 0"));
        }
    }
}
