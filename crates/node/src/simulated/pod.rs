//! What a node does about one pod, as a function of the pod and the time.

use std::net::Ipv4Addr;

use setpoint_api::Time;
use setpoint_api::core::v1::{self as core, ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_reconcile::{Decision, Note, Resource, Turn, Write};

use super::addresses::Addresses;
use super::container::{Container, Cue, Moment, Role, exit_code, has_run};
use super::script::Script;

const DEADLINE_MESSAGE: &str = "The pod ran for longer than its activeDeadlineSeconds";

/// Where a pod is on the network.
#[derive(Clone, Copy)]
pub(super) struct Network {
    pub node: Ipv4Addr,
    /// `None` if the node has no address to give.
    pub pod: Option<Addresses>,
}

/// Brings the status of an unfinished pod up to date.
pub(super) fn run(pod: &Pod, network: Network, turn: &Turn) -> Decision {
    let now = Time::from(turn.now);
    let pod_started = pod.status.start_time.unwrap_or(now);
    let mut moment = Moment { pod, now, pod_started, notes: Vec::new(), wake: None };
    let status = status(network, &mut moment);
    let write = (status != pod.status).then(|| Write::update_status(Pod { status, ..pod.clone() }));
    let write = write.map(|write| moment.notes.into_iter().fold(write, Write::on_success));
    Decision::new(write).wake_after(moment.wake.map(|time| turn.until(time)))
}

/// Completes the deletion of a finished pod. Its last status is stored by then, for whoever holds a finalizer.
pub(super) fn clear_away(pod: &Pod) -> Decision {
    // With no finalizer, a grace period of zero is a deletion that was cut off half way, and is repeated.
    let is_held = pod.metadata.deletion_grace_period_seconds == Some(0) && !pod.metadata.finalizers.is_empty();
    if !pod.metadata.is_deleting() || is_held {
        return Decision::default();
    }
    let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
    Decision::new([Write::delete_with(Resource::of::<Pod>(), &pod.metadata, at_once)])
}

fn status(network: Network, moment: &mut Moment) -> PodStatus {
    let pod = moment.pod;
    let mut status = pod.status.clone();
    status.observed_generation = pod.metadata.generation;
    status.start_time = Some(moment.pod_started);
    status.host_ip = network.node.to_string();
    status.host_ips = vec![HostIP { ip: status.host_ip.clone() }];

    let deadline = pod.spec.active_deadline_seconds.map(|seconds| moment.pod_started.plus_seconds(seconds));
    let is_overdue = deadline.is_some_and(|deadline| moment.reached(deadline));
    let cue = if is_overdue || pod.metadata.is_deleting() {
        Cue::Stop
    } else if let Some((first, second)) = network.pod {
        status.pod_ip = first.to_string();
        status.pod_ips = [first].into_iter().chain(second).map(|ip| PodIP { ip: ip.to_string() }).collect();
        Cue::Run
    } else {
        moment.notes.push(Note::warning(pod, "FailedCreatePodSandBox", "The node has no pod address to give"));
        Cue::Hold
    };

    let script = Script::of(pod);
    let is_initialized = run_containers(&mut status, &script, cue, moment);
    status.phase = if is_overdue { "Failed" } else { phase(pod, &status, cue) }.into();
    if is_overdue {
        (status.reason, status.message) = ("DeadlineExceeded".into(), DEADLINE_MESSAGE.into());
        moment.notes.push(Note::normal(pod, "DeadlineExceeded", DEADLINE_MESSAGE));
    }
    let is_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    run_helpers(&mut status, &script, if is_finished { Cue::Stop } else { cue }, moment);
    if is_finished {
        moment.wake = None;
    }
    set_conditions(&mut status, is_initialized, is_finished, moment);
    status
}

fn described<'a>(container: &'a core::Container, role: Role, script: &Script) -> Container<'a> {
    let behaviour = script.behaviour(&container.name, role == Role::Main);
    Container { name: &container.name, image: &container.image, role, behaviour }
}

/// Runs the init containers in turn and then the main ones. Returns whether the former are done with.
fn run_containers(status: &mut PodStatus, script: &Script, mut cue: Cue, moment: &mut Moment) -> bool {
    let Pod { spec, status: reported, .. } = moment.pod;
    let mut is_initialized = true;
    status.init_container_statuses.clear();
    for container in &spec.init_containers {
        let role = if container.is_sidecar() { Role::Sidecar } else { Role::Init };
        let next = described(container, role, script).status(&reported.init_container_statuses, cue, moment);
        is_initialized &= if role == Role::Sidecar { has_run(&next) } else { next.ready };
        if !is_initialized && cue == Cue::Run {
            cue = Cue::Hold;
        }
        status.init_container_statuses.push(next);
    }
    let mains = spec.containers().iter().map(|container| described(container, Role::Main, script));
    status.container_statuses = mains.map(|main| main.status(&reported.container_statuses, cue, moment)).collect();
    is_initialized
}

