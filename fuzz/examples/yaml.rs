//! Any bytes, as YAML. What translates is JSON, and comes back the same from being written as YAML.
#![no_main]

use std::iter::zip;

use serde_json::Value;
use setpoint_schema::yaml;

fn read(text: &[u8]) -> Result<Value, yaml::Error> {
    Ok(serde_json::from_slice(&yaml::to_json(text)?).unwrap())
}

/// As in Kubernetes, `-0.0` is written without its fraction, and so comes back as the integer zero.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && zip(one, other).all(|(a, b)| same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys()) && zip(one.values(), other.values()).all(|(a, b)| same(a, b))
        }
        _ => one == other || [one, other].iter().all(|value| value.as_f64() == Some(0.0)),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = yaml::documents(input);
    let Ok(value) = read(input) else { return };
    let written = yaml::from_json(value.to_string().as_bytes()).unwrap();
    assert!(same(&read(&written).unwrap(), &value), "{value} as {}", written.escape_ascii());
});
