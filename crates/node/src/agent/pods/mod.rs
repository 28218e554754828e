//! The pod life cycle.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::Pod;

use super::Context;
use super::machine::Machine;

#[derive(Clone, Debug, Default)]
pub struct Settings {}

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Pods;

impl Pods {
    pub(super) fn new(_context: &Arc<Context>, _machine: &Machine) -> Self {
        Self
    }

    /// Never returns.
    pub(super) async fn run(&self) {
        std::future::pending().await
    }

    /// The pods that were admitted and have not ended, each with its newest status.
    pub(super) fn active(&self) -> Vec<Arc<Pod>> {
        Vec::new()
    }

    /// Ends a pod for good, as `Failed` with the reason `Evicted`. Returns once its containers and volumes are gone.
    pub(super) async fn evict(&self, _uid: &str, _message: String, _grace: Duration) {}

    /// Removes every ended container that no status needs.
    pub(super) async fn remove_dead_containers(&self) {}
}
