//! Small controllers that remove what has had its day, or keep one object in shape.

pub(crate) mod bootstrap;
pub(crate) mod legacy_tokens;
pub(crate) mod node_ttl;
pub(crate) mod pods;
pub(crate) mod root_ca;

use std::time::Duration;

use setpoint_api::meta::v1::{DeleteOptions, Preconditions};
use setpoint_api::{Kind, Time};
use setpoint_reconcile::{Decision, Resource, Turn, Write};

/// When finished pods and unused tokens are removed.
#[derive(Clone, Debug)]
pub struct Housekeeping {
    /// How many finished pods are kept; `None` keeps all (`--terminated-pod-gc-threshold`).
    pub finished_pods: Option<usize>,
    /// How long a generated token Secret may lie unused before it is marked invalid, and again before it is deleted
    /// (`--legacy-service-account-token-clean-up-period`).
    pub legacy_token_period: Duration,
}

impl Default for Housekeeping {
    fn default() -> Self {
        Self { finished_pods: Some(12_500), legacy_token_period: Duration::from_hours(365 * 24) }
    }
}

/// Deletes `object` at `end`. A change that the cache has yet to show may have put that off, and so prevents it.
pub(crate) fn expire<K: Kind>(object: &K, end: Option<Time>, turn: &Turn) -> Decision {
    let metadata = object.metadata();
    match end.filter(|_| !metadata.is_deleting()).map(|end| turn.until(end)) {
        Some(Duration::ZERO) => {
            let (uid, resource_version) = (Some(metadata.uid.clone()), Some(metadata.resource_version.clone()));
            let preconditions = Some(Box::new(Preconditions { uid, resource_version }));
            let options = DeleteOptions { preconditions, ..DeleteOptions::default() };
            Decision::new([Write::delete_with(Resource::of::<K>(), metadata, options)])
        }
        wait => Decision::default().wake_after(wait),
    }
}
