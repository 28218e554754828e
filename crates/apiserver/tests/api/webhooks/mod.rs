//! Admission webhooks, on a real HTTPS server.

mod answers;
mod configuration;
mod mutation;
mod reviews;
mod stalls;

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;
use crate::remote::Remote;

const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// Serves any number of webhooks, each at the path of its name. They allow everything until told otherwise.
struct Hooks {
    remote: Remote,
    responses: Arc<Mutex<HashMap<String, Value>>>,
    /// How many calls the test has looked at.
    seen: Mutex<usize>,
}

impl Hooks {
    async fn start() -> Self {
        let responses = Arc::<Mutex<HashMap<String, Value>>>::default();
        let shared = responses.clone();
        let remote = Remote::answering(move |called| {
            reply_to(&called.body, shared.lock().get(&called.path[1..]).cloned().unwrap_or(json!({})))
        });
        Self { remote: remote.await, responses, seen: Mutex::default() }
    }

    /// From now on, `response` is merged into those of the webhook.
    fn respond(&self, name: &str, response: Value) {
        self.responses.lock().insert(name.into(), response);
    }

    fn hook(&self, name: &str, settings: Value) -> Value {
        hook_at(&self.remote, name, settings)
    }

    /// Who has been asked what since the last look.
    fn asked(&self) -> Vec<(String, Value)> {
        let calls = self.remote.calls();
        let first = std::mem::replace(&mut *self.seen.lock(), calls.len());
        calls[first..].iter().map(|called| (called.path[1..].into(), called.body["request"].clone())).collect()
    }

    /// The same, as names with spaces between them.
    fn order(&self) -> String {
        Vec::from_iter(self.asked().into_iter().map(|(name, _)| name)).join(" ")
    }

    /// A server on which the webhooks `m` and `v` mutate and validate.
    async fn around_every_write() -> (Self, Api) {
        let (hooks, api) = (Self::start().await, Api::start().await);
        register(&api, MUTATING, [hooks.hook("m", json!({}))]).await;
        register(&api, VALIDATING, [hooks.hook("v", json!({}))]).await;
        (hooks, api)
    }
}

fn reply_to(review: &Value, response: Value) -> Value {
    let response = with(json!({"uid": review["request"]["uid"], "allowed": true}), response);
    json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response})
}

/// A webhook for every write, unless `settings` say otherwise.
fn hook_at(remote: &Remote, name: &str, settings: Value) -> Value {
    let hook = json!({
        "name": format!("{name}.example.com"),
        "clientConfig": {"url": remote.url(&format!("/{name}")), "caBundle": remote.ca_bundle()},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    with(with(hook, rule("*", "*", "*/*")), settings)
}

/// The settings of a webhook with this one rule.
fn rule(group: &str, version: &str, resource: &str) -> Value {
    json!({"rules": [{"apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": ["*"]}]})
}

/// Makes these the webhooks of the configuration `all`.
async fn register<const N: usize>(api: &Api, kind: &str, webhooks: [Value; N]) {
    api.send(&format!("DELETE {kind}/all"), NONE).await;
    api.create(kind, with(named("all"), json!({"webhooks": webhooks.to_vec()}))).await;
}

/// A response that sets what `path` points to.
fn setting(path: &str, value: Value) -> Value {
    patching(json!([{"op": "add", "path": path, "value": value}]))
}

fn patching(operations: Value) -> Value {
    json!({"patchType": "JSONPatch", "patch": STANDARD.encode(operations.to_string())})
}

fn message(status: &Value) -> &str {
    status["message"].as_str().unwrap()
}
