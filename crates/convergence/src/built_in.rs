//! One rule for each built-in kind that has a status. They share one outline of the few fields that any of them reads.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::State::{self, Converged, Failed, Failing, Progressing, Unseen};
use crate::conditions::Condition;
use crate::{Metadata, Reading};

pub(crate) type Judge = fn(&Object) -> State;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Spec<'a>,
    #[serde(borrow)]
    status: Status<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    replicas: Option<i64>,
    update_strategy: Strategy,
    suspend: bool,
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(rename = "hard", alias = "resources")]
    amounts: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<Box<Strategy>>,
    partition: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status<'a> {
    observed_generation: i64,
    #[serde(borrow)]
    conditions: Option<Vec<Condition<'a>>>,
    #[serde(borrow)]
    phase: Cow<'a, str>,
    #[serde(alias = "currentNumberScheduled")]
    replicas: i64,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i64,
    #[serde(alias = "numberAvailable")]
    available_replicas: i64,
    desired_number_scheduled: i64,
    start_time: Option<IgnoredAny>,
    container_statuses: Vec<Container<'a>>,
    init_container_statuses: Vec<Container<'a>>,
    load_balancer: Balancer,
    hard: Option<&'a RawValue>,
    #[serde(rename = "certificate", alias = "allocation")]
    grant: Option<IgnoredAny>,
    attached: bool,
    attach_error: Option<IgnoredAny>,
}

/// The way to `state.waiting.reason`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Container<'a> {
    #[serde(borrow, alias = "waiting")]
    state: Option<Box<Container<'a>>>,
    #[serde(borrow)]
    reason: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Balancer {
    ingress: Vec<IgnoredAny>,
}

pub(crate) fn read(judge: Judge, json: &[u8]) -> Option<Reading> {
    let object: Object = serde_json::from_slice(json).ok()?;
    let mut reading = object.metadata.reading(true, || judge(&object));
    if reading.generation == 0 {
        // A Service, a quota or a claim.
        let demands = (&object.spec.r#type, object.spec.amounts.map(RawValue::get));
        reading.generation = BuildHasherDefault::<DefaultHasher>::default().hash_one(demands).cast_signed();
    }
    Some(reading)
}

pub(crate) fn judge_of(kind: &str) -> Option<Judge> {
    Some(match kind {
        "Pod" => pod,
        "Deployment" => |it| it.counted(it.wanted(), it.status.updated_replicas),
        "ReplicaSet" | "ReplicationController" => |it| it.counted(it.wanted(), it.status.replicas),
        "StatefulSet" => |it| {
            let kept = it.spec.update_strategy.rolling_update.as_ref().map_or(0, |update| update.partition);
            it.counted(it.wanted(), it.status.updated_replicas.saturating_add(kept))
        },
        "DaemonSet" => |it| it.counted(it.status.desired_number_scheduled, it.status.updated_replicas),
        "Job" => |it| match () {
            () if it.holds("Failed") => Failed,
            () if it.holds("Complete") || it.spec.suspend => Converged,
            () if it.status.start_time.is_none() => Unseen,
            () => Progressing,
        },
        "HorizontalPodAutoscaler" => |it| match it.unmet(&["AbleToScale", "ScalingActive"]) {
            // That is how a target is switched off.
            Some(unmet) if unmet.reason != "ScalingDisabled" => Failing,
            _ if it.conditions().is_empty() => Unseen,
            _ => Converged,
        },
        "PodDisruptionBudget" => |it| match it.unmet(&["DisruptionAllowed"]) {
            Some(unmet) if unmet.reason == "SyncFailed" => Failing,
            _ => it.once_observed(Converged),
        },
        "ValidatingAdmissionPolicy" => |it| it.once_observed(Converged),
        "ResourceQuota" => |it| {
            if it.spec.amounts.map(RawValue::get) == it.status.hard.map(RawValue::get) { Converged } else { Unseen }
        },
        "Node" | "ServiceCIDR" => |it| it.by_condition("Ready"),
        "APIService" => |it| it.by_condition("Available"),
        "CustomResourceDefinition" => |it| match it.unmet(&["NamesAccepted"]) {
            Some(_) => Failing,
            None => done_if(it.holds("Established")),
        },
        "Service" => |it| done_if(it.spec.r#type != "LoadBalancer" || !it.status.load_balancer.ingress.is_empty()),
        "Ingress" => |it| done_if(!it.status.load_balancer.ingress.is_empty()),
        "PersistentVolumeClaim" | "PersistentVolume" => |it| match &*it.status.phase {
            "Lost" | "Failed" => Failing,
            _ if it.holds("ControllerResizeError") || it.holds("NodeResizeError") => Failing,
            phase => done_if(phase != "Pending" && !it.holds("Resizing") && !it.holds("FileSystemResizePending")),
        },
        "VolumeAttachment" => |it| if it.status.attach_error.is_some() { Failing } else { done_if(it.status.attached) },
        "CertificateSigningRequest" | "ResourceClaim" => {
            |it| if it.holds("Denied") || it.holds("Failed") { Failed } else { done_if(it.status.grant.is_some()) }
        }
        "FlowSchema" => |it| if it.holds("Dangling") { Failing } else { Converged },
        // Only their deletion takes time.
        "Namespace" | "CronJob" | "PriorityLevelConfiguration" => |_| Converged,
        _ => return None,
    })
}

fn done_if(is_done: bool) -> State {
    if is_done { Converged } else { Progressing }
}

fn pod(pod: &Object) -> State {
    let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let mut waits = containers.filter_map(|it| Some(&*it.state.as_ref()?.state.as_ref()?.reason));
    match (&*pod.status.phase, pod.unmet(&["PodScheduled"])) {
        ("Succeeded", _) => Converged,
        ("Failed", _) => Failed,
        _ if pod.holds("Ready") => done_if(!pod.holds("PodResizePending") && !pod.holds("PodResizeInProgress")),
        (_, Some(unplaced)) if unplaced.reason == "SchedulingGated" => Progressing,
        (_, Some(_)) => Failing,
        _ if waits.any(|reason| !["", "ContainerCreating", "PodInitializing"].contains(&reason)) => Failing,
        // By the scheduler, or by its node.
        _ if pod.status.start_time.is_none() => Unseen,
        _ => Progressing,
    }
}

impl Object<'_> {
    fn conditions(&self) -> &[Condition<'_>] {
        self.status.conditions.as_deref().unwrap_or_default()
    }

    fn holds(&self, condition: &str) -> bool {
        self.conditions().iter().any(|it| it.is(&[condition], "True"))
    }

    fn unmet(&self, conditions: &[&str]) -> Option<&Condition<'_>> {
        self.conditions().iter().find(|it| it.is(conditions, "False"))
    }

    fn by_condition(&self, name: &str) -> State {
        match self.conditions().iter().find(|it| it.r#type == name) {
            Some(condition) if condition.status == "True" => Converged,
            Some(_) => Failing,
            None => Unseen,
        }
    }

    fn once_observed(&self, state: State) -> State {
        if self.status.observed_generation < self.metadata.generation { Unseen } else { state }
    }

    fn wanted(&self) -> i64 {
        self.spec.replicas.unwrap_or(1)
    }

    /// For what keeps a number of pods running.
    fn counted(&self, wanted: i64, updated: i64) -> State {
        let Status { replicas, available_replicas, .. } = self.status;
        self.once_observed(match () {
            () if replicas == wanted && updated >= wanted && available_replicas >= wanted => Converged,
            () if self.holds("ReplicaFailure") || self.unmet(&["Progressing"]).is_some() => Failing,
            () => Progressing,
        })
    }
}
