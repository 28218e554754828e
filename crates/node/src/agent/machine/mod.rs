//! The node itself: its registration, status and Lease, what its pods use, and making room.

use std::sync::Arc;

use super::Context;
use super::pods::Pods;
use super::server::Endpoint;

#[derive(Clone, Debug, Default)]
pub struct Settings {}

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Machine;

/// What the node is short of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pressure {
    pub(super) memory: bool,
    pub(super) disk: bool,
    pub(super) processes: bool,
}

impl Machine {
    pub(super) fn new(_context: &Arc<Context>, _endpoint: Endpoint) -> Self {
        Self
    }

    /// Never returns.
    pub(super) async fn run(&self, _pods: &Pods) {
        std::future::pending().await
    }

    pub(super) fn pressure(&self) -> Pressure {
        Pressure::default()
    }

    /// The body of `/stats/summary`.
    pub(super) async fn summary(&self, _only_cpu_and_memory: bool) -> Result<Vec<u8>, setpoint_runtime::Error> {
        Ok(Vec::new())
    }

    /// The body of `/metrics/resource`.
    pub(super) async fn resource_metrics(&self) -> Result<String, setpoint_runtime::Error> {
        Ok(String::new())
    }
}
