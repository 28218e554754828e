//! What must be in place before an object can be applied.

use std::time::Duration;

use serde_json::Value;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::core::v1::{Namespace, Pod, ServiceAccount};
use setpoint_reconcile::{Client, Discovered, Error, Key, Resource};

use super::health;
use super::manifests::Manifest;
use super::object::{self, Target};

/// How long the cluster gets for a step that takes it milliseconds.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Objects are applied by stage, and within one in the order of their manifests.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Namespace,
    Definition,
    /// What the server reads when it admits other objects.
    Setting,
    Ordinary,
    /// What sends requests to a Service, which may be among the others.
    Detour,
}

impl Stage {
    pub(super) fn of(resource: &Resource) -> Self {
        match (&*resource.group, &*resource.plural) {
            ("", "namespaces") => Self::Namespace,
            ("apiextensions.k8s.io", _) => Self::Definition,
            ("", "serviceaccounts" | "limitranges" | "resourcequotas")
            | ("scheduling.k8s.io" | "node.k8s.io", _)
            | ("storage.k8s.io", "storageclasses")
            | ("networking.k8s.io", "ingressclasses" | "servicecidrs") => Self::Setting,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Detour,
            _ => Self::Ordinary,
        }
    }
}

/// What the server will serve once it has accepted `manifest`. A malformed definition is left for the server to judge.
pub(super) fn defined_by(manifest: &Manifest) -> Vec<Discovered> {
    if (manifest.api_version.as_str(), manifest.kind.as_str())
        != ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    {
        return Vec::new();
    }
    let (spec, text) = (&manifest.body["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let discovered = served.map(|version| Discovered {
        resource: Resource {
            group: text(&spec["group"]).into(),
            version: text(&version["name"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] == "Namespaced",
        },
        kind: text(&spec["names"]["kind"]),
        verbs: super::VERBS.map(String::from).into(),
        preferred: false,
        scalable: false,
    });
    discovered.collect()
}

/// Waits for the ServiceAccount that a pod in a new namespace needs. If none comes, the server's refusal says why.
pub(super) async fn prepare(target: &Target, client: &Client) {
    if target.resource == Resource::of::<Pod>() {
        let (namespace, account) = (Key::cluster(target.key.namespace()), Key::new(target.key.namespace(), "default"));
        let _ = patiently(async || {
            let namespace = client.get::<Namespace>(&namespace).await?;
            let is_due = namespace.is_some_and(|namespace| !namespace.metadata.is_deleting());
            Ok((!is_due || client.get::<ServiceAccount>(&account).await?.is_some()).then_some(()))
        })
        .await;
    }
}

/// Waits until the kind of a definition that has been applied is served.
pub(super) async fn establish(target: &Target, client: &Client) -> Result<(), String> {
    if target.resource != Resource::of::<CustomResourceDefinition>() {
        return Ok(());
    }
    let verdict = patiently(async || {
        let definition = object::get(client, &target.resource, &target.key).await?;
        let condition = |name| health::condition(&definition, name).unwrap_or(&Value::Null);
        let (names, established) = (condition("NamesAccepted"), condition("Established"));
        Ok(match names["message"].as_str().unwrap_or_default() {
            why if names["status"] == "False" => Some(Err(format!("its names are not accepted: {why}"))),
            _ => (established["status"] == "True").then_some(Ok(())),
        })
    });
    verdict.await.map_err(|error| format!("it is not established: {error}"))?
}

/// Asks until there is an answer. The first try mostly gets one, so this is not worth a watch.
async fn patiently<T>(ask: impl AsyncFn() -> Result<Option<T>, Error>) -> Result<T, Error> {
    let asking = async {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    tokio::time::timeout(PATIENCE, asking).await.unwrap_or(Err(Error::Timeout(PATIENCE)))
}
