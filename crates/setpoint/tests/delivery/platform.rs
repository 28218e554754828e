//! The Blueprints and instances that several tests use.

use serde_json::{Value, json};

use crate::api::deployment;
use crate::hub::{Cluster, map};

pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const BLUEPRINTS: &str = "/apis/setpoint.dev/v1alpha1/blueprints";
pub(crate) const APP: &str = "/apis/setpoint.dev/v1alpha1/blueprints/app";
pub(crate) const APPS: &str = "/apis/shop.example/v1/namespaces/default/apps";
pub(crate) const ONE: &str = "/apis/shop.example/v1/namespaces/default/apps/one";

/// Its name is its kind in lower case.
pub(crate) fn blueprint(kind: &str, spec: Value, resources: Value) -> Value {
    let schema = json!({"apiVersion": "v1", "group": "shop.example", "kind": kind, "spec": spec});
    json!({
        "apiVersion": "setpoint.dev/v1alpha1",
        "kind": "Blueprint",
        "metadata": {"name": kind.to_lowercase()},
        "spec": {"schema": schema, "resources": resources},
    })
}

/// A Deployment, and once that is ready a ConfigMap with its uid.
pub(crate) fn app() -> Value {
    let mut web = deployment("${schema.metadata.name}", 1);
    web["spec"]["replicas"] = "${schema.spec.replicas}".into();
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "${schema.spec.os}"});
    let mut card = map("${schema.metadata.name}-card", "${schema.spec.theme}");
    card["data"]["uid"] = "${web.metadata.uid}".into();
    let mut app = blueprint(
        "App",
        json!({"replicas": "integer | default=1", "theme": "string | default=\"light\"", "os": "string | default=\"linux\""}),
        json!([
            {"id": "card", "template": card},
            {"id": "web", "template": web, "readyWhen": ["${web.status.availableReplicas == web.spec.replicas}"]},
        ]),
    );
    app["spec"]["schema"]["status"] = json!({"available": "${web.status.availableReplicas}"});
    app
}

pub(crate) fn instance(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "shop.example/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Cluster {
    /// Returns once its kind is served.
    pub(crate) async fn offer(&self, blueprint: Value) {
        let name = self.api.create(BLUEPRINTS, blueprint).await["metadata"]["name"].take();
        self.says(&format!("{BLUEPRINTS}/{}", name.as_str().unwrap()), "Served", &[]).await;
    }

    /// Makes the App `one`.
    pub(crate) async fn order(&self, spec: Value) {
        self.api.create(APPS, instance("App", "one", spec)).await;
    }
}
