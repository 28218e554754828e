//! What must be in place before an object can be applied.

use std::time::Duration;

use serde_json::Value;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::core::v1::{Namespace, Pod, ServiceAccount};
use setpoint_reconcile::{Client, Error, Key, Resource};

use super::health;
use super::object::{self, Target};

/// How long the cluster gets for a step that takes it milliseconds.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a Blueprint may lack a kind, which another may be about to define.
const FOR_OTHER_KINDS: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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

/// Waits until a Blueprint that has been applied is in force. Any other object already is.
pub(super) async fn await_blueprint(target: &Target, client: &Client) -> Result<(), String> {
    if target.resource.to_string() != "blueprints.setpoint.dev" {
        return Ok(());
    }
    let began = tokio::time::Instant::now();
    let verdict = patiently(async || {
        let blueprint = target.get(client).await?;
        let ready = health::condition(&blueprint, "Ready").unwrap_or(&Value::Null);
        Ok(
            match ready["reason"]
                .as_str()
                .filter(|_| ready["observedGeneration"] == blueprint["metadata"]["generation"])
            {
                None | Some("Progressing") => None,
                Some("WaitingForKinds") if began.elapsed() < FOR_OTHER_KINDS => None,
                Some("Served") => Some(Ok(())),
                Some(_) => Some(Err(ready["message"].as_str().unwrap_or_default().to_owned())),
            },
        )
    });
    verdict.await.map_err(|error| format!("its controller has not answered: {error}"))?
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
