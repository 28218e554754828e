//! Objects for tests from JSON, and writes back to JSON.

use serde_json::Value;
use setpoint_api::reflect::Reflect;
use setpoint_api::{Time, json};
use setpoint_reconcile::{Action, Decision, Patch};

/// A `T` with these fields.
pub(crate) fn object<T: Reflect + Default>(fields: Value) -> T {
    json::from_value(fields).unwrap()
}

/// So many seconds into a test.
pub(crate) fn at(seconds: i64) -> Time {
    Time::from_unix(1_900_000_000 + seconds).unwrap()
}

/// What each of a decision's writes sends.
pub(crate) fn bodies(decision: &Decision) -> Vec<Value> {
    let body = |action: &Action| match action {
        Action::Create(object) | Action::Update(object) => json::to_value(object.as_ref()),
        Action::Patch(Patch::Json(patch) | Patch::Merge(patch) | Patch::Strategic(patch)) => patch.clone(),
        Action::Delete(options) => json::to_value(options.as_ref()),
    };
    decision.writes().map(|write| body(&write.action)).collect()
}
