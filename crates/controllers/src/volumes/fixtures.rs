//! Claims and volumes for tests, each a plain one with some fields changed.

use serde_json::{Value, json};
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use crate::fixtures::object;

fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            changes.into_iter().for_each(|(field, value)| merge(base.entry(field).or_insert(Value::Null), value));
        }
        (base, value) => *base = value,
    }
}

/// `shop/data`, which asks for 1Gi.
pub(super) fn claim(changes: Value) -> PersistentVolumeClaim {
    let mut claim = json!({
        "metadata": {"namespace": "shop", "name": "data", "uid": "1"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        "status": {"phase": "Pending"},
    });
    merge(&mut claim, changes);
    object(claim)
}

/// `disk`, which is free and has 2Gi.
pub(super) fn volume(changes: Value) -> PersistentVolume {
    let mut volume = json!({
        "metadata": {"name": "disk"},
        "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}},
        "status": {"phase": "Available"},
    });
    merge(&mut volume, changes);
    object(volume)
}

/// The same, pointing at the `shop/data` with `uid`.
pub(super) fn kept(uid: &str, mut changes: Value) -> PersistentVolume {
    merge(&mut changes, json!({"spec": {"claimRef": {"namespace": "shop", "name": "data", "uid": uid}}}));
    volume(changes)
}
