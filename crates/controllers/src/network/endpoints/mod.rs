//! Lists the addresses behind each Service.
//!
//! ```text
//! Service, pods ─▶ members ─┬─▶ legacy ──────────────────▶ Endpoints
//!                           └─▶ slices, hints ─▶ packing ─▶ EndpointSlices
//! a user's Endpoints ─▶ mirror ────────────────▶ packing ─▶ EndpointSlices
//! ```

#[cfg(test)]
mod fixtures;
mod hints;
pub(crate) mod legacy;
mod members;
pub(crate) mod mirror;
mod packing;
pub(crate) mod slices;
mod wake;

use std::time::Duration;

use setpoint_api::Map;
use setpoint_api::core::v1::Service;
use setpoint_api::meta::v1::ObjectMeta;

const HEADLESS: &str = "service.kubernetes.io/headless";
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";
/// Marks Endpoints that are a lock, and list nothing.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

/// How long an edit to what a controller keeps may stand. It bounds a fight with another writer, and the looks that a
/// controller's own writes cost it.
const REPAIR_DELAY: Duration = Duration::from_secs(1);

/// The labels that a Service hands down.
fn inherited_labels(service: &Service) -> Map<String> {
    let mut labels = service.metadata.labels.clone();
    labels.remove(HEADLESS);
    if matches!(service.spec.cluster_ip.as_str(), "" | "None") {
        labels.insert(HEADLESS.into(), String::new());
    }
    labels
}

/// The API server keeps the endpoints of its own Service.
fn is_api_server(object: &ObjectMeta) -> bool {
    object.namespace == "default" && object.name == "kubernetes"
}

fn annotate(object: &mut ObjectMeta, key: &str, value: Option<String>) {
    match value {
        Some(value) => object.annotations.insert(key.into(), value),
        None => object.annotations.remove(key),
    };
}
