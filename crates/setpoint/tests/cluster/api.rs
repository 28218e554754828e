//! A client that speaks JSON over HTTPS, and the objects that several tests use.

use std::path::Path;

use serde_json::{Value, json};
use setpoint_reconcile::{Client, Connection, Error, Method};

use crate::process::eventually;

pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub(crate) const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";
pub(crate) const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub(crate) const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub(crate) const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

#[derive(Clone)]
pub(crate) struct Api(pub(crate) Client);

impl Api {
    pub(crate) async fn connect(kubeconfig: &Path) -> Self {
        Self(Connection::from_kubeconfig(kubeconfig, None).await.unwrap().client("test"))
    }

    pub(crate) async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let media = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let reply = self.0.send(method, path, body.map(|body| (media, body.to_string().into_bytes()))).await?;
        Ok(serde_json::from_slice(reply.bytes()).unwrap_or_default())
    }

    /// The HTTP status of a GET; `None` if no answer came.
    pub(crate) async fn status(&self, path: &str) -> Option<i32> {
        self.send(Method::GET, path, None).await.map_or_else(|error| error.code(), |_| Some(200))
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, None).await.unwrap()
    }

    pub(crate) async fn create(&self, path: &str, object: Value) -> Value {
        self.send(Method::POST, path, Some(&object)).await.unwrap()
    }

    pub(crate) async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send(Method::PATCH, path, Some(&patch)).await.unwrap()
    }

    /// A JSON merge patch, which custom resources take too.
    pub(crate) async fn merge(&self, path: &str, patch: Value) {
        let content = ("application/merge-patch+json", patch.to_string().into_bytes());
        self.0.send(Method::PATCH, path, Some(content)).await.unwrap();
    }

    /// The string at the JSON pointer `field`, in each item of a list.
    pub(crate) async fn column(&self, path: &str, field: &str) -> Vec<String> {
        let cell = |item: &Value| item.pointer(field).and_then(Value::as_str).unwrap_or_default().to_owned();
        self.get(path).await["items"].as_array().unwrap().iter().map(cell).collect()
    }

    pub(crate) async fn wait_for_items(&self, path: &str, count: usize) {
        let has_them = async || (self.column(path, "/metadata/name").await.len() == count).then_some(());
        eventually(&format!("{count} items in {path}"), has_them).await;
    }

    /// Waits until the Deployment has only new pods, and all are available.
    pub(crate) async fn wait_for_rollout(&self, name: &str) {
        eventually("the rollout", async || {
            let found = self.get(&format!("{DEPLOYMENTS}/{name}")).await;
            let (status, wanted) = (&found["status"], &found["spec"]["replicas"]);
            let is_full =
                ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted);
            (is_full && status["observedGeneration"] == found["metadata"]["generation"]).then_some(())
        })
        .await;
    }
}

pub(crate) fn deployment(name: &str, replicas: u32) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "main", "image": "shop/web:1"}]},
            },
        },
    })
}

pub(crate) fn new_image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}})
}

pub(crate) fn widget_definition() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

pub(crate) fn widget(spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "one"}, "spec": spec})
}
