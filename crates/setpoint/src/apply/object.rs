//! Applies one object, and records it in the annotation that `kubectl apply` keeps, so the two can take turns.

use serde_json::{Value, json};
use setpoint_api::json;
use setpoint_manifest::Manifest;
use setpoint_reconcile::{Client, Error, Key, Method, Resource};

use super::merge::merge;
use crate::console;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A misspelled field is an error, as it is for kubectl.
const OPTIONS: &str = "?fieldManager=kubectl-client-side-apply&fieldValidation=Strict";
/// The most that the keys and values of an object's annotations may add up to.
const MAX_ANNOTATIONS: usize = 256 << 10;
/// How often to start over when a controller writes the object in between.
const ATTEMPTS: usize = 20;

/// A manifest, and where on the server it belongs.
pub(crate) struct Target {
    pub(super) manifest: Manifest,
    pub(crate) resource: Resource,
    pub(crate) key: Key,
}

impl Target {
    pub(super) fn new(mut manifest: Manifest, resource: Resource, home: &str) -> Self {
        let namespace = match manifest.namespace.as_str() {
            _ if !resource.namespaced => "",
            "" => home,
            named => named,
        };
        if let Some(metadata) = manifest.body["metadata"].as_object_mut() {
            // A manifest that was exported from a cluster describes the object, not one life of it.
            metadata.retain(|field, _| !matches!(field.as_str(), "namespace" | "resourceVersion" | "uid"));
            metadata.extend(resource.namespaced.then(|| ("namespace".into(), namespace.into())));
            let mut annotations = metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
            annotations.remove(LAST_APPLIED);
            metadata.insert("annotations".into(), annotations.into());
        }
        Self { key: Key::new(namespace, &manifest.name), manifest, resource }
    }

    pub(crate) fn kind(&self) -> &str {
        &self.manifest.kind
    }

    pub(crate) fn is_custom(&self) -> bool {
        self.resource.built_in().is_none()
    }

    pub(crate) fn body(&self) -> &Value {
        &self.manifest.body
    }

    pub(crate) fn body_mut(&mut self) -> &mut Value {
        &mut self.manifest.body
    }

    pub(crate) async fn get(&self, client: &Client) -> Result<Value, Error> {
        get(client, &self.resource, &self.key).await
    }

    /// Such as `deployment shop/web`.
    pub(crate) fn label(&self) -> String {
        console::inert(&format!("{} {}", self.manifest.kind.to_lowercase(), self.key))
    }

    /// Returns kubectl's word for what happened, and the object as it is stored.
    pub(super) async fn apply(&self, client: &Client) -> Result<(&'static str, Value), Error> {
        let mut wanted = self.manifest.body.clone();
        let record = String::from_utf8_lossy(&json::to_vec(&wanted)).into_owned() + "\n";
        let annotations = &mut wanted["metadata"]["annotations"];
        let others = annotations.as_object().into_iter().flatten();
        let used: usize = others.map(|(name, value)| name.len() + value.as_str().map_or(0, str::len)).sum();
        // kubectl fails here, as it does on the largest definitions in common use.
        if used + LAST_APPLIED.len() + record.len() <= MAX_ANNOTATIONS {
            annotations[LAST_APPLIED] = record.into();
        } else {
            let consequence = "so a later run will not remove the fields that its manifest drops";
            console::warn(format_args!("{} is too large to record in an annotation, {consequence}", self.label()));
        }
        for _ in 1..ATTEMPTS {
            match self.attempt(client, &wanted).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        self.attempt(client, &wanted).await
    }

    async fn attempt(&self, client: &Client, wanted: &Value) -> Result<(&'static str, Value), Error> {
        let path = self.resource.object_path(&self.key)?;
        let mut live = match exchange(client, Method::GET, &path, None).await {
            Err(error) if error.is_not_found() => {
                let collection = self.resource.collection_path(self.key.namespace())? + OPTIONS;
                return Ok(("created", exchange(client, Method::POST, &collection, Some(wanted)).await?));
            }
            live => live?,
        };
        let (version, uid) = (live["metadata"]["resourceVersion"].clone(), live["metadata"]["uid"].clone());
        let annotations = live.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        let record = annotations.and_then(|annotations| annotations.remove(LAST_APPLIED));
        let last = record.as_ref().and_then(Value::as_str).and_then(|last| serde_json::from_str(last).ok());
        // A custom resource has no type here, which makes this a JSON merge patch.
        merge(&mut live, &last.unwrap_or_default(), wanted, self.resource.built_in().map(|facts| facts.object_type));
        merge(&mut live, &Value::Null, &json!({"metadata": {"resourceVersion": version, "uid": uid}}), None);
        let stored = exchange(client, Method::PUT, &(path + OPTIONS), Some(&live)).await?;
        let outcome = if stored["metadata"]["resourceVersion"] == version { "unchanged" } else { "configured" };
        Ok((outcome, stored))
    }
}

pub(super) async fn get(client: &Client, resource: &Resource, key: &Key) -> Result<Value, Error> {
    exchange(client, Method::GET, &resource.object_path(key)?, None).await
}

async fn exchange(client: &Client, method: Method, path: &str, object: Option<&Value>) -> Result<Value, Error> {
    let content = object.map(|object| ("application/json", object.to_string().into_bytes()));
    serde_json::from_slice(client.send(method, path, content).await?.bytes())
        .map_err(|error| Error::Reply(error.to_string()))
}
