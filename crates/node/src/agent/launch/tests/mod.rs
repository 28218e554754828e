mod credentials;
mod environment;
mod names;
mod specs;

use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;

use crate::agent::volumes::tests::object;

/// `shop/web`.
fn pod(spec: Value) -> Pod {
    object(json!({"metadata": {"namespace": "shop", "name": "web", "uid": "1"}, "spec": spec}))
}

fn assert_names<T>(outcome: Result<T, impl ToString>, cause: &str) {
    let error = outcome.err().map(|error| error.to_string());
    assert!(error.as_ref().is_some_and(|error| error.contains(cause)), "{error:?} does not name {cause}");
}
