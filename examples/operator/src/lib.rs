//! A small operator: each [`Website`] gets a ConfigMap with its page and a Deployment that serves it.
//!
//! This is plain kube-rs, and knows nothing of Setpoint. Only its tests do.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::wait::{self, await_condition, conditions};
use kube::runtime::watcher;
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The name under which the operator owns the fields that it applies.
const MANAGER: &str = "website-operator";

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced, status = "WebsiteStatus")]
#[kube(printcolumn = r#"{"name": "Available", "type": "integer", "jsonPath": ".status.available"}"#)]
pub struct WebsiteSpec {
    /// The front page.
    pub html: String,
    /// How many pods serve it.
    #[schemars(range(min = 0, max = 10))]
    pub replicas: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct WebsiteStatus {
    /// How many pods are serving now.
    pub available: i32,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] kube::Error),
    #[error(transparent)]
    Wait(#[from] wait::Error),
}

/// Installs the definition of [`Website`], and waits until the kind is served.
pub async fn install(client: Client) -> Result<(), Error> {
    let definitions = Api::<CustomResourceDefinition>::all(client);
    definitions.patch(Website::crd_name(), &as_operator(), &Patch::Apply(Website::crd())).await?;
    await_condition(definitions, Website::crd_name(), conditions::is_crd_established()).await?;
    Ok(())
}

/// Looks after every Website, until this future is dropped.
pub async fn run(client: Client) {
    let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(1));
    Controller::new(Api::<Website>::all(client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Deployment>::all(client.clone()), watcher::Config::default())
        .run(reconcile, retry, Arc::new(client))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                eprintln!("{error:?}");
            }
        })
        .await;
}

/// There is no code for deletion: the garbage collector follows the owner references.
async fn reconcile(site: Arc<Website>, client: Arc<Client>) -> Result<Action, Error> {
    let (client, name, namespace) = (Client::clone(&client), site.name_any(), site.namespace().unwrap_or_default());
    let metadata = json!({"name": name, "ownerReferences": Vec::from_iter(site.controller_owner_ref(&()))});

    let page = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"index.html": site.spec.html},
    });
    Api::<ConfigMap>::namespaced(client.clone(), &namespace).patch(&name, &as_operator(), &Patch::Apply(page)).await?;

    let server = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": {"website": name}},
            "template": {
                "metadata": {"labels": {"website": name}},
                "spec": {
                    "containers": [{
                        "name": "server",
                        "image": "nginx:1.29",
                        "volumeMounts": [{"name": "page", "mountPath": "/usr/share/nginx/html"}],
                    }],
                    "volumes": [{"name": "page", "configMap": {"name": name}}],
                },
            },
        },
    });
    let deployments = Api::<Deployment>::namespaced(client.clone(), &namespace);
    let server = deployments.patch(&name, &as_operator(), &Patch::Apply(server)).await?;

    let available = server.status.and_then(|status| status.available_replicas).unwrap_or(0);
    let status = Patch::Merge(json!({"status": WebsiteStatus { available }}));
    Api::<Website>::namespaced(client, &namespace).patch_status(&name, &PatchParams::default(), &status).await?;
    Ok(Action::await_change())
}

fn as_operator() -> PatchParams {
    PatchParams::apply(MANAGER).force()
}
