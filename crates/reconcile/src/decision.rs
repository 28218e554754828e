//! What a controller is told, and what it answers.

use std::time::Duration;

use setpoint_api::apps::v1 as apps;
use setpoint_api::autoscaling::v2 as autoscaling;
use setpoint_api::batch::v1 as batch;
use setpoint_api::core::v1 as core;
use setpoint_api::networking::v1 as networking;
use setpoint_api::policy::v1 as policy;
use setpoint_api::{Kind, MicroTime, Time};

use crate::{Key, Note, Resource, Verb, Write};

/// What a decision may know besides objects.
#[derive(Clone, Debug)]
pub struct Turn {
    /// The time. `Time::from` cuts it to the second.
    pub now: MicroTime,
    /// The write that failed in this key's previous turn, if one did.
    pub failure: Option<Failure>,
}

impl Turn {
    /// A turn at `now` that follows no failure.
    pub fn at(now: impl Into<MicroTime>) -> Self {
        Self { now: now.into(), failure: None }
    }

    /// How long until `time`; zero if it has come.
    pub fn until(&self, time: Time) -> Duration {
        MicroTime::from(time).since(self.now)
    }
}

/// A write that failed for another reason than a conflict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What was tried.
    pub verb: Verb,
    /// Why it failed, for users to read.
    pub message: String,
}

/// What to do about one key. The default is nothing.
///
/// The driver confirms the owner, sends the writes stage by stage, writes the status, and records the notes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Decision {
    pub(crate) owner: Option<Owner>,
    pub(crate) stages: Vec<Vec<Write>>,
    pub(crate) status: Option<Write>,
    pub(crate) status_if_terminating: Option<Write>,
    pub(crate) notes: Vec<Note>,
    pub(crate) wake: Option<Duration>,
}

/// An object that must still be there, and not on its way out.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) resource: Resource,
    pub(crate) key: Key,
    pub(crate) uid: String,
}

impl Decision {
    /// Sends these writes, which do not depend on each other, at the same time.
    pub fn new(writes: impl IntoIterator<Item = Write>) -> Self {
        Self::default().then(writes)
    }

    /// Sends these writes once all earlier ones have succeeded. An object that turns out to be gone is no failure.
    pub fn then(mut self, writes: impl IntoIterator<Item = Write>) -> Self {
        let stage = Vec::from_iter(writes);
        if !stage.is_empty() {
            self.stages.push(stage);
        }
        self
    }

    /// Gives `object` this status, unless it has it already. That happens last, even if a write has failed; a status
    /// that is only true after the writes belongs in [`then`](Self::then).
    pub fn status<K: HasStatus>(mut self, object: &K, status: K::Status) -> Self {
        self.status = status_write(object, status);
        self
    }

    /// Gives `object` this status instead, if a create is refused because the namespace is being deleted. That is no
    /// failure and is not retried, so no later turn would make up for the stages that it cuts off.
    pub fn status_if_terminating<K: HasStatus>(mut self, object: &K, status: K::Status) -> Self {
        self.status_if_terminating = status_write(object, status);
        self
    }

    /// Does nothing at all unless a fresh read shows that `owner` exists and is not being deleted. Adoption needs
    /// this: an owner that only lives on in a cache would hand its new dependents to the garbage collector.
    pub fn if_still_live<K: Kind>(mut self, owner: &K) -> Self {
        self.owner =
            Some(Owner { resource: Resource::of::<K>(), key: Key::of(owner), uid: owner.metadata().uid.clone() });
        self
    }

    /// Records `note`, whatever becomes of the writes.
    pub fn note(mut self, note: Note) -> Self {
        self.notes.push(note);
        self
    }

    /// Decides again after `delay` at the latest. Of several delays the shortest counts, and `None` is none.
    pub fn wake_after(mut self, delay: impl Into<Option<Duration>>) -> Self {
        self.wake = self.wake.into_iter().chain(delay.into()).min();
        self
    }

    /// The writes in order, without the one for [`status`](Self::status).
    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.stages.iter().flatten()
    }

    /// A line for each write, the status too, such as `delete pods shop/web-0`.
    pub fn summary(&self) -> Vec<String> {
        self.writes().chain(&self.status).map(Write::to_string).collect()
    }

    /// The status given to [`status`](Self::status), if it was a change.
    pub fn new_status<K: HasStatus>(&self) -> Option<&K::Status> {
        self.status.as_ref()?.object::<K>().map(K::status)
    }

    /// Whether it depends on [`if_still_live`](Self::if_still_live).
    pub fn confirms_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The notes that do not depend on a write.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// When it wants the next decision.
    pub fn wake(&self) -> Option<Duration> {
        self.wake
    }
}

fn status_write<K: HasStatus>(object: &K, status: K::Status) -> Option<Write> {
    (*object.status() != status).then(|| {
        let mut changed = object.clone();
        *changed.status_mut() = status;
        Write::update_status(changed)
    })
}

/// A kind with a `status` subresource.
pub trait HasStatus: Kind {
    /// The type of its `status`.
    type Status: PartialEq;

    /// Its `status`.
    fn status(&self) -> &Self::Status;
    /// The same, to change.
    fn status_mut(&mut self) -> &mut Self::Status;
}

macro_rules! has_status {
    ($($kind:ty => $status:ty,)*) => {$(
        impl HasStatus for $kind {
            type Status = $status;

            fn status(&self) -> &$status {
                &self.status
            }

            fn status_mut(&mut self) -> &mut $status {
                &mut self.status
            }
        }
    )*};
}

has_status! {
    apps::DaemonSet => apps::DaemonSetStatus,
    apps::Deployment => apps::DeploymentStatus,
    apps::ReplicaSet => apps::ReplicaSetStatus,
    apps::StatefulSet => apps::StatefulSetStatus,
    autoscaling::HorizontalPodAutoscaler => autoscaling::HorizontalPodAutoscalerStatus,
    batch::CronJob => batch::CronJobStatus,
    batch::Job => batch::JobStatus,
    core::Namespace => core::NamespaceStatus,
    core::Node => core::NodeStatus,
    core::PersistentVolume => core::PersistentVolumeStatus,
    core::PersistentVolumeClaim => core::PersistentVolumeClaimStatus,
    core::Pod => core::PodStatus,
    core::ReplicationController => core::ReplicationControllerStatus,
    core::ResourceQuota => core::ResourceQuotaStatus,
    networking::ServiceCIDR => networking::ServiceCIDRStatus,
    policy::PodDisruptionBudget => policy::PodDisruptionBudgetStatus,
}