/// Sidecars and ephemeral containers have no say in the phase, and stop when the pod has finished.
fn run_helpers(status: &mut PodStatus, script: &Script, cue: Cue, moment: &mut Moment) {
    let Pod { spec, status: reported, .. } = moment.pod;
    for (container, current) in spec.init_containers.iter().zip(&mut status.init_container_statuses) {
        if cue == Cue::Stop && container.is_sidecar() {
            *current = described(container, Role::Sidecar, script).status(std::slice::from_ref(current), cue, moment);
        }
    }
    let debuggers = spec.ephemeral_containers.iter().map(|container| {
        let core::EphemeralContainerCommon { name, image, .. } = &container.ephemeral_container_common;
        Container { name, image, role: Role::Ephemeral, behaviour: Default::default() }
    });
    status.ephemeral_container_statuses =
        debuggers.map(|debugger| debugger.status(&reported.ephemeral_container_statuses, cue, moment)).collect();
}

/// A container that will be restarted is waiting by now, so one that has an exit code has ended for good.
fn phase(pod: &Pod, status: &PodStatus, cue: Cue) -> &'static str {
    let mains = &status.container_statuses;
    let init_failed = (pod.spec.init_containers.iter().zip(&status.init_container_statuses))
        .any(|(container, status)| !container.is_sidecar() && exit_code(status).is_some_and(|code| code != 0));
    if mains.iter().all(|main| exit_code(main) == Some(0)) {
        "Succeeded"
    } else if init_failed || cue == Cue::Stop || mains.iter().all(|main| exit_code(main).is_some()) {
        "Failed"
    } else if mains.iter().all(has_run) {
        "Running"
    } else {
        "Pending"
    }
}

/// The reason and message of a condition that does not hold.
type Lack = Option<(&'static str, String)>;

fn set_conditions(status: &mut PodStatus, is_initialized: bool, is_finished: bool, moment: &Moment) {
    let spec = &moment.pod.spec;
    let inits = || spec.init_containers.iter().zip(&status.init_container_statuses);
    let sidecars = inits().filter(|(container, _)| container.is_sidecar()).map(|(_, status)| status);

    let sandbox = (is_finished || status.pod_ip.is_empty()).then(|| ("", String::new()));
    let initialized =
        lack("ContainersNotInitialized", "containers with incomplete status", unready(inits().map(|both| both.1)))
            .filter(|_| !is_initialized);
    let containers = match status.phase.as_str() {
        "Succeeded" => Some(("PodCompleted", String::new())),
        "Failed" => Some(("PodFailed", String::new())),
        _ => lack(
            "ContainersNotReady",
            "containers with unready status",
            unready(sidecars.chain(&status.container_statuses)),
        ),
    };
    let gates = spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
    let ready = (containers.clone()).or_else(|| {
        lack("ReadinessGatesNotReady", "readiness gates that are not True", gates.filter(|gate| !status.holds(gate)))
    });

    for (type_, lack) in [
        ("PodReadyToStartContainers", sandbox),
        ("Initialized", initialized),
        ("Ready", ready),
        ("ContainersReady", containers),
        ("PodScheduled", None),
    ] {
        let holds = if lack.is_none() { "True" } else { "False" };
        let (reason, message) = lack.unwrap_or_default();
        status.set_condition(PodCondition {
            type_: type_.into(),
            status: holds.into(),
            reason: reason.into(),
            message,
            observed_generation: moment.pod.metadata.generation,
            last_transition_time: moment.now,
            ..PodCondition::default()
        });
    }
}

fn unready<'a>(statuses: impl Iterator<Item = &'a ContainerStatus>) -> impl Iterator<Item = &'a str> {
    statuses.filter(|status| !status.ready).map(|status| status.name.as_str())
}

fn lack<'a>(reason: &'static str, what: &str, names: impl Iterator<Item = &'a str>) -> Lack {
    let names = Vec::from_iter(names);
    (!names.is_empty()).then(|| (reason, format!("{what}: [{}]", names.join(" "))))
}
