//! What keeps a number of pods running.

use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::autoscaling::v2::HorizontalPodAutoscaler;
use setpoint_api::core::v1::{Node, Pod, PodSpec, ReplicationController};
use setpoint_api::{Object, Time};
use setpoint_reconcile::Key;

use super::super::world::{Found, World};
use super::super::{Cause, Finding};
use super::status::{CONTROLLER_MANAGER, Condition, changed_at, has_no_leader, unobserved};
use super::{Verdict, explain_all, refusals, scheduling, some, trouble, worst};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// Of pods.
struct Counts {
    wanted: i32,
    present: i32,
    updated: i32,
    available: i32,
}

impl Counts {
    /// `None` if all is as wanted.
    fn state(&self) -> Option<String> {
        let Self { wanted, present, updated, available } = *self;
        match () {
            () if updated < wanted && updated < present => Some(format!("{updated} of {wanted} pods are up to date")),
            () if available < wanted => Some(format!("{available} of {wanted} pods are available")),
            () => (present > wanted).then(|| format!("it has {present} pods, and wants {wanted}")),
        }
    }
}

/// With the pods that are on their way out, since others may be waiting for those.
fn its_pods(world: &World, owner: &dyn Object) -> Vec<Finding> {
    explain_all(world, world.owned::<Pod>(owner.metadata()).into_iter().filter(|pod| !pod.is_finished()))
}

/// For when nothing is seen to be wrong.
fn rolling_out(world: &World, owner: &dyn Object) -> Vec<Finding> {
    let (namespace, hidden) =
        (&owner.metadata().namespace, |resource: &str| Cause::Hidden { resource: resource.into() });
    let cause = match () {
        () if world.list::<Pod>(namespace).is_none() => hidden("pods"),
        () if owner.type_meta().kind == "Deployment" && world.list::<ReplicaSet>(namespace).is_none() => {
            hidden("ReplicaSets")
        }
        () if has_no_leader(world, CONTROLLER_MANAGER) => {
            Cause::ControllerDown { controller: CONTROLLER_MANAGER.into() }
        }
        () => Cause::in_progress("it is rolling out"),
    };
    cause.since(changed_at(owner.metadata()))
}

/// A status that says all is well may be the last words of a controller that has died.
fn outdated(world: &World, set: &dyn Object, counts: &Counts) -> Verdict {
    world.list::<Pod>(&set.metadata().namespace)?;
    let ready = world
        .owned::<Pod>(set.metadata())
        .into_iter()
        .filter(|pod| pod.is_ready() && !pod.metadata.is_deleting())
        .count();
    (ready < counts.available.try_into().ok()? && has_no_leader(world, CONTROLLER_MANAGER)).then(|| {
        let cause = Cause::ControllerDown { controller: CONTROLLER_MANAGER.into() };
        (format!("only {ready} of {} pods are ready", counts.wanted), cause.since(Time::default()))
    })
}

pub(super) fn judge_deployment(world: &World, deployment: &Deployment) -> Verdict {
    let Deployment { metadata, spec, status, .. } = deployment;
    unobserved(world, metadata, status.observed_generation, CONTROLLER_MANAGER).or_else(|| {
        let (wanted, present) = (spec.replicas.unwrap_or(1), status.replicas);
        let counts = Counts { wanted, present, updated: status.updated_replicas, available: status.available_replicas };
        let mut sets = world.owned::<ReplicaSet>(metadata);
        let Some(state) = counts.state() else {
            let mut findings = explain_all(world, sets);
            findings.retain(|finding| matches!(finding.cause, Cause::ControllerDown { .. }));
            return Some(("its status is out of date".into(), findings));
        };
        sets.sort_by_key(|set| set.metadata.annotations.get(REVISION).and_then(|it| it.parse::<u64>().ok()));
        let halted = Condition::find(deployment, "Progressing", "False");
        let is_held = spec.paused && (status.updated_replicas < wanted || present > wanted);
        let findings = if is_held {
            Cause::Paused.since(changed_at(metadata))
        } else if let Some(halted) = halted.as_ref().filter(|it| it.reason == "ReplicaSetCreateError") {
            refusals::read(world, metadata, &spec.template.spec, &halted.message, halted.since)
        } else {
            // What ails the old pods matters only if the new ones are well.
            some(trouble(explain_all(world, sets.pop())))
                .or_else(|| some(trouble(explain_all(world, sets))))
                .or_else(|| some(trouble(leaving(world, deployment))))
                .or_else(|| halted.as_ref().map(|halted| Cause::Stalled.since(halted.since)))
                .unwrap_or_else(|| rolling_out(world, deployment))
        };
        Some((if halted.is_some() { format!("its rollout has stalled; {state}") } else { state }, findings))
    })
}

/// The old pods that the strategy Recreate waits for.
fn leaving(world: &World, deployment: &Deployment) -> Vec<Finding> {
    let sets = world.owned::<ReplicaSet>(&deployment.metadata).into_iter();
    let pods = sets.flat_map(|set| world.owned::<Pod>(&set.metadata)).filter(|pod| pod.metadata.is_deleting());
    explain_all(world, pods.filter(|_| deployment.spec.strategy.type_ == "Recreate"))
}

