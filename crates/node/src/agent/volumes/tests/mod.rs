mod api;
mod content;
mod files;
mod mounts;

use serde_json::Value;
use setpoint_api::reflect::Reflect;

pub(in crate::agent) fn object<T: Reflect + Default>(json: Value) -> T {
    setpoint_api::json::from_value(json).unwrap()
}
