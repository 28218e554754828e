//! A pod's JSON, a bar, and a patch of any format. Whatever a patch leaves can be written and read again.
#![no_main]

use serde_json::Value;
use setpoint_api::core::v1::Pod;
use setpoint_api::{Kind, json};
use setpoint_schema::{Schema, patch};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((target, body)) = text.split_once('|') else { return };
    let Ok(target @ Value::Object(_)) = serde_json::from_str(target) else { return };
    let strategic =
        |target: &mut Value, body: &[u8]| patch::strategic(target, body, Schema::of(Pod::RESOURCE.object_type));
    for apply in [patch::json, patch::merge, strategic] {
        let mut patched = target.clone();
        if apply(&mut patched, body.as_bytes()).is_ok() {
            serde_json::from_str::<Value>(&patched.to_string()).unwrap();
            if let Ok(pod) = json::from_value::<Pod>(patched) {
                json::from_slice::<Pod>(&json::to_vec(&pod)).unwrap();
            }
        }
    }
});
