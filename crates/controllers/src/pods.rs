//! What every workload asks about its pods, and how it makes and removes them.

use std::time::Duration;

use setpoint_api::core::v1::{Pod, PodTemplateSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, MicroTime, Time};
use setpoint_reconcile::{Note, Turn, Write};

/// The longest name of a workload or a pod.
pub(crate) const MAX_NAME: usize = 253;
/// How many pods one turn creates or deletes, so that a huge workload notices a change of mind and lets others have a
/// turn.
pub(crate) const BURST: usize = 500;
/// Pods that were made together become ready together. Waiting this long lets one status write report many of them.
pub(crate) const GATHER_READY: Duration = Duration::from_millis(20);

/// The condition of a pod that is ending through no fault of its own.
pub(crate) const DISRUPTION_TARGET: &str = "DisruptionTarget";

pub(crate) const FAILED_CREATE: &str = "FailedCreate";
pub(crate) const FAILED_DELETE: &str = "FailedDelete";

/// Whether it has neither finished nor been deleted.
pub(crate) fn is_live(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.metadata.is_deleting()
}

/// How many `items` there are, as a status holds it.
pub(crate) fn count<T>(items: impl IntoIterator<Item = T>) -> i32 {
    i32::try_from(items.into_iter().count()).unwrap_or(i32::MAX)
}

/// `None` if it is not ready.
pub(crate) fn ready_since(pod: &Pod) -> Option<Time> {
    pod.status.condition("Ready").filter(|ready| ready.status == "True").map(|ready| ready.last_transition_time)
}

/// A workload's `minReadySeconds`: how long a pod must have been ready to count as available.
#[derive(Clone, Copy)]
pub(crate) struct MinReady(pub(crate) i32);

impl MinReady {
    pub(crate) fn is_available(self, pod: &Pod, now: MicroTime) -> bool {
        self.available_from(pod).is_some_and(|from| from <= now.into())
    }

    /// How long until the next of `pods` is available.
    pub(crate) fn next_available<'a>(self, pods: impl IntoIterator<Item = &'a Pod>, turn: &Turn) -> Option<Duration> {
        let waits = pods.into_iter().filter_map(|pod| self.available_from(pod)).map(|at| turn.until(at));
        waits.filter(|wait| !wait.is_zero()).min()
    }

    fn available_from(self, pod: &Pod) -> Option<Time> {
        let since = ready_since(pod)?;
        match self.0 {
            // At once, even if the node's clock is ahead of this one.
            ..=0 => Some(Time::default()),
            seconds => (!since.is_unset()).then(|| since.plus_seconds(seconds.into())),
        }
    }
}

/// A pod that `owner` controls, with a name for the server to complete.
pub(crate) fn from_template(owner: &impl Kind, template: &PodTemplateSpec) -> Pod {
    let ObjectMeta { namespace, name, .. } = owner.metadata();
    let metadata = ObjectMeta {
        namespace: namespace.clone(),
        generate_name: if name.len() < MAX_NAME { format!("{name}-") } else { name.clone() },
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        finalizers: template.metadata.finalizers.clone(),
        owner_references: vec![owner.controller_reference()],
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec.clone(), ..Pod::default() }
}

/// Creates `pod`, with an Event on `owner`.
pub(crate) fn create(owner: &impl Kind, pod: Pod) -> Write {
    Write::create(pod)
        .on_success_with_name(Note::normal(owner, "SuccessfulCreate", "Created pod: "))
        .on_failure(Note::warning(owner, FAILED_CREATE, "Error creating: "))
}

/// Deletes `pod`, with an Event on `owner`.
pub(crate) fn delete(owner: &impl Kind, pod: &Pod) -> Write {
    Write::delete(pod)
        .on_success_with_name(Note::normal(owner, "SuccessfulDelete", "Deleted pod: "))
        .on_failure(Note::warning(owner, FAILED_DELETE, "Error deleting: "))
}
