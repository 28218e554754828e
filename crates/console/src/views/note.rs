//! The few words that say most about an object of each kind.

use serde::Serialize;
use serde_json::Value;
use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::{PersistentVolumeClaim, Pod, PodSpec, ReplicationController, Service};
use setpoint_api::{Object, Untyped};
use setpoint_convergence::conditions::GOOD;

/// In bytes.
const LONGEST: usize = 200;

#[derive(Default, Serialize)]
pub(super) struct Note {
    detail: String,
    progress: Option<Progress>,
}

/// Of pods.
#[derive(Serialize)]
struct Progress {
    done: i32,
    wanted: i32,
    /// What those are that are done.
    word: &'static str,
}

impl Note {
    pub(super) fn of(object: &dyn Object) -> Self {
        macro_rules! by_kind {
            ($(|$it:ident: $kind:ty| $note:expr,)*) => {
                $(if let Some($it) = object.downcast_ref::<$kind>() { $note } else)* { Self::default() }
            };
        }
        let mut note = by_kind! {
            |it: Pod| Self::words(pod(it)),
            |it: Deployment| {
                let (status, pods) = (&it.status, &it.spec.template.spec);
                Self::rollout(pods, it.spec.replicas, status.replicas, status.updated_replicas, status.available_replicas)
            },
            |it: StatefulSet| {
                let (status, pods) = (&it.status, &it.spec.template.spec);
                Self::rollout(pods, it.spec.replicas, status.replicas, status.updated_replicas, status.available_replicas)
            },
            |it: DaemonSet| {
                let (status, wanted) = (&it.status, Some(it.status.desired_number_scheduled));
                let (present, updated) = (status.current_number_scheduled, status.updated_number_scheduled);
                Self::rollout(&it.spec.template.spec, wanted, present, updated, status.number_available)
            },
            |it: ReplicaSet| {
                Self::pods(Some(&it.spec.template.spec), it.status.available_replicas, it.spec.replicas, "available")
            },
            |it: ReplicationController| {
                let pods = it.spec.template.as_ref().map(|template| &template.spec);
                Self::pods(pods, it.status.available_replicas, it.spec.replicas, "available")
            },
            |it: Job| match it.spec.suspend {
                Some(true) => Self::words("Suspended".into()),
                _ => Self::pods(Some(&it.spec.template.spec), it.status.succeeded, it.spec.completions, "succeeded"),
            },
            |it: CronJob| Self::words(it.spec.schedule.clone()),
            |it: Service| Self::words(it.spec.type_.clone()),
            |it: PersistentVolumeClaim| Self::words(it.status.phase.clone()),
            |it: Untyped| Self::words(it.content.get("status").and_then(custom).unwrap_or_default()),
        };
        note.detail.truncate(note.detail.floor_char_boundary(LONGEST));
        note
    }

    fn words(detail: String) -> Self {
        Self { detail, progress: None }
    }

    fn pods(template: Option<&PodSpec>, done: i32, wanted: Option<i32>, word: &'static str) -> Self {
        let images = template.into_iter().flat_map(PodSpec::containers).map(|container| &*container.image);
        let progress = Progress { done, wanted: wanted.unwrap_or(1), word };
        Self { detail: Vec::from_iter(images).join(", "), progress: Some(progress) }
    }

    /// While old pods have yet to be replaced, it counts the new ones.
    fn rollout(template: &PodSpec, wanted: Option<i32>, present: i32, updated: i32, available: i32) -> Self {
        let (done, word) =
            if updated < present.min(wanted.unwrap_or(1)) { (updated, "updated") } else { (available, "available") };
        Self::pods(Some(template), done, wanted, word)
    }
}

/// As in kubectl's column `STATUS`.
fn pod(pod: &Pod) -> String {
    let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    let waits = containers.filter_map(|container| Some(&container.state.waiting.as_ref()?.reason));
    let unplaced = pod.status.condition("PodScheduled").filter(|it| it.status == "False").map(|it| &it.reason);
    let mut words = [&pod.status.reason].into_iter().chain(unplaced).chain(waits).chain([&pod.status.phase]);
    match words.find(|word| !word.is_empty()) {
        Some(word) if word == "Running" && !pod.is_ready() => "Running, not ready".into(),
        word => word.cloned().unwrap_or_default(),
    }
}

fn custom(status: &Value) -> Option<String> {
    let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
    let Some((name, main)) =
        GOOD.iter().find_map(|name| Some((name, conditions.iter().find(|it| it["type"] == *name)?)))
    else {
        return status["phase"].as_str().map(Into::into);
    };
    let condition = format!("{name}={}", main["status"].as_str()?);
    let reason = main["reason"].as_str().filter(|reason| !reason.is_empty() && reason != name);
    Some(reason.map_or(condition.clone(), |reason| format!("{condition}: {reason}")))
}
