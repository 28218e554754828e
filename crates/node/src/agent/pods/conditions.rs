//! The conditions that the node keeps in a pod's status.

use setpoint_api::core::v1::{PodCondition, PodStatus};

use super::member::Role;
use super::memory::{Memory, Now, Task, Verdict};
use super::resize::Pending;
use super::slot::Stage;
use super::view::{Life, View};

pub(super) const RESIZING: &str = "PodResizeInProgress";
const RESIZE_PENDING: &str = "PodResizePending";
const DISRUPTION: &str = "DisruptionTarget";
const BY_NODE: &str = "TerminationByKubelet";
const ALWAYS: [&str; 5] = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];

/// Whether the node, and nobody else, says what becomes of this condition.
pub(super) fn is_own(condition: &PodCondition) -> bool {
    let type_ = condition.type_.as_str();
    ALWAYS.contains(&type_)
        || [RESIZING, RESIZE_PENDING].contains(&type_)
        || (type_, &*condition.reason) == (DISRUPTION, BY_NODE)
}

pub(super) struct Facts<'a> {
    pub(super) is_initialized: bool,
    pub(super) resize: Option<&'a Pending>,
    pub(super) verdict: Option<&'a Verdict>,
}

/// Whether a condition holds, with its reason and message.
#[derive(Clone)]
struct Finding(bool, &'static str, String);

impl Finding {
    fn bare(holds: bool, reason: &'static str) -> Self {
        Self(holds, reason, String::new())
    }

    /// Holds if there are no `names`.
    fn unless<'a>(reason: &'static str, what: &str, names: impl Iterator<Item = &'a str>) -> Self {
        let names = Vec::from_iter(names);
        if names.is_empty() {
            Self::bare(true, "")
        } else {
            Self(false, reason, format!("{what}: [{}]", names.join(" ")))
        }
    }
}

/// Sets the conditions of a status whose phase and containers are up to date.
pub(super) fn set(status: &mut PodStatus, view: &View, memory: &Memory, facts: &Facts, now: &Now) {
    let pod = view.pod;
    let is_unready = |life: &&Life| life.member.status_in(status).is_none_or(|status| !status.ready);
    let initialized = if facts.is_initialized {
        Finding::bare(true, if status.phase == "Succeeded" { "PodCompleted" } else { "" })
    } else {
        let is_done =
            |life: &Life| if life.member.role == Role::Init { life.has_succeeded() } else { life.has_started(memory) };
        let behind = view.lives.iter().filter(|life| life.member.is_early() && !is_done(life));
        let names = behind.map(|life| life.member.name());
        let Finding(_, reason, message) =
            Finding::unless("ContainersNotInitialized", "containers with incomplete status", names);
        Finding(false, reason, message)
    };
    let containers = match status.phase.as_str() {
        "Succeeded" => Finding::bare(false, "PodCompleted"),
        "Failed" => Finding::bare(false, "PodFailed"),
        _ => {
            let unready = view.lives.iter().filter(|life| life.member.is_lasting()).filter(is_unready);
            Finding::unless(
                "ContainersNotReady",
                "containers with unready status",
                unready.map(|life| life.member.name()),
            )
        }
    };
    // Others write the gates' conditions, so those are read from the API server's copy.
    let gates = pod.spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
    let closed = gates.filter(|gate| !pod.status.holds(gate));
    let gates = Finding::unless("ReadinessGatesNotReady", "readiness gates that are not True", closed);
    let ready = if containers.0 { gates } else { containers.clone() };
    let sandbox = Finding::bare(view.sandbox().is_some() && memory.stage == Stage::Live, "");

    let always = ALWAYS.into_iter().zip([sandbox, initialized, ready, containers, Finding::bare(true, "")].map(Some));
    let carries_on = memory.ending.is_none();
    let pending = facts.resize.filter(|_| carries_on).map(|it| Finding(true, it.reason, it.message.clone()));
    let disruption = facts.verdict.filter(|it| it.is_disruption).map(|it| Finding(true, BY_NODE, it.message.clone()));
    let sometimes = [(RESIZE_PENDING, pending), (RESIZING, resizing(view, memory).filter(|_| carries_on))];
    for (type_, finding) in always.chain(sometimes).chain(disruption.map(|finding| (DISRUPTION, Some(finding)))) {
        let Some(Finding(holds, reason, message)) = finding else {
            status.conditions.retain(|condition| condition.type_ != type_);
            continue;
        };
        status.set_condition(PodCondition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            observed_generation: pod.metadata.generation,
            last_transition_time: now.wall.into(),
            ..PodCondition::default()
        });
    }
    // The order in which clients are used to seeing them.
    status.conditions.sort_by_key(|condition| ALWAYS.iter().position(|type_| *type_ == condition.type_));
}

fn resizing(view: &View, memory: &Memory) -> Option<Finding> {
    let is_behind = view.running().any(|(member, run)| member.is_lasting() && run.resources != member.spec.resources);
    (is_behind || memory.must_resize_pod).then(|| match memory.setbacks.get(&Task::Resize) {
        Some(setback) => Finding(true, "Error", setback.failure.message.clone()),
        None => Finding::bare(true, ""),
    })
}