pub(super) fn judge_replica_set(world: &World, set: &ReplicaSet) -> Verdict {
    let (wanted, present, available) =
        (set.spec.replicas.unwrap_or(1), set.status.replicas, set.status.available_replicas);
    let counts = Counts { wanted, present, updated: present, available };
    judge_replicas(world, set, set.status.observed_generation, &counts, &set.spec.template.spec)
}

pub(super) fn judge_replication_controller(world: &World, set: &ReplicationController) -> Verdict {
    let (wanted, present, available) =
        (set.spec.replicas.unwrap_or(1), set.status.replicas, set.status.available_replicas);
    let counts = Counts { wanted, present, updated: present, available };
    judge_replicas(world, set, set.status.observed_generation, &counts, &set.spec.template.as_ref()?.spec)
}

fn judge_replicas(world: &World, set: &dyn Object, observed: i64, counts: &Counts, template: &PodSpec) -> Verdict {
    unobserved(world, set.metadata(), observed, CONTROLLER_MANAGER).or_else(|| {
        let Some(state) = counts.state() else { return outdated(world, set, counts) };
        let failure = Condition::find(set, "ReplicaFailure", "True");
        let refused = failure.map(|it| refusals::read(world, set.metadata(), template, &it.message, it.since));
        let findings = worst([refused.unwrap_or_default(), its_pods(world, set)].concat());
        Some((state, some(findings).unwrap_or_else(|| rolling_out(world, set))))
    })
}

pub(super) fn judge_stateful_set(world: &World, set: &StatefulSet) -> Verdict {
    let StatefulSet { metadata, spec, status, .. } = set;
    unobserved(world, metadata, status.observed_generation, CONTROLLER_MANAGER).or_else(|| {
        let (wanted, present) = (spec.replicas.unwrap_or(1), status.replicas);
        let kept = spec.update_strategy.rolling_update.as_ref().and_then(|it| it.partition).unwrap_or_default();
        let counts = Counts {
            wanted,
            present,
            updated: status.updated_replicas.saturating_add(kept),
            available: status.available_replicas,
        };
        let Some(state) = counts.state() else { return outdated(world, set, &counts) };
        let is_old = |pod: &Pod| pod.metadata.labels.get("controller-revision-hash") != Some(&status.update_revision);
        let is_in_order =
            spec.pod_management_policy != "Parallel" && spec.update_strategy.type_ != "OnDelete" && kept == 0;
        let blocker = world.owned::<Pod>(metadata).into_iter().find(|pod| {
            is_in_order && is_old(pod) && !pod.metadata.is_deleting() && !trouble(explain_all(world, [*pod])).is_empty()
        });
        let blocked =
            blocker.map(|pod| Cause::OldPodBlocks { pod: pod.metadata.name.clone() }.since(changed_at(metadata)));
        // The new template may have the same fault.
        let findings = one_by_one(world, set, &counts, &spec.template.spec, &spec.update_strategy.type_);
        Some((state, [blocked.unwrap_or_default(), findings].concat()))
    })
}

pub(super) fn judge_daemon_set(world: &World, set: &DaemonSet) -> Verdict {
    let DaemonSet { metadata, spec, status, .. } = set;
    unobserved(world, metadata, status.observed_generation, CONTROLLER_MANAGER).or_else(|| {
        let (wanted, present) = (status.desired_number_scheduled, status.current_number_scheduled);
        if wanted == 0 {
            let miss = scheduling::missed_nodes(&spec.template.spec.node_selector, &world.list::<Node>("")?)?;
            return Some(("it selects no node".into(), miss.since(changed_at(metadata))));
        }
        let counts =
            Counts { wanted, present, updated: status.updated_number_scheduled, available: status.number_available };
        let Some(state) = counts.state() else { return outdated(world, set, &counts) };
        Some((state, one_by_one(world, set, &counts, &spec.template.spec, &spec.update_strategy.type_)))
    })
}

/// For the controllers that replace their pods themselves.
fn one_by_one(world: &World, set: &dyn Object, counts: &Counts, template: &PodSpec, strategy: &str) -> Vec<Finding> {
    let pods = its_pods(world, set);
    let is_short = counts.present < counts.wanted;
    let is_held = strategy == "OnDelete" && counts.updated < counts.present;
    some(trouble(pods.clone()))
        .or_else(|| (is_short && pods.is_empty()).then(|| refusals::in_events(world, set.metadata(), template))?)
        .or_else(|| is_held.then(|| Cause::UpdatesOnDelete.since(changed_at(set.metadata()))))
        .or_else(|| some(pods))
        .unwrap_or_else(|| rolling_out(world, set))
}

pub(super) fn judge_autoscaler(world: &World, autoscaler: &HorizontalPodAutoscaler) -> Verdict {
    let (target, metadata) = (&autoscaler.spec.scale_target_ref, &autoscaler.metadata);
    let kind = world.discovery.find(&target.api_version, &target.kind);
    if let Some(Found::Missing) = kind.map(|kind| world.get_any(kind, &Key::new(&metadata.namespace, &target.name))) {
        let cause = Cause::Missing { kind: target.kind.clone(), name: target.name.clone(), similar: None };
        return Some(("it has nothing to scale".into(), cause.since(changed_at(metadata))));
    }
    let failing = ["AbleToScale", "ScalingActive"].into_iter().find_map(|it| Condition::find(autoscaler, it, "False"));
    // That is how a target is switched off.
    Some(("it does not scale".into(), failing.filter(|it| it.reason != "ScalingDisabled")?.reported()))
}
