//! The two kinds that keep a number of interchangeable pods. A ReplicationController is a ReplicaSet in an older form.

use std::borrow::Cow;

use setpoint_api::Selector;
use setpoint_api::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use setpoint_api::core::v1::{
    PodTemplateSpec, ReplicationController, ReplicationControllerCondition, ReplicationControllerStatus,
};
use setpoint_api::meta::v1::LabelSelector;
use setpoint_reconcile::HasStatus;

use crate::claim::Selects;
use crate::pods::MinReady;

/// A kind that reads, and reports, as a ReplicaSet does.
pub(crate) trait Replicated: Selects + HasStatus {
    /// How many pods it should have.
    fn size(&self) -> i32;
    fn min_ready(&self) -> MinReady;
    fn template(&self) -> Option<&PodTemplateSpec>;
    fn conditions(&self) -> Cow<'_, [ReplicaSetCondition]>;
    fn own_status(status: ReplicaSetStatus) -> Self::Status;
}

impl Selects for ReplicaSet {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}

impl Replicated for ReplicaSet {
    fn size(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn min_ready(&self) -> MinReady {
        MinReady(self.spec.min_ready_seconds)
    }

    fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.spec.template)
    }

    fn conditions(&self) -> Cow<'_, [ReplicaSetCondition]> {
        Cow::Borrowed(&self.status.conditions)
    }

    fn own_status(status: ReplicaSetStatus) -> ReplicaSetStatus {
        status
    }
}

impl Selects for ReplicationController {
    /// It has plain labels instead.
    fn label_selector(&self) -> Option<&LabelSelector> {
        None
    }

    fn selector(&self) -> Option<Selector> {
        let labels = LabelSelector { match_labels: self.spec.selector.clone(), ..LabelSelector::default() };
        Selector::try_from(&labels).ok().filter(|selector| !selector.is_empty())
    }
}

impl Replicated for ReplicationController {
    fn size(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    fn min_ready(&self) -> MinReady {
        MinReady(self.spec.min_ready_seconds)
    }

    fn template(&self) -> Option<&PodTemplateSpec> {
        self.spec.template.as_deref()
    }

    fn conditions(&self) -> Cow<'_, [ReplicaSetCondition]> {
        let convert = |ReplicationControllerCondition { type_, status, last_transition_time, reason, message }| {
            ReplicaSetCondition { type_, status, last_transition_time, reason, message }
        };
        self.status.conditions.iter().cloned().map(convert).collect()
    }

    fn own_status(status: ReplicaSetStatus) -> ReplicationControllerStatus {
        let convert = |ReplicaSetCondition { type_, status, last_transition_time, reason, message }| {
            ReplicationControllerCondition { type_, status, last_transition_time, reason, message }
        };
        ReplicationControllerStatus {
            replicas: status.replicas,
            fully_labeled_replicas: status.fully_labeled_replicas,
            ready_replicas: status.ready_replicas,
            available_replicas: status.available_replicas,
            observed_generation: status.observed_generation,
            conditions: status.conditions.into_iter().map(convert).collect(),
        }
    }
}
