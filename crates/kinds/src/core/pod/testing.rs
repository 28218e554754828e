//! Pods for tests whose cases say only what differs from the smallest valid one.

use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;

use crate::facets::Whole;
use crate::testing::{Written, create, merge};

/// A spec whose one container, `app`, has `change` merged in.
pub(super) fn app(change: Value) -> Value {
    let mut container = json!({"name": "app", "image": "app:1"});
    merge(&mut container, change);
    json!({"containers": [container]})
}

/// Creates a pod with `change` merged into its spec.
pub(super) fn pod(change: Value) -> Written<Pod> {
    let mut sent = json!({"metadata": {"labels": {"app": "shop"}}, "spec": app(json!({}))});
    merge(&mut sent["spec"], change);
    create::<Whole<Pod>>(sent)
}
